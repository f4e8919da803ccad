"""The saved form of a forecaster.

A file is the bytes `SEFC`, a 2-byte version, a CRC-32 of the rest (both little-endian), and `Saved` in
MessagePack. The settings, the raw window and the profiles are all that a later release needs: the learnt
arrays are a shortcut, taken only if they are laid out as this release lays them out.
"""

import hashlib
import os
import shutil
import struct
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ..errors import StreamEngineError
from ..numerics.arrays import Floats
from .candidates.profiles import Profile
from .settings import Settings
from .state import State, arrays_of
from .stream import Stream

FORMAT = 2
MAGIC = b"SEFC"
_HEADER = struct.Struct("<4sHI")
_REVISION = 1  # raise it when a learnt array changes its meaning but not its shape
_YOUNG = 64  # up to this many ticks are cheaper to learn again than their arrays are to store


class Saved(msgspec.Struct):
    settings: Settings
    channel_axis: bool
    channels: int = 0
    inputs: int = 0
    window: bytes = b""  # (ticks, channels + inputs) little-endian doubles, oldest first
    filled: bytes = b""  # a byte for each of those: 1 if it was filled in. Empty if none was
    times: bytes = b""  # a double for each tick: seconds since 1970, or NaN. Empty if there are none
    profiles: list[Profile | None] = []  # of the channels
    layout: bytes = b""
    arrays: bytes = b""


def encode(settings: Settings, stream: Stream | None, channel_axis: bool) -> bytes:
    saved = Saved(settings, channel_axis)
    if stream:
        saved.channels, saved.inputs = stream.channels, stream.width - stream.channels
        values, times, filled = np.hsplit(stream.window(), [stream.width, stream.width + 1])
        saved.times = b"" if np.isnan(times).all() else times.astype("<f8").tobytes()
        saved.window = values.astype("<f8").tobytes()
        saved.filled = filled.astype(bool).tobytes() if filled.any() else b""
        if stream.ticks > _YOUNG and not stream.shape.guest:
            arrays, saved.profiles = _learnt_arrays(stream.state), stream.profiles()
            saved.layout, saved.arrays = _layout(arrays), b"".join(array.tobytes() for array in arrays)
    body = msgspec.msgpack.encode(saved)
    return _HEADER.pack(MAGIC, FORMAT, zlib.crc32(body)) + body


def decode(data: bytes) -> Saved:
    if len(data) < _HEADER.size or not data.startswith(MAGIC):
        raise StreamEngineError("this is not a saved forecaster; give a file that Forecaster.save wrote")
    _, version, checksum = _HEADER.unpack_from(data)
    if version > FORMAT:
        raise StreamEngineError(
            f"this forecaster was saved in format {version}, and this release reads up to {FORMAT}; "
            "upgrade stream-engine"
        )
    body = memoryview(data)[_HEADER.size :]
    if zlib.crc32(body) != checksum:
        raise StreamEngineError("the saved forecaster is damaged or cut short; restore it from a backup")
    try:
        return msgspec.msgpack.decode(body, type=Saved)
    except msgspec.DecodeError as error:
        raise StreamEngineError(f"the saved forecaster is invalid ({error}); restore a backup") from None


def stored_window(saved: Saved) -> Floats:
    """As marked ticks."""
    values = np.frombuffer(saved.window, "<f8").reshape(-1, saved.channels + saved.inputs)
    times = np.frombuffer(saved.times, "<f8") if saved.times else np.full(len(values), np.nan)
    filled = np.frombuffer(saved.filled or bytes(values.size), bool).reshape(values.shape)
    return np.column_stack([values, times, filled])


def restore(saved: Saved, settings: Settings) -> tuple[Stream | None, bool]:
    """The stream, and whether it had to be rebuilt from the window rather than carry on exactly."""
    if not saved.channels:
        return None, False
    stream = Stream(settings, saved.channels, saved.inputs)
    window = stored_window(saved)
    state = stream.grow() if saved.arrays and settings == saved.settings else None
    if state is None or saved.layout != _layout(arrays := _learnt_arrays(state)):
        alike = (settings.timezone, settings.transform) == (saved.settings.timezone, saved.settings.transform)
        stream.relearn(window, saved.profiles if alike else [])
        return stream, settings != saved.settings or bool(saved.arrays)
    offset = 0
    for array in arrays:
        array.reshape(-1).view(np.uint8)[:] = np.frombuffer(saved.arrays, np.uint8, array.nbytes, offset)
        offset += array.nbytes
    history, calendar = state.context.window.history, state.context.window.calendar
    rows = (stream.ticks - len(window) + np.arange(len(window))) % history.window
    history.raw[rows], calendar.times[rows] = window[:, : stream.width], window[:, stream.width]
    for cells, profile in zip(state.candidates.profiles.cells, saved.profiles, strict=True):
        if profile:
            cells[:] = np.frombuffer(profile.cells, "<f4")
    return stream, False


def write_whole(path: Path, data: bytes) -> None:
    """Replace a file's contents, all or nothing."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _learnt_arrays(state: State) -> list[NDArray[Any]]:
    raw = (
        state.context.window.history.raw,
        state.context.window.calendar.times,
        state.candidates.profiles.cells,
    )
    return [array for array in arrays_of(state) if array.size and not any(array is each for each in raw)]


def _layout(arrays: list[NDArray[Any]]) -> bytes:
    parts = [(array.dtype.names, array.dtype.itemsize, array.shape) for array in arrays]
    return hashlib.sha256(msgspec.msgpack.encode([_REVISION, sys.byteorder, parts])).digest()
