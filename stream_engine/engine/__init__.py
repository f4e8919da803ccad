"""The running engine: many keys, and the pipeline from sources to sinks."""
