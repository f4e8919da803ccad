"""Seasonal naive forecasts: the value a day, a week, a year or one found period before the target.

Each reads only what was known when the forecast was made, so a far step goes back several cycles.
"""

import math
from typing import NamedTuple

import numpy as np

from ..models.window.calendar import DAY, WEEK, YEAR
from ..models.window.season import find_period
from ..numerics.arrays import Floats, Record, Records, records
from ..numerics.compile import allocating, kernel

CYCLES = ("day", "week", "year", "period")
PERIOD = CYCLES.index("period")
_SECONDS = (DAY, WEEK, YEAR)

_REMEMBERED = 16_384  # values: more than a week of minutes
_TRIES = 4  # cycles in a row with no value at the target's place, as over a long weekend
_SEARCHED, _LONGEST_WAIT = 2048, 4096  # steps


class Past(NamedTuple):
    """A channel's latest values."""

    rows: Floats  # (3, room) local times in seconds or NaN, steps, and values, oldest first
    state: Records  # (1,)


def new_past(period: int) -> Past:
    """`period` is in steps, or 0 if it is to be found."""
    state = records(1, count=int, seen=int, period=int, named=int, due=int)
    state["period"] = state["named"] = period
    state["due"] = np.iinfo(np.int64).max if period else 16
    return Past(np.empty((3, 0)), state)


def with_room(past: Past, more: int) -> Past:
    count = int(past.state["count"][0])
    if count + more <= past.rows.shape[1]:
        return past
    past.state["count"] = kept = min(count, _REMEMBERED)
    rows = np.empty((3, kept + kept // 2 + more))
    rows[:, :kept] = past.rows[:, count - kept : count]
    return Past(rows, past.state)


@allocating
def remember(rows: Floats, own: Record, time: float, step: int, value: float) -> None:
    rows[0, own.count], rows[1, own.count], rows[2, own.count] = time, step, value
    own.count, own.seen = own.count + 1, own.seen + 1
    if own.seen >= own.due:
        own.due = own.seen + min(own.seen // 4, _LONGEST_WAIT)
        values, row = np.empty(min(int(step - rows[1, 0]) + 1, _SEARCHED)), own.count - 1
        for age in range(len(values)):
            row -= rows[1, row] > step - age
            values[age] = rows[2, row]
        own.period = find_period(values, own.period)
        own.named = own.period or own.named


@kernel
def look_back(rows: Floats, own: Record, cycle: int, time: float, step: int, guesses: Floats) -> float:
    """Write a target's forecast from each step before it, or NaN. Returns the value half a cycle ago."""
    guesses[:] = np.nan
    first = max(own.count - _REMEMBERED, 0)
    clock, values = rows[int(cycle == PERIOD), first : own.count], rows[2, first : own.count]
    if len(clock) < 3:
        return math.nan
    now, length = (float(step), float(own.period)) if cycle == PERIOD else (time, _SECONDS[cycle])
    spacing = 1.0 if cycle == PERIOD else min(abs(clock[-1] - clock[-2]), abs(clock[-2] - clock[-3]))
    if not (length > 1.5 * spacing and now - length >= clock[0] - spacing):
        return math.nan
    ahead, then, tries = 0, now, 0
    while ahead < len(guesses) and tries < _TRIES:
        then, tries = then - length, tries + 1
        row = _find(clock, then, spacing)
        while row >= 0 and ahead < min(step - rows[1, first + row], len(guesses)):
            guesses[ahead], ahead, tries = values[row], ahead + 1, 0
    row = _find(clock, now - length / 2, spacing)
    return math.nan if row < 0 else float(values[row])


@kernel
def _find(clock: Floats, time: float, spacing: float) -> int:
    """The first row within half a step of the time, or -1."""
    low, high = 0, len(clock) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if clock[middle] < time - spacing / 2 else (low, middle)
    return low if abs(clock[low] - time) <= spacing / 2 else -1
