"""Where bars begin: at whole steps, or months, from 1970-01-01 00:00 on the local clock.

In a session they begin at whole steps from its opening, and only those in its hours have numbers.
Times are nanoseconds in UTC. `zone` is a table from `offsets_of`, and `bars` is from `timeline.new_bars`.
"""

import numpy as np

from ...models.window.calendar import month_and_day
from ...numerics.arrays import Floats, Ints, Record, Records
from ...numerics.compile import entry, kernel
from ..batch import Times
from ..durations import DAY, HOUR, MONTH, SECOND

LATEST = 2**62  # the year 2116; differences of times stay inside an integer
BARS, STARTS, ENDS = range(3)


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
    if bars.per_day:
        return _in_session(bars, zone, bar, 0)
    if abs(bar) > LATEST // bars.step + 2:
        return LATEST if bar > 0 else -LATEST
    local = bar * bars.step + bars.origin
    if bars.step % MONTH == 0:
        day = (local + MONTH // 2) // DAY
        local = (day - month_and_day(day)[1]) * DAY
    return _in_utc(zone, local)


@kernel
def end_of(bars: Record, zone: Floats, bar: int) -> int:
    return _in_session(bars, zone, bar, 1) if bars.per_day else start_of(bars, zone, bar + 1)


@kernel
def _in_session(bars: Record, zone: Floats, bar: int, steps: int) -> int:
    """That many steps after the bar's start, or the session's close if that is sooner."""
    weekdays = bar // bars.per_day  # since Monday, 29 December 1969
    if abs(weekdays) > LATEST // DAY * 5 // 7 + 10:
        return LATEST if bar > 0 else -LATEST
    day = weekdays // 5 * 7 + weekdays % 5 - 3
    return _in_utc(zone, day * DAY + bars.opens + min((bar % bars.per_day + steps) * bars.step, bars.hours))


@kernel
def _in_utc(zone: Floats, local: int) -> int:
    # A time that the clock skips is reached as it jumps, and one that it shows twice counts the first time.
    seconds = local // SECOND
    before, after = offset_at(zone, seconds - DAY / SECOND), offset_at(zone, seconds + DAY / SECOND)
    changed = offset_at(zone, seconds - before) == offset_at(zone, seconds - after) == after
    return int(local - int(after if changed else before) * SECOND)


@kernel
def bar_of(bars: Record, zone: Floats, time: int) -> int:
    """Out of a session's hours, the next bar."""
    if not bars.uneven:
        return int((time - bars.origin) // bars.step)
    if bars.per_day:
        days, within = divmod(time + int(offset_at(zone, time // SECOND)) * SECOND - bars.opens, DAY)
        weeks, weekday = divmod(days + 3, 7)
        place = 0 if weekday >= 5 else within // bars.step if within < bars.hours else bars.per_day
        return int((5 * weeks + min(weekday, 5)) * bars.per_day + place)
    bar = time // bars.step
    while abs(bar) <= LATEST // bars.step + 1 and start_of(bars, zone, bar + 1) <= time:
        bar += 1
    while abs(bar) <= LATEST // bars.step + 1 and start_of(bars, zone, bar) > time:
        bar -= 1
    return int(bar)


@kernel
def place_of(bars: Record, zone: Floats, time: int) -> float:
    """In bars from the start of the open one."""
    bar = bar_of(bars, zone, time)
    start = start_of(bars, zone, bar)
    return float(bar - bars.open + max(time - start, 0) / max(end_of(bars, zone, bar) - start, 1))


@entry
def convert(state: Records, zone: Floats, numbers: Ints, into: int) -> None:
    """Replace times by their `BARS`, or bars by their `STARTS` or `ENDS`."""
    for i in range(len(numbers)):
        if into == BARS:
            numbers[i] = bar_of(state[0], zone, numbers[i])
        else:
            numbers[i] = (
                end_of(state[0], zone, numbers[i]) if into == ENDS else start_of(state[0], zone, numbers[i])
            )
