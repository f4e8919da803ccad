"""Frames that can be told from the rubble of a crash: a marker, a length, a CRC-32, and the payload."""

import mmap
import struct
import zlib
from collections.abc import Iterator

Buffer = bytes | mmap.mmap

_MARKER = b"\xf5SE\xc1"
_HEAD = struct.Struct("<4sII")


def frame(payload: bytes) -> bytes:
    return _HEAD.pack(_MARKER, len(payload), zlib.crc32(payload)) + payload


def frames(data: Buffer, start: int = 0) -> Iterator[tuple[bytes, int]]:
    """Each payload and the offset after it, as far as the first frame that is not whole."""
    while found := _frame_at(data, start):
        yield found
        start = found[1]


def backwards(data: Buffer, start: int = 0) -> Iterator[tuple[bytes, int]]:
    """The same from the end to `start`, passing over whatever is not a whole frame."""
    at = len(data)
    while (at := data.rfind(_MARKER, start, at)) >= 0:
        if found := _frame_at(data, at):
            yield found


def _frame_at(data: Buffer, start: int) -> tuple[bytes, int] | None:
    if start + _HEAD.size > len(data):
        return None
    marker, length, checksum = _HEAD.unpack_from(data, start)
    end = start + _HEAD.size + length
    if marker != _MARKER or end > len(data):
        return None
    payload = data[start + _HEAD.size : end]
    return (payload, end) if zlib.crc32(payload) == checksum else None
