"""Tells a redelivery from a new message with the same value.

Brokers differ. mosquitto sends a message again first thing on the next link, with its packet id and the DUP
flag. RabbitMQ gives it a new id, aedes leaves the flag out, and NATS sends it when a timer runs out, also on
a link that never failed. So a message repeats one in flight if it has the same topic and payload, and

- it has that one's packet id, and the DUP flag; or
- the payload has a time of its own, and that one came on an earlier link, or has long been unacknowledged.

A repeat takes the place of its original, so three equal trades in flight account for three repeats, no more.
"""

from collections import deque
from collections.abc import Callable, Mapping
from hashlib import blake2b
from typing import Any
from zlib import crc32

from msgspec import Struct

from stream_engine.engine.durations import SECOND

from .link import Link
from .packets import Delivery

WITHHELD = 5 * SECOND  # equal messages that come closer together on one link are equal ticks
_OVERDUE = 600 * SECOND  # by now a new link has brought all that the broker had to send again
_CROSSING = 2 * SECOND  # for so long after an acknowledgement, a copy that crossed it may still come
_IDS = 1 << 16
_MOST_EARLIER = 2 * _IDS


class _Sent(Struct, gc=False):
    serial: int  # its name in the cursor
    packet: int
    mark: bytes | int  # a hash of the topic and the payload
    arrival: int = 0  # 0 if it came on an earlier link
    resent: bool = False  # on this link
    timed: bool | None = None  # found out only when it matters


class InFlight:
    """The messages that have gone into batches, and that the broker may yet send again."""

    def __init__(self, saved: Mapping[int, Any], has_time: Callable[[Delivery], bool]) -> None:
        """`saved` has a packet id and a hash by serial number or, from version 0.1, a CRC by packet id."""
        self.reuses_ids = False  # most brokers count up, so that a stale entry matches nothing
        self._has_time = has_time
        self._by_packet: dict[int, _Sent] = {}  # the latest with each id
        self._by_mark: dict[bytes | int, dict[int, _Sent]] = {}  # oldest first
        self._earlier = deque(
            _Sent(serial, serial, entry) if serial < _IDS else _Sent(serial, *entry)
            for serial, entry in sorted(saved.items())
            if entry is not None
        )
        for sent in self._earlier:
            self._remember(sent)
        self._crcs = any(sent.serial < _IDS for sent in self._earlier)
        self._serial = max([_IDS, *saved])
        self._link: Link | None = None
        self._order: deque[_Sent] = deque()  # that link's
        self._crossing: dict[bytes | int, _Sent] = {}  # settled, at their `arrival`, after a long wait
        self._changes: dict[int, Any] = {}
        self._forgotten = self._last_packet = self._began = 0

    def is_repeat(self, link: Link, delivery: Delivery, arrival: int) -> bool:
        """For each delivery that is to be acknowledged, in order."""
        if link is not self._link:
            self._follow(link, arrival)
        mark = blake2b(b"%b\0%b" % (delivery.topic, delivery.payload), digest_size=8).digest()
        self._serial += 1
        sent = _Sent(self._serial, delivery.packet, mark, arrival)
        original = self._original(mark, delivery, arrival)
        if not original and self._crcs:
            original = self._original(crc32(delivery.payload, crc32(delivery.topic)), delivery, arrival)
        if original:
            sent.resent = original.arrival > 0
            self._forget(original)
        else:
            self.reuses_ids |= 0 <= self._last_packet - sent.packet < _IDS // 2 and not delivery.again
            self._last_packet = sent.packet
        self._remember(sent)
        self._order.append(sent)
        self._changes[sent.serial] = sent.packet, mark
        if self._earlier and arrival - self._began > _OVERDUE:
            self._forget_earlier(keep=0)
        return original is not None

    def changes(self, now: int) -> dict[int, Any]:
        """What to merge into `saved` since the last call. None is for a message that is settled."""
        self._forget_settled(now)
        changes, self._changes = self._changes, {}
        return changes

    def _original(self, mark: bytes | int, delivery: Delivery, arrival: int) -> _Sent | None:
        if delivery.again:
            if (sent := self._by_packet.get(delivery.packet)) and sent.mark == mark:
                return sent
            sent = self._crossing.get(mark)
            if sent and arrival - sent.arrival < _CROSSING:
                return sent if sent.packet == delivery.packet or self._timed(sent, delivery) else None
        # A retained message comes because of the subscription, and as well as any redelivery.
        if (twins := self._by_mark.get(mark)) and not delivery.retained:
            sent = next(iter(twins.values()))
            if arrival - sent.arrival > WITHHELD and self._timed(sent, delivery):
                return sent
        return None

    def _timed(self, sent: _Sent, delivery: Delivery) -> bool:
        if sent.timed is None:
            sent.timed = self._has_time(delivery)
        return sent.timed

    def _follow(self, link: Link, now: int) -> None:
        self._forget_settled(now)
        for sent in self._order:
            sent.arrival = 0
        self._earlier += self._order
        self._forget_earlier(keep=_MOST_EARLIER)
        self._link, self._order, self._crossing = link, deque(), {}
        self._forgotten, self._last_packet, self._began = 0, 0, now

    def _remember(self, sent: _Sent) -> None:
        self._by_packet[sent.packet] = sent
        self._by_mark.setdefault(sent.mark, {})[sent.serial] = sent

    def _forget(self, sent: _Sent) -> None:
        if (twins := self._by_mark.get(sent.mark)) and twins.pop(sent.serial, None):
            self._changes[sent.serial] = None
            if not twins:
                del self._by_mark[sent.mark]
            if self._by_packet.get(sent.packet) is sent:
                del self._by_packet[sent.packet]

    def _forget_earlier(self, keep: int) -> None:
        while len(self._earlier) > keep:
            self._forget(self._earlier.popleft())

    def _forget_settled(self, now: int) -> None:
        settled = self._link.settled if self._link else 0
        if self._crossing and settled > self._forgotten:
            self._crossing = {m: sent for m, sent in self._crossing.items() if now - sent.arrival < _CROSSING}
        for _ in range(settled - self._forgotten):
            self._forget(sent := self._order.popleft())
            if sent.resent or now - sent.arrival > WITHHELD:
                sent.arrival, self._crossing[sent.mark] = now, sent
        self._forgotten = settled
