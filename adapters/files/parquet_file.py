"""Adds row groups to a Parquet file in place, so that it needs no room for a copy, and is always whole.

A Parquet file is `PAR1`, its row groups, and a footer that lists them by their offsets and ends in its own
length and `PAR1`. Readers start from the end, and pass over any bytes that the footer does not list.
"""

import io
import mmap
import os
from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from stream_engine.state.output import write_all

_MAGIC = b"PAR1"
_SKIPPED_AT_ONCE = 1 << 24


class Footer:
    """Lists a file's row groups, and knows where it lies in that file."""

    def __init__(self, data: bytes, start: int) -> None:
        self.data, self.start, self.end = data, start, start + len(data)
        self.metadata = self._parsed()

    def _parsed(self) -> pq.FileMetaData:
        return pq.read_metadata(pa.BufferReader(_MAGIC + self.data))

    @property
    def schema(self) -> pa.Schema:
        return self.metadata.schema.to_arrow_schema()

    def extended(self, batches: Iterable[pa.RecordBatch]) -> tuple[list[bytes], "Footer"]:
        """The bytes of a row group that is to start where this footer does, and the footer after it."""
        table = pa.Table.from_batches(batches)
        pieces, added = _written(table, self.start)
        (metadata := self._parsed()).append_row_groups(added.metadata)
        metadata.write_metadata_file(text := pa.BufferOutputStream())
        return pieces, Footer(text.getvalue().to_pybytes()[len(_MAGIC) :], added.start)


def blank(fields: pa.Schema) -> Footer:
    """Of a file with no rows."""
    return _written(pa.Table.from_batches([], fields), len(_MAGIC))[1]  # `empty_table` would import pandas


def last_footer(file: io.FileIO) -> Footer | None:
    """It ends the file, unless a crash came while `append` was copying it past a gap of zeros."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        at = len(content) if content[: len(_MAGIC)] == _MAGIC else 0
        while (at := content.rfind(_MAGIC, 8, at)) >= 0:
            if (start := at - 4 - int.from_bytes(content[at - 4 : at], "little")) >= len(_MAGIC):
                with suppress(pa.ArrowException, OSError):
                    footer = Footer(content[start : at + len(_MAGIC)], start)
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
            writer.write_table(table)
        end, group, pieces.written = stream.tell(), pieces.written, []
    return group, Footer(b"".join(pieces.written), end)
