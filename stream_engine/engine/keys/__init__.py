"""One key from ticks to records, and the keeping of many."""
