"""The few MQTT packets that come with every tick (sections 2 and 3.3 to 3.6 of the standard)."""

from collections.abc import Iterator

from msgspec import Struct

from stream_engine.engine.limits import MAX_MESSAGE_BYTES

PUBLISH, PUBACK, PUBREC, PUBREL, PUBCOMP, PINGRESP = 0x30, 0x40, 0x50, 0x62, 0x70, 0xD0
FAILURE = 0x80  # the lowest reason code that is one

_LONGEST = 2 * MAX_MESSAGE_BYTES  # the rest of a longer packet is never held


class Delivery(Struct, gc=False):
    topic: bytes
    payload: bytes
    packet: int  # its id; 0 at QoS 0
    qos: int
    again: bool  # DUP: the broker has tried to send it before
    retained: bool  # an old message, sent because of a subscription


class Framer:
    """Cuts a stream of bytes into packets."""

    def __init__(self) -> None:
        self._rest = b""
        self._skip = 0

    def feed(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        """The first byte and the body of each packet that `data` completes."""
        data, start = self._rest + data, self._skip
        while start + 2 <= len(data):
            length, body = data[start + 1], start + 2
            if length > 127:
                length, body = _varint(data, start + 1)
            if (end := body + min(length, _LONGEST)) > len(data):
                break
            yield data[start], data[body:end]
            start = body + length
        self._rest, self._skip = data[start:], max(0, start - len(data))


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


def publication(topic: bytes, payload: bytes, packet: int, qos: int, properties: bool) -> bytes:
    identifier = packet.to_bytes(2) if qos else b""
    body = b"".join((len(topic).to_bytes(2), topic, identifier, b"\0" * properties, payload))
    return framed(PUBLISH | qos << 1, body)


def receipt(first: int, packet: int) -> bytes:
    return (first << 24 | 2 << 16 | packet).to_bytes(4)


def framed(first: int, body: bytes) -> bytes:
    head, length = [first], len(body)
    while length > 127:
        head.append(length & 127 | 128)
        length >>= 7
    head.append(length)
    return bytes(head) + body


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
