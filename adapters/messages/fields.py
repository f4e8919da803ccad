"""Parses a payload, and flattens its objects into fields with dotted names."""

import re
from typing import Any

import msgspec

from stream_engine.engine.limits import MAX_MESSAGE_BYTES, MAX_NAME_LENGTH, MAX_NESTING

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
