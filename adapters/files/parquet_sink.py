"""Writes flat records as Parquet."""

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack
from io import FileIO
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from stream_engine.engine.records import Records
from stream_engine.errors import UsageError, counted
from stream_engine.state.database import sync_directory
from stream_engine.state.output import FULL, FullDiskRetry, OutputFile, write_all

from ..formats import arrow
from ..formats.flat import horizon_of, layout
from . import parquet_file
from .parquet_file import Footer, PendingWriter, pending_schema, read_pending
from .sinks import FileSink

log = logging.getLogger(__name__)

_ROW_GROUP_BYTES = 16 << 20
_ROW_GROUP_BATCHES = 4096  # a slow stream's batches are tiny, but each has its overhead
_PENDING_BYTES = 1 << 17  # of rows; or a sixteenth of the file, if that is more
_PENDING_ROWS = 256  # however wide, since each row group adds about ten rows' bytes to the footer
_PENDING_BATCHES = 64  # in memory; then they are joined
_FEW_ROW_GROUPS = 64  # and one for each megabyte; many short runs leave more, and then they are joined


class ParquetSink(FileSink):
    """Replaces a file. The first record decides whether the time columns hold timestamps or plain numbers."""

    file: Path

    def prepare(self, resources: ExitStack) -> None:
        self._output = resources.enter_context(OutputFile(self.file))
        self._names = list(layout(self.writing.horizon, self.writing.extras))
        self._fields: pa.Schema | None = None
        self._batches: list[pa.RecordBatch] = []  # that are not yet in the file
        self._bytes = 0
        self._warned = False
        self._earlier = self._found()
        # Version 0.1 kept pending records beside a link, and not beside the file that it leads to.
        names = [self._output.target, self.file] if self._output.regular else []
        self._pendings = [name.with_name(f"{name.name}.pending") for name in names]

    def _found(self, likely: Footer | None = None) -> Footer | None:
        if not self._output.size:
            return None
        if not (footer := parquet_file.last_footer(self._output.file, likely)):
            raise UsageError(
                f"{self.label!r} is not whole Parquet; write to a new file, or delete this one first."
            )
        if not horizon_of(footer.schema.names):
            raise self.not_ours()
        return footer

    def begin(self) -> None:
        self._output.use()
        self._footer = parquet_file.create(self._output.file, self._schema(dated=True))
        for path in self._pendings:
            if pending_schema(path):
                path.unlink()
        self._resources.callback(self._finish)

    def add(self, batch: Sequence[Records]) -> None:
        self._batches.append(rows := self._rows(batch))
        self._bytes += _size(rows)
        if self._bytes >= self._group_bytes or len(self._batches) >= _ROW_GROUP_BATCHES:
            self._store()

    @property
    def _group_bytes(self) -> int:
        """Each row group has the footer written again, which must not become most of the work."""
        return max(_ROW_GROUP_BYTES, 2 * len(self._footer.data))

    def _finish(self) -> None:
        self._store()
        if not self._output.file.seekable():
            write_all(self._output.file, [self._footer.data])

    def _store(self) -> None:
        batches, self._batches, self._bytes = self._batches, [], 0
        if batches:
            self._append(batches)

    def _append(self, batches: Sequence[pa.RecordBatch]) -> None:
        self._adopt(batches[0].schema)
        self._footer = parquet_file.append(self._output.file, self._footer, batches, synced=self.writing.live)

    def _adopt(self, fields: pa.Schema) -> None:
        """A file with no rows takes the schema of its first."""
        if not self._footer.rows and self._footer.schema != fields:
            file = self._output.file
            self._footer = (
                parquet_file.create(file, fields) if file.seekable() else parquet_file.blank(fields)
            )

    def _schema(self, *, dated: bool) -> pa.Schema:
        return arrow.schema(self.writing.horizon, self._names, dated=dated)

    def _rows(self, batch: Sequence[Records]) -> pa.RecordBatch:
        kinds = [records.times.dtype.kind == "M" for records in batch]
        self._fields = self._fields or self._schema(dated=kinds[0])
        if not self._warned and set(kinds) != {arrow.is_dated(self._fields)}:
            self._warned = True
            log.warning("Some times are dates and some plain numbers; Parquet gets only the first kind.")
        return arrow.record_batch(batch, self.writing.horizon, self._fields)


