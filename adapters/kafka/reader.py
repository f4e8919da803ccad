"""Reads every partition of one topic from given offsets, and tells the consumer group where it stands."""

import logging
import time
from contextlib import suppress
from itertools import groupby
from operator import methodcaller
from typing import Any, NamedTuple
from zlib import crc32

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from stream_engine.engine.batch import Remarks
from stream_engine.engine.ports import Reading
from stream_engine.errors import StreamEngineError

from ..messages.decoder import Decoder, Message
from .client import ANSWER_SECONDS, POLL_SECONDS, Address, Link
from .messages import Held, Merge, PartitionCheck, message

log = logging.getLogger(__name__)

_COMMIT_SECONDS = 1.0

_AT_ONCE = 16_384
_SKEW_MS = 3_600_000  # a shorter log is searched from this long before the last message that was read
_SURVEY_SECONDS = 10.0  # between two looks for new partitions and for a link that has gone silent


class Position(NamedTuple):
    """A partition's entry in the cursor. All but the offset is for the day that the log is shorter."""

    offset: int  # the next to read
    first: int | None = None  # the offset of the first message that was read
    checksum: int | None = None  # and the CRC of its value
    timestamp: int = 0  # Kafka's, of the last, in nanoseconds
    time: float | None = None  # that one's own

    @classmethod
    def restored(cls, saved: Any) -> "Position":
        """Version 0.1 kept only the offset."""
        return cls(saved) if isinstance(saved, int) else cls(*saved)


def own_time(message: Message, decoder: Decoder) -> float | None:
    """As a plain number, which a cursor can hold."""
    return None if (found := decoder.time_of(message)) is None else float(found)


class RepeatFilter:
    """Tells what has been learnt from what is new, in a partition that ends before a run's position.

    The log may have lost its last messages, and gained others since; or it may be a copy, or a new topic.
    """

    def __init__(self, position: Position, end: int, decoder: Decoder) -> None:
        self.end = end  # all from here on is new
        self._position, self._decoder = position, decoder
        self.replaced = self._copied = False

    def is_new(self, offset: int, message: Message) -> bool:
        known = self._position
        later = (message.arrival or 0) > known.timestamp
        if offset == known.first:
            self.replaced = crc32(message.payload) != known.checksum
            self._copied = later and not self.replaced  # with new timestamps, which then tell nothing
        if self._copied and known.time is not None:
            return (own_time(message, self._decoder) or known.time) > known.time
        return self.replaced or (later and not self._copied)


class Group:
    """A consumer group that is never joined. It holds offsets, for monitors of lag and runs with no state."""

    def __init__(self, address: Address, identity: str) -> None:
        self.name = address.given.get("group.id") or (identity and f"stream-engine-{identity}")
        self.safe: list[int] = []  # by partition, the first offset that has not been acknowledged
        self._topic, self._identity = address.topic, identity
        self._signature = f"stream-engine {identity}".strip()
        self._sent: list[int] = []
        self._due = 0.0
        self._warned = False

    def committed(self, consumer: Any, partitions: int) -> list[int]:
        """By partition; negative where there is none."""
        if not self.name:
            return [-1] * partitions
        found = consumer.committed(
            [TopicPartition(self._topic, p) for p in range(partitions)], 4 * ANSWER_SECONDS
        )
        signatures = {place.metadata for place in found if place.offset >= 0}
        if signatures and (signatures != {self._signature} or not self._identity):
            log.warning(
                "Another run has used the group %r. Runs do not share a topic: each reads every partition "
                "and publishes every forecast. To share the work, use `stream-engine cluster`.",
                self.name,
            )
        return [place.offset for place in found]

    def commit(self, consumer: Any, last: bool = False) -> None:
        safe, now = self.safe, time.monotonic()
        if self.name and safe and (last or (safe != self._sent and now > self._due)):
            self._sent, self._due = safe, now + _COMMIT_SECONDS
            places = [
                TopicPartition(self._topic, p, offset, self._signature) for p, offset in enumerate(safe)
            ]
            with suppress(KafkaException):  # `on_commit` hears of it
                consumer.commit(offsets=places, asynchronous=not last)

    def on_commit(self, error: Any, _places: object) -> None:
        if error:
            self._sent = []
            if not self._warned:
                log.warning(
                    "Cannot commit offsets to the group %r (%s); trying again.", self.name, error.str()
                )
        self._warned = bool(error)


