"""Ticks from a Kafka topic."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Any
from zlib import crc32

from confluent_kafka import Consumer, KafkaException, TopicPartition

from stream_engine.engine.batch import Batch, Remarks
from stream_engine.engine.ports import Reading
from stream_engine.errors import StreamEngineError

from ..blocking import BlockingSource
from ..messages.decoder import Decoder
from .client import ANSWER_SECONDS, Address, Link
from .messages import Held
from .reader import Group, Position, Reader, own_time

log = logging.getLogger(__name__)

_DEFAULTS = {
    "group.id": "stream-engine",  # librdkafka insists on one; nothing is committed to this
    "session.timeout.ms": 3000,  # no group is joined, so this only bounds the wait for the last commit
    "fetch.wait.max.ms": 10,
    "fetch.queue.backoff.ms": 10,
    "fetch.error.backoff.ms": 100,
}
_FIXED = {"enable.auto.commit": False, "enable.auto.offset.store": False, "enable.partition.eof": True}


class KafkaSource(BlockingSource):
    """The source for a `kafka://` address.

    A batch's cursor is each partition's `Position`. The state's cursor outranks the group's offsets.
    """

    live = True

    def __init__(self, address: str, reading: Reading) -> None:
        self._address = Address(address)
        self.label = str(self._address)
        super().__init__(f"read {self.label}")
        self._at_end = self._address.starts_at_end
        self._settings = self._address.settings(_DEFAULTS, _FIXED)
        self._reading, self._decoder = reading, Decoder(reading)
        self.resume("", None)

    def resume(self, identity: str, cursor: Any) -> None:
        self._group = Group(self._address, identity)
        self._positions = [*map(Position.restored, cursor or ())]

    def prepare(self, resources: ExitStack) -> None:
        own = {"auto.offset.reset": "error", "on_commit": self._group.on_commit}
        named = {"group.id": self._group.name} if self._group.name else {}
        link = Link(self._address, Consumer, self._settings | own | named, self)
        self._consumer = link.client
        resources.callback(self._leave)
        partitions = link.open()
        try:
            self._positions = self._starts(partitions)
        except KafkaException as error:
            raise StreamEngineError(
                f"Cannot find where to start in {self.label}: {link.words(error.args[0])}; "
                "check the broker, and that its access rules allow the group that group.id names."
            ) from None
        self._reader = Reader(self._address, link, self._positions, self._reading)

    def read(self) -> Iterator[Batch]:
        log.info("Subscribed to %s.", self.label)
        # Journalled at once, or a crash before a partition's first tick would move its "latest".
        yield Batch(cursor=self._cursor())
        connected = True
        while not self.stopping:
            remarks = Remarks()
            held = self._reader.read(remarks)
            self.holding = bool(held or self._reader.behind) or not self.connected
            if remarks.faults:
                yield Batch(remarks=remarks)
            yield from self._decode(held)
            if self._positions != self._journalled:
                yield Batch(cursor=self._cursor())
            self._reader.survey(self.connected)
            if self.connected:
                self._group.commit(self._consumer)
            elif connected:
                yield Batch(down=True)
            connected = self.connected

    async def acknowledge(self, batch: Batch) -> None:
        if batch.cursor:
            self._group.safe = [position.offset for position in batch.cursor]

    def _cursor(self) -> list[Position]:
        self._journalled = list(self._positions)
        return self._journalled

    def _decode(self, held: list[Held]) -> Iterator[Batch]:
        places = iter(held)
        for batch, count in self._decoder.counted([entry[3] for entry in held]):
            part = list(islice(places, count))
            firsts, lasts = ({entry[1]: entry for entry in order} for order in (reversed(part), part))
            for partition, last in lasts.items():
                self._advance(partition, firsts[partition], last)
            batch.cursor = self._cursor()
            yield batch

    def _advance(self, partition: int, first: Held, last: Held) -> None:
        position = self._positions[partition]
        if position.first is None:
            position = position._replace(first=first[2], checksum=crc32(first[3].payload))
        _, _, offset, message = last
        self._positions[partition] = position._replace(
            offset=offset + 1, timestamp=message.arrival or 0, time=own_time(message, self._decoder)
        )

    def _starts(self, partitions: int) -> list[Position]:
        committed = self._group.committed(self._consumer, partitions)
        starts = self._positions[:partitions]
        for partition in range(len(starts), partitions):
            if (start := committed[partition]) < 0:
                place = TopicPartition(self._address.topic, partition)
                first, end = self._consumer.get_watermark_offsets(place, 4 * ANSWER_SECONDS)
                # A partition that was added since the last run holds only ticks that came after it.
                start = end if self._at_end and not self._positions else first
            starts.append(Position(start))
        return starts

    def _leave(self) -> None:
        if self.connected:
            self._group.commit(self._consumer, last=True)
        self._consumer.close()
