"""Finds the ticks in a message."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from stream_engine.engine.limits import MAX_MESSAGE_BYTES, MAX_NAME_LENGTH
from stream_engine.engine.ports import Reading

from .. import names
from ..formats.influx import OPENING
from . import dialects
from .payloads import Fields, Refused, flat, numbered, parse
from .roles import id_fields
from .table_times import ROW_TIMES
from .tabular import has_measurement, may_hold_tables, rows_of

MAX_TICKS = 20_000
_MOST_TOPICS = 20_000
_OPEN_ARRAY = ord("[")


class Message(Struct, gc=False):
    """A payload, with what its transport says about it."""

    payload: bytes
    topic: str  # the key, unless the payload has one
    arrival: int | None = None  # nanoseconds since 1970: the time, unless the payload has one


class Unpacker:
    """Splits a message of any dialect into one flat object for each tick."""

    def __init__(self, reading: Reading, subscription: str = "") -> None:
        self._reading = reading
        self._takes_commands = bool(reading.name) and not subscription
        self._takes_commands |= not {"set", "get"}.isdisjoint(subscription.split("/")[-2:])
        self._good_topics: set[str] = set()
        self._units: dict[str, str] = {}

    def check_topic(self, topic: str) -> None:
        if f"/device/{dialects.OWN_DEVICE}" in topic:
            raise Refused("a forecast for Home Assistant, which is never learnt")
        if dialects.is_housekeeping(topic) and not self._reading.values:
            raise Refused("a hub's own settings; name a field with --value to learn it")
        if dialects.is_command(topic) and not self._takes_commands:
            raise Refused("a command to a device; subscribe to its /set or /get topic itself to learn it")
        if len(topic) <= MAX_NAME_LENGTH:
            if len(self._good_topics) >= _MOST_TOPICS:
                self._good_topics.clear()
            self._good_topics.add(topic)

    def unpack(self, message: Message, bad_lines: list[Refused] | None = None) -> list[Fields]:
        """One flat object for each tick."""
        if message.topic not in self._good_topics:
            self.check_topic(message.topic)
        payload, reading = message.payload, self._reading
        try:
            content = parse(payload)
        except Refused:
            if len(payload) > MAX_MESSAGE_BYTES or not dialects.has_points(payload):
                raise
            return self._points(payload, [] if bad_lines is None else bad_lines)
        if reading.items:
            return self.ticks_in(content, message)
        if type(content) is not dict and type(content) is not list:
            return [{"value": content}]
        if may_hold_tables(payload):
            return self.ticks_in(content, message)
        if type(content) is list:
            dated = bool(content) and type(content[0]) is dict and not ROW_TIMES.isdisjoint(content[0])
            return self.ticks_in(content, message, tables=dated or payload.count(b"[") > 1)
        fields = _fields(content, reading)
        if (
            _OPEN_ARRAY in payload
            and list in map(type, fields.values())
            and not has_measurement(fields, reading)
        ):
            return self.ticks_in(content, message)
        return [fields]

    def ticks_in(
        self, content: Any, message: Message, *, tables: bool = True, whole_file: bool = False
    ) -> list[Fields]:
        """A whole file may have any number of them."""
        reading, check = self._reading, len if whole_file else _check_count
        if reading.items:
            return _items(content, reading.items, message.topic, reading, check)
        if type(content) is dict and len(content) == 1 and type(metrics := content.get("metrics")) is list:
            content, tables = metrics, not all(map(dialects.is_metric, metrics))
        if type(content) is list:
            check(content)
            if dialects.is_pack(content):
                return dialects.resolve_pack(content, message.topic, message.arrival, self._units)
        if tables and (rows := rows_of(content, message.topic, reading, whole_file=whole_file)):
            check(rows)
            return [flat(row) for row in rows]
        items = dialects.merge_metrics(content) if type(content) is list else [content]
        return [_fields(item, reading) for item in items]

    def _points(self, payload: bytes, bad_lines: list[Refused]) -> list[Fields]:
        if OPENING.match(payload):
            raise Refused("a forecast record, which is never learnt")
        metrics = []
        _check_count(lines := payload.splitlines())
        for line in lines:
            try:
                if line.strip() and not dialects.is_comment(line):
                    metrics.append(dialects.as_metric(line))
            except Refused as reason:
                bad_lines.append(reason)
        merged = dialects.merge_metrics(metrics) if len(metrics) > 1 else metrics
        return [flat(dialects.with_series(metric)) for metric in merged]


def _check_count(items: list[Any]) -> None:
    if len(items) > MAX_TICKS:
        raise Refused(f"more than {MAX_TICKS:,} ticks; send them in several")


def _fields(item: Any, reading: Reading) -> Fields:
    if dialects.is_metric(item):
        item = dialects.with_series(item)
    elif type(item) is list:  # a row
        item = numbered(item)
    return flat(item)


def _items(
    content: Any, path: str, topic: str, reading: Reading, check: Callable[[list[Any]], object]
) -> list[Fields]:
    """The ticks at `path`, with the key, the time and any named field that only their envelope has."""
    found = content if type(content) is list else [content]
    for step in path.split("."):
        inner = [item[step] for item in found if type(item) is dict and step in item]
        found = [item for each in inner for item in (each if type(each) is list else [each])]
    if not inner:
        raise Refused(f"no field {path!r}, which --items names")
    check(found)

    wanted = [name for name in (*reading.keys, reading.time, *reading.values, *reading.inputs) if name]
    envelope = flat(content) if type(content) is dict else {}
    outer = [name for name in envelope if not name.startswith(f"{path}.")]
    clock = next(filter(names.is_clock, outer), None)
    shared = [name for name in (clock, *(names.find(name, outer) for name in ["key", *wanted])) if name]
    shared += [thing[0] for thing in id_fields(outer)[:4]]
    in_full = {name.removeprefix(f"{path}."): name for name in wanted if name.startswith(f"{path}.")}
    rows = rows_of(inner[0], topic, reading) if len(inner) == 1 else []
    check(rows)
    ticks = [_fields(item, reading) for item in rows or found]
    for fields in ticks:
        fields.update({full: fields.pop(name) for name, full in in_full.items() if name in fields})
        fields.update({name: envelope[name] for name in shared if name not in fields})
    return ticks
