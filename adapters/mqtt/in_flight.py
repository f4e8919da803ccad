"""Tells a redelivery from a new message with the same value."""

from collections import deque
from collections.abc import Mapping
from zlib import crc32

from .link import Link
from .packets import Delivery

_HALF_OF_IDS = 1 << 15


class InFlight:
    """The messages that have gone into batches, and that the broker may yet send again.

    Each is kept as a hash of its topic and payload, by packet id. A message is a repeat only if the broker
    flags it as sent before, and it matches one that an earlier link left unsettled.
    """

    def __init__(self, saved: Mapping[int, int | None]) -> None:
        self.reuses_ids = False  # most brokers count up, so that a stale entry matches nothing
        self._earlier = {packet: mark for packet, mark in saved.items() if mark is not None}
        self._link: Link | None = None
        self._order: deque[tuple[int, int]] = deque()  # that link's packet ids and hashes, oldest first
        self._latest: dict[int, tuple[int, int]] = {}  # of those, by packet id
        self._changes: dict[int, int | None] = {}
        self._forgotten = self._last_packet = 0

    def is_repeat(self, link: Link, delivery: Delivery) -> bool:
        """For each delivery that is to be acknowledged, in order."""
        if link is not self._link:
            self._forget_settled()
            self._earlier.update(self._order)
            self._link, self._order, self._latest = link, deque(), {}
            self._forgotten = self._last_packet = 0
        packet, mark = entry = delivery.packet, crc32(delivery.payload, crc32(delivery.topic))
        repeat = self._earlier.pop(packet, None) == mark and delivery.again
        if self._earlier and not delivery.again:  # a broker sends what is due again before anything new
            self._changes |= dict.fromkeys(self._earlier)
            self._earlier.clear()
        self.reuses_ids |= 0 <= self._last_packet - packet < _HALF_OF_IDS
        self._order.append(entry)
        self._latest[packet], self._changes[packet], self._last_packet = entry, mark, packet
        return repeat

    def changes(self) -> dict[int, int | None]:
        """What to merge into `saved` since the last call. None is for a message that is settled."""
        self._forget_settled()
        changes, self._changes = self._changes, {}
        return changes

    def _forget_settled(self) -> None:
        while self._link and self._forgotten < self._link.settled:
            self._forgotten += 1
            packet, _ = entry = self._order.popleft()
            if self._latest[packet] is entry:
                del self._latest[packet]
                self._changes[packet] = None
