"""Ticks from an MQTT subscription."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from hashlib import blake2b
from typing import Any
from zlib import crc32

from msgspec import Struct
from msgspec.structs import replace

from stream_engine.engine.batch import Batch, Remarks
from stream_engine.engine.durations import SECOND
from stream_engine.engine.ports import Port, Reading
from stream_engine.errors import StreamEngineError, UsageError

from ..live import LiveSource
from ..messages.decoder import Decoder, Message
from .address import Address, check_filter, covered, overlap
from .connection import TIMEOUT, Connection, MqttPort, Session
from .link import PUBACK, PUBREC, Delivery, Link, receipt

log = logging.getLogger(__name__)

WITHHELD = 5 * SECOND  # equal messages that come closer together on one link are equal ticks
_OVERDUE = 600 * SECOND  # by now a new link has brought all that the broker had to send again
_CROSSING = 2 * SECOND  # for so long after an acknowledgement, a copy that crossed it may still come
_IDS = 1 << 16
_MOST_EARLIER = 2 * _IDS


# 3.1.1 cannot ask for a window. mosquitto stops at 20, or at any larger number once it has a queue.
_OLD_WINDOW = 20
_WINDOW = 4096  # MQTT 5 sends up to 65,535, which is too many to keep in memory until a commit
_BATCH_VALUES = 2048  # as messages and as JSON, each costs kilobytes
_FILTER = 0  # its place in the cursor, where no message is
_REPEAT = "message dropped: the broker sent it again"
_UNMATCHED = "message dropped: its topic does not match the filter"
_SESSION_LOST = "session lost: the broker no longer had it, nor any ticks that were sent meanwhile"
_SESSION_SHORT = "session shortened: the broker keeps ticks for less time than was asked"

Arrival = tuple[Link, Delivery, int]
Receipts = dict[Link, list[bytes]]


class _Sent(Struct, gc=False):
    serial: int  # its name in the cursor
    packet: int
    mark: bytes | int  # a hash of the topic and the payload
    arrival: int = 0  # 0 if it came on an earlier link
    resent: bool = False  # on this link
    timed: bool | None = None  # found out only when it matters


class InFlight:
    """The messages that have gone into batches, and that the broker may yet send again.

    Brokers differ. mosquitto sends a message again first thing on the next link, with its packet id and the
    DUP flag. RabbitMQ gives it a new id, aedes leaves the flag out, and NATS sends it when a timer runs out,
    also on a link that never failed. So a message repeats one in flight with the same topic and payload if

    - it has that one's packet id, and the DUP flag; or
    - the payload has a time of its own, and that one came on an earlier link or has long been unacknowledged.

    A repeat takes the place of its original, so three equal trades in flight account for only three repeats.
    """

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


class MqttSource(MqttPort, LiveSource[Arrival]):
    """The source for an `mqtt://` address.

    A message is acknowledged once it is safe, so the broker sends again whatever a crash loses.

    The cursor holds the messages in flight, the filter, and what the decoder remembers of each topic.
    """

    lead = 16 << 20  # a stock mosquitto silently drops what is past 1,000 queued, as during a first compile

    def __init__(self, address: str, reading: Reading) -> None:
        super().__init__()
        self._address = Address(address)
        self._filter, options = self._address.topic, self._address.options
        check_filter(self._filter)
        if options.retain is not None or options.discovery:
            raise UsageError("retain and discovery are for a sink; add them to the address of --to.")
        # A client id names the session, so the cursor must follow it to another filter.
        self.label = (
            f"{self._address} as {options.client_id}"
            if options.client_id
            else f"{self._address}/{self._filter}"
        )
        self.can_wait = options.qos > 0
        self.default_key = None if {"+", "#"} & {*self._filter} else self._filter
        self._session = Session(lasting=options.client_id is not None)
        self._connection = Connection(self._address, self._notice)
        self._reading = reading
        self._decoder = Decoder(
            replace(reading, batch_values=min(reading.batch_values, _BATCH_VALUES)),
            subscription=self._filter,
            remembers=True,
        )
        self._in_flight = InFlight({}, self._has_time)
        self._old_filter: str | None = None  # that of the last run
        self._news: dict[int, str] = {}  # for the next cursor
        self._remarks = Remarks()  # for the next batch
        self._link: Link | None = None
        self._retained_from: Link | None = None
        self._waiting: deque[tuple[Batch, Receipts]] = deque()  # to be safe
        self._answered = asyncio.Event()

    def check_beside(self, other: Port) -> None:
        super().check_beside(other)
        if not (isinstance(other, MqttSource) and self._near(other)):
            return
        if self._reading == other._reading and overlap(self._filter, other._filter):
            raise UsageError(
                f"The filters {self._filter!r} and {other._filter!r} overlap, so some ticks would be learnt "
                "twice; narrow one, or leave it out."
            )

    def resume(self, identity: str, cursor: Any) -> None:
        self._session = Session(lasting=True, seed=f"{identity} {self._filter}")
        self._decoder.series.resume(cursor, self.stored_keys)
        saved = {name: entry for name, entry in (cursor or {}).items() if type(name) is int}
        self._old_filter = saved.pop(_FILTER, None)
        self._in_flight = InFlight(saved, self._has_time)

    async def open(self) -> None:
        await self._connection.open(self._session if self._address.options.qos else None)
        # A broker that resumes a session may answer only when its redeliveries have been acknowledged.
        if not self._connection.link.resumed:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._answered.wait(), TIMEOUT)

    async def close(self) -> None:
        self.stop()
        await self._connection.close()

    async def acknowledge(self, batch: Batch) -> None:
        if batch.cursor and any(waiting is batch for waiting, _ in self._waiting):
            safe = None
            while safe is not batch:
                safe, receipts = self._waiting.popleft()
                for link, packets in receipts.items():
                    if link is self._link:
                        self.unacknowledged -= len(packets)
                    link.send_counted(packets)

    def gather(self, items: Iterator[Arrival]) -> Batch:
        receipts: Receipts = {}
        batch = self._decoder.backlog(self._messages(items, receipts))
        if receipts:
            self._waiting.append((batch, receipts))
        changes = self._in_flight.changes(time.time_ns()) | self._news
        batch.cursor, self._news = changes | (batch.cursor or {}) or None, {}
        if self._remarks.faults:
            batch.remarks.add(self._remarks)
            self._remarks = Remarks()
        if self.empty:
            self._connection.wanted.set()
        return batch

    def _messages(self, items: Iterator[Arrival], receipts: Receipts) -> Iterator[Message]:
        for link, delivery, arrival in items:
            if delivery.qos:
                kind = PUBACK if delivery.qos == 1 else PUBREC
                receipts.setdefault(link, []).append(receipt(kind, delivery.packet))
                if self._in_flight.is_repeat(link, delivery, arrival):
                    self._remarks.fault(_REPEAT, delivery.topic.decode(errors="replace"))
                    continue
            # A session may hold messages for a filter of the past, and a broker may rewrite topics.
            if (topic := covered(self._filter, delivery.topic)) is None:
                self._remarks.fault(_UNMATCHED, (delivery.topic.decode(errors="replace"), self._filter))
            elif not (delivery.retained and self._may_be_known(link, delivery)):
                yield Message(delivery.payload, topic, arrival)

    def _has_time(self, delivery: Delivery) -> bool:
        message = Message(delivery.payload, delivery.topic.decode(errors="replace"))
        return self._decoder.time_of(message) is not None

    def _may_be_known(self, link: Link, retained: Delivery) -> bool:
        """Each subscription brings the retained ticks again, whether or not they were learnt."""
        if link is not self._retained_from:
            return True
        return link.resumed if self._old_filter is None else bool(covered(self._old_filter, retained.topic))

    def _notice(self, link: Link) -> None:
        if link.up and link is not self._link:
            self._attach(link)
        if link is not self._link or self.stopping:
            return
        self._take_deliveries(link)
        if link.granted is not None and not self._answered.is_set():
            self._answered.set()
            if link.granted:
                log.info("Subscribed to %r at %s.", self._filter, self._address)
                self._news = {_FILTER: self._filter}
                self.wake()
            else:
                refusal = f"{self._address} refused the filter {self._filter!r}; check its access rules."
                self.fail(StreamEngineError(refusal))
        if not link.up and self.connected:
            self.lost()
        elif self._in_flight.reuses_ids:
            self.wake()  # a settled message must leave the cursor before its id comes round again

    def _attach(self, link: Link) -> None:
        if self._address.options.qos and (link.mqtt5 or self._session.lasting):
            self._check_session(link)
        self._link, self._retained_from, self.connected = link, self._retained_from or link, True
        self.unacknowledged = 0
        self.window = _WINDOW if link.mqtt5 else _OLD_WINDOW
        self._answered.clear()
        old = self._old_filter if self._old_filter != self._filter else None
        link.subscribe(self._filter, self._address.options.qos, instead_of=old)

    def _check_session(self, link: Link) -> None:
        if not link.resumed and (self._link or self._old_filter):
            self._remarks.fault(_SESSION_LOST, self.label)
        asked = self._session.seconds
        if not self._link and (granted := getattr(link.limits, "SessionExpiryInterval", asked)) < asked:
            self._remarks.fault(_SESSION_SHORT, f"{granted:,} s instead of {asked:,} s at {self._address}")
        if self._remarks.faults:
            self.wake()

    def _take_deliveries(self, link: Link) -> None:
        deliveries, link.deliveries, now = link.deliveries, [], time.time_ns()
        for delivery in deliveries:
            if delivery.qos:
                self.unacknowledged += 1
            elif not delivery.retained:
                self.can_wait = False  # a broker delivers at the lower of our QoS and the publisher's
            if delivery.qos or not self.full:
                self.hold((link, delivery, now), len(delivery.topic) + len(delivery.payload), now)
            else:
                self.dropped += 1
        if self.full and link.up and any(delivery.qos for delivery in deliveries):
            log.warning("The backlog is full; %s must keep the ticks until there is room.", self._address)
            self._connection.wanted.clear()
            link.hang_up()
