"""Turns messages into columns: tick by tick or, with the same result, at once if they are all alike."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from types import NoneType
from typing import Any

import numpy as np

from stream_engine.engine.batch import NO_TIME, Names, Ticks, Times
from stream_engine.engine.limits import MAX_MESSAGE_BYTES
from stream_engine.engine.ports import Reading
from stream_engine.models.settings import MAX_CHANNELS
from stream_engine.numerics.arrays import Floats

from .payloads import CONTAINERS, UNREADABLE, Local, Refused, decode, moment, number, number_or_code
from .roles import Shape, as_id, ids_in, labels_in
from .series import SeriesKeys
from .unpacking import Message

_NANOSECONDS = np.dtype("M8[ns]")  # parsing its name would cost a lone message more than the view does


class Run:
    """Consecutive ticks of one key that bring no new field and no other kind of time."""

    __slots__ = ("channels", "inputs", "key", "names", "positions", "rows", "time_type", "times")

    def __init__(self, key: str, time_type: type, names: Iterable[str], inputs: Names) -> None:
        self.key = key
        self.time_type = time_type
        self.channels, self.inputs = roles(dict.fromkeys(names), inputs)
        self.names = frozenset(self.channels + self.inputs)
        self.positions: list[int] = []
        self.times: list[int | float] = []
        self.rows: list[dict[str, float]] = []

    def ticks(self) -> Ticks:
        columns = self.channels + self.inputs
        values = [row.get(name, math.nan) for row in self.rows for name in columns]
        return Ticks(
            key=self.key,
            positions=np.array(self.positions),
            times=as_times(self.times, self.time_type),
            values=np.array(values).reshape(len(self.rows), len(columns)),
            channels=self.channels,
            inputs=self.inputs,
            own_times=self.time_type is not type(None),
        )


def roles(names: Iterable[str], inputs: Names) -> tuple[Names, Names]:
    if not inputs:
        return tuple(names), ()
    return tuple(name for name in names if name not in inputs), tuple(n for n in names if n in inputs)


def as_times(times: Sequence[int | float], time_type: type) -> Times:
    return np.array(times, float) if time_type is float else np.array(times, np.int64).view(_NANOSECONDS)


def read_uniform(
    messages: list[Message],
    reading: Reading,
    shape_of: Callable[[tuple[str, ...]], Shape],
    series: SeriesKeys,
    distrusts_local: bool,
) -> tuple[list[Ticks], type]:
    """Each key's ticks, and the type of their times. Raises `Refused` if any needs a closer look."""
    topics = [message.topic for message in messages]
    if reading.items:
        raise Refused
    columns, types = _columns([message.payload for message in messages])
    shape = shape_of(tuple(columns))
    numbers = {
        name: column
        for field, name in shape.columns.items()
        if (column := _numbers(columns[field], types[field], field in shape.named)) is not None
    }
    channels, inputs = roles(numbers, reading.inputs)
    if shape.doubtful or shape.stamp or not channels or any(types[name] != {str} for name in shape.keys):
        raise Refused
    stamps, time_type = ([], NoneType) if shape.time is None else _times(columns[shape.time], reading)
    if time_type is NoneType or (time_type is Local and distrusts_local and messages[0].arrival):
        stamps, time_type = [message.arrival or NO_TIME for message in messages], NoneType
    timed = time_type is not NoneType

    keys = _keys(topics, columns, shape, series)
    codes = {key: code for code, key in enumerate(dict.fromkeys(keys))}
    coded = np.fromiter(map(codes.__getitem__, keys), np.min_scalar_type(len(codes)), len(keys))
    order = coded.argsort(kind="stable")
    times = as_times(stamps, time_type)[order]
    values = np.column_stack([numbers[name] for name in channels + inputs])[order]
    spans = pairwise([0, *np.bincount(coded).cumsum().tolist()])
    return [
        Ticks(key, order[start:end], times[start:end], values[start:end], channels, inputs, timed)
        for key, (start, end) in zip(codes, spans, strict=True)
    ], time_type


def _keys(topics: list[str], columns: dict[str, list[Any]], shape: Shape, series: SeriesKeys) -> list[str]:
    if len(shape.keys) == 1:
        return columns[shape.keys[0]]
    if shape.keys:
        return list(map("/".join, zip(*(columns[name] for name in shape.keys), strict=True)))
    labels = [name for name, _ in shape.labels]
    if not (fields := list(dict.fromkeys([*(name for thing in shape.things for name in thing), *labels]))):
        return topics
    numbered = fields == ["id"] and set(map(type, columns["id"])) == {int}
    if numbered and (not labels or all(series.is_dismissed(topic, "id") for topic in set(topics))):
        return topics  # each message's own
    if any(bool in map(type, columns[name]) for name in fields):  # True would pass for 1
        raise Refused
    rows = list(zip(topics, *(columns[name] for name in fields), strict=True))
    keys = {}
    for row in dict.fromkeys(rows):
        ids = ids_in(cells := dict(zip(fields, row[1:], strict=True)), shape.things)
        if any(
            as_id(name, cells[name]) and number(cells[name]) is not None for name in shape.numbered_things
        ):
            raise Refused
        keys[row] = series.key(row[0], ids, labels_in(cells, shape.labels), None, looking=True)
    return list(map(keys.__getitem__, rows))


def _columns(payloads: list[bytes]) -> tuple[dict[str, list[Any]], dict[str, set[type]]]:
    """The values, and their types, by field."""
    try:
        objects = list(map(decode, payloads)) if max(map(len, payloads)) <= MAX_MESSAGE_BYTES else []
    except UNREADABLE:
        raise Refused from None
    if (kinds := set(map(type, objects))) and kinds <= {int, float}:
        return {"value": objects}, {"value": kinds}
    if kinds != {dict} or len(set(map(tuple, objects))) > 1 or len(objects[0]) > MAX_CHANNELS:
        raise Refused
    if any(
        name.lstrip("-")[:1].isdecimal() and moment(name) is not None and len(name) > 7 for name in objects[0]
    ):
        raise Refused  # a series indexed by time
    columns = {name: [fields[name] for fields in objects] for name in objects[0]}
    types = {name: set(map(type, column)) for name, column in columns.items()}
    if not all(map(CONTAINERS.isdisjoint, types.values())):
        raise Refused
    return columns, types


def _numbers(column: list[Any], types: set[type], named: bool) -> Floats | None:
    """None for a column of words."""
    if types != {float}:
        column = list(map(number_or_code if named else number, column))
        if column.count(None) == len(column):
            return None
    if not np.isfinite(values := np.array(column, float)).all():
        raise Refused
    return values


def _times(column: list[Any], reading: Reading) -> tuple[list[Any], type]:
    if set(map(type, column)) not in ({str}, {int}):  # a float may have lost digits
        raise Refused
    distinct = {field: moment(field, reading.time_format) for field in set(column)}
    time_type, *others = set(map(type, distinct.values()))
    if others or time_type is NoneType:
        raise Refused
    return list(map(distinct.__getitem__, column)), time_type
