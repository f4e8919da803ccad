"""Writes flat records as CSV or Parquet."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from msgspec.structs import replace

from stream_engine.engine.batch import Times
from stream_engine.engine.ports import Writing
from stream_engine.engine.records import Records
from stream_engine.errors import UsageError

from ..blocking import BlockingSink
from ..formats import arrow
from .byte_sink import ByteSink

log = logging.getLogger(__name__)

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_ROW_GROUP_BYTES = 8 << 20
_ROW_GROUP_BATCHES = 1024  # a slow stream's batches are tiny, but each has its overhead


class CsvSink(ByteSink):
    def __init__(self, path: Path, writing: Writing) -> None:
        super().__init__(path, writing)
        self._path = path
        self._schema = arrow.schema(writing.horizon, pa.string())

    def prepare(self, resources: ExitStack) -> None:
        super().prepare(resources)
        header = ",".join(self._schema.names).encode() + b"\n"
        if not self._path.stat().st_size:
            self.send(header)
        elif resources.enter_context(self._path.open("rb")).read(len(header)) != header:
            raise UsageError(f"{str(self._path)!r} has other columns than this run's; write to a new file.")

    def encode(self, batch: Sequence[Records]) -> bytes:
        inert = [replace(r, key=_inert(r.key), channels=tuple(map(_inert, r.channels))) for r in batch]
        text = pa.BufferOutputStream()
        table = arrow.table(inert, self._schema, arrow.time_strings)
        pyarrow.csv.write_csv(table, text, pyarrow.csv.WriteOptions(include_header=False))
        return bytes(text.getvalue())


def _inert(name: str) -> str:
    """A leading apostrophe makes a spreadsheet show the text instead of running it."""
    return f"'{name}" if name.lstrip(" ").startswith(_FORMULA_STARTS) else name


class ParquetSink(BlockingSink):
    """The first record decides whether the time columns hold timestamps or plain numbers."""

    file: Path

    def __init__(self, path: Path, writing: Writing) -> None:
        super().__init__(f"write {str(path)!r}")
        if writing.live and path.exists():
            raise UsageError(f"{str(path)!r} exists, and Parquet cannot be added to; write to a new file.")
        self.file = path
        self._horizon = writing.horizon
        self._writer: pyarrow.parquet.ParquetWriter | None = None
        self._pending: list[pa.Table] = []
        self._pending_bytes = 0
        self._warned = False

    def prepare(self, resources: ExitStack) -> None:
        self._stream = resources.enter_context(self.file.open("wb"))
        resources.callback(self._finish)

    def put(self, batch: Sequence[Records]) -> None:
        self._writer = self._writer or self._start(batch[0].times.dtype)
        self._pending.append(arrow.table(batch, self._writer.schema, self._fitting))
        self._pending_bytes += self._pending[-1].get_total_buffer_size()
        if self._pending_bytes >= _ROW_GROUP_BYTES or len(self._pending) >= _ROW_GROUP_BATCHES:
            self._flush(self._writer)

    def _start(self, time: np.dtype) -> pyarrow.parquet.ParquetWriter:
        self._time = time
        schema = arrow.schema(self._horizon, pa.timestamp("ns", "UTC") if time.kind == "M" else pa.float64())
        # Forecasts hardly ever repeat, so looking for a dictionary in them only costs time.
        return pyarrow.parquet.ParquetWriter(
            self._stream, schema, use_dictionary=arrow.TEXT_COLUMNS, write_statistics=["key", "seq", "time"]
        )

    def _fitting(self, times: Times) -> Times:
        if times.dtype == self._time:
            return times
        if not self._warned:
            self._warned = True
            log.warning("Some times are dates and some plain numbers; Parquet gets only the first kind.")
        return np.full(times.shape, None, self._time)

    def _flush(self, writer: pyarrow.parquet.ParquetWriter) -> None:
        pending, self._pending, self._pending_bytes = self._pending, [], 0
        if pending:
            writer.write_table(pa.concat_tables(pending))

    def _finish(self) -> None:
        with self._writer or self._start(np.dtype("datetime64[ns]")) as writer:
            self._flush(writer)