class Reader:
    """Consumes all partitions of a topic, merged by time.

    Partitions are assigned, not subscribed to. So no other process can take some of a key's ticks, no
    pause can outlast a session, and a restart need not wait for the group to miss its predecessor.
    """

    def __init__(self, address: Address, link: Link, positions: list[Position], reading: Reading) -> None:
        """The caller keeps `positions` up to date with what it has read. They are changed here for a jump."""
        self._address, self._link, self._consumer = address, link, link.client
        self._positions = positions
        self._next = [position.offset for position in positions]
        self._filters: dict[int, RepeatFilter] = {}
        self._ends: dict[int, int] = {}  # where each partition was last seen to end
        self._expired: set[int] = set()
        self._paused: set[int] = set()
        self._merge = Merge()
        self._joined, self._decoder = reading.joined, Decoder(reading)
        self._partition_check = PartitionCheck("so they may come out of order")
        self._survey_due = time.monotonic() + _SURVEY_SECONDS
        self.behind = set(range(len(positions)))  # partitions with a backlog
        self._assign()

    def read(self, remarks: Remarks) -> list[Held]:
        """What has arrived, or nothing after a short wait."""
        if not (taken := self._merge.take(self.behind)):
            self._pause(self._merge.ahead)
            # `consume` would wait out its whole timeout for a full batch.
            if (first := self._consumer.poll(POLL_SECONDS)) is not None:
                self._receive([first, *self._consumer.consume(_AT_ONCE, 0)], remarks)
            with suppress(KafkaException):  # no answer: they are tried again
                self._skip_expired(remarks)
            self.behind = set(filter(self._has_backlog, range(len(self._next))))
            self._end_filters()
            taken = self._merge.take(self.behind)
        return taken

    def survey(self, connected: bool) -> None:
        if connected and time.monotonic() < self._survey_due:
            return
        topic = self._link.describe(ANSWER_SECONDS if connected else 1.0)
        self._survey_due = time.monotonic() + _SURVEY_SECONDS
        partitions = topic.partitions.values() if topic else ()
        self._link.report(bool(partitions) and all(partition.leader >= 0 for partition in partitions))
        if (added := len(partitions) - len(self._next)) > 0:
            self._next += [0] * added
            self._positions += [Position(0)] * added
            self._assign()

    def _receive(self, received: list[Any], remarks: Remarks) -> None:
        topic, several = self._address.topic, len(self._next) > 1
        for partition, items in groupby(received, methodcaller("partition")):
            run, repeats = [], self._filters.get(partition)
            for item in items:
                if error := item.error():
                    self._on_event(item, error, remarks)
                    continue
                offset = item.offset()
                self._next[partition] = offset + 1
                found = message(topic, key := item.key(), item.value(), item.timestamp()[1])
                if repeats and offset < repeats.end and not repeats.is_new(offset, found):
                    continue
                at: float = found.arrival or 0
                # Where one series draws on several partitions, timestamps are too coarse, so it pays to look
                # inside. They still bound the time, or one date in the future would hold a partition back.
                if (
                    (self._joined or not key)
                    and several
                    and (own := self._decoder.time_of(found)) is not None
                ):
                    at = min(at, own)
                run.append((at, offset, found))
            self._merge.add(partition, run)
            for name in {found.topic for _, _, found in run}:
                self._partition_check.check(name, partition)

    def _on_event(self, item: Any, error: Any, remarks: Remarks) -> None:
        if error.code() == KafkaError._PARTITION_EOF:
            self._ends[item.partition()] = item.offset()
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            self._expired.add(item.partition())
        elif error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            raise StreamEngineError(f"{self._address} may not be read; check the broker's access rules.")
        else:
            remarks.fault("fetch failed", self._link.words(error))

    def _has_backlog(self, partition: int) -> bool:
        _, end = self._consumer.get_watermark_offsets(self._place(partition), cached=True)
        # A transaction's marker takes an offset and is never delivered, so only the event shows that end.
        return end < 0 or max(self._next[partition], self._ends.get(partition, 0)) < end  # type: ignore[no-any-return]

    def _skip_expired(self, remarks: Remarks) -> None:
        for partition in sorted(self._expired):
            if self._merge.holds(partition):  # so its position is not yet up to date
                continue
            marks = self._consumer.get_watermark_offsets(self._place(partition), ANSWER_SECONDS)
            (first, end), wanted = marks or (0, self._next[partition]), self._next[partition]
            where = f"partition {partition}: wanted offset {wanted}, has {first} to {end}"
            if wanted < first:
                remarks.fault("message lost: Kafka deleted it before it was read", where, first - wanted)
                self._next[partition] = first
            elif wanted > end:
                self._next[partition] = self._rewind(partition, first, end)
                remarks.fault("partition shorter than it was: only what is new in it is learnt", where)
            self._ends.pop(partition, None)
            self._assign()
            self._expired.remove(partition)

    def _rewind(self, partition: int, first: int, end: int) -> int:
        """Where to read on in a log that ends before its position."""
        position = self._positions[partition]
        if position.first is None:  # with only an offset to go by, a log of less than half is a new one
            start = first if not first and 2 * end < position.offset else end
            self._positions[partition] = Position(start)
            return start
        since = TopicPartition(self._address.topic, partition, max(position.timestamp // 10**6 - _SKEW_MS, 0))
        (found,) = self._consumer.offsets_for_times([since], ANSWER_SECONDS)
        self._filters[partition] = RepeatFilter(position, end, self._decoder)
        return found.offset if first <= found.offset < end else first

    def _end_filters(self) -> None:
        for partition, repeats in list(self._filters.items()):
            read = max(self._next[partition], self._ends.get(partition, 0))
            if read >= repeats.end and not self._merge.holds(partition):
                del self._filters[partition]
                kept = Position(read) if repeats.replaced else self._positions[partition]
                self._positions[partition] = kept._replace(offset=read)

    def _assign(self) -> None:
        self._pause(set())
        self._consumer.assign([*map(self._place, range(len(self._next)))])

    def _pause(self, partitions: set[int]) -> None:
        if partitions != self._paused:
            self._consumer.pause([*map(self._place, partitions - self._paused)])
            self._consumer.resume([*map(self._place, self._paused - partitions)])
            self._paused = partitions

    def _place(self, partition: int) -> Any:
        return TopicPartition(self._address.topic, partition, self._next[partition])
