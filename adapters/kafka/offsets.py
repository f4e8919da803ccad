"""Where reading starts, and what the consumer group is told."""

import logging
import time
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaException, TopicPartition

from stream_engine.errors import UsageError

from .address import Address
from .link import ANSWER_SECONDS

log = logging.getLogger(__name__)

_FROM_END = {
    "earliest": False,
    "smallest": False,
    "beginning": False,
    "latest": True,
    "largest": True,
    "end": True,
}
_COMMIT_SECONDS = 1.0


def starts_at_end(address: Address) -> bool:
    if (start := address.given.get("auto.offset.reset", "earliest").lower()) not in _FROM_END:
        raise UsageError(f"{address}: auto.offset.reset must be earliest or latest.")
    return _FROM_END[start]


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
