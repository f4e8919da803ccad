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
from . import meters
from .edges import bar_of, end_of, place_of, start_of

NEVER = -(2**62)  # before any time or bar
QUEUE = 8  # ticks that can wait for their dates to be judged
LAST, MEAN, SUM, TICK_MEAN, MIN, MAX, INCREASE, FIRST_TICK, VARIANCE = range(9)
HOLD, MISSING, ZERO = range(3)
POSITION, FIRST, LENGTH, GAP, SEEN, CLOSES, WEEKEND = range(7)

MOST_FILLED = 2000  # bars of a habitual silence; more would push all else out of the model's window
_WAITED, _BELIEVED = 3, 6  # habitual silences that are filled; and if a tick then shows the channel alive
_REMEMBERED = 16  # times its own length, after which a silence that has not come again is no habit
_EVEN, _MOST_EVEN, _DENSE = 3, 12, 100  # a column is steady with this `evenness`, or this long a `streak`
_BARELY = 0.1  # a meter's reading this early in a bar says nothing of that bar yet


class Closed(NamedTuple):
    """Runs of closed bars. A run is one bar that may have had ticks, then empty ones."""

    # (runs, 7) closing tick's position, first bar, how many, `Steps.gaps`, last tick, `Steps.scheduled`,
    # and the bars' `weekend`
    runs: Ints
    values: Floats  # (runs, 4, columns) first bar's value, the fill, bars that have either, first's ticks
    used: Ints  # (1,) runs


def new_closed(most: int, columns: int) -> Closed:
    return Closed(np.empty((most, 7), np.int64), np.empty((most, 4, columns)), np.zeros(1, np.int64))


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
        covered=int,  # for a meter, whether a later reading has completed the bar
        held=float,
        bar=int,  # the last that had a tick
        until=int,  # the last that has a value: then the column is stale
        lost=bool,  # nothing has listened for its ticks since then
        heard=int,  # how many bars have had a tick, and the first of them
        born=int,
        move=float,  # the largest from one tick to the next
        peak=float,  # the largest in size
        interval=int,  # the latest between its ticks, and a score that rises when two in a row are alike
        evenness=int,
        streak=int,  # ticks since it last had an empty bar
        habit=int,  # the longest recent silence that was usual, in bars, and when one like it last ended
        habit_ended=int,
        lapse=int,  # the latest that was not
        lapse_ended=int,
        chosen=float,  # the open bar's least, greatest or first value
        **meters.FIELDS,
    )
    columns["time"] = columns["bar"] = columns["until"] = NEVER
    columns["queue"] = columns["level"] = np.nan
    return columns


@kernel
def present(value: float) -> bool:
    return abs(value) <= LARGEST


@kernel
def outdated(bars: Record, zone: Floats, column: Record, time: int) -> bool:
    """Whether a value's own bar has closed, and a newer value has come."""
    return bool(time < column.time and bar_of(bars, zone, time) < bars.open)


@kernel
def add(bars: Record, zone: Floats, column: Record, time: int, value: float) -> None:
    """Add to the open bar."""
    amount = value if column.aggregate <= TICK_MEAN else _amount(bars, zone, column, time, value)
    if time >= column.time:
        if column.aggregate == MEAN:
            _weigh(bars, zone, column, time)
        if column.heard:
            column.move = max(column.move, abs(value - column.last))
        interval = time - column.time
        if column.heard and interval:
            alike = abs(interval - column.interval) < interval // 8 and interval // bars.step <= bars.filled
            column.evenness = min(max(column.evenness + (1 if alike else -1), 0), _MOST_EVEN)
            column.interval = interval
        column.peak = max(column.peak, abs(value))
        column.last, column.time = value, time
    column.streak = column.streak + 1 if column.bar + 1 >= bars.open else 1
    if not column.ticks:
        column.born, column.heard = column.born if column.heard else bars.open, column.heard + 1
        column.bar, column.lost = bars.open, False
        column.until = last_filled(bars, column)
    column.total, column.ticks = column.total + amount, column.ticks + 1
    if column.aggregate == INCREASE:
        if column.ticks == 1 and 0 <= place_of(bars, zone, column.time) < _BARELY:
            column.ticks, column.bar = 0, bars.open - 1
        # If a meter that reports steadily falls silent at work, it has not stopped counting.
        unknown = column.evenness >= _EVEN and column.rise > 0.1 * column.largest and column.fill == ZERO
        column.until = column.bar if unknown else max(last_filled(bars, column), bars.open)


