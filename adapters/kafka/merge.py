"""Puts the messages of several partitions into the order of their times.

A backlog is fetched a megabyte of one partition at a time. Learnt in that order, joined keys would be hours
apart, and most ticks of a key that is spread over partitions would be late.
"""

import math
from bisect import bisect_right
from collections.abc import Collection

from ..messages.decoder import Message

Held = tuple[float, int, int, Message]  # the partition's latest time so far, partition, offset, message

MOST_HELD_BYTES = 64 << 20
_BATCH_BYTES = 4 << 20
_OVERHEAD = 250  # what Python adds to each message held


class Merge:
    """Each partition's own order is kept, whatever its times."""

    def __init__(self) -> None:
        self._held: list[Held] = []
        self._bytes = 0
        self._latest: dict[int, float] = {}
        self.ahead: set[int] = set()  # partitions that should not be read until the others have caught up

    def add(self, partition: int, offset: int, message: Message, time: float) -> None:
        self._latest[partition] = latest = max(time, self._latest.get(partition, 0))
        self._held.append((latest, partition, offset, message))
        self._bytes += len(message.payload) + _OVERHEAD

    def take(self, behind: Collection[int]) -> list[Held]:
        """Up to a batch of the messages that nothing still to come from `behind` can precede."""
        horizon = min((self._latest.get(partition, -1) for partition in behind), default=math.inf)
        self._held.sort()
        due = bisect_right(self._held, horizon, key=lambda held: held[0])
        count = size = 0
        while count < due and size < _BATCH_BYTES:
            size += len(self._held[count][3].payload) + _OVERHEAD
            count += 1
        taken = self._held[:count]
        del self._held[:count]
        self._bytes -= size
        candidates = self._latest if self._bytes > MOST_HELD_BYTES else self.ahead
        self.ahead = {partition for partition in candidates if self._latest[partition] > horizon}
        return taken
