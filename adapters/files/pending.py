"""`NAME.parquet.pending`: an Arrow stream of the rows that are still too few for a row group.

Each batch carries a CRC-32 of its body, so that damage costs only the batches that it touches.
"""

import io
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..formats import arrow
from ..formats.flat import horizon_of

_MARKER = b"\xff\xff\xff\xff"  # starts each message
_CHECKSUM = b"crc32"
_BLOCK = 4096  # bytes, on a disk
_UNREADABLE = (pa.ArrowException, OSError, EOFError, StopIteration)
_YEAR_2096 = 4 * 10**18  # in nanoseconds; the bits of any likely double, read as a date, are later


class Stream:
    """Gives the bytes to add to the file for each batch, the schema's before the first."""

    def __init__(self, fields: pa.Schema) -> None:
        self._buffer = io.BytesIO()
        self._writer = pa.ipc.new_stream(self._buffer, fields)

    def encode(self, rows: pa.RecordBatch) -> bytes:
        self._buffer.seek(0)
        self._buffer.truncate()
        self._writer.write_batch(rows, {_CHECKSUM: _checksum(pa.ipc.read_message(rows.serialize()))})
        return self._buffer.getvalue()


class Pending(NamedTuple):
    batches: list[pa.RecordBatch]
    damage: int | None  # the first byte that could not be read, unless a kill merely cut the file short there


def schema_of(path: Path) -> pa.Schema | None:
    try:
        with pa.memory_map(str(path)) as file:
            fields = pa.ipc.open_stream(file).schema
        return fields if horizon_of(fields.names) else None
    except (*_UNREADABLE, UnicodeDecodeError):
        return None


def read(path: Path, likely: pa.Schema) -> Pending:
    """Every row that can be read. `likely` stands in for a schema that cannot."""
    data, own = path.read_bytes(), schema_of(path)
    found = _scan(data, own or likely, headed=own is not None)
    if own is None and found.batches and arrow.is_dated(likely):
        latest = max(
            time or 0 for rows in found.batches for time in rows["time"].view(pa.int64()).to_pylist()
        )
        if latest > _YEAR_2096:
            plain = arrow.schema(horizon_of(likely.names) or 0, likely.names, dated=False)
            return _scan(data, plain, headed=False)
    return found


def _scan(data: bytes, fields: pa.Schema, *, headed: bool) -> Pending:
    buffer, head = pa.py_buffer(data), fields.serialize().to_pybytes()
    batches, damaged, cut = [], [], None
    at = 8 + int.from_bytes(data[4:8], "little") if headed else 0
    while 0 <= at < len(data):
        reader = pa.BufferReader(buffer[at:])
        try:
            if not _MARKER.startswith(data[at : at + 4]):
                raise EOFError
            message = pa.ipc.read_message(reader)
            end = at + reader.tell()
            rows, notes = pa.ipc.open_stream(head + data[at:end]).read_next_batch_with_custom_metadata()
            rows.validate(full=True)
        except _UNREADABLE as error:
            if cut is None and _MARKER.startswith(data[at : at + 4]) and _ran_out(error, len(data) - at):
                cut = at
            elif cut is None:
                damaged.append(at)
            at = data.find(_MARKER, at + 1)
            continue
        if cut is not None:  # more follows, so that was no cut
            damaged.append(cut)
        if notes and _CHECKSUM in notes:
            sound = rows if notes[_CHECKSUM] == _checksum(message) else rows[:0]
        else:
            sound = rows[:0] if data[end - 8 : end + 4] == bytes(12) else _plausible(rows)
            # Zeros in some columns look like values, so a whole block of them is at least reported.
            blocks = range(-(-at // _BLOCK) * _BLOCK, end - _BLOCK + 1, _BLOCK)
            damaged += [start for start in blocks if data[start : start + _BLOCK] == bytes(_BLOCK)]
        if len(sound) < max(len(rows), 1):
            damaged.append(at)
        batches += [sound] if len(sound) else []
        at, cut = end, None
    return Pending(batches, min(damaged, default=None))


def _ran_out(error: BaseException, left: int) -> bool:
    """Arrow has no class of error for a message that is longer than what is left."""
    return left <= 8 or str(error).startswith("Expected to")


def _checksum(message: pa.Message) -> bytes:
    return b"%08x" % zlib.crc32(message.body)


def _plausible(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Version 0.1 wrote no checksums, so its rows are judged by what zeros would make untrue."""

    def column(name: str) -> np.ndarray:
        return rows[name].to_numpy(zero_copy_only=False)  # type: ignore[no-any-return]

    wrong = ~((column("seq") > 0) & (column("level") > 0)) | (column("step") <= 0)
    for name in ("key", "channel", "model"):
        wrong |= ["\0" in (text or "") for text in column(name)]
    wrong |= column("model") == ""
    for step in range(1, (horizon_of(rows.schema.names) or 0) + 1):
        time, value, lower, upper = (column(f"{name}_{step}") for name in ("time", "value", "lower", "upper"))
        wrong |= (time < column("time")) | (value < lower) | (upper < value)
    return rows.filter(~wrong)
