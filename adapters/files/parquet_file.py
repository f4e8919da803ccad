"""Adds rows to a Parquet file in place, so that it needs no room for a copy, and is always whole.

A Parquet file is `PAR1`, its row groups, and a footer that lists them by their offsets and ends in its own
length and `PAR1`. Readers start from the end, and pass over any bytes that the footer does not list.

Rows that are still too few for a row group wait in `NAME.parquet.pending`, as an Arrow stream. Each of its
batches carries a CRC-32 of its body, so that damage costs only the batches that it touches.
"""

import io
import mmap
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stream_engine.state.output import write_all

from ..formats import arrow
from ..formats.flat import horizon_of

_MAGIC = b"PAR1"
_SKIPPED_AT_ONCE = 1 << 24

_MARKER = b"\xff\xff\xff\xff"  # starts each message
_CHECKSUM = b"crc32"
_BLOCK = 4096  # bytes, on a disk
_UNREADABLE = (pa.ArrowException, OSError, EOFError, StopIteration)
_YEAR_2096 = 4 * 10**18  # in nanoseconds; the bits of any likely double, read as a date, are later


class Footer:
    """Lists a file's row groups, and knows where it lies in that file.

    Parsed, each column of each row group takes about a kilobyte. So a footer is extended as bytes. In
    Thrift's compact encoding it is: the schema, the number of rows, the list of row groups, and the rest.
    """

    def __init__(self, data: bytes, start: int, schema: pa.Schema, rows: int = 0, groups: int = 0) -> None:
        self.data, self.start, self.end = data, start, start + len(data)
        self.schema, self.rows, self.groups = schema, rows, groups
        self._empty: bytes | None = None  # the footer of a file with this schema and no rows

    @classmethod
    def read(cls, data: bytes, start: int) -> "Footer":
        found = _parsed(data)
        return cls(data, start, found.schema.to_arrow_schema(), found.num_rows, found.num_row_groups)

    def has_columns_of(self, fields: pa.Schema) -> bool:
        return bool(
            self.schema == fields and _parsed(self.data).schema.equals(_parsed(blank(fields).data).schema)
        )

    def extended(self, batches: Iterable[pa.RecordBatch]) -> tuple[list[bytes], "Footer"]:
        """The bytes of a row group that is to start where this footer does, and the footer after it."""
        table = pa.Table.from_batches(batches)
        pieces, added = _written(table, self.start)
        empty, data = self._empty or blank(table.schema).data, self.data
        head, _, rest = empty[:-8].partition(_counts(0, 0))
        own = head + _counts(self.rows, self.groups)
        if not (data.startswith(own) and data.endswith(rest, 0, -8)):  # another version wrote it
            (metadata := _parsed(empty)).append_row_groups(_parsed(data))
            metadata.write_metadata_file(text := pa.BufferOutputStream())
            data = text.getvalue().to_pybytes()[len(_MAGIC) :]
        rows, groups, end = self.rows + added.rows, self.groups + added.groups, -8 - len(rest)
        new = added.data[len(head + _counts(added.rows, added.groups)) : end]
        parts: list[bytes | memoryview] = [
            head,
            _counts(rows, groups),
            memoryview(data)[len(own) : end],
            new,
            rest,
        ]
        length = sum(map(len, parts)).to_bytes(4, "little")
        footer = Footer(b"".join([*parts, length, _MAGIC]), added.start, self.schema, rows, groups)
        footer._empty = empty
        return pieces, footer


def _parsed(footer: bytes) -> pq.FileMetaData:
    return pq.read_metadata(pa.BufferReader(_MAGIC + footer))


def _counts(rows: int, groups: int) -> bytes:
    """The field `num_rows`, and the start of the list `row_groups`."""
    length = bytes([groups << 4 | 0xC]) if groups < 15 else b"\xfc" + _varint(groups)
    return b"\x16" + _varint(2 * rows) + b"\x19" + length


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def blank(fields: pa.Schema) -> Footer:
    """Of a file with no rows."""
    return _written(pa.Table.from_batches([], fields), len(_MAGIC))[1]  # `empty_table` would import pandas


