"""Each channel's main cycle: the one that was hinted, or that its times suggest, or that its window shows."""

import math
from typing import NamedTuple

import numpy as np

from ...numerics.arrays import Floats, Ints, Record, Records, records
from ...numerics.compile import allocating, inlined
from ...numerics.simd import WIDTH, load, repeat, store
from ...numerics.vectors import TINY, padded
from .calendar import DAY, MOST_CELLS, PHASES, Calendar
from .history import History, past

_SPAN, _LONGEST = 2048, 512  # ticks that a search looks at, and the longest period that it finds
_LONGEST_WAIT = 4096
_NEARLY_BEST = 0.6  # a shorter period is preferred if it has this much of the best one's dip


class Seasons(NamedTuple):
    channels: Records  # (channels,)
    phases: Ints  # (1 + padded horizon,) of the channel in hand: the newest tick's, and each step's
    hint: int
    long_hint: int


def new_seasons(channels: int, horizon: int, hints: tuple[int, ...]) -> Seasons:
    own = records(
        channels,
        phase=int,  # of the newest tick, and of the one before
        phase_before=int,
        period=int,  # in ticks; 0 for none
        rhythm=int,  # the period that the window shows, whatever the hint and the times say
        cycle=int,  # in cells of the profiles
        multiple=int,  # cycles in a longer one, such as days in a week
        dated=bool,  # cells and phases are the calendar's, and not counted in ticks
        step=float,  # the calendar's, at the last review
        closes=bool,
        due=int,
    )
    hint, long_hint = (*hints, 0, 0)[:2]
    return Seasons(own, np.zeros(1 + padded(horizon), np.int64), hint, long_hint)


@inlined
def update(seasons: Seasons, history: History, calendar: Calendar, c: int, gate: Record) -> None:
    """Review the cycle when due, but not in a gap, and note the newest tick's phase."""
    own, clock, ticks = seasons.channels[c], calendar.clock[0], history.clock[0].ticks
    if (ticks >= own.due and gate.gap == 0) or clock.step != own.step or clock.closes != own.closes:
        _review(seasons, own, history, calendar, c, gate.seen)
    place(seasons, calendar, c, ticks, 0)
    own.phase_before, own.phase = own.phase, seasons.phases[0]


@inlined
def place(seasons: Seasons, calendar: Calendar, c: int, ticks: int, steps: int) -> None:
    """Fill `seasons.phases` for the newest tick and that many steps."""
    own, phases = seasons.channels[c], seasons.phases
    if own.dated:
        for step in range(steps + 1):
            phases[step] = calendar.phases[np.uint64(calendar.clock[0].head + step)]
        return
    period = max(own.period, 1)
    position, gain = ticks % period, min(PHASES / period, 1.0)
    for step in range(steps + 1):
        phases[step] = int(position * gain)
        position = position + 1 if position + 1 < period else 0


@inlined
def has_phases(own: Record) -> bool:
    return bool(own.dated or own.period > 0)


@inlined
def cell_at(own: Record, calendar: Calendar, ticks: int, step: int) -> int:
    if own.dated:
        return int(calendar.cells[calendar.clock[0].head + step])
    return int((ticks + step) * own.cycle // own.period)


@allocating
def _review(seasons: Seasons, own: Record, history: History, calendar: Calendar, c: int, seen: int) -> None:
    clock, ticks = calendar.clock[0], history.clock[0].ticks
    own.step, own.closes = clock.step, clock.closes
    own.due = ticks + (max(seen // 4, 2) if seen < _SPAN else _LONGEST_WAIT)
    natural, multiple = clock.cycle if clock.dated else 0, 1
    if clock.dated and clock.step <= DAY / 2:
        natural, multiple = round(DAY / clock.step), 7
    elif clock.dated and clock.step <= DAY:
        multiple = 52
    own.dated = natural > 1 and seasons.hint in (0, natural, natural * multiple)
    own.rhythm = find_period(past(history, c)[: min(seen, history.window, _SPAN)], own.rhythm)
    period, longer = seasons.hint, seasons.long_hint
    if own.dated and not clock.closes:
        period = natural
    elif not period and not (clock.dated and natural < 2):
        period = own.rhythm
    own.period = period
    if own.dated:
        own.cycle, own.multiple = clock.cycle, multiple
    else:
        own.cycle, own.multiple = min(period, MOST_CELLS), longer // period if longer >= 2 * period > 0 else 7


@allocating
def _lagged_products(x: Floats, count: int, lags: int) -> Floats:
    """Σ x[t] · x[t + lag], 32 lags at a time. Zeros follow the `count` values."""
    products = np.empty(lags + 4 * WIDTH)
    for lag in range(0, lags, 4 * WIDTH):
        a = b = c = d = repeat(0.0)
        for t in range(count - lag):
            at = t + lag
            a, b = a + x[t] * load(x, at), b + x[t] * load(x, at + WIDTH)
            c, d = c + x[t] * load(x, at + 2 * WIDTH), d + x[t] * load(x, at + 3 * WIDTH)
        for k, sums in enumerate((a, b, c, d)):
            store(products, lag + k * WIDTH, sums)
    return products


@allocating
def find_period(values: Floats, held: int) -> int:
    """The lag at which the variogram dips most below its level in mid-cycle, or 0.

    Noise makes dips of about 1 / √pairs, and a wandering level makes deep ones while there are few cycles.
    """
    count = len(values)
    longest = min(count // 2, _LONGEST)
    if longest < 2:
        return 0
    x, middle, mean, slope = np.zeros(count + longest + 2 + 4 * WIDTH), (count - 1) / 2, 0.0, 0.0
    for t in range(count):
        mean += (values[t] - values[0]) / count
        slope += (values[t] - values[0]) * (t - middle) * (12 / (count**3 - count))
    squares = np.zeros(count + 1)
    for t in range(count):
        x[t] = values[t] - values[0] - mean - slope * (t - middle)
        squares[t + 1] = squares[t] + x[t] ** 2
    gaps, sums, dips = np.zeros(longest + 2), np.zeros(longest + 2), np.zeros(longest + 1)
    products = _lagged_products(x, count, longest + 2)
    for lag in range(1, longest + 2):
        both = squares[count - lag] + squares[count] - squares[lag]
        gaps[lag] = max(both - 2 * products[lag], 0.0) / (count - lag) + 1e-9 * squares[count] / count + TINY
        sums[lag] = sums[lag - 1] + gaps[lag]
    best = 0
    for lag in range(2, longest + 1):
        first, last = (lag + 3) // 4, 3 * lag // 4
        dip = 1 - gaps[lag] * (last - first + 1) / (sums[last] - sums[first - 1])
        chance = min(4.5 / math.sqrt(count - lag) + 0.6 * lag / (count - lag), 0.8)
        if dip > chance and gaps[lag] <= min(gaps[lag - 1], gaps[lag + 1]):
            dips[lag] = dip
            best = lag if dip > dips[best] else best
    if 0 < held <= longest and dips[held] > 0.9 * dips[best] and held <= best:
        return held
    for lag in range(2, best + 1):
        cycles = round(best / lag)
        if dips[lag] >= _NEARLY_BEST * dips[best] and abs(best - cycles * lag) <= cycles / 2:
            return lag
    return 0
