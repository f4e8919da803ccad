"""Reads a payload: its lines, its JSON as fields with dotted names, and their numbers and times."""

import math
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any

import msgspec

from stream_engine.engine.limits import MAX_MESSAGE_BYTES, MAX_NAME_LENGTH, MAX_NESTING

from ..names import CODES
from ..times import epoch_unit, stated_unit

CHUNK_BYTES = 1 << 21
_PIECE_BYTES = 1 << 16

Fields = dict[str, Any]

MAX_FIELDS = 10_000
CONTAINERS = frozenset({dict, list})
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

decode = msgspec.json.Decoder().decode
_decode_exactly = msgspec.json.Decoder(float_hook=str).decode
_FINE_EPOCH = re.compile(rb"\.(?<=\d{10}\.)\d{4}")  # may have more digits than a float
_NOT_FINITE = re.compile(rb"(?<=[:,\[\s])-?(?:NaN|Infinity)(?=[,\]}\s])")
_SHORT_ARRAY = 8  # such as a meter's three phases; a longer one is a spectrum or a list of ids
_TOO_DEEP = f"nested more than {MAX_NESTING} deep"

TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?")  # has no zone, nor even a date

_LOCAL_EPOCH = datetime(1970, 1, 1)
_EPOCH = _LOCAL_EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_NANOSECONDS = re.compile(r"[.,]\d{6}(\d{1,3})")
_LONGEST = 2**63 - 86_400 * 10**9  # leaves room for any zone's offset


def split_lines(chunks: Iterable[bytes]) -> Iterator[list[bytes]]:
    """`lines_by_chunk`, in lists that are not empty."""
    return filter(None, map(list, lines_by_chunk(chunks)))


def lines_by_chunk(chunks: Iterable[bytes]) -> Iterator[Iterator[bytes]]:
    """The lines that each chunk completes, without blank ones. An empty chunk marks the true end.

    Without that mark an unfinished line is dropped: the `12` of an interrupted `123` is not a tick.
    """
    unfinished = b""
    for text in chunks:
        more, text = bool(text), (unfinished + text).removeprefix(BOM_UTF8)  # which frees the chunk
        end = text.rfind(b"\n") + 1
        end = max(end, text.rfind(b"\r", end) + 1) if more else len(text)
        # An overlong line keeps just enough to be refused for its size when it does end.
        unfinished = text[end : end + MAX_MESSAGE_BYTES + 1]
        yield filter(bytes.strip, chain.from_iterable(map(bytes.splitlines, _pieces(text, end))))


def _pieces(text: bytes, end: int) -> Iterator[bytes]:
    """Of whole lines, which as objects take several times their bytes."""
    start = 0
    while start < end:
        stop = text.find(b"\n", start + _PIECE_BYTES, end) + 1 or end
        yield text[start:stop]
        start = stop


class Refused(Exception):
    """A message cannot be used. The text is a fixed reason, under which it is counted."""


def parse(payload: bytes) -> Any:
    if len(payload) > MAX_MESSAGE_BYTES:
        raise Refused(f"larger than {MAX_MESSAGE_BYTES:,} bytes")
    return parse_document(payload)


def parse_document(payload: bytes) -> Any:
    try:
        return _decode_exactly(payload) if _FINE_EPOCH.search(payload) else decode(payload)
    except RecursionError:
        raise Refused(_TOO_DEEP) from None
    except UNREADABLE:
        return _almost_json(payload.removeprefix(b"\xef\xbb\xbf").rstrip(b"\0, "))


def _almost_json(payload: bytes) -> Any:
    """Bare numbers such as `+1.` or `nan`, and objects as Python's `json` writes them, with NaN."""
    try:
        return float(payload.replace(b"_", b"?"))
    except ValueError:
        try:
            return _decode_exactly(_NOT_FINITE.sub(b"null", payload))
        except UNREADABLE:
            raise Refused("not JSON, line protocol or a number") from None


def flat(item: Any) -> Fields:
    if type(item) is not dict:
        return {"value": item}
    fields: Fields = item
    if not CONTAINERS.isdisjoint(map(type, item.values())):
        _spread(item, "", 1, fields := {})
    if len(fields) > MAX_FIELDS:
        raise Refused(f"more than {MAX_FIELDS:,} fields")
    return fields


def numbered(array: list[Any]) -> Fields:
    return {str(place): value for place, value in enumerate(array, 1)}


def _spread(item: Fields, prefix: str, depth: int, fields: Fields) -> None:
    if depth > MAX_NESTING:
        raise Refused(_TOO_DEEP)
    for name, value in item.items():
        if type(value) is list and _is_vector(name, value):
            value = numbered(value)
        if type(value) is not dict:
            fields[prefix + name] = value
        elif len(prefix) + len(name) < MAX_NAME_LENGTH:  # or each field below would copy a huge name
            _spread(value, f"{prefix}{name}.", depth + 1, fields)


def _is_vector(name: str, array: list[Any]) -> bool:
    if name == "value":
        return True
    return name != "key" and len(array) <= _SHORT_ARRAY and CONTAINERS.isdisjoint(map(type, array))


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


def number_or_code(field: Any) -> float | None:
    """For a field that the user has named, in which such words as buy and sell count too."""
    if (found := number(field)) is None and type(field) in (str, bool):
        return CODES.get(str(field).lower())
    return found


def moment(field: Any, time_format: str | None = None) -> int | float | None:
    """Nanoseconds since 1970 as an int, the reading of a plain clock as a float, or None."""
    try:
        if time_format:
            if stated := stated_unit(time_format):
                return _counted(field, *stated)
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


def _counted(field: Any, unit: int, since_midnight: bool) -> int | float | None:
    if (count := number(field)) is None or not math.isfinite(count):
        return None
    return moment(field) if not since_midnight and epoch_unit(count) == unit else count * unit / 1e9


def _nanoseconds(stamp: datetime, extra: int = 0) -> int | None:
    nanoseconds = (stamp - (_EPOCH if stamp.tzinfo else _LOCAL_EPOCH)) // _MICROSECOND * 1000 + extra
    if abs(nanoseconds) >= _LONGEST:
        return None
    return nanoseconds if stamp.tzinfo else Local(nanoseconds)
