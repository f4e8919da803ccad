"""Sources and sinks, found by URL scheme."""
