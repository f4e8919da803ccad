"""Kafka's messages as the decoder takes them, and in the order that it needs."""

import logging
import math
import time
from bisect import bisect_right
from collections.abc import Collection, Iterable

from ..messages.decoder import Message

log = logging.getLogger(__name__)

Held = tuple[float, int, int, Message]  # the partition's latest time so far, partition, offset, message

MOST_HELD_BYTES = 64 << 20
_BATCH_BYTES = 4 << 20
_OVERHEAD = 250  # what Python adds to each message held
_MOST_WATCHED = 100_000


def message(topic: str, key: bytes | None, value: bytes | None, milliseconds: int) -> Message:
    """The message's key and timestamp stand in for those that its payload lacks."""
    name = key.decode(errors="backslashreplace") if key else topic
    dated = 0 < milliseconds < 2**62 // 10**6
    return Message(value or b"", name, milliseconds * 10**6 if dated else time.time_ns())


class PartitionCheck:
    """Says so, once, if the messages of one key come from several partitions."""

    def __init__(self, consequence: str) -> None:
        self._consequence = consequence
        self._partitions: dict[int, int] | None = {}  # by the hash of the key, which may be long

    def check(self, key: str, partition: int) -> None:
        if self._partitions is None:
            return
        if self._partitions.setdefault(hash(key), partition) != partition:
            self._partitions = None
            log.warning(
                "The messages of %.100r are in several partitions, %s. Give each message its series as its "
                "Kafka key, and all producers one partitioner.",
                key,
                self._consequence,
            )
        elif len(self._partitions) > _MOST_WATCHED:
            self._partitions.clear()


class Merge:
    """Puts the messages of several partitions into the order of their times. Each keeps its own order.

    A backlog is fetched a megabyte of one partition at a time. Learnt in that order, joined keys would be
    hours apart, and most ticks of a key that is spread over partitions would be late.
    """

    def __init__(self) -> None:
        self._held: list[Held] = []
        self._bytes = 0
        self._latest: dict[int, float] = {}
        self.ahead: set[int] = set()  # partitions that should not be read until the others have caught up

    def add(self, partition: int, run: Iterable[tuple[float, int, Message]]) -> None:
        """A partition's next messages, each after its time and its offset."""
        latest = self._latest.get(partition, 0)
        held = [(latest := at if at > latest else latest, partition, offset, one) for at, offset, one in run]
        if held:
            self._latest[partition] = latest
            self._held += held
            self._bytes += _size(held)

    def holds(self, partition: int) -> bool:
        return any(held[1] == partition for held in self._held)

    def take(self, behind: Collection[int]) -> list[Held]:
        """Up to a batch of the messages that nothing still to come from `behind` can precede."""
        horizon = min((self._latest.get(partition, -1) for partition in behind), default=math.inf)
        self._held.sort()
        due = bisect_right(self._held, horizon, key=lambda held: held[0])
        count = min(due, _BATCH_BYTES // _OVERHEAD)
        while (size := _size(self._held[:count])) > _BATCH_BYTES and count > 1:
            count = max(min(count * _BATCH_BYTES // size, count * 7 // 8), 1)
        taken = self._held[:count]
        del self._held[:count]
        self._bytes -= size
        candidates = self._latest if self._bytes > MOST_HELD_BYTES else self.ahead
        self.ahead = {partition for partition in candidates if self._latest[partition] > horizon}
        return taken


def _size(held: list[Held]) -> int:
    return sum([len(each[3].payload) for each in held]) + _OVERHEAD * len(held)
