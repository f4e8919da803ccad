"""The floor and the ceiling of each channel: those declared, or else those that its window shows.

An extreme is a limit if values pile up on it, and have come back several times. That a value has not yet
been passed shows nothing. Zero is also the floor of positive values whose long tail is on the other side,
or that often come close to it.
"""

import numpy as np

from ...numerics.arrays import Record, Records, records
from ...numerics.compile import inlined, kernel
from ..settings import Bounds
from .history import History, known_range, past_observed

_FEWEST, _LEAST_SHARE, _VISITS = 4, 0.015, 3  # values on a limit; their share of all; separate visits
_PILE = 3  # times as many as on the next value, unless the limit is a natural one
_SKEW = 2.5  # the greatest value is this much further from the mean than the least is
_LEANING, _CROWD, _NEAR = 1.4, 0.05, 0.03  # or this much, if that share of values is so near zero
_LONGEST_WAIT = 768


def new_limits(channels: int, declared: tuple[Bounds, ...]) -> Records:
    limits = records(channels, least=float, greatest=float, floor=float, ceiling=float, due=int)
    pairs = [*(declared * channels if len(declared) == 1 else declared), *[(None, None)] * channels][
        :channels
    ]
    limits["least"] = limits["floor"] = [-np.inf if low is None else low for low, _ in pairs]
    limits["greatest"] = limits["ceiling"] = [np.inf if high is None else high for _, high in pairs]
    return limits


@inlined
def update(limits: Record, history: History, c: int, value: float, learnt: bool) -> None:
    """`value` is the newest, in the channel's own units. An outlier beyond a limit lifts it for a moment."""
    ticks = history.clock[0].ticks
    if value < limits.floor and limits.floor > limits.least:
        limits.floor, limits.due = limits.least, min(limits.due, ticks + 8)
    elif value > limits.ceiling and limits.ceiling < limits.greatest:
        limits.ceiling, limits.due = limits.greatest, min(limits.due, ticks + 8)
    elif learnt and ticks >= limits.due:
        limits.due = ticks + min(ticks // 8, _LONGEST_WAIT)
        _review(limits, history, c)


@kernel
def _review(limits: Record, history: History, c: int) -> None:
    ticks, observed = history.clock[0].ticks, past_observed(history, c)
    low, high, total, count, row = np.inf, -np.inf, 0.0, 0, ticks % history.window
    for age in range(min(ticks, history.window)):
        row = (row or history.window) - 1
        if observed[age]:
            value = history.raw[row, c]
            low, high, total, count = min(low, value), max(high, value), total + value, count + 1
    if not low < high:
        return
    mean = total / count
    skewed = low >= 0 and high - mean > _SKEW * (mean - low) and low < mean / 2 and count >= 24
    if low >= 0 and high - mean > _LEANING * (mean - low) and not skewed:
        skewed = _near_zero(history, c, high) > max(_CROWD * count, _FEWEST)
    floor = low if _piles_up(history, c, low, count, low == 0) else 0.0 if skewed else -np.inf
    full = high in (1.0, 100.0) and 0 <= low < high / 2
    ceiling = high if _piles_up(history, c, high, count, high == 0 or full) else np.inf
    extent, (least, most) = history.extent[c], known_range(history.extent[c])
    floor = floor if least > extent.low - 0.1 * (most - least) else 0.0 if skewed and least >= 0 else -np.inf
    ceiling = ceiling if most < extent.high + 0.1 * (most - least) else np.inf
    limits.floor = floor if limits.least == -np.inf else limits.least
    limits.ceiling = ceiling if limits.greatest == np.inf else limits.greatest


@kernel
def _near_zero(history: History, c: int, high: float) -> int:
    count = 0
    for row in range(min(history.clock[0].ticks, history.window)):
        count += history.raw[row, c] < _NEAR * high
    return count


@kernel
def _piles_up(history: History, c: int, extreme: float, count: int, natural: bool) -> bool:
    ticks, observed = history.clock[0].ticks, past_observed(history, c)
    on, visits, was_on, nearest, beside, row = 0, 0, False, np.inf, 0, ticks % history.window
    for age in range(min(ticks, history.window)):
        row = (row or history.window) - 1
        if observed[age]:
            distance = abs(history.raw[row, c] - extreme)
            on, visits, was_on = on + (distance == 0), visits + (distance == 0 and not was_on), distance == 0
            if 0 < distance <= nearest:
                nearest, beside = distance, beside + 1 if distance == nearest else 1
    if natural:
        return bool(on >= max(_FEWEST, _LEAST_SHARE * count) and (visits >= _VISITS or on > _PILE * beside))
    return bool(on >= max(2 * _FEWEST, _LEAST_SHARE * count) and visits >= _VISITS and on > _PILE * beside)
