"""What a run keeps on the disk: its journal, its checkpoints, recordings and output files."""
