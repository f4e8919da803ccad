"""Where bars begin: at whole steps, or months, from 1970-01-01 00:00 on the local clock.

Times are nanoseconds in UTC. `zone` is a table from `offsets_of`, and `bars` is from `timeline.new_bars`.
"""

import numpy as np

from ...models.window.calendar import month_and_day
from ...numerics.arrays import Floats, Ints, Record, Records
from ...numerics.compile import entry, kernel
from ..batch import Times
from ..durations import DAY, HOUR, MONTH, SECOND

LATEST = 2**62  # the year 2116; differences of times stay inside an integer


def in_nanoseconds(times: Times) -> Ints:
    if times.dtype.kind == "M":
        return times.astype(np.int64)
    return np.where(np.abs(times) < LATEST / SECOND, np.rint(times * SECOND), -LATEST).astype(np.int64)


def alignment(step: int, zone: Floats) -> tuple[int, bool]:
    """When bar 0 begins, and whether that is on the local clock because bars differ in length.

    It is the edge nearest to 1970 in UTC, so that a stored bar keeps its number in any zone.
    """
    if step % MONTH == 0:
        return 0, True
    if step < DAY and DAY % step:
        return 0, False
    offsets = [round(offset) * SECOND for offset in zone[1].tolist()]
    whole = (offsets[-1] + step // 2) // step * step
    if step > HOUR and any((offset - offsets[-1]) % step for offset in offsets):
        return whole, True
    return whole - offsets[-1], False


@kernel
def offset_at(zone: Floats, seconds: float) -> float:
    return float(zone[1, np.searchsorted(zone[0], seconds, side="right") - 1])


@kernel
def start_of(bars: Record, zone: Floats, bar: int) -> int:
    if not bars.uneven:
        return int(bar * bars.step + bars.origin)
    if abs(bar) > LATEST // bars.step + 2:
        return LATEST if bar > 0 else -LATEST
    local = bar * bars.step + bars.origin
    if bars.step % MONTH == 0:
        day = (local + MONTH // 2) // DAY
        local = (day - month_and_day(day)[1]) * DAY
    # A time that the clock skips is reached as it jumps, and one that it shows twice counts the first time.
    seconds = local // SECOND
    before, after = offset_at(zone, seconds - DAY / SECOND), offset_at(zone, seconds + DAY / SECOND)
    changed = offset_at(zone, seconds - before) == offset_at(zone, seconds - after) == after
    return int(local - int(after if changed else before) * SECOND)


@kernel
def bar_of(bars: Record, zone: Floats, time: int) -> int:
    if not bars.uneven:
        return int((time - bars.origin) // bars.step)
    bar = time // bars.step
    while abs(bar) <= LATEST // bars.step + 1 and start_of(bars, zone, bar + 1) <= time:
        bar += 1
    while abs(bar) <= LATEST // bars.step + 1 and start_of(bars, zone, bar) > time:
        bar -= 1
    return int(bar)


@entry
def convert(state: Records, zone: Floats, numbers: Ints, to_bars: bool) -> None:
    """Replace times by their bars, or bars by their starts."""
    for i in range(len(numbers)):
        numbers[i] = bar_of(state[0], zone, numbers[i]) if to_bars else start_of(state[0], zone, numbers[i])
