"""The deterministic core: its options and contracts, and many keys from ticks to records."""