def last_footer(file: io.FileIO, likely: Footer | None = None) -> Footer | None:
    """It ends the file, unless a crash came while `append` was copying it past a gap of zeros."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if likely and likely.end == len(content) and content[likely.start :] == likely.data:
            return likely
        at = len(content) if content[: len(_MAGIC)] == _MAGIC else 0
        while (at := content.rfind(_MAGIC, 8, at)) >= 0:
            if (start := at - 4 - int.from_bytes(content[at - 4 : at], "little")) >= len(_MAGIC):
                with suppress(pa.ArrowException, OSError):
                    footer = Footer.read(content[start : at + len(_MAGIC)], start)
                    return None if content[footer.end : -len(footer.data)].strip(b"\0") else footer
    return None


def create(file: io.FileIO, fields: pa.Schema) -> Footer:
    footer = blank(fields)
    if not file.seekable():
        write_all(file, [_MAGIC])
        return footer
    _cut(file, 0)
    try:
        write_all(file, [_MAGIC + footer.data], 0)
    except OSError:
        _cut(file, 0)
        raise
    return footer


def append(file: io.FileIO, old: Footer, batches: Iterable[pa.RecordBatch], *, synced: bool) -> Footer:
    """If it fails, the file is as it was. To a pipe, the caller must write the last footer."""
    pieces, new = old.extended(batches)
    if not file.seekable():
        write_all(file, pieces)
        return new
    sync = os.fsync if synced else lambda _: None
    try:
        # A copy of the old footer, past the new end, keeps the file whole until it is cut off.
        write_all(file, [old.data], max(new.end, old.end))
        sync(file.fileno())
        write_all(file, [*pieces, new.data], old.start)
        sync(file.fileno())
    except OSError:
        write_all(file, [old.data], old.start)
        _cut(file, old.end)
        raise
    _cut(file, new.end)
    sync(file.fileno())
    return new


def _cut(file: io.FileIO, size: int) -> None:
    if os.fstat(file.fileno()).st_size > size:
        file.truncate(size)


class _Pieces(io.RawIOBase):
    def __init__(self) -> None:
        self.written: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self.written.append(data)
        return len(data)


def _written(table: pa.Table, start: int) -> tuple[list[bytes], Footer]:
    """The table as a row group at `start` in a file, and a footer that lists only that."""
    kinds = dict(zip(table.schema.names, table.schema.types, strict=True))
    counters = [
        name for name, kind in kinds.items() if pa.types.is_timestamp(kind) or pa.types.is_integer(kind)
    ]
    pieces = _Pieces()
    stream = pa.PythonFile(pieces, "w")
    # Forecasts hardly ever repeat, so a dictionary or a compressor would only cost time.
    with pq.ParquetWriter(
        stream,
        table.schema,
        use_dictionary=[*(name for name, kind in kinds.items() if kind == pa.string()), "step", "level"],
        column_encoding=dict.fromkeys(counters, "DELTA_BINARY_PACKED"),
        compression="none",
        write_statistics=["key", "seq", "time"],
    ) as writer:
        # The writer takes its offsets from the stream, which counts these bytes. They are never read.
        filler = pa.allocate_buffer(min(start, _SKIPPED_AT_ONCE))
        while left := start - stream.tell():
            stream.write(filler[:left])
        pieces.written.clear()
        if table.num_rows:
            writer.write_table(table, table.num_rows)
        end, group, pieces.written = stream.tell(), pieces.written, []
    return group, Footer(b"".join(pieces.written), end, table.schema, table.num_rows, min(table.num_rows, 1))


class PendingWriter:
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
    """What could be read of a pending file."""

    batches: list[pa.RecordBatch]
    damage: int | None  # the first byte that could not be read, unless a kill merely cut the file short there


def pending_schema(path: Path) -> pa.Schema | None:
    try:
        with pa.memory_map(str(path)) as file:
            fields = pa.ipc.open_stream(file).schema
        return fields if horizon_of(fields.names) else None
    except (*_UNREADABLE, UnicodeDecodeError):
        return None


def read_pending(path: Path, likely: pa.Schema) -> Pending:
    """Every row that can be read. `likely` stands in for a schema that cannot."""
    data, own = path.read_bytes(), pending_schema(path)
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
