"""Replays a CSV, TSV or Parquet file, or a workbook."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from stream_engine.engine.batch import Batch
from stream_engine.engine.ports import Reading

from .. import names
from ..sampling import Order
from ..tables.database import scratch_folder
from ..tables.plan import make_plan
from ..tables.query import read_batches
from ..tables.table import Table
from .paths import WORKBOOKS, format_of
from .reader import FileReader
from .spool import BY_TIME, BY_TIME_FROM_THE_END, Spool


class TableReader(FileReader):
    def __init__(self, path: Path, default_key: str, reading: Reading, *, parquet: bool) -> None:
        super().__init__(path, default_key, reading)
        self._parquet = parquet

    def inspect(self, resources: ExitStack) -> Order:
        file, reading = self.file, self.reading
        if format_of(file) in WORKBOOKS:
            from ..tables.workbook import as_text

            file = as_text(file, reading, scratch_folder(resources) / "sheets", self.remarks)
            reading = replace(reading, encoding="utf-8")
        self._table = table = Table(file, reading, resources, parquet=self._parquet)
        self._plan = plan = make_plan(table, self.reading)
        keys = [repr(column.name) for column in plan.keys]
        taken = names.describe(
            key=f"column{'s' * (len(keys) > 1)} {' / '.join(keys)}" if keys else repr(self.default_key),
            time=plan.time.describe() if plan.time else "none",
            channels=[column.name for column in plan.channels],
            inputs=[column.name for column in plan.inputs],
        )
        self.remarks.note("columns", taken)
        if units := [f"{c.name!r} in {c.unit}" for c in (*plan.channels, *plan.inputs) if c.unit]:
            self.remarks.note("units", f"Units: {', '.join(units)}.")
        self.remarks.add(table.remarks)
        if plan.order != "oldest first":
            self._spool = Spool(resources)
        return plan.order

    def replay(self) -> Iterator[Batch]:
        batches = read_batches(self._table, self._plan, self.default_key, self.reading)
        if self._plan.order == "oldest first":
            yield from batches
            return
        for batch in batches:
            self._spool.add(batch)
            yield Batch(remarks=batch.remarks, progress=0.0)
        order = BY_TIME_FROM_THE_END if self._plan.order == "newest first" else BY_TIME
        yield from self._spool.batches(order, self.reading.batch_values, {0: {}})
