"""Writes flat records as Parquet."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet

from stream_engine.engine.ports import Writing
from stream_engine.engine.records import Records

from ..blocking import BlockingSink
from ..formats import arrow

log = logging.getLogger(__name__)

_ROW_GROUP_BYTES = 16 << 20
_ROW_GROUP_BATCHES = 4096  # a slow stream's batches are tiny, but each has its overhead


class RowGroups:
    """A Parquet file that gathers batches into row groups. It can be read only once it is closed."""

    def __init__(self, stream: IO[bytes], layout: pa.Schema) -> None:
        counters = [name for name, kind in zip(layout.names, layout.types, strict=True) if _counts(kind)]
        repeating = [*arrow.TEXT_COLUMNS, "step", "level"]
        # Forecasts hardly ever repeat, so a dictionary or a compressor would only cost time.
        self._writer = pyarrow.parquet.ParquetWriter(
            stream,
            layout,
            use_dictionary=repeating,
            column_encoding=dict.fromkeys(counters, "DELTA_BINARY_PACKED"),
            compression="none",
            write_statistics=["key", "seq", "time"],
        )
        self._batches: list[pa.RecordBatch] = []
        self._bytes = 0

    def write_batch(self, rows: pa.RecordBatch) -> None:
        self._batches.append(rows)
        self._bytes += 8 * rows.num_rows * rows.num_columns
        if self._bytes >= _ROW_GROUP_BYTES or len(self._batches) >= _ROW_GROUP_BATCHES:
            self._flush()

    def close(self) -> None:
        with self._writer:
            self._flush()

    def _flush(self) -> None:
        batches, self._batches, self._bytes = self._batches, [], 0
        if batches:
            self._writer.write_table(pa.Table.from_batches(batches))


def _counts(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_integer(kind))


class ParquetSink(BlockingSink):
    """The first record decides whether the time columns hold timestamps or plain numbers."""

    file: Path

    def __init__(self, path: Path, writing: Writing) -> None:
        super().__init__(f"write {str(path)!r}")
        self.file, self.label = path, str(path)
        self._pending = path.with_name(f"{path.name}.pending")  # see `LiveParquetSink`
        self._horizon = writing.horizon
        self._layout: pa.Schema | None = None
        self._writer: RowGroups | None = None
        self._warned = False

    def prepare(self, resources: ExitStack) -> None:
        self._stream = resources.enter_context(self.file.open("wb"))
        self._pending.unlink(missing_ok=True)
        resources.callback(self._finish)

    def put(self, batch: Sequence[Records]) -> None:
        rows = self._rows(batch)
        self._writer = self._writer or RowGroups(self._stream, rows.schema)
        self._writer.write_batch(rows)

    def _rows(self, batch: Sequence[Records]) -> pa.RecordBatch:
        kinds = [records.times.dtype.kind == "M" for records in batch]
        self._layout = self._layout or arrow.schema(self._horizon, dated=kinds[0])
        if not self._warned and set(kinds) != {arrow.is_dated(self._layout)}:
            self._warned = True
            log.warning("Some times are dates and some plain numbers; Parquet gets only the first kind.")
        return arrow.record_batch(batch, self._horizon, self._layout)

    def _finish(self) -> None:
        (self._writer or RowGroups(self._stream, arrow.schema(self._horizon, dated=True))).close()
