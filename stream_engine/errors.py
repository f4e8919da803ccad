"""The errors that stream-engine raises on purpose. Each message names the cause and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager


class StreamEngineError(Exception):
    """Something failed while running. The command line exits with status 1."""


class UsageError(StreamEngineError, ValueError):
    """A setting, column, address or argument is wrong. The command line exits with status 2."""


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Wraps the imports of an optional package."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{feature} needs the package {error.name}; run: pip install 'rrc-stream-engine[{extra}]'"
        ) from None
