"""Publishes each record to TOPIC/KEY."""

import asyncio
import logging
import math
import re
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle, islice
from typing import NamedTuple

from stream_engine.engine.alerts.events import Event
from stream_engine.engine.ports import Sink, Writing
from stream_engine.engine.records import Records, count
from stream_engine.errors import StreamEngineError, UsageError
from stream_engine.runtime.waiting import Changes

from ..formats.text import Encoder
from ..network import PATIENCE, Refusals
from .address import Address, check_prefix, topic_for
from .connection import Connection, MqttPort
from .homeassistant import OFFLINE, ONLINE, Devices, Topic
from .link import FAILURE, Link, publish_packet

log = logging.getLogger(__name__)

WINDOWS = (512, 512, 20)  # by QoS: publications sent and not yet confirmed, unless the broker takes fewer
FIRST_BAN, LONGEST_BAN = 60.0, 3600.0  # seconds
_HANG_UPS = 3  # over one record, which is then taken for their cause
_PROMPTLY = 5.0  # seconds; a link that is lost later than this after a record was sent has merely failed
_POLL_SECONDS = 0.1
_FEW = 200  # records that are encoded sooner than a thread would wake

# A cause and its remedy.
_TOO_LARGE = "too large for the broker", "raise its limit, or shorten --horizon"
_HUNG_UP = "the broker hangs up on it", "check its size limit and access rules, the topic, and the qos"
_REFUSED = "refused by the broker", "its log may say why"
_BY_REASON_CODE = {
    0x87: ("not authorised by the broker", "check its access rules"),
    0x90: ("the broker does not take its topic", "check the topic of --to, and the key"),
    0x95: _TOO_LARGE,
    0x97: ("over the broker's quota", "raise it, or use --publish latest"),
}

Publication = tuple[str, bytes]  # a key and its record, or a `Topic` and its payload


class _Limits(NamedTuple):
    """What one link's broker takes."""

    qos: int
    window: int
    largest: float  # packet
    retains: bool

    @classmethod
    def of(cls, link: Link, qos: int) -> "_Limits":
        qos = min(qos, getattr(link.limits, "MaximumQoS", 2))
        return cls(
            qos,
            min(WINDOWS[qos], getattr(link.limits, "ReceiveMaximum", 65535) if qos else 65535),
            getattr(link.limits, "MaximumPacketSize", math.inf),
            bool(getattr(link.limits, "RetainAvailable", True)),
        )


