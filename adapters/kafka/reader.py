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
from .merge import Held, Merge
from .messages import Homes, message

_AT_ONCE = 16_384
_SURVEY_SECONDS = 10.0  # between two looks for new partitions and for a link that has gone silent


class Reader:
    """Partitions are assigned, not subscribed to. So no other process can take some of a key's ticks, no
    pause can outlast a session, and a restart need not wait for the group to miss its predecessor."""

    def __init__(self, address: Address, link: Link, offsets: list[int], reading: Reading) -> None:
        self._address, self._link, self._consumer = address, link, link.client
        self._next = list(offsets)  # by partition
        self._ends: dict[int, int] = {}  # where each partition was last seen to end
        self._expired: set[int] = set()
        self._paused: set[int] = set()
        self._merge = Merge()
        self._joined, self._time_of = reading.joined, Decoder(reading).time_of
        self._homes = Homes("so they may come out of order")
        self._survey_due = time.monotonic() + _SURVEY_SECONDS
        self.behind = set(range(len(offsets)))  # partitions with a backlog
        self._assign()

    @property
    def partitions(self) -> int:
        return len(self._next)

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
            at: float = found.arrival or 0
            # Where one series draws on several partitions, timestamps are too coarse, so it pays to look
            # inside. They still bound the time, or one date in the future would hold a partition back.
            if (
                (self._joined or not key)
                and self.partitions > 1
                and (own := self._time_of(found)) is not None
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
            marks = self._consumer.get_watermark_offsets(self._place(partition), ANSWER_SECONDS)
            (first, end), wanted = marks or (0, self._next[partition]), self._next[partition]
            where = f"partition {partition}: wanted offset {wanted}, has {first} to {end}"
            if wanted < first:
                remarks.fault("message lost: Kafka deleted it before it was read", where, first - wanted)
            elif wanted > end:
                remarks.fault("partition read again from its start: it is shorter than it was", where)
            self._next[partition] = wanted if first <= wanted <= end else first
            self._ends.pop(partition, None)
            self._assign()
            self._expired.remove(partition)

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
