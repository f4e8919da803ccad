"""Models fitted to a whole record at once: `identify`, and the soft sensor built on it."""