class MqttSink(MqttPort, Sink):
    """The sink for an `mqtt://` address.

    At least once: what the broker has not confirmed when a link fails is sent again on the next.

    A broker may refuse a record by hanging up, which looks like any other failure. So a new link starts with
    one record at a time, and sends one more for each that is confirmed. If links keep ending on one record,
    it is given up, and its key is banned for a while, to spare the others a reconnect for each of its ticks.

    NATS before 2.10 hangs up on a dot in a topic. So a key with one is first tried with it encoded, and if
    the broker takes that, all dots are encoded from then on.
    """

    def __init__(self, address: str, writing: Writing) -> None:
        self._address = Address(address)
        check_prefix(self._address.topic)
        self.label = f"{self._address}/{self._address.topic}"
        self._writing, self._encoder = writing, Encoder(writing.format, writing.digits)
        self._connection = Connection(self._address, self._notice)
        self._link: Link | None = None
        self._waiting: deque[Publication] = deque()
        self._sent: dict[int, Publication] = {}  # by packet id, oldest first
        self._packets = cycle(range(1, 65536))
        self._window = max(WINDOWS)
        self._written = self._settled = 0
        self._sent_at = 0.0
        self._hang_ups = self._failures = 0
        self._bans: dict[str, tuple[float, float]] = {}  # by key: until when, and for how long
        self._dots = True  # are sent as they are
        self._trying_without_dots = False
        self._refusals = Refusals(str(self._address))
        self._done, self._changes = True, Changes()
        self._devices = _devices(self._address, writing)
        options = self._address.options
        self._retain = bool(self._devices) if options.retain is None else options.retain
        self.recalls = (self._retain or bool(self._devices)) and not writing.events
        self.follows_alerts = bool(self._devices)
        self._available = False  # Home Assistant has been told so, or is to be
        self._forgotten = True  # it, or the broker, may have lost what it was told

    async def open(self) -> None:
        devices = self._devices
        await self._connection.open(will=(str(devices.availability), OFFLINE) if devices else None)

    async def start(self) -> None:
        if self._devices:
            self._available = True
            await self._publish([])

    def stop(self) -> None:
        super().stop()
        if self._link:
            self._link.expect(0)
        self._changes.announce()

    async def close(self) -> None:
        try:
            # The forecasts of a replay that came to its end stay valid, as for a job that runs every hour.
            leaving, self._available = self._available and (self.stopping or self._writing.feeds), False
            if leaving and self._devices and self.connected:
                self.stop()
                with suppress(StreamEngineError):
                    await self._publish([(self._devices.availability, OFFLINE)])
        finally:
            await self._connection.close()
        if not self._writing.live:
            self._refusals.check(self._written)

    async def write(self, batch: Sequence[Records]) -> None:
        few = count(batch) <= _FEW
        await self._publish(self._encode(batch) if few else await asyncio.to_thread(self._encode, batch))

    async def notify(self, events: Sequence[Event]) -> None:
        if self._devices:
            return await self._publish(self._devices.of_events(events, self.alerts))
        await self._publish([(event.key, self._encoder.event_text(event)) for event in events])

    async def _publish(self, publications: Sequence[Publication]) -> None:
        self._waiting += publications
        self._written += len(publications)
        self._done = False
        self._notice(self._connection.link)
        try:
            await self._changes.until(lambda: self._done or self.stopping)
            if not self._done:
                await self._wind_down()
        finally:
            self.remarks = self._refusals.take()

    def _encode(self, batch: Sequence[Records]) -> list[Publication]:
        records = list(self._encoder.keyed_texts(batch))
        return [*records, *self._devices.of_records(batch, self.alerts)] if self._devices else records

    async def _wind_down(self) -> None:
        """A run that is stopping waits only while the broker answers."""
        stalled = 0.0
        while not self._done:
            left = len(self._waiting) + len(self._sent)
            try:
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._changes.until(lambda: self._done)
            except TimeoutError:
                stuck = left == len(self._waiting) + len(self._sent)
                if (stalled := stalled + _POLL_SECONDS if stuck else 0.0) >= PATIENCE:
                    raise StreamEngineError(f"Stopped while {self._address} was not answering.") from None

    def _notice(self, link: Link) -> None:
        if link is not self._link and link.up:
            self._link, self._settled, self._forgotten = link, 0, True
            self._limits = _Limits.of(link, self._address.options.qos)
            for topic in (self._devices.birth, str(self._devices.availability)) if self._devices else ():
                link.subscribe(topic, 0)
        if link is not self._link:
            return
        if self._devices:
            self._listen(link, self._devices)
        if link.confirmations or link.settled > self._settled:
            self._take_confirmations(link)
        while self._waiting and link.up and not link.busy and self._send(link):
            pass
        link.expect(0 if self.stopping else len(self._sent))
        self.connected = link.up
        if not self.connected:
            self._link = None
            self._take_back()
        if not (self._waiting or self._sent):
            if self._devices and self._available and self._forgotten and self.connected:
                self._forgotten = False
                self._waiting += self._devices.everything()
                self._notice(link)
            else:
                self._done = True
                self._changes.announce()

    def _listen(self, link: Link, devices: Devices) -> None:
        """For Home Assistant's restart, and for the will of an earlier link that the broker noticed late."""
        deliveries, link.deliveries = link.deliveries, []
        cues = (devices.birth.encode(), ONLINE), (devices.availability.encode(), OFFLINE)
        self._forgotten |= any((one.topic, one.payload) in cues and not one.retained for one in deliveries)

    def _take_confirmations(self, link: Link) -> None:
        confirmations, link.confirmations = link.confirmations, []
        if link.settled > self._settled:  # at QoS 0, the answer to a ping stands for them
            confirmations += [(packet, 0) for packet in islice(self._sent, link.settled - self._settled)]
            self._settled = link.settled
        for packet, reason in confirmations:
            if publication := self._sent.pop(packet, None):
                self._window += 1
                self._hang_ups = 0
                if self._trying_without_dots:
                    self._trying_without_dots, self._dots = False, False
                    log.warning("%s hangs up on a dot in a topic, so dots are sent as %%2E.", self._address)
                if self._bans:
                    self._bans.pop(publication[0], None)
                if reason >= FAILURE:
                    self._refusals.add(publication[0], *_BY_REASON_CODE.get(reason, _REFUSED))

    def _send(self, link: Link) -> bool:
        """As many as there is room for. False if that is none."""
        qos, window, largest, retains = self._limits
        window, dots = min(window, self._window), self._dots and not self._trying_without_dots
        if window - len(self._sent) < min(len(self._waiting), window // 2):
            return False  # a write for each confirmation would cost more than its record
        ready, now, prefix = [], time.monotonic(), self._address.topic
        while self._waiting and len(self._sent) < window:
            key, text = publication = self._waiting.popleft()
            if key in self._bans:
                if now < self._bans[key][0]:
                    self._refusals.add(key, *_HUNG_UP)
                    continue
                if self._sent:  # it is tried again by itself
                    self._waiting.appendleft(publication)
                    break
                window = self._window = 1
            packet = next(self._packets)
            topic, retain = (
                (key.encode(), True) if type(key) is Topic else (topic_for(prefix, key, dots), self._retain)
            )
            data = publish_packet(topic, text, packet, qos, link.mqtt5, retain and retains)
            if len(data) > largest:
                self._trying_without_dots = False
                self._refusals.add(key, *_TOO_LARGE)
            else:
                ready.append(data)
                self._sent[packet] = publication
        if ready:
            self._sent_at = now
            link.send(b"".join(ready)) if qos else link.send_counted(ready)
        return bool(ready)

    def _take_back(self) -> None:
        """The link has been lost."""
        unconfirmed, self._sent, self._window = [*self._sent.values()], {}, 1
        self._waiting.extendleft(reversed(unconfirmed))
        tried, self._trying_without_dots = self._trying_without_dots, False
        if (
            self._failures != self._connection.failures
        ):  # the broker was away, so the last loss was no refusal
            self._failures, self._hang_ups = self._connection.failures, 0
        if not unconfirmed or (now := time.monotonic()) - self._sent_at > _PROMPTLY:
            self._hang_ups = 0
            return
        self._connection.backoff.reset()
        self._hang_ups = self._hang_ups + 1 if len(unconfirmed) == 1 else 0
        key = unconfirmed[0][0]
        if self._hang_ups >= (1 if key in self._bans else _HANG_UPS):
            if "." in key and self._dots and not tried:
                self._trying_without_dots = True
                return
            ban = min(2 * self._bans[key][1], LONGEST_BAN) if key in self._bans else FIRST_BAN
            self._bans[key], self._hang_ups = (now + ban, ban), 0
            self._waiting.popleft()
            self._refusals.add(key, *_HUNG_UP)


def _devices(address: Address, writing: Writing) -> Devices | None:
    options = address.options
    if not options.discovery:
        return None
    if writing.events:
        raise UsageError("discovery is for the address of --to, which then shows the alerts too.")
    prefix = "homeassistant" if options.discovery_prefix is None else options.discovery_prefix
    if not re.fullmatch(r"[\w/-]*\w[\w/-]*", prefix):
        raise UsageError("discovery_prefix is Home Assistant's own, a plain topic such as homeassistant.")
    return Devices(prefix, address.topic, options.unit or "", writing)
