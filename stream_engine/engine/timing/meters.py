"""`--agg increase`: how far a meter has counted since its last reading, and in which bars.

A reading that falls counts as a reset if the meter could have counted up to it since, and otherwise as a new
meter, which adds nothing. If it then jumps back, the fall was a glitch, and only the gain on the old level
counts. A small dip adds nothing until the old level is passed. A huge jump waits for a second reading.

`column` is a record from `aggregates.new_columns`, which has the `FIELDS`.
"""

import math
from typing import Any

from ...numerics.arrays import Record
from ...numerics.compile import kernel

FIELDS: dict[str, Any] = {
    "level": float,  # the reading that is counted from; NaN before the first
    "before": float,  # the level before a fall that may yet prove a glitch, or 0
    "credited": float,  # what has been counted since that fall
    "spike": float,  # a reading too high to believe, and how many such have come in a row
    "doubts": int,
    "rise": float,  # the latest increase, the largest, and the mean for each nanosecond
    "largest": float,
    "rate": float,
    "share": float,  # of a gap's increase, for each bar in it
    "owed": float,  # to the bar that the latest reading is about to open
    "zeroed": int,  # bars since the last reading that have been given out as zero
}
# In units of the largest increase so far: a dip that is only noise, the most that a meter can have counted
# since it was reset, a jump that waits for a second reading, and one that shows another meter.
_NOISE, _SINCE_RESET, _DOUBTED, _REPLACED = 3, 10, 100, 10_000
_MOST_DOUBTS = 3  # a stuck code such as 65535 is believed no sooner


@kernel
def increase(column: Record, value: float, elapsed: int) -> float:
    """Take a reading that came `elapsed` nanoseconds after the last."""
    rise = value - column.level
    if math.isnan(rise):
        column.level = value
        return 0.0
    usual = column.largest * max(elapsed / column.interval if column.interval else 1.0, 1.0)
    if rise < 0:
        column.doubts = 0
        return _fall(column, value, usual)
    back, expected = value - column.before - column.credited, column.rate * elapsed
    returned = column.before > 0 and value > 0.9 * column.before and rise > 2 * column.largest
    if returned and abs(back - expected) < abs(rise - expected):
        rise, column.before = max(back, 0.0), 0.0
    elif usual > 0 and rise > max(_DOUBTED * usual, column.level):
        if not column.doubts or (value <= column.spike and column.doubts < _MOST_DOUBTS):
            column.spike, column.doubts = value, column.doubts + 1
            return 0.0
        rise = rise if rise < _REPLACED * usual else 0.0
    if rise > 0 and column.credited > 0:  # it counts on from where it fell to, so that was a reset
        column.before = 0.0
    column.level, column.doubts, column.credited = value, 0, column.credited + rise
    column.rise, column.largest = rise, max(column.largest, rise)
    if elapsed > 0:
        column.rate += (rise / elapsed - column.rate) / (8 if column.rate else 1)
    return float(rise)


@kernel
def _fall(column: Record, value: float, usual: float) -> float:
    """Count from the new level. A meter that was reset has counted up to it, if it had the time to."""
    level = column.level
    if value > 0.9 * level and level - value <= _NOISE * column.largest:
        return 0.0
    reset = 0 < value < 0.9 * level and value <= (_SINCE_RESET * usual or level / 2)
    column.before, column.level, column.credited = max(column.before, level), value, value if reset else 0.0
    return float(column.credited)
