"""Gathers messages into columnar batches."""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial

import numpy as np
from msgspec import Struct

from stream_engine.engine.batch import Batch, Remarks, Ticks
from stream_engine.engine.ports import Reading
from stream_engine.models.settings import MAX_CHANNELS

from .. import names
from .fields import Fields, Refused, parse
from .shape import Shape, Tick

_NO_TIME = np.iinfo(np.int64).min  # NaT
_CACHED_NAME_CHARACTERS = 8192


class Message(Struct, gc=False):
    payload: bytes
    topic: str  # the key, unless the payload has one
    arrival: int | None = None  # nanoseconds since 1970: the time, unless the payload has one


class _Run:
    """Consecutive ticks of one key that bring no new field and no other kind of time."""

    def __init__(self, key: str, tick: Tick, inputs: tuple[str, ...]) -> None:
        self.key = key
        self.time_type = type(tick.time)
        self.names = frozenset(tick.numbers)
        self.channels = tuple(name for name in tick.numbers if name not in inputs)
        self.inputs = tuple(name for name in tick.numbers if name in inputs)
        self.positions: list[int] = []
        self.times: list[int | float] = []
        self.rows: list[dict[str, float]] = []

    def ticks(self) -> Ticks:
        columns = self.channels + self.inputs
        values = [row.get(name, math.nan) for row in self.rows for name in columns]
        return Ticks(
            key=self.key,
            positions=np.array(self.positions),
            times=np.array(self.times, np.float64 if self.time_type is float else "datetime64[ns]"),
            values=np.array(values).reshape(len(self.rows), len(columns)),
            channels=self.channels,
            inputs=self.inputs,
            own_times=self.time_type is not type(None),
        )


class Decoder:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._cached_shape = lru_cache(maxsize=1024)(partial(Shape, reading=reading))
        self._described = False
        # A record has every channel of its key, however few its message had, so a tick counts as them all.
        self._names: set[str] = set()
        self._start_batch()

    def decode(self, messages: Iterable[Message]) -> Iterator[Batch]:
        """Batches of bounded size. A message that cannot be used is counted in their remarks."""
        rest = iter(messages)
        while (batch := self.batch(rest)).ticks or batch.remarks.faults:
            yield batch

    def batch(self, messages: Iterator[Message]) -> Batch:
        """One batch of whole messages. Those that it has no room for stay in the iterator."""
        for message in messages:
            try:
                objects = parse(message.payload)
            except Refused as reason:
                self._skip(reason, message)
                continue
            for fields in objects:
                try:
                    self._add(self.read(fields), message)
                except Refused as reason:
                    self._skip(reason, message)
            if self._values >= self._reading.batch_values:
                break
        return self._finish_batch()

    def read(self, fields: Fields) -> Tick:
        shape = tuple(fields)
        # The cache holds its keys, so huge messages stay out of it.
        if len("".join(shape)) > _CACHED_NAME_CHARACTERS:
            return Shape(shape, self._reading).read(fields)
        return self._cached_shape(shape).read(fields)

    def _add(self, tick: Tick, message: Message) -> None:
        key = message.topic if tick.key is None else tick.key
        run = self._latest.get(key)
        if run is None or run.time_type is not type(tick.time) or not run.names.issuperset(tick.numbers):
            run = self._latest[key] = _Run(key, tick, self._reading.inputs)
            self._runs.append(run)
            if len(self._names) < MAX_CHANNELS:
                self._names |= run.names
            if run.channels and not self._described:
                self._describe(run, tick, message)
        run.positions.append(self._position)
        run.times.append((message.arrival or _NO_TIME) if tick.time is None else tick.time)
        run.rows.append(tick.numbers)
        self._position += 1
        self._values += len(self._names) or 1

    def _describe(self, run: _Run, tick: Tick, message: Message) -> None:
        self._described = True
        time = repr(tick.time_field) if tick.time is not None else "arrival" if message.arrival else "none"
        taken = names.describe(repr(run.key), time, run.channels, run.inputs)
        self._remarks.note("columns", f"First message. {taken}")

    def _skip(self, reason: Refused, message: Message) -> None:
        example = message.payload[:100].decode(errors="replace")
        self._remarks.fault(f"message skipped: {reason}", (message.topic, example))

    def _start_batch(self) -> None:
        self._runs: list[_Run] = []
        self._latest: dict[str, _Run] = {}
        self._remarks = Remarks()
        self._position = self._values = 0

    def _finish_batch(self) -> Batch:
        batch = Batch([run.ticks() for run in self._runs], self._remarks)
        self._start_batch()
        return batch
