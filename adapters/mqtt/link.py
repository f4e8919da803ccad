"""One network connection to a broker. Only this file reaches into aiomqtt 2 and its paho client.

They connect, log in, subscribe and keep the link alive. Publications and their receipts (sections 2 and 3.3
to 3.6 of the standard) bypass them, in bulk: the libraries spend three reads and several objects on each,
acknowledge on receipt, hide the DUP flag, and take a refusal for a confirmation.
"""

import asyncio
import socket
import ssl
import struct
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from io import BytesIO
from typing import Any

import aiomqtt
from aiomqtt.exceptions import MqttConnectError
from msgspec import Struct
from paho.mqtt.client import MQTTv5

from stream_engine.engine.limits import MAX_MESSAGE_BYTES

PUBLISH, PUBACK, PUBREC, PUBREL, PUBCOMP, PINGRESP = 0x30, 0x40, 0x50, 0x62, 0x70, 0xD0
_RECEIPTS = PUBACK, PUBREC, PUBCOMP
FAILURE = 0x80  # the lowest reason code that is one

_LONGEST = 2 * MAX_MESSAGE_BYTES  # the rest of a longer packet is never held

_READ_BYTES = 1 << 16
_GATHERED = 10  # receipts, of four bytes or more; half of mosquitto's window

_receipt = struct.Struct(">BBH").pack  # the first byte, a length of 2, and the packet id


class Delivery(Struct, gc=False):
    """A PUBLISH packet from the broker."""

    topic: bytes
    payload: bytes
    packet: int  # its id; 0 at QoS 0
    qos: int
    again: bool  # DUP: the broker has tried to send it before
    retained: bool  # an old message, sent because of a subscription


class Framer:
    """Cuts a stream of bytes into packets."""

    def __init__(self) -> None:
        self.rest = b""  # the start of a packet
        self._skip = 0

    def feed(self, data: bytes) -> list[tuple[int, bytes]]:
        """The first byte and the body of each packet that `data` completes."""
        data, start, packets = self.rest + data, self._skip, []
        size = len(data)
        while (body := start + 2) <= size:
            kept = length = data[start + 1]
            if length > 127:
                length, body = _varint(data, start + 1)
                kept = min(length, _LONGEST)
            if (end := body + kept) > size:
                break
            packets.append((data[start], data[body:end]))
            start = body + length
        self.rest, self._skip = data[start:], start - size if start > size else 0
        return packets


def delivery(first: int, body: bytes, properties: bool) -> Delivery:
    """`properties` are in MQTT 5 only."""
    start = end = 2 + (body[0] << 8 | body[1])
    packet = 0
    if qos := first >> 1 & 3:
        packet, start = body[start] << 8 | body[start + 1], start + 2
    if properties:
        start = sum(_varint(body, start)) if body[start] else start + 1
    payload = body[start:] if len(body) < _LONGEST else body  # cut short, it is still too large to be read
    return Delivery(body[2:end], payload, packet, qos, first & 8 > 0, first & 1 > 0)


def publish_packet(
    topic: bytes, payload: bytes, packet: int, qos: int, properties: bool, retain: bool = False
) -> bytes:
    identifier = packet.to_bytes(2) if qos else b""
    head = _head(PUBLISH | qos << 1 | retain, 2 + len(topic) + len(identifier) + properties + len(payload))
    return b"".join((head, len(topic).to_bytes(2), topic, identifier, b"\0" * properties, payload))


def receipts_for(deliveries: Iterable[Delivery]) -> list[bytes]:
    """Of those at QoS 1 or 2."""
    return [_receipt(PUBACK if one.qos == 1 else PUBREC, 2, one.packet) for one in deliveries]


def framed(first: int, body: bytes) -> bytes:
    return _head(first, len(body)) + body


@lru_cache(maxsize=4096)
def _head(first: int, length: int) -> bytes:
    head = [first]
    while length > 127:
        head.append(length & 127 | 128)
        length >>= 7
    return bytes([*head, length])


def _varint(data: bytes, start: int) -> tuple[int, int]:
    """The number, and where it ends: past the data, if it is unfinished."""
    number = 0
    for place, byte in enumerate(data[start : start + 4]):
        number |= (byte & 127) << 7 * place
        if byte < 128:
            return number, start + place + 1
    if len(data) >= start + 4:
        raise ValueError("not MQTT")
    return 0, len(data) + 1


class NoHandshake(aiomqtt.MqttError):
    """The server was reached, but did not answer as a broker of this version does."""


