"""The options in a feed's address."""

from stream_engine.engine.addresses import query_options
from stream_engine.engine.durations import SECOND, parse_duration
from stream_engine.errors import UsageError


def parse_options(query: str, *known: str) -> dict[str, str]:
    options = query_options(query)
    if not options.keys() <= {*known}:  # the name at fault could be part of a secret
        raise UsageError(f"The feed's address has an unknown option; it takes {' and '.join(known)}.")
    return options


def seconds(silence: str | None) -> float | None:
    return None if silence is None else parse_duration("The option silence", silence) / SECOND
