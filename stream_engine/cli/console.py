"""Standard error: the log, and the one line that explains a failure."""

import io
import logging
import re
import sys
from contextlib import suppress

_SECRETS = re.compile(r"(?<=\w:)\S.*(?=@\S)|(?<=password=)\S+")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = "Warning: " if record.levelno >= logging.WARNING else ""
        _say(label + record.getMessage())


def set_up_console() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a key need not fit the locale
    logger = logging.getLogger("stream_engine")
    logger.setLevel(logging.INFO)
    logger.addHandler(_Handler())


def complain(message: str) -> None:
    """A mistyped address can end up quoted as a file's name or an argument, so logins are blanked."""
    _say("Error: " + _SECRETS.sub("***", message))


def printable(text: str) -> str:
    """Text from a stream can neither break a line nor steer the terminal."""
    return "".join(mark if mark.isprintable() else repr(mark)[1:-1] for mark in text)


def _say(line: str) -> None:
    # Looked up each time, because a live display swaps it to keep the log above itself.
    with suppress(OSError):
        sys.stderr.write(printable(line) + "\n")
