"""The errors raised on purpose, whose messages name the cause and the remedy, and phrases for messages."""

from collections.abc import Iterable, Iterator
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


def quoted(names: Iterable[str], most: int = 12) -> str:
    """Names from users' data, safe to print on one line."""
    shown = [repr(name) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
