"""Tells a message that a broker sends again from a new one."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from hashlib import blake2b
from itertools import count
from typing import Any
from zlib import crc32

from msgspec import Struct

from stream_engine.engine.durations import SECOND

from .link import Delivery, Link

WITHHELD = 5 * SECOND  # equal messages that come closer together on one link are equal ticks
_OVERDUE = 600 * SECOND  # by now a new link has brought all that the broker had to send again
_CROSSING = 2 * SECOND  # for so long after an acknowledgement, a copy that crossed it may still come
_IDS = 1 << 16
_MOST_EARLIER = 2 * _IDS

Mark = bytes | int  # a hash of the topic and the payload


class _Sent(Struct, gc=False):
    serial: int  # its name in the cursor
    packet: int
    mark: Mark
    arrival: int = 0  # 0 if it came on an earlier link
    resent: bool = False  # on this link
    timed: bool | None = None  # found out only when it matters


class _Run(Struct, gc=False):
    """Messages that came together, with serial numbers in a row."""

    serial: int
    packets: list[int]
    marks: list[Mark]
    arrival: int = 0


class InFlight:
    """The messages that have gone into batches, and that the broker may yet send again.

    Brokers differ. mosquitto sends a message again first thing on the next link, with its packet id and the
    DUP flag. RabbitMQ gives it a new id, aedes leaves the flag out, and NATS sends it when a timer runs out,
    also on a link that never failed. So a message repeats one in flight with the same topic and payload if

    - it has that one's packet id, and the DUP flag; or
    - the payload has a time of its own, and that one came on an earlier link or has long been unacknowledged.

    A repeat takes the place of its original, so three equal trades in flight account for only three repeats.

    Most messages are settled before any could repeat them. They stay in runs, and are never indexed.
    """

    def __init__(self, saved: Mapping[int, Any], has_time: Callable[[Delivery], bool]) -> None:
        """`saved` has packet ids and marks by a run's serial or, from version 0.1, a CRC by packet id."""
        self.reuses_ids = False  # most brokers count up, so that a stale entry matches nothing
        self._has_time = has_time
        self._by_packet: dict[int, _Sent] = {}  # the latest with each id
        self._by_mark: dict[Mark, dict[int, _Sent]] = {}  # oldest first
        self._link: Link | None = None
        self._order: deque[_Sent] = deque()  # that link's, as far as they are indexed
        self._runs: deque[_Run] = deque()  # and the rest
        self._crossing: dict[Mark, _Sent] = {}  # settled, at their `arrival`, after a long wait
        self._changes: dict[int, Any] = {}
        self._forgotten = self._last_packet = self._began = 0
        for serial, entry in sorted(saved.items()):
            if entry is not None and serial < _IDS:
                self._remember(_Sent(serial, serial, entry))
            elif entry is not None:
                self._runs.append(_Run(serial, *entry))
        self._crcs = bool(self._order)
        self._index()
        self._earlier, self._order = self._order, deque[_Sent]()
        self._serial = max([_IDS, *saved, *self._changes]) + 1  # the next

    def repeats(self, link: Link, deliveries: Sequence[Delivery], arrival: int) -> set[int]:
        """The places of those that came before. For all deliveries that are to be acknowledged, in order."""
        if link is not self._link:
            self._follow(link, arrival)
        run, runs = _Run(self._serial, [], [], arrival), self._runs
        places: set[int] = set()
        suspect = self._crcs or (runs and arrival - runs[0].arrival > WITHHELD)
        for one in deliveries:
            run.packets.append(one.packet)
            run.marks.append(blake2b(b"%b\0%b" % (one.topic, one.payload), digest_size=8).digest())
            suspect = suspect or one.again
        self._serial += len(deliveries)
        if suspect or (self._by_mark and not self._by_mark.keys().isdisjoint(run.marks)):
            self._index()
            for place, (one, mark) in enumerate(zip(deliveries, run.marks, strict=True)):
                if self._is_repeat(_Sent(run.serial + place, one.packet, mark, arrival), one):
                    places.add(place)
            deliveries = [one for place, one in enumerate(deliveries) if place not in places]
        else:
            runs.append(run)
            self._changes[run.serial] = run.packets, run.marks
        for one in deliveries:
            if 0 <= self._last_packet - one.packet < _IDS // 2 and not one.again:
                self.reuses_ids = True
            self._last_packet = one.packet
        if self._earlier and arrival - self._began > _OVERDUE:
            self._forget_earlier(keep=0)
            self._crcs = False
        return places

    def changes(self, now: int) -> dict[int, Any]:
        """What to merge into `saved` since the last call. None is for messages that are settled."""
        if self._link and self._link.settled > self._forgotten:
            self._forget_settled(self._link.settled, now)
        changes, self._changes = self._changes, {}
        return changes

    def _is_repeat(self, sent: _Sent, delivery: Delivery) -> bool:
        original = self._original(sent.mark, delivery, sent.arrival)
        if not original and self._crcs:
            original = self._original(crc32(delivery.payload, crc32(delivery.topic)), delivery, sent.arrival)
        if original:
            sent.resent = original.arrival > 0
            self._forget(original)
        self._remember(sent)
        return original is not None

    def _original(self, mark: Mark, delivery: Delivery, arrival: int) -> _Sent | None:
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
        if self._link:
            self._forget_settled(self._link.settled, now)
        self._index()
        for sent in self._order:
            sent.arrival = 0
        self._earlier += self._order
        self._forget_earlier(keep=_MOST_EARLIER)
        self._link, self._order, self._crossing = link, deque(), {}
        self._forgotten, self._last_packet, self._began = 0, 0, now

    def _index(self) -> None:
        while self._runs:
            run = self._runs.popleft()
            for serial, packet, mark in zip(count(run.serial), run.packets, run.marks):
                self._remember(_Sent(serial, packet, mark, run.arrival))

    def _remember(self, sent: _Sent) -> None:
        self._order.append(sent)
        self._by_packet[sent.packet] = sent
        self._by_mark.setdefault(sent.mark, {})[sent.serial] = sent
        if sent.serial >= _IDS:  # as a run of its own, since it may now leave the cursor by itself
            self._changes[sent.serial] = [sent.packet], [sent.mark]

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

    def _forget_settled(self, settled: int, now: int) -> None:
        self._crossing = {m: sent for m, sent in self._crossing.items() if now - sent.arrival < _CROSSING}
        left, self._forgotten, runs = settled - self._forgotten, settled, self._runs
        while left:
            if self._order:
                self._forget(sent := self._order.popleft())
                if sent.resent or now - sent.arrival > WITHHELD:
                    sent.arrival, self._crossing[sent.mark] = now, sent
                left -= 1
            elif len(runs[0].packets) > left or now - runs[0].arrival > WITHHELD:
                self._index()
            else:
                left -= len(runs[0].packets)
                self._changes[runs.popleft().serial] = None
