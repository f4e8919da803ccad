"""The errors that stream-engine raises on purpose. Each message names the cause and the remedy."""


class StreamEngineError(Exception):
    """Something failed while running. The command line exits with status 1."""


class UsageError(StreamEngineError, ValueError):
    """A setting, column, address or argument is wrong. The command line exits with status 2."""
