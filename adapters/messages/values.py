"""Reads the numbers and times in a message's fields."""

import math
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from ..epochs import epoch_unit

TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?")  # has no zone, nor even a date

_LOCAL_EPOCH = datetime(1970, 1, 1)
_EPOCH = _LOCAL_EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_NANOSECONDS = re.compile(r"[.,]\d{6}(\d{1,3})")
_LONGEST = 2**63 - 86_400 * 10**9  # leaves room for any zone's offset


class Local(int):
    """Nanoseconds since 1970 by a wall clock that names no zone."""


def number(field: Any) -> float | None:
    """A field's number, quoted or not; None for anything else."""
    if type(field) is float:
        return field
    if type(field) is int or (type(field) is str and "_" not in field):
        try:
            return float(field)
        except (ValueError, OverflowError):
            return None
    return None


def moment(field: Any, time_format: str | None = None) -> int | float | None:
    """Nanoseconds since 1970 as an int, the reading of a plain clock as a float, or None."""
    try:
        if time_format:
            return _nanoseconds(datetime.strptime(str(field), time_format))
        if type(field) is str and (field[4:5] == "-" or number(field) is None):
            digits = len(field) > 26 and _NANOSECONDS.search(field)
            field += "-01" if len(field) == 7 else ""  # a month
            stamp = datetime.fromisoformat(field.replace("/", "-").upper().replace(" UTC", "Z"))
            return _nanoseconds(stamp, int(digits[1].ljust(3, "0")) if digits else 0)
    except ValueError:
        return None
    if (count := number(field)) is None or not math.isfinite(count):
        return None
    if (unit := epoch_unit(count)) is None:
        return count
    return field * unit if type(field) is int else int(Decimal(str(field)) * unit)


def _nanoseconds(stamp: datetime, extra: int = 0) -> int | None:
    nanoseconds = (stamp - (_EPOCH if stamp.tzinfo else _LOCAL_EPOCH)) // _MICROSECOND * 1000 + extra
    if abs(nanoseconds) >= _LONGEST:
        return None
    return nanoseconds if stamp.tzinfo else Local(nanoseconds)
