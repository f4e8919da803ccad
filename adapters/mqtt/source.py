"""Ticks from an MQTT subscription."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Container, Iterator
from contextlib import suppress
from itertools import groupby, islice
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from stream_engine.engine.batch import Batch, Remarks
from stream_engine.engine.ports import Port, Reading
from stream_engine.errors import StreamEngineError, UsageError

from ..live import LiveSource
from ..messages.decoder import Decoder, Message
from .address import Address, check_filter, covered, overlap
from .connection import TIMEOUT, Connection, MqttPort, Session
from .in_flight import InFlight
from .link import Delivery, Link, receipts_for

log = logging.getLogger(__name__)

# 3.1.1 cannot ask for a window. mosquitto stops at 20, or at any larger number once it has a queue.
_OLD_WINDOW = 20
_WINDOW = 4096  # MQTT 5 sends up to 65,535, which is too many to keep in memory until a commit
_BATCH_VALUES = 2048  # as messages and as JSON, each costs kilobytes
_HELD_TOGETHER = 64  # messages; a batch takes all of them or none
_MESSAGE_BYTES = 200  # what Python adds to each
_FILTER = 0  # its place in the cursor, where no message is
_REPEAT = "message dropped: the broker sent it again"
_UNMATCHED = "message dropped: its topic does not match the filter"
_SESSION_LOST = "session lost: the broker no longer had it, nor any ticks that were sent meanwhile"
_SESSION_SHORT = "session shortened: the broker keeps ticks for less time than was asked"

Arrival = tuple[Link, list[Delivery], int]  # with one QoS
Receipts = list[tuple[Link, list[bytes]]]

_qos = attrgetter("qos")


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
        waiting = self._waiting
        if batch.cursor and waiting and (waiting[0][0] is batch or any(own is batch for own, _ in waiting)):
            safe = None
            while safe is not batch:
                safe, receipts = waiting.popleft()
                for link, packets in receipts:
                    if link is self._link:
                        self.unacknowledged -= len(packets)
                    link.send_counted(packets)

    def gather(self, items: Iterator[Arrival]) -> Batch:
        receipts: Receipts = []
        batch = self._decoder.backlog(self._messages(items, receipts))
        if receipts:
            self._waiting.append((batch, receipts))
        changes = self._in_flight.changes(time.time_ns()) | self._news
        batch.cursor, self._news = changes | (batch.cursor or {}) or None, {}
        if self._remarks.faults:
            batch.remarks.add(self._remarks)
            self._remarks = Remarks()
        if not self._connection.wanted.is_set() and self.empty:
            self._connection.wanted.set()
        return batch

    def _messages(self, items: Iterator[Arrival], receipts: Receipts) -> Iterator[list[Message]]:
        for link, deliveries, arrival in items:
            repeats: Container[int] = ()
            if deliveries[0].qos:
                receipts.append((link, receipts_for(deliveries)))
                repeats = self._in_flight.repeats(link, deliveries, arrival)
            messages = []
            for place, one in enumerate(deliveries):
                if place in repeats:
                    self._remarks.fault(_REPEAT, one.topic.decode(errors="replace"))
                # A session may hold messages for a filter of the past, and a broker may rewrite topics.
                elif (topic := covered(self._filter, one.topic)) is None:
                    self._remarks.fault(_UNMATCHED, (one.topic.decode(errors="replace"), self._filter))
                elif not (one.retained and self._may_be_known(link, one)):
                    messages.append(Message(one.payload, topic, arrival))
            yield messages

    def _has_time(self, delivery: Delivery) -> bool:
        message = Message(delivery.payload, delivery.topic.decode(errors="replace"))
        return self._decoder.time_of(message) is not None

    def _may_be_known(self, link: Link, retained: Delivery) -> bool:
        """Each subscription brings the retained ticks again, whether or not they were learnt."""
        if link is not self._retained_from:
            return True
        return link.resumed if self._old_filter is None else bool(covered(self._old_filter, retained.topic))

    def _notice(self, link: Link) -> None:
        if link is not self._link and link.up:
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
        if self.connected and not link.up:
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
        before = self.unacknowledged
        for qos, alike in groupby(deliveries, _qos):
            while part := list(islice(alike, _HELD_TOGETHER)):
                size = 0
                for one in part:
                    size += len(one.topic) + len(one.payload) + _MESSAGE_BYTES
                if qos:
                    self.unacknowledged += len(part)
                elif not all(one.retained for one in part):
                    self.can_wait = False  # a broker delivers at the lower of our QoS and the publisher's
                if qos or self.fits(size):
                    self.hold((link, part, now), size, now)
                else:
                    self.drop(len(part))
        if self.full and link.up and self.unacknowledged > before:
            log.warning("The backlog is full; %s must keep the ticks until there is room.", self._address)
            self._connection.wanted.clear()
            link.hang_up()
