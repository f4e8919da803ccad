"""Gathers messages into columnar batches."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from operator import attrgetter, length_hint

from msgspec.structs import replace

from stream_engine.engine.batch import NO_TIME, Batch, Remarks, Ticks
from stream_engine.engine.derived import as_operand
from stream_engine.engine.ports import Reading
from stream_engine.models.settings import MAX_CHANNELS

from .. import names
from ..times import WallClock
from .columns import Run, read_uniform, roles
from .payloads import Fields, Local, Refused
from .roles import Shape, Tick, label_kinds
from .series import SeriesKeys
from .unpacking import Message, Unpacker

__all__ = ["Decoder", "Message"]

_CACHED_CHARACTERS = 1 << 20
_FEW_MESSAGES = 32
_TICKS_PER_KEY, _ENOUGH_MESSAGES = 64, 4096
_BACKLOG_BYTES = 1 << 18
_MOST_KEYS = 10_000  # in a batch, where each costs about a kilobyte however few its ticks

_payload = attrgetter("payload")


class Decoder:
    """Turns messages into batches, by the user's options."""

    def __init__(
        self,
        reading: Reading,
        *,
        live: bool = True,
        subscription: str = "",
        found_keys: tuple[str, ...] = (),
        remembers: bool = False,
    ) -> None:
        """If `live`, a time with no zone gives way to the message's arrival, unless a zone is set, and ids
        name series within their topic. `found_keys` are fields that a file was seen to be keyed by.

        If it `remembers`, labels name series too. The source must then keep its batches' cursors, and give
        them to `series.resume`.
        """
        if reading.columns:
            reading.columns.check_for_stream()
        reading = replace(reading, inputs=(*reading.inputs, *map(as_operand, reading.operands)))
        self.series = SeriesKeys(in_topics=live)
        self._found_keys, self._kinds = found_keys, label_kinds(in_topics=live) if remembers else {}
        self._unpacker = Unpacker(reading, subscription)
        self._reading = reading
        zone = reading.timezone or reading.session_zone
        self._wall_clock = WallClock(zone) if zone else None
        self._distrusts_local = live and not reading.timezone
        self._shapes: dict[tuple[str, ...], Shape] = {}
        self._cached_characters = 0
        self._described = False
        # Those of the last batch. A file's first must be full, since it is also the sample of its spacing.
        self._keys = 0 if remembers else _MOST_KEYS
        # A record has every channel of its key, however few its message had, so a tick counts as them all.
        self._names: set[str] = set()
        self._start_batch()

    def decode(self, messages: Iterable[Message]) -> Iterator[Batch]:
        """Batches of bounded size. A message that cannot be used is counted in their remarks."""
        return (batch for batch, _ in self.counted(messages) if batch.ticks or batch.remarks.faults)

    def counted(self, messages: Iterable[Message]) -> Iterator[tuple[Batch, int]]:
        """Each batch with the number of messages that went into it, for a source that keeps a cursor."""
        rest = iter(messages)
        while part := list(islice(rest, self._room)):
            if len(part) > _FEW_MESSAGES and (batch := self._alike(part)):
                yield batch, len(part)
                continue
            unread = iter(part)
            while left := length_hint(unread):
                yield self.batch(unread), left - length_hint(unread)

    @property
    def _room(self) -> int:
        """For messages in a batch. It need only be large enough to share out what each key costs."""
        enough = max(_TICKS_PER_KEY * self._keys, _ENOUGH_MESSAGES)
        return max(min(self._reading.batch_values // (len(self._names) or 1), enough), 1)

    def batch(self, messages: Iterator[Message]) -> Batch:
        """One batch of whole messages. Those that it has no room for stay in the iterator."""
        for message in messages:
            self._take(message)
            if self._values >= self._reading.batch_values or len(self._latest) >= _MOST_KEYS:
                break
        return self._taken()

    def backlog(self, groups: Iterator[list[Message]]) -> Batch:
        """One batch of whole groups. It is fast for many small messages, whose number and bytes bound it."""
        part: list[Message] = []
        size = 0
        for group in groups:
            part += group
            size += sum(map(len, map(_payload, group)))
            if size > _BACKLOG_BYTES or not self._names or len(part) >= self._room:
                break
        if len(part) > _FEW_MESSAGES and (batch := self._alike(part)):
            return batch
        for message in part:
            self._take(message)
        return self._taken()

    def _take(self, message: Message) -> None:
        for tick in self._ticks(message, self._remarks):
            if tick.ids or tick.labels:
                tick.key = self.series.key(message.topic, tick.ids, tick.labels, tick.time)
            self._add(tick, message)

    def _taken(self) -> Batch:
        ticks = list(map(Run.ticks, self._runs))
        if self._wall_clock:
            for run, own in zip(self._runs, ticks, strict=True):
                self._in_utc(own, run.time_type, self._remarks)
        batch = self._finished(Batch(ticks, self._remarks))
        self._start_batch()
        return batch

    def time_of(self, message: Message) -> int | float | None:
        """That of its first tick, if the payload has one. The message is not taken in."""
        return next((tick.time for tick in self._ticks(message, Remarks())), None)

    def _ticks(self, message: Message, remarks: Remarks) -> list[Tick]:
        """What can be used of one message."""
        ticks = []
        bad_lines: list[Refused] = []
        try:
            for fields in self._unpacker.unpack(message, bad_lines):
                try:
                    ticks.append(tick := self.read(fields))
                    if type(tick.time) is Local and message.arrival and self._distrusts_local:
                        tick.time = None
                except Refused as reason:
                    _skip(reason, message, remarks)
            for fault in bad_lines:
                _skip(fault, message, remarks)
            if len(ticks) > MAX_CHANNELS:
                _check_growth(ticks)
        except Refused as reason:
            _skip(reason, message, remarks)
            return []
        return ticks

    def read(self, fields: Fields) -> Tick:
        return self._shape(tuple(fields)).read(fields)

    def _finished(self, batch: Batch) -> Batch:
        if self.series.news:
            batch.remarks.note("series", self.series.news)
            self.series.news = ""
        batch.cursor, self._keys = self.series.changes(), len(batch.ticks)
        return batch

    def _shape(self, fields: tuple[str, ...]) -> Shape:
        if (shape := self._shapes.get(fields)) is None:
            if self._cached_characters > _CACHED_CHARACTERS:
                self._shapes, self._cached_characters = {}, 0
            shape = self._shapes[fields] = Shape(
                fields, self._reading, self._distrusts_local, self._found_keys, self._kinds
            )
            self._cached_characters += 100 + sum(len(name) + 10 for name in fields)
        return shape

    def _alike(self, messages: list[Message]) -> Batch | None:
        try:
            for topic in {message.topic for message in messages}:
                self._unpacker.check_topic(topic)
            for part in (messages[:2], messages):  # most that differ, do so at once
                keys, time_type = read_uniform(
                    part, self._reading, self._shape, self.series, self._distrusts_local
                )
        except Refused:
            return None
        if len(messages) * keys[0].values.shape[1] > self._reading.batch_values or len(keys) > _MOST_KEYS:
            return None
        remarks = Remarks()
        self._names.update(keys[0].channels + keys[0].inputs)
        if not self._described:
            first = self._ticks(messages[0], remarks)[0]
            first.key = first.key if keys[0].key == messages[0].topic else keys[0].key
            self._describe(first, messages[0], remarks)
        return self._finished(Batch([self._in_utc(ticks, time_type, remarks) for ticks in keys], remarks))

    def _add(self, tick: Tick, message: Message) -> None:
        key = message.topic if tick.key is None else tick.key
        run = self._latest.get(key)
        if run is None or run.time_type is not type(tick.time) or not run.names.issuperset(tick.numbers):
            # Fields that come and go must not start a run at each tick.
            earlier = (
                run.channels + run.inputs if run and run.channels and len(run.names) < MAX_CHANNELS else ()
            )
            run = Run(key, type(tick.time), [*earlier, *tick.numbers], self._reading.inputs)
            self._latest[key] = run
            self._runs.append(run)
            if len(self._names) < MAX_CHANNELS:
                self._names.update(run.names)
            if run.channels and not self._described:
                self._describe(tick, message, self._remarks)
        run.positions.append(self._position)
        run.times.append((message.arrival or NO_TIME) if tick.time is None else tick.time)
        run.rows.append(tick.numbers)
        self._position += 1
        self._values += len(self._names) or 1

    def _in_utc(self, ticks: Ticks, time_type: type, remarks: Remarks) -> Ticks:
        if time_type is Local and self._wall_clock:
            counts = ticks.times.view("int64")
            counts[:] = self._wall_clock.to_utc(ticks.key, counts, remarks)
        return ticks

    def _describe(self, tick: Tick, message: Message, remarks: Remarks) -> None:
        self._described = True
        time = repr(tick.time_field) if tick.time is not None else "arrival" if message.arrival else "none"
        if tick.time is None and tick.time_field:
            time += f", since {tick.time_field!r} names no zone (see --timezone)"
        taken = names.describe(
            repr(tick.key or message.topic), time, *roles(tick.numbers, self._reading.inputs)
        )
        unkeyed = tick.key is None and not self._reading.keys
        if unkeyed and any("id" in fields for fields in self._unpacker.unpack(message)):
            taken += " If 'id' names the device and not the message, add --key id."
        remarks.note("columns", f"First message. {taken}")

    def _start_batch(self) -> None:
        self._runs: list[Run] = []
        self._latest: dict[str, Run] = {}
        self._remarks = Remarks()
        self._position = self._values = 0


def _check_growth(ticks: list[Tick]) -> None:
    """Each tick that brings a new field costs as much as its key is wide."""
    seen: dict[object, set[str]] = defaultdict(set)
    for tick in ticks:
        seen[tick.key or tick.ids].update(tick.numbers)
    if max(map(len, seen.values())) > MAX_CHANNELS:
        raise Refused(f"its ticks bring one key over {MAX_CHANNELS:,} fields; give each a key")


def _skip(reason: Refused, message: Message, remarks: Remarks) -> None:
    example = message.payload[:100].decode(errors="replace")
    remarks.fault(f"message skipped: {reason}", (message.topic, example))