class LiveParquetSink(ParquetSink):
    """Adds to a file in its own columns, and loses nothing if it is killed.

    Small batches wait in a pending file until they make a row group, the run ends, or the next one starts.
    """

    def prepare(self, resources: ExitStack) -> None:
        super().prepare(resources)
        if not self._output.regular:
            raise UsageError(f"{self.label!r} is not a regular file, so Parquet cannot be added to it.")
        self._retrying = FullDiskRetry(self.label, lambda: self.stopping)
        self._spool: FileIO | None = None
        resources.callback(self._close_spool)
        schemas = [*filter(None, map(pending_schema, self._pendings))]
        horizons = {horizon_of(fields.names) for fields in schemas}
        horizons |= {horizon_of(self._earlier.schema.names)} if self._earlier else set()
        if len(horizons) > 1:
            raise self.other_columns()
        if horizons:
            self.keep_horizon(*horizons)
            self._names = list(layout(self.writing.horizon, self.writing.extras))
        if self._earlier:
            self._names = self._earlier.schema.names
            if not any(self._earlier.has_columns_of(self._schema(dated=dated)) for dated in (True, False)):
                raise self.other_columns()

    def begin(self) -> None:
        self._output.use(keep=self._earlier.end if self._earlier else 0)
        self._footer = self._earlier or parquet_file.create(self._output.file, self._schema(dated=True))
        for path in filter(Path.exists, self._pendings):
            self._recover(path)
        if self._footer.rows:
            self._fields = self._footer.schema
        self.note_lacking(self._fields.names if self._fields else self._names)
        if self._footer.groups > _FEW_ROW_GROUPS + (self._footer.end >> 20):
            self._compact()
        self._output.sync()
        self._resources.callback(self._merge)

    def add(self, batch: Sequence[Records]) -> None:
        rows = self._rows(batch)
        spooled = self._spool.tell() if self._spool else 0
        enough = max(_PENDING_BYTES, 8 * _PENDING_ROWS * rows.num_columns, self._footer.end // 16)
        if self._bytes + _size(rows) > enough or spooled > self._group_bytes:
            self._retrying.retry(lambda: self._merge(rows))
            return
        spool = self._spool or self._retrying.retry(lambda: self._open_spool(rows.schema))
        self._retrying.write(spool.write, self._stream.encode(rows))
        self._batches.append(rows)
        self._bytes += _size(rows)
        if len(self._batches) > _PENDING_BATCHES:
            self._batches = [pa.concat_batches(self._batches)]

    def flush(self) -> None:
        if self._spool:
            os.fsync(self._spool.fileno())

    def _open_spool(self, fields: pa.Schema) -> FileIO:
        self._adopt(fields)  # so that the file can tell the schema, if the pending one is damaged
        self._output.sync()
        self._stream, self._spool = PendingWriter(fields), self._output.create_beside(self._pendings[0])
        sync_directory(self._pendings[0].parent)
        return self._spool

    def _merge(self, *more: pa.RecordBatch) -> None:
        """If a kill comes between its two steps, the records come twice, with the same key and seq."""
        if batches := [*self._batches, *more]:
            self._output.follow_name()
            self._footer = self._found(self._footer) or parquet_file.create(
                self._output.file, batches[0].schema
            )
            if self._footer.rows and self._footer.schema != batches[0].schema:
                raise self.other_columns()
            self._append(batches)
        self._batches, self._bytes = [], 0
        if self._spool:
            self._close_spool()
            self._pendings[0].unlink(missing_ok=True)

    def _close_spool(self) -> None:
        if self._spool:
            self._spool.close()
        self._spool = None

    def _recover(self, path: Path) -> None:
        log.info("Adding to %r the records that an interrupted run left beside it.", self.label)
        batches, damage = read_pending(path, self._footer.schema)
        if batches and self._footer.rows:
            batches = [_conformed(rows, self._footer.schema) for rows in batches]
        if batches:
            self._append(batches)
        if damage is None:
            path.unlink()
            return
        names = (path.with_name(f"{path.name}.damaged{f'-{n}' if n > 1 else ''}") for n in count(1))
        kept = path.rename(next(name for name in names if not name.exists()))
        log.warning(
            "%r is damaged, first at byte %s, so some records are lost or wrong. The %s that could be read "
            "went to %r, and the damaged file is kept as %r.",
            *(str(path), f"{damage:,}", counted(sum(map(len, batches)), "row"), self.label, str(kept)),
        )

    def _compact(self) -> None:
        """This alone needs room for a copy, so it is left out if there is none."""
        try:
            with (
                pyarrow.parquet.ParquetFile(self._output.target) as earlier,
                self._output.replacement() as draft,
            ):
                footer = parquet_file.create(draft, self._footer.schema)
                for rows in earlier.iter_batches(_ROW_GROUP_BYTES // (8 * len(self._names)) + 1):
                    footer = parquet_file.append(draft, footer, [rows], synced=False)
            self._footer = footer
        except OSError as error:
            if error.errno not in FULL:
                raise


def _size(rows: pa.RecordBatch) -> int:
    return int(8 * rows.num_rows * rows.num_columns)


def _conformed(rows: pa.RecordBatch, fields: pa.Schema) -> pa.RecordBatch:
    """Columns that the rows lack, or have with the other kind of time, are empty."""
    own = set(rows.schema)
    arrays = [rows[field.name] if field in own else pa.nulls(len(rows), field.type) for field in fields]
    return pa.RecordBatch.from_arrays(arrays, schema=fields)
