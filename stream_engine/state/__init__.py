"""The journal and the checkpoints, in SQLite."""
