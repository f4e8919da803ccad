"""Reads a TOML file as editors save it, and says what is wrong with one that is not TOML."""

import re
import tomllib
from pathlib import Path
from typing import Any

from ..errors import UsageError

MAX_BYTES = 1 << 20
# The line itself is never shown, since it may hold a password.
_HINTS = {
    "[“”‘’]": "Use straight quotes.",
    "[\u00a0\u3000]": "Use plain spaces; the line has another kind.",
    r"\\": "Put text with backslashes in single quotes.",
    "=": 'Text goes in quotes, as in every = "1m", and a name is set once.',
}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}; check --config.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8, as TOML must be; save it as UTF-8.") from None
    if len(text) > MAX_BYTES:
        raise UsageError(f"{path} is over {MAX_BYTES:,} bytes; --config takes a TOML file of options.")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1 if place else -1]
        hints = (hint for cause, hint in _HINTS.items() if re.search(cause, line))
        raise UsageError(f"{path} is not valid TOML: {error}. {next(hints, 'Write name = value.')}") from None
