"""Puts ticks in another order than they were read in, through DuckDB, which spills to disk."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_engine.engine.batch import Batch, Positions, Ticks
from stream_engine.numerics.arrays import Floats

from ..formats.arrow import from_numpy, to_numpy
from ..names import find
from ..tables.database import connect

# The orders. `rank` is that of a tick's file, and `place` is where it stood in it.
AS_READ = "rank, place"
BY_TIME = "clock, bits, rank, place"
BY_TIME_FROM_THE_END = "clock, bits, place DESC"
# By time, except that a key's late tick stays behind the ticks that came before it.
INTERLEAVED = f"max(clock) OVER (PARTITION BY key ORDER BY {AS_READ} ROWS UNBOUNDED PRECEDING), {AS_READ}"

_NOT_IN_AN_EARLIER_FILE = "QUALIFY rank = min(rank) OVER (PARTITION BY key, bits, numbers)"
_COLUMNS = {"shape": "BIGINT", "place": "BIGINT", "clock": "DOUBLE", "bits": "BIGINT", "numbers": "DOUBLE[]"}


class _Shape(NamedTuple):
    """What a run of ticks has in common."""

    file: int
    key: str
    channels: tuple[str, ...]
    inputs: tuple[str, ...]
    own_times: bool
    time_type: str


def clock(ticks: Ticks) -> Floats:
    """Either kind of time as numbers that sort."""
    return (ticks.times.view(np.int64) if ticks.times.dtype.kind == "M" else ticks.times).astype(float)


class Spool:
    """A temporary DuckDB table of ticks, which gives them back sorted."""

    def __init__(self, resources: ExitStack) -> None:
        self._database = connect(resources)
        self._database.execute(f"CREATE TABLE ticks ({', '.join(map(' '.join, _COLUMNS.items()))})")
        self._shapes: dict[_Shape, int] = {}
        self._count = 0

    def add(self, batch: Batch, file: int = 0) -> None:
        if not batch.ticks:
            return
        parts = [
            (
                np.full(len(ticks.times), self._shape(ticks, file)),
                self._count + ticks.positions,
                clock(ticks),
                ticks.times.view(np.int64),
                np.full(len(ticks.times), ticks.values.shape[1]),
                ticks.values.ravel(),
            )
            for ticks in batch.ticks
        ]
        *columns, widths, numbers = map(np.concatenate, zip(*parts, strict=True))
        ends = np.cumsum(np.concatenate([[0], widths]), dtype=np.int32)
        rows = pa.ListArray.from_arrays(from_numpy(ends), from_numpy(numbers))
        table = pa.Table.from_arrays([*map(from_numpy, columns), rows], list(_COLUMNS))
        self._database.from_arrow(table).insert_into("ticks")
        self._count = int(columns[1].max()) + 1

    def batches(
        self, order: str, batch_values: int, files: Mapping[int, Mapping[str, str]], *, distinct: bool = False
    ) -> Iterator[Batch]:
        """`files` lists them by rank, each with the keys that are to be renamed.

        With `distinct`, a tick that an earlier file has too is left out.
        """
        if not self._shapes:
            return
        shapes = [_renamed(shape, files[shape.file], next(iter(self._shapes))) for shape in self._shapes]
        ranks = {file: rank for rank, file in enumerate(files)}
        codes = np.unique([shape.key for shape in shapes], return_inverse=True)[1]
        facts = np.arange(len(shapes)), codes, np.array([ranks[shape.file] for shape in shapes])
        self._database.register("shapes", pa.table([*map(from_numpy, facts)], ["shape", "key", "rank"]))
        query = self._database.sql(
            "SELECT shape, bits, numbers FROM ticks JOIN shapes USING (shape)"
            f" {_NOT_IN_AN_EARLIER_FILE * distinct} ORDER BY {order}"
        )
        done = 0
        for rows in query.to_arrow_reader(max(1, batch_values // max(1, *(len(s.channels) for s in shapes)))):
            done += rows.num_rows
            yield Batch(list(_ticks(rows, shapes, codes)), progress=done / self._count)

    def _shape(self, ticks: Ticks, file: int) -> int:
        shape = _Shape(file, ticks.key, ticks.channels, ticks.inputs, ticks.own_times, ticks.times.dtype.str)
        return self._shapes.setdefault(shape, len(self._shapes))


def _renamed(shape: _Shape, keys: Mapping[str, str], first: _Shape) -> _Shape:
    """A column that another file spells in another letter case is the same channel."""
    known = first.channels + first.inputs if shape.file != first.file else ()
    channels, inputs = (tuple(find(n, known) or n for n in names) for names in (shape.channels, shape.inputs))
    return shape._replace(key=keys.get(shape.key, shape.key), channels=channels, inputs=inputs)


def _ticks(rows: pa.RecordBatch, shapes: list[_Shape], keys: Positions) -> Iterator[Ticks]:
    codes, bits = to_numpy(rows["shape"]), to_numpy(rows["bits"])
    starts, numbers = to_numpy(rows["numbers"].offsets), to_numpy(rows["numbers"].values)
    by_key = np.argsort(keys[codes], kind="stable")
    for where in np.split(by_key, np.flatnonzero(np.diff(codes[by_key])) + 1):
        _, key, channels, inputs, own_times, time_type = shapes[codes[where[0]]]
        values = numbers[starts[where, None] + np.arange(len(channels + inputs))]
        yield Ticks(key, where, bits[where].view(time_type), values, channels, inputs, own_times)
