"""Lengths of time, as users write them and as whole nanoseconds."""

import re
from decimal import Decimal

from ..errors import UsageError

SECOND = 10**9
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND
MONTH = 2_629_746 * SECOND  # on average. As a step, any multiple of it stands for calendar months
LONGEST = 3660 * DAY

_UNITS = {"y": 12 * MONTH, "mo": MONTH}
_UNITS |= {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 10**6, "us": 10**3}
_SPELLINGS = {"": "s", "sec": "s", "second": "s", "min": "m", "minute": "m", "hr": "h", "hour": "h"}
_SPELLINGS |= {"day": "d", "week": "w", "H": "h", "D": "d", "W": "w", "S": "s"}
_SPELLINGS |= {"month": "mo", "yr": "y", "year": "y"}
_PART = r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20}) ?([a-zA-Z]*) ?"


def parse_duration(option: str, text: str) -> int:
    """`90s`, `1h30m` or `2 days`. A bare number is seconds, or units of a plain clock."""
    total, at = Decimal(0), 0
    while part := re.compile(_PART).match(text, at):
        unit = part[2] if part[2] in _UNITS else _SPELLINGS.get(part[2].removesuffix("s"))
        if unit is None or (not part[2] and part[0] != text):
            break
        total, at = total + Decimal(part[1]) * _UNITS[unit], part.end()
    if at < len(text) or not _UNITS["us"] <= total <= LONGEST:
        raise UsageError(
            f"{option} {text!r} is not a duration from 1us to 10 years; write it as 10s, 5m, 2h, 1d or 1mo."
        )
    return int(total)


def in_weeks(text: str) -> bool:
    """Whether a duration is written in weeks or a longer unit, and so includes their weekends."""
    return bool(re.search(r"\d ?(w|W|mo|y)", text))


def duration_text(nanoseconds: int) -> str:
    for unit, length in _UNITS.items():
        if nanoseconds % length == 0 and unit != "w":
            return f"{nanoseconds // length}{unit}"
    return f"{nanoseconds / SECOND:.9f}s"
