"""Publishes each record to TOPIC/KEY."""

import asyncio
import math
from collections import deque
from collections.abc import Sequence
from itertools import cycle

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode

from stream_engine.engine.ports import Sink, Writing
from stream_engine.engine.records import Records, count
from stream_engine.errors import StreamEngineError

from ..formats.json import keyed_texts
from . import packets
from .address import Address
from .connection import Connection
from .link import Link
from .port import MqttPort
from .topics import check_prefix, topic_for

WINDOWS = (512, 512, 20)  # by QoS: publications sent and not yet confirmed, unless the broker takes fewer
PATIENCE = 5.0  # seconds that a stopping run waits for a broker that confirms nothing
_POLL_SECONDS = 0.1
_FEW = 200  # records that are encoded sooner than a thread would wake

Publication = tuple[bytes, bytes]


class MqttSink(MqttPort, Sink):
    """At least once: what the broker has not confirmed when a link fails is sent again on the next."""

    def __init__(self, address: str, writing: Writing) -> None:
        self._address = Address(address)
        check_prefix(self._address.topic)
        self.label = f"{self._address}/{self._address.topic}"
        self._format = writing.format
        self._connection = Connection(self._address, self._notice)
        self._link: Link | None = None
        self._waiting: deque[Publication] = deque()
        self._sent: dict[int, Publication] = {}  # by packet id, oldest first
        self._packets = cycle(range(1, 65536))
        self._refusal: str | None = None
        self._done = asyncio.Event()

    async def open(self) -> None:
        await self._connection.open()

    async def close(self) -> None:
        await self._connection.close()

    async def write(self, batch: Sequence[Records]) -> None:
        few = count(batch) <= _FEW
        self._waiting += self._encode(batch) if few else await asyncio.to_thread(self._encode, batch)
        self._done.clear()
        self._notice(self._connection.link)
        stalled = 0.0
        while not self._done.is_set():
            left = len(self._waiting) + len(self._sent)
            try:
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._done.wait()
            except TimeoutError:
                stuck = self.stopping and left == len(self._waiting) + len(self._sent)
                if (stalled := stalled + _POLL_SECONDS if stuck else 0.0) >= PATIENCE:
                    raise StreamEngineError(f"Stopped while {self._address} was not answering.") from None
        if self._refusal:
            raise StreamEngineError(f"{self._address} refused a record {self._refusal}.")

    def _encode(self, batch: Sequence[Records]) -> list[Publication]:
        return [(topic_for(self._address.topic, key), text) for key, text in keyed_texts(batch, self._format)]

    def _notice(self, link: Link) -> None:
        if link.up and link is not self._link:
            self._link = link
            self._waiting.extendleft(reversed(self._sent.values()))
            self._sent.clear()
        for packet, reason in link.confirmations:
            self._sent.pop(packet, None)
            if reason >= packets.FAILURE:
                cause = ReasonCode(PacketTypes.PUBACK, identifier=reason)
                self._refusal = f"({cause}); check its access rules"
        link.confirmations.clear()
        while link.up and not link.busy and not self._refusal and (data := self._next_packets(link)):
            link.send(data)
        self.connected = link.up
        if self._refusal or not (self._waiting or self._sent or (link.up and link.busy)):
            self._done.set()

    def _next_packets(self, link: Link) -> bytes:
        qos = min(self._address.options.qos, getattr(link.limits, "MaximumQoS", 2))
        window = min(WINDOWS[qos], getattr(link.limits, "ReceiveMaximum", 65535) if qos else 65535)
        ready = []
        for _ in range(min(window - len(self._sent), len(self._waiting))):
            publication, packet = self._waiting.popleft(), next(self._packets)
            ready.append(packets.publication(*publication, packet, qos, link.mqtt5))
            if qos:
                self._sent[packet] = publication
        if max(map(len, ready), default=0) > (most := getattr(link.limits, "MaximumPacketSize", math.inf)):
            self._refusal = f"(over {most:,} bytes); raise its limit, or shorten --horizon"
            return b""
        return b"".join(ready)