@kernel
def _amount(bars: Record, zone: Floats, column: Record, time: int, value: float) -> float:
    """What the value adds to the column's total."""
    if column.aggregate == INCREASE:
        owed, column.owed = column.owed, 0.0
        return float(owed)
    if column.aggregate == VARIANCE:
        if time < column.time:
            return 0.0
        # The return over a night or an outage is not this bar's own.
        follows = bars.step >= DAY or (column.until >= bars.open and not _opens(bars, zone, column, time))
        change = math.log(value / column.level) if follows and column.level > 0 else 0.0
        column.level = value
        return change * change
    if not column.ticks:
        column.chosen = value
    elif column.aggregate != FIRST_TICK:
        column.chosen = min(column.chosen, value) if column.aggregate == MIN else max(column.chosen, value)
    return 0.0


@kernel
def _opens(bars: Record, zone: Floats, column: Record, time: int) -> bool:
    """Whether a session has closed since the column's last value."""
    days = max(bars.per_day, 1)
    closes = bars.per_day > 0 and bars.hours < DAY
    return bool(closes and bar_of(bars, zone, time) // days > bar_of(bars, zone, column.time) // days)


@kernel
def apportion(bars: Record, zone: Floats, column: Record, time: int, value: float, closure: int) -> None:
    """Share a meter's increase evenly over the time since its last reading, before any bar is closed for it.

    What belongs to bars that have closed goes to the open one, unless they were given out as missing.
    """
    if _opens(bars, zone, column, time):
        column.level = math.nan
    counted = not math.isnan(column.level)
    rise = meters.increase(column, value, time - column.time)
    zeroed, column.zeroed = column.zeroed, 0
    if not counted:
        return
    start, end = place_of(bars, zone, column.time), place_of(bars, zone, time)
    share, between = rise / (end - start) if end > start else 0.0, int(end) - 1
    if end >= 1:
        column.owed, column.share, column.covered = (
            share * (end - int(end) + between * (closure > 0)),
            share,
            1,
        )
        reach = 0 if closure or between > MOST_FILLED else between
        column.until = bars.open + (reach if bars.habitual else min(reach, bars.filled))
        rise -= share * (end - 1)
    column.total += max(rise - share * max(bars.open - 1 - column.bar - zeroed, 0), 0.0)


@kernel
def awaited(columns: Records) -> int:
    """Until when the next reading of a regular meter may come, which will complete the open bar."""
    time = NEVER
    for c in range(len(columns)):
        column = columns[c]
        if column.aggregate == INCREASE and column.evenness and not column.lost:
            time = max(time, column.time + min(column.interval, DAY) * 3 // 2)
    return time


@kernel
def _weigh(bars: Record, zone: Floats, column: Record, time: int) -> None:
    """The last value has lasted until `time`. A running mean keeps a constant exact."""
    lasted = time - max(column.time, start_of(bars, zone, bars.open))
    if lasted > 0 and column.until >= bars.open:
        column.covered += lasted
        column.mean += (column.last - column.mean) * (lasted / column.covered)


@kernel
def last_filled(bars: Record, column: Record) -> int:
    """The last bar that is filled, if the column has no more ticks."""
    last = column.bar + max(bars.filled, min(_WAITED * column.habit, MOST_FILLED))
    if bars.habitual and (bars.per_day or bars.weekend):  # the next day may be a holiday
        days = max(bars.per_day, 1)
        return int(min(last, (column.bar // days + 1) * days - 1))
    return int(min(last, max(bars.closing - 1, column.bar)) if bars.closes and bars.habitual else last)


@kernel
def is_shut(columns: Records, silence: int) -> bool:
    """Whether the key ticked steadily up to this silence, and so does not report on change.

    Sums have no say, as their empty bars are true zeros.
    """
    steady = False
    for c in range(len(columns)):
        column = columns[c]
        if column.fill != ZERO and column.heard:
            if _rests(column):
                return False
            steady |= (column.evenness >= _EVEN or column.streak >= _DENSE) and silence / 2 > column.interval
    return steady


@kernel
def _rests(column: Record) -> bool:
    """It has wound down to about zero, as solar power does at dusk."""
    return bool(abs(column.last) <= 0.1 * column.peak and column.move < 0.9 * column.peak)


@kernel
def end_silence(bars: Record, column: Record, bar: int, value: float, shut: bool) -> None:
    """A value has come for a later bar. Fill the bars up to it if such a silence is usual for the column."""
    silence = bar - column.bar
    if silence <= 0 or column.lost or not (column.heard and bars.habitual):
        return
    if bar - silence - column.habit_ended > _REMEMBERED * column.habit:
        column.habit = 0
    if silence <= bars.filled + 1 or (
        silence <= MOST_FILLED and _is_usual(bars, column, silence, value, shut)
    ):
        column.until = max(column.until, bar)
        if 2 * silence >= column.habit:
            column.habit, column.habit_ended = max(column.habit, silence), bar
    else:
        column.lapse, column.lapse_ended = silence, bar
        wrong_clock = silence > max(365 * DAY // bars.step, 100)
        column.until = min(column.until, column.bar + (0 if wrong_clock else bars.filled))


@kernel
def _is_usual(bars: Record, column: Record, silence: int, value: float, shut: bool) -> bool:
    """It is like the column's habit or its last lapse, or the column is too new to have shown a habit."""
    lapse, day = column.lapse, DAY / bars.step
    again = lapse <= 2 * silence <= 4 * lapse and column.bar - column.lapse_ended <= 4 * lapse
    unknown = column.heard <= 3 and silence <= 7 * day
    # As a first night does: the value takes up where it left off, so holding it was right.
    unmoved = (abs(value - column.last) <= column.move or _rests(column)) and silence <= day
    first_night = unmoved and column.bar - column.born <= 2 * day
    return bool(silence <= _BELIEVED * column.habit or unknown or (not shut and (again or first_night)))


@kernel
def last_bar(columns: Records) -> int:
    """After it the key is stale, and has no records."""
    until = NEVER
    for c in range(len(columns)):
        until = max(until, columns[c].until)
    return until


@kernel
def close(bars: Record, zone: Floats, columns: Records, upto: int, position: int, closed: Closed) -> None:
    """Close the bars before `upto`, and open that one."""
    length = min(upto, last_bar(columns) + 1) - bars.open
    if length > 0 and bars.open != NEVER:
        run, values = closed.runs[closed.used[0]], closed.values[closed.used[0]]
        run[POSITION], run[FIRST], run[LENGTH], run[SEEN] = position, bars.open, length, NEVER
        run[GAP] = 0 if bars.issued == NEVER else max(bars.open - bars.issued - 1 - bars.closed, 0)
        if bars.found:
            run[GAP] = -bars.found
        run[CLOSES], run[WEEKEND], bars.closed, bars.found = bars.closes, bars.weekend, 0, 0
        for c in range(len(columns)):
            column = columns[c]
            run[SEEN] = max(run[SEEN], column.time)
            values[2, c], values[3, c] = column.until + 1 - bars.open, column.ticks
            if column.aggregate == INCREASE:
                values[3, c] = column.time >= start_of(bars, zone, bars.open)
                if column.fill == ZERO and not column.covered:
                    column.zeroed += max(min(column.until + 1, upto) - max(bars.open, column.bar + 1), 0)
            values[0, c], values[1, c] = _settle(bars, zone, column)
        closed.used[0] += 1
        bars.issued = bars.open + length - 1
    bars.open = upto


@kernel
def _settle(bars: Record, zone: Floats, column: Record) -> tuple[float, float]:
    """Empty the column. Returns the open bar's value, and that of empty bars after it."""
    summed = column.aggregate == SUM or column.aggregate == INCREASE or column.aggregate == VARIANCE
    if column.ticks:
        column.held = column.total if summed else column.last
    fill = column.held if column.fill == HOLD else 0.0 if column.fill == ZERO else math.nan
    value = column.held if column.ticks else fill
    if column.ticks and column.aggregate == TICK_MEAN:
        value = column.total / column.ticks
    elif column.ticks and column.aggregate == MEAN:
        _weigh(bars, zone, column, end_of(bars, zone, bars.open))
        value = column.mean if column.covered else column.last
    elif column.aggregate == INCREASE and column.covered:
        value, fill = column.total, math.nan if column.fill == MISSING else column.share
        column.held = value
    elif column.aggregate == INCREASE and column.fill == ZERO:
        value = column.total
    elif column.ticks and column.aggregate > TICK_MEAN and not summed:
        value = column.chosen
    column.total, column.ticks, column.mean, column.covered = 0.0, 0, 0.0, 0
    return value, fill


@kernel
def stop_filling(bars: Record, column: Record) -> None:
    """Silence no longer means that the value has stayed the same."""
    column.until, column.lost = min(column.until, bars.open if column.ticks else bars.open - 1), True
