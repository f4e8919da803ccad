"""Adds to a Parquet file, and loses nothing if it is killed."""

import logging
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from io import FileIO
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from stream_engine.engine.flow.room import Room
from stream_engine.engine.records import Records
from stream_engine.errors import UsageError
from stream_engine.state.database import sync_directory

from ..formats import arrow
from .parquet_sink import ParquetSink, RowGroups

log = logging.getLogger(__name__)

_PENDING_BYTES = 1 << 20


class LiveParquetSink(ParquetSink):
    """Parquet can be neither added to nor read if its writer is killed. So records go first to an Arrow
    stream beside it, which is merged in at the end, at the next start, and when it outgrows the file."""

    def prepare(self, resources: ExitStack) -> None:
        if self._pending.exists():
            log.info("Adding to %r the records that an interrupted run left beside it.", self.label)
        self._room = Room(self.label, lambda: self.stopping)
        self._spool: FileIO | None = None
        self._merge()
        resources.callback(self._merge)

    def put(self, batch: Sequence[Records]) -> None:
        rows = self._rows(batch)
        if self._spool is None:
            self._spool = self._room.retry(lambda: FileIO(self._pending, "w"))
            self._room.write(self._spool.write, rows.schema.serialize())
        self._room.write(self._spool.write, rows.serialize())
        if self._spool.tell() > self._most_pending:
            self._room.retry(self._merge)

    def flush(self) -> None:
        if self._spool is not None:
            os.fsync(self._spool.fileno())

    def _merge(self) -> None:
        if self._spool is not None:
            self._spool.close()
            self._spool = None
        if self._pending.exists() or not _size(self.file):
            # If a kill comes between the two steps, the records come twice, with the same key and seq.
            self._rewrite(chain(self._earlier(), _whole_batches(self._pending)))
            self._pending.unlink(missing_ok=True)
        with closing(self._earlier()) as earlier:
            self._layout = next((rows.schema for rows in earlier), None)
        self._most_pending = max(_PENDING_BYTES, _size(self.file))

    def _rewrite(self, batches: Iterator[pa.RecordBatch]) -> None:
        first = next(batches, None)
        layout = arrow.schema(self._horizon, dated=True) if first is None else self._checked(first).schema
        target = self.file.resolve()
        draft = target.with_name(f"{target.name}.draft")
        with ExitStack() as resources:
            resources.callback(draft.unlink, missing_ok=True)  # one that has filled the disk
            stream = resources.enter_context(draft.open("wb"))
            with closing(RowGroups(stream, layout)) as writer:
                for rows in chain([] if first is None else [first], batches):
                    writer.write_batch(rows)
            stream.flush()
            os.fsync(stream.fileno())
            draft.replace(target)
        sync_directory(target.parent)  # before the pending records go

    def _earlier(self) -> Generator[pa.RecordBatch]:
        if _size(self.file):
            try:
                with pyarrow.parquet.ParquetFile(self.file) as earlier:
                    yield from map(self._checked, earlier.iter_batches(8192))
            except pa.ArrowInvalid:
                raise UsageError(f"{self.label!r} is not whole Parquet; write to a new file.") from None

    def _checked(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        if rows.schema not in [arrow.schema(self._horizon, dated=dated) for dated in (True, False)]:
            raise UsageError(f"{self.label!r} has other columns than this run's; write to a new file.")
        return rows


def _whole_batches(path: Path) -> Iterator[pa.RecordBatch]:
    """A kill may have cut the last one short."""
    if path.exists():
        data = pa.memory_map(str(path))
        with data, suppress(pa.ArrowInvalid, OSError):
            yield from pa.ipc.open_stream(data)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
