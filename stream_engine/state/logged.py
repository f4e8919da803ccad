"""A batch as journals and recordings hold it: `Logged`, in MessagePack, in a frame.

A frame can be told from the rubble of a crash: it is a marker, a length, a CRC-32, and the payload.
"""

import mmap
import struct
import zlib
from collections.abc import Iterator
from typing import Any, Self

import msgspec
import numpy as np
from msgspec import Struct

from ..engine.batch import Batch, Ticks, Uptime

_INTEGERS, _NUMBERS, _DATES = np.dtype("<i8"), np.dtype("<f8"), np.dtype("<M8[ns]")
_encode = msgspec.msgpack.Encoder().encode

Buffer = bytes | mmap.mmap

_MARKER = b"\xf5SE\xc1"
_HEAD = struct.Struct("<4sII")


class LoggedTicks(Struct, array_like=True, gc=False):
    """`Ticks`, with their arrays as bytes."""

    key: str
    channels: tuple[str, ...]
    inputs: tuple[str, ...]
    own_times: bool
    dated: bool  # its times are nanoseconds since 1970, and not plain doubles
    # These are read into bytearrays, because the kernels are compiled for writable arrays.
    positions: bytearray
    times: bytearray
    values: bytearray

    def __post_init__(self) -> None:
        size, width = len(self.positions), len(self.channels) + len(self.inputs)
        if not size or size % 8 or len(self.times) != size or len(self.values) != size * width:
            raise ValueError("its arrays differ in length")

    def restored(self) -> Ticks:
        positions = np.frombuffer(self.positions, _INTEGERS).astype(np.intp, copy=False)
        times = np.frombuffer(self.times, _DATES if self.dated else _NUMBERS)
        values = np.frombuffer(self.values, _NUMBERS).reshape(len(times), -1)
        return Ticks(self.key, positions, times, values, self.channels, self.inputs, self.own_times)


def _plain(ticks: Ticks) -> tuple[Any, ...]:
    """Is encoded as `LoggedTicks` is."""
    dated = ticks.times.dtype.kind == "M"
    return (
        *(ticks.key, ticks.channels, ticks.inputs, ticks.own_times, dated),
        np.asarray(ticks.positions, _INTEGERS).tobytes(),
        np.asarray(ticks.times, _DATES if dated else _NUMBERS).tobytes(),
        np.asarray(ticks.values, _NUMBERS).tobytes(),
    )


class Logged(Struct, array_like=True, gc=False):
    """A batch and its place in a history. Its fields are stored by position."""

    lineage: int  # names an unbroken history, in which `index` counts the batches
    index: int
    at: float  # seconds since 1970 when it was taken in
    ticks: list[LoggedTicks]
    source: int
    now: int | None
    end: bool
    down: bool
    progress: float | None
    restart: bool
    stored: dict[str, bytes] | None
    origin: int  # the source whose cursor this is; a recording's batches name other sources
    cursor: Any
    up: bool = False
    resumable: bool = False
    from_file: bool = False
    uptime: Uptime | None = None

    @classmethod
    def of(
        cls, batch: Batch, lineage: int, index: int, at: float, origin: int = 0, cursor: Any = None
    ) -> Self:
        """Its ticks are fit only for `framed`."""
        ticks: list[Any] = [_plain(ticks) for ticks in batch.ticks if len(ticks.times)]
        events = (batch.source, batch.now, batch.end, batch.down, batch.progress, batch.restart, batch.stored)
        return cls(
            lineage,
            index,
            at,
            ticks,
            *events,
            origin,
            cursor,
            batch.up,
            batch.resumable,
            batch.from_file,
            batch.uptime,
        )

    @property
    def count(self) -> int:
        return sum(len(ticks.times) for ticks in self.ticks) // 8

    def framed(self) -> bytes:
        return frame(_encode(self))

    def batch(self) -> Batch:
        return Batch(
            [ticks.restored() for ticks in self.ticks],
            progress=self.progress,
            down=self.down,
            source=self.source,
            now=self.now,
            end=self.end,
            resumable=self.resumable,
            from_file=self.from_file,
            up=self.up,
            uptime=self.uptime,
            restart=self.restart,
            stored=self.stored,
        )


decode = msgspec.msgpack.Decoder(Logged).decode


def read(data: Buffer, start: int = 0) -> Iterator[tuple[Logged, int]]:
    """Each batch in these frames, and the bytes that it takes."""
    for payload, end in frames(data, start):
        yield decode(payload), end - start
        start = end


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
