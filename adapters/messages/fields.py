"""Parses one message into flat objects, and reads the numbers and times in their fields."""

import math
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec

from stream_engine.engine.limits import MAX_MESSAGE_BYTES, MAX_NESTING

from ..epochs import epoch_unit

Fields = dict[str, Any]

_decode = msgspec.json.Decoder().decode
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_NANOSECONDS = re.compile(r"[.,]\d{6}(\d{1,3})")
_TOO_DEEP = f"nested more than {MAX_NESTING} deep"


class Refused(Exception):
    """A message cannot be used. The text is a fixed reason, under which it is counted."""


def parse(payload: bytes) -> list[Fields]:
    """One flat object for each tick that the message holds."""
    if len(payload) > MAX_MESSAGE_BYTES:
        raise Refused(f"larger than {MAX_MESSAGE_BYTES:,} bytes")
    try:
        message = _decode(payload)
    except RecursionError:
        raise Refused(_TOO_DEEP) from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        message = _almost_json(payload)
    return [_flat(item) for item in message] if type(message) is list else [_flat(message)]


def _almost_json(payload: bytes) -> Any:
    """Bare numbers such as `+1.` or `nan`, and objects as Python's `json` writes them, with NaN."""
    try:
        return float(payload)
    except ValueError:
        try:
            return _decode(re.sub(rb"(?<=[:,\[]) ?-?(?:NaN|Infinity)(?= ?[,\]}])", b"null", payload))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise Refused("not JSON or a number") from None


def _flat(item: Any, prefix: str = "", depth: int = 1) -> Fields:
    if type(item) is not dict:
        return {"value": item}
    if depth > MAX_NESTING:
        raise Refused(_TOO_DEEP)
    if type(item.get("value")) is list:
        item["value"] = {str(place): value for place, value in enumerate(item["value"], 1)}
    if not prefix and dict not in map(type, item.values()):
        return item
    flat: Fields = {}
    for name, value in item.items():
        if type(value) is dict:
            flat |= _flat(value, f"{prefix}{name}.", depth + 1)
        else:
            flat[prefix + name] = value
    return flat


def number(field: Any) -> float | None:
    """A field's number, quoted or not; None for anything else."""
    if type(field) is float:
        return field
    if type(field) in (int, str):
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
            return _nanoseconds(datetime.fromisoformat(field), int(digits[1].ljust(3, "0")) if digits else 0)
    except ValueError:
        return None
    if (count := number(field)) is None or not math.isfinite(count):
        return None
    if (unit := epoch_unit(count)) is None:
        return count
    return field * unit if type(field) is int else int(Decimal(str(field)) * unit)


def _nanoseconds(stamp: datetime, extra: int = 0) -> int | None:
    since = (stamp if stamp.tzinfo else stamp.replace(tzinfo=UTC)) - _EPOCH
    nanoseconds = since // _MICROSECOND * 1000 + extra
    return nanoseconds if abs(nanoseconds) < 2**63 else None
