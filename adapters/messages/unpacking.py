"""Finds the ticks in a message."""

from typing import Any

from msgspec import Struct

from stream_engine.engine.ports import Reading

from .. import names
from . import dialects
from .fields import Fields, Refused, flat, numbered, parse

MAX_TICKS = 20_000


class Message(Struct, gc=False):
    payload: bytes
    topic: str  # the key, unless the payload has one
    arrival: int | None = None  # nanoseconds since 1970: the time, unless the payload has one


def unpack(message: Message, reading: Reading) -> list[Fields]:
    """One flat object for each tick."""
    if dialects.is_housekeeping(message.topic) and not reading.values:
        raise Refused("a hub's own settings; name a field with --value to learn it")
    content = parse(message.payload)
    if reading.items:
        return _items(content, reading.items, reading)
    if type(content) is dict and len(content) == 1 and type(content.get("metrics")) is list:
        content = content["metrics"]
    if type(content) is not list:
        return [_fields(content, reading)]
    _check_count(content)
    if dialects.is_pack(content):
        return dialects.resolve_pack(content, message.topic, message.arrival)
    return [_fields(item, reading) for item in dialects.merge_metrics(content)]


def _check_count(items: list[Any]) -> None:
    if len(items) > MAX_TICKS:
        raise Refused(f"more than {MAX_TICKS:,} ticks; send them in several")


def _fields(item: Any, reading: Reading) -> Fields:
    if dialects.is_metric(item):
        item = dialects.with_series(item)
    elif type(item) is list and reading.values:  # a row, whose columns the user has told apart
        item = numbered(item)
    return flat(item)


def _items(content: Any, path: str, reading: Reading) -> list[Fields]:
    """The ticks at `path`, with the key, the time and any named field that only their envelope has."""
    found = content if type(content) is list else [content]
    for step in path.split("."):
        inner = [item[step] for item in found if type(item) is dict and step in item]
        found = [item for each in inner for item in (each if type(each) is list else [each])]
    if not inner:
        raise Refused(f"no field {path!r}, which --items names")
    _check_count(found)

    wanted = [name for name in (reading.key, reading.time, *reading.values, *reading.inputs) if name]
    envelope = flat(content) if type(content) is dict else {}
    outer = [name for name in envelope if not name.startswith(f"{path}.")]
    clock = next(filter(names.is_clock, outer), None)
    shared = [name for name in (clock, *(names.find(name, outer) for name in ["key", *wanted])) if name]
    in_full = {name.removeprefix(f"{path}."): name for name in wanted if name.startswith(f"{path}.")}
    ticks = [_fields(item, reading) for item in found]
    for fields in ticks:
        fields.update({full: fields.pop(name) for name, full in in_full.items() if name in fields})
        fields.update({name: envelope[name] for name in shared if name not in fields})
    return ticks
