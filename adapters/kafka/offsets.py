"""Where a run stands in each partition, and what the consumer group is told."""

import logging
import time
from contextlib import suppress
from typing import Any, NamedTuple
from zlib import crc32

from confluent_kafka import KafkaException, TopicPartition

from ..messages.decoder import Decoder, Message
from .address import Address
from .link import ANSWER_SECONDS

log = logging.getLogger(__name__)

_COMMIT_SECONDS = 1.0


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


class Sieve:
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
