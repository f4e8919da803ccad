"""Gathers ticks into the open bar, and closes bars. Times are nanoseconds; bars count from 1970."""

import math
from typing import NamedTuple

import numpy as np

from ...models.settings import LARGEST
from ...numerics.arrays import Floats, Ints, Record, Records, records
from ...numerics.compile import kernel

NEVER = -(2**62)  # before any time or bar
LAST, MEAN, SUM = range(3)
HOLD, MISSING, ZERO = range(3)
POSITION, FIRST, LENGTH, GAP = range(4)


class Closed(NamedTuple):
    """Runs of closed bars. A run is one bar that may have had ticks, then empty ones."""

    runs: Ints  # (runs, 4) the closing tick's position, the first bar, how many, and missing steps before
    values: Floats  # (runs, 3, columns) the first bar's, the fill, and how many bars in all may have one
    used: Ints  # (1,) runs


def new_closed(most: int, columns: int) -> Closed:
    return Closed(np.empty((most, 4), np.int64), np.empty((most, 3, columns)), np.zeros(1, np.int64))


def new_columns(count: int) -> Records:
    columns = records(
        count,
        aggregate=int,
        fill=int,
        source=int,
        last=float,  # the newest value, and its time
        time=int,
        total=float,  # of the open bar's values, and how many there are
        ticks=int,
        held=float,
        until=int,  # the last bar that has a value: then the column is stale
        doubted=float,  # its value in the tick whose date is in doubt
    )
    columns["time"] = columns["until"] = NEVER
    columns["doubted"] = np.nan
    return columns


@kernel
def add(bars: Record, column: Record, time: int, value: float) -> bool:
    """Add to the open bar. A value whose own bar has closed counts only if none is newer."""
    if not abs(value) <= LARGEST:
        return True
    if time >= column.time:
        column.last, column.time = value, time
    elif time // bars.step < bars.open:
        return False
    column.total, column.ticks = column.total + value, column.ticks + 1
    column.until = bars.open + bars.filled
    return True


@kernel
def last_bar(columns: Records) -> int:
    """After it the key is stale, and has no records."""
    until = NEVER
    for c in range(len(columns)):
        until = max(until, columns[c].until)
    return until


@kernel
def close(bars: Record, columns: Records, upto: int, position: int, closed: Closed) -> None:
    """Close the bars before `upto`, and open that one."""
    length = min(upto, last_bar(columns) + 1) - bars.open
    if length > 0 and bars.open != NEVER:
        run, values = closed.runs[closed.used[0]], closed.values[closed.used[0]]
        run[POSITION], run[FIRST], run[LENGTH] = position, bars.open, length
        run[GAP] = 0 if bars.issued == NEVER else max(bars.open - bars.issued - 1, 0)
        for c in range(len(columns)):
            values[0, c], values[1, c] = _settle(columns[c])
            values[2, c] = columns[c].until + 1 - bars.open
        closed.used[0] += 1
        bars.issued = bars.open + length - 1
    bars.open = upto


@kernel
def _settle(column: Record) -> tuple[float, float]:
    """Empty the column. Returns the open bar's value, and that of empty bars after it."""
    if column.ticks:
        column.held = column.total if column.aggregate == SUM else column.last
    fill = column.held if column.fill == HOLD else 0.0 if column.fill == ZERO else math.nan
    value = column.held if column.ticks else fill
    if column.ticks and column.aggregate == MEAN:
        value = column.total / column.ticks
    column.total, column.ticks = 0.0, 0
    return value, fill


@kernel
def stop_filling(bars: Record, column: Record) -> None:
    column.until = min(column.until, bars.open if column.ticks else bars.open - 1)
