"""Gathers ticks into the open bar, judges silences, and closes bars.

Times are nanoseconds, and bars count from 1970. `bars` is a key's record from `timeline.new_bars`.
"""

import math
from typing import NamedTuple

import numpy as np

from ...models.settings import LARGEST
from ...numerics.arrays import Floats, Ints, Record, Records, records
from ...numerics.compile import kernel
from ..durations import DAY

NEVER = -(2**62)  # before any time or bar
QUEUE = 8  # ticks that can wait for their dates to be judged
LAST, MEAN, SUM, TICK_MEAN = range(4)
HOLD, MISSING, ZERO = range(3)
POSITION, FIRST, LENGTH, GAP, SEEN = range(5)

MOST_FILLED = 2000  # bars of a habitual silence; more would push all else out of the model's window
_WAITED, _BELIEVED = 3, 6  # habitual silences that are filled; and if a tick then shows the channel alive
_REMEMBERED = 16  # times its own length, after which a silence that has not come again is no habit


class Closed(NamedTuple):
    """Runs of closed bars. A run is one bar that may have had ticks, then empty ones."""

    runs: Ints  # (runs, 5) closing tick's position, first bar, how many, steps missing before, last tick
    values: Floats  # (runs, 4, columns) first bar's value, the fill, bars that have either, first's ticks
    used: Ints  # (1,) runs


def new_closed(most: int, columns: int) -> Closed:
    return Closed(np.empty((most, 5), np.int64), np.empty((most, 4, columns)), np.zeros(1, np.int64))


def new_columns(count: int) -> Records:
    columns = records(
        count,
        aggregate=int,
        fill=int,
        source=int,
        queue=(float, QUEUE),  # its values in the ticks that wait
        last=float,  # the newest value, and its time
        time=int,
        total=float,  # of the open bar's values, and how many there are
        ticks=int,
        mean=float,  # over time, of the nanoseconds of the open bar that are `covered`, up to `time`
        covered=int,
        held=float,
        bar=int,  # the last that had a tick
        until=int,  # the last that has a value: then the column is stale
        lost=bool,  # nothing has listened for its ticks since then
        heard=int,  # how many bars have had a tick, and the first of them
        born=int,
        move=float,  # the largest from one tick to the next
        habit=int,  # the longest recent silence that was usual, in bars, and when one like it last ended
        habit_ended=int,
        lapse=int,  # the latest that was not
        lapse_ended=int,
    )
    columns["time"] = columns["bar"] = columns["until"] = NEVER
    columns["queue"] = np.nan
    return columns


@kernel
def present(value: float) -> bool:
    return abs(value) <= LARGEST


@kernel
def outdated(bars: Record, column: Record, time: int) -> bool:
    """Whether a value's own bar has closed, and a newer value has come."""
    return bool(time < column.time and time // bars.step < bars.open)


@kernel
def add(bars: Record, column: Record, time: int, value: float) -> None:
    """Add to the open bar."""
    if time >= column.time:
        if column.aggregate == MEAN:
            _weigh(bars, column, time)
        if column.heard:
            column.move = max(column.move, abs(value - column.last))
        column.last, column.time = value, time
    if not column.ticks:
        column.born, column.heard = column.born if column.heard else bars.open, column.heard + 1
        column.bar, column.lost = bars.open, False
        column.until = last_filled(bars, column)
    column.total, column.ticks = column.total + value, column.ticks + 1


@kernel
def _weigh(bars: Record, column: Record, time: int) -> None:
    """The last value has lasted until `time`. A running mean keeps a constant exact."""
    lasted = time - max(column.time, bars.open * bars.step)
    if lasted > 0 and column.until >= bars.open:
        column.covered += lasted
        column.mean += (column.last - column.mean) * (lasted / column.covered)


@kernel
def last_filled(bars: Record, column: Record) -> int:
    """The last bar that is filled, if the column has no more ticks."""
    return int(column.bar + max(bars.filled, min(_WAITED * column.habit, MOST_FILLED)))


@kernel
def end_silence(bars: Record, column: Record, bar: int, value: float) -> None:
    """A value has come for a later bar. Fill the bars up to it if such a silence is usual for the column."""
    silence = bar - column.bar
    if silence <= 0 or column.lost or not (column.heard and bars.habitual):
        return
    if bar - silence - column.habit_ended > _REMEMBERED * column.habit:
        column.habit = 0
    if silence <= bars.filled + 1 or (silence <= MOST_FILLED and _is_usual(bars, column, silence, value)):
        column.until = max(column.until, bar)
        if 2 * silence >= column.habit:
            column.habit, column.habit_ended = max(column.habit, silence), bar
    else:
        column.lapse, column.lapse_ended = silence, bar
        wrong_clock = silence > max(365 * DAY // bars.step, 100)
        column.until = min(column.until, column.bar + (0 if wrong_clock else bars.filled))


@kernel
def _is_usual(bars: Record, column: Record, silence: int, value: float) -> bool:
    """It is like the column's habit or its last lapse, or the column is too new to have shown a habit."""
    lapse, day = column.lapse, DAY / bars.step
    again = lapse <= 2 * silence <= 4 * lapse and column.bar - column.lapse_ended <= 4 * lapse
    unknown = column.heard <= 3 and silence <= 7 * day
    # As a first night does: the value takes up where it left off, so holding it was right.
    unmoved = abs(value - column.last) <= column.move and silence <= day
    first_night = unmoved and column.bar - column.born <= 2 * day
    return bool(silence <= _BELIEVED * column.habit or again or unknown or first_night)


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
        run[POSITION], run[FIRST], run[LENGTH], run[SEEN] = position, bars.open, length, NEVER
        run[GAP] = 0 if bars.issued == NEVER else max(bars.open - bars.issued - 1, 0)
        for c in range(len(columns)):
            column = columns[c]
            run[SEEN] = max(run[SEEN], column.time)
            values[2, c], values[3, c] = column.until + 1 - bars.open, column.ticks
            values[0, c], values[1, c] = _settle(bars, column)
        closed.used[0] += 1
        bars.issued = bars.open + length - 1
    bars.open = upto


@kernel
def _settle(bars: Record, column: Record) -> tuple[float, float]:
    """Empty the column. Returns the open bar's value, and that of empty bars after it."""
    if column.ticks:
        column.held = column.total if column.aggregate == SUM else column.last
    fill = column.held if column.fill == HOLD else 0.0 if column.fill == ZERO else math.nan
    value = column.held if column.ticks else fill
    if column.ticks and column.aggregate == TICK_MEAN:
        value = column.total / column.ticks
    elif column.ticks and column.aggregate == MEAN:
        _weigh(bars, column, (bars.open + 1) * bars.step)
        value = column.mean if column.covered else column.last
    column.total, column.ticks, column.mean, column.covered = 0.0, 0, 0.0, 0
    return value, fill


@kernel
def stop_filling(bars: Record, column: Record) -> None:
    """Silence no longer means that the value has stayed the same."""
    column.until, column.lost = min(column.until, bars.open if column.ticks else bars.open - 1), True