class Link:
    """One network connection to a broker, from its handshake until it is lost."""

    def __init__(self, client: aiomqtt.Client, notify: Callable[["Link"], None]) -> None:
        """`notify` is called when there may be news in the attributes below."""
        self.deliveries: list[Delivery] = []  # for the owner to take
        self.confirmations: list[tuple[int, int]] = []  # likewise: packet id and reason code
        self.granted: bool | None = None  # whether the subscription was accepted
        self.settled = 0  # how many packets of `send_counted` the broker is known to have read
        self.resumed = False  # the broker had a session for this client
        self.limits: Any = None  # the properties of an MQTT 5 broker's CONNACK
        self._client, self._notify = client, notify
        self._paho: Any = client._client
        self.mqtt5 = self._paho.protocol == MQTTv5
        self._framer, self._other = Framer(), BytesIO()
        self._gathers = self._encrypted = False
        self._counted = 0
        self._unsent: list[bytes] = []  # the last of those
        self._pings: deque[int] = deque()  # how many counted packets went before each

        paho: Any = self._paho
        self._receive, paho._sock_recv = paho._sock_recv, lambda size: self._other.read(size)
        self._read_other, paho.loop_read = paho.loop_read, self._read
        self._send_ping, paho._send_pingreq = paho._send_pingreq, self._ping
        paho.on_connect, paho.on_disconnect = self._on_connect, self._on_disconnect
        paho.on_subscribe, paho.on_unsubscribe = self._on_subscribe, None

    @property
    def up(self) -> bool:
        return self._paho.is_connected() and self._paho.socket() is not None

    @property
    def busy(self) -> bool:
        """Whether some of what was sent still waits for the network."""
        return bool(self._paho.want_write())

    async def open(self) -> None:
        try:
            await self._client.__aenter__()
        except aiomqtt.MqttError as error:
            if isinstance(error, MqttConnectError) or self._paho.socket() is None:
                raise
            raise NoHandshake(f"no MQTT handshake ({error})") from None
        self._encrypted = isinstance(self._paho.socket(), ssl.SSLSocket)
        self._paho.on_socket_register_write = None  # so paho writes at once, not a turn of the loop later

    async def ended(self) -> None:
        if self.up:  # aiomqtt forgets a hang-up that comes straight after the handshake
            with suppress(aiomqtt.MqttError):
                await anext(self._client.messages)  # yields nothing, and raises when the link is lost

    async def close(self) -> None:
        try:
            self._flush()
            if self.up:
                self._client.timeout = 1
                with suppress(aiomqtt.MqttError):
                    await self._client.__aexit__(None, None, None)
        finally:
            self._paho._sock_close()  # aiomqtt leaves the socket open after a failure

    def hang_up(self) -> None:
        self._paho.disconnect()

    def subscribe(self, topic: str, qos: int, instead_of: str | None = None) -> None:
        if instead_of:
            self._paho.unsubscribe(instead_of)
        self._paho.subscribe(topic, qos)

    def send(self, data: bytes) -> None:
        if data and self.up:
            self._paho._packet_queue(PUBLISH, data, mid=0, qos=1)
            if self.busy and self.up:
                asyncio.get_running_loop().add_writer(self._paho.socket().fileno(), self._write)

    def send_counted(self, packets: list[bytes]) -> None:
        """For packets that get no answer of their own: acknowledgements, and publications at QoS 0."""
        self._counted += len(packets)
        if not self._unsent:  # one commit acknowledges many batches, which then share a write
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent += packets

    def expect(self, receipts: int) -> None:
        """So many are sure to come. A broker writes them one by one, and waking for each costs 15 µs.

        Nothing is held back for a ping, or where part of what is expected may have been read already.
        """
        gathers = receipts >= _GATHERED and not (self._pings or self._framer.rest or self._encrypted)
        if gathers != self._gathers and (connection := self._paho.socket()):
            self._gathers = gathers
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 4 * _GATHERED if gathers else 1)

    def _flush(self) -> None:
        """A broker reads in order, so its answer to a ping after them shows that they are settled."""
        unsent, self._unsent = self._unsent, []
        self.send(b"".join(unsent))
        if self.up and not self._pings and self.settled < self._counted:
            self._ping()

    def _ping(self) -> Any:
        self._pings.append(self._counted - len(self._unsent))
        self.expect(0)
        return self._send_ping()

    def _write(self) -> None:
        self._paho.loop_write()
        if not self.busy:
            self._notify(self)

    def _read(self) -> None:
        try:
            data = self._receive(_READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        try:
            for first, body in self._framer.feed(data):
                if first & 0xF0 == PUBLISH:
                    self.deliveries.append(delivery(first, body, self.mqtt5))
                elif first in _RECEIPTS:
                    packet, reason = body[0] << 8 | body[1], body[2] if len(body) > 2 else 0
                    if first == PUBREC and reason < FAILURE:
                        self.send(_receipt(PUBREL, 2, packet))
                    else:
                        self.confirmations.append((packet, reason))
                else:
                    self._handle(first, body)
        except (ValueError, LookupError):  # malformed
            data = b""
        if not data:
            self._pass_on(b"")  # which paho takes for a lost link
        self._notify(self)

    def _handle(self, first: int, body: bytes) -> None:
        if first == PINGRESP and self._pings:
            self.settled = self._pings.popleft()
            self._flush()
        self._pass_on(framed(first, body))

    def _pass_on(self, packet: bytes) -> None:
        self._other = BytesIO(packet)
        self._read_other()

    def _on_connect(self, paho: Any, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        self.resumed, self.limits = flags.session_present, properties
        self._client._on_connect(paho, data, flags, reason, properties)

    def _on_disconnect(self, *arguments: Any) -> None:
        # aiomqtt would wait out its timeout for a server that has already closed the socket.
        if not self._client._connected.done():
            self._client._connected.set_exception(NoHandshake("it hung up before the MQTT handshake"))
        elif not self._client._connected.cancelled():
            self._client._on_disconnect(*arguments)

    def _on_subscribe(self, _paho: Any, _data: Any, _packet: int, reasons: Any, _properties: Any) -> None:
        self.granted = not reasons[0].is_failure
