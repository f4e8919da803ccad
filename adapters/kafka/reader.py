"""Reads every partition of one topic, from given offsets."""

import time
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from stream_engine.engine.batch import Remarks
from stream_engine.engine.ports import Reading
from stream_engine.errors import StreamEngineError

from ..messages.decoder import Decoder
from .address import Address
from .link import ANSWER_SECONDS, POLL_SECONDS, Link
from .messages import Held, Homes, Merge, message
from .offsets import Position, Sieve

_AT_ONCE = 16_384
_SKEW_MS = 3_600_000  # a shorter log is searched from this long before the last message that was read
_SURVEY_SECONDS = 10.0  # between two looks for new partitions and for a link that has gone silent


class Reader:
    """Partitions are assigned, not subscribed to. So no other process can take some of a key's ticks, no
    pause can outlast a session, and a restart need not wait for the group to miss its predecessor."""

    def __init__(self, address: Address, link: Link, positions: list[Position], reading: Reading) -> None:
        """The caller keeps `positions` up to date with what it has read. They are changed here for a jump."""
        self._address, self._link, self._consumer = address, link, link.client
        self._positions = positions
        self._next = [position.offset for position in positions]
        self._sieves: dict[int, Sieve] = {}
        self._ends: dict[int, int] = {}  # where each partition was last seen to end
        self._expired: set[int] = set()
        self._paused: set[int] = set()
        self._merge = Merge()
        self._joined, self._decoder = reading.joined, Decoder(reading)
        self._homes = Homes("so they may come out of order")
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
            self._end_sieves()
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
        topic, add, check = self._address.topic, self._merge.add, self._homes.check
        for item in received:
            if error := item.error():
                self._on_event(item, error, remarks)
                continue
            partition, offset = item.partition(), item.offset()
            self._next[partition] = offset + 1
            found = message(topic, key := item.key(), item.value(), item.timestamp()[1])
            if (
                (sieve := self._sieves.get(partition))
                and offset < sieve.end
                and not sieve.is_new(offset, found)
            ):
                continue
            at: float = found.arrival or 0
            # Where one series draws on several partitions, timestamps are too coarse, so it pays to look
            # inside. They still bound the time, or one date in the future would hold a partition back.
            if (
                (self._joined or not key)
                and len(self._next) > 1
                and (own := self._decoder.time_of(found)) is not None
            ):
                at = min(at, own)
            add(partition, offset, found, at)
            check(found.topic, partition)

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
        self._sieves[partition] = Sieve(position, end, self._decoder)
        return found.offset if first <= found.offset < end else first

    def _end_sieves(self) -> None:
        for partition, sieve in list(self._sieves.items()):
            read = max(self._next[partition], self._ends.get(partition, 0))
            if read >= sieve.end and not self._merge.holds(partition):
                del self._sieves[partition]
                kept = Position(read) if sieve.replaced else self._positions[partition]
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
