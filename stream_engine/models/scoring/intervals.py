"""Prediction intervals that adapt, for each step ahead.

It is adaptive conformal inference (Gibbs and Candès), applied to a factor and not to the level:

    half-width = factor · error_h · (1 + 0.6 · (recent / error_1 − 1) · 24 / (23 + h))
    factor    ← factor + pace · (missed − (1 − level)) · (factor + 0.1)
    pace       = 0.008 / √(level · (1 − level)) / h^0.4

error_h is step h's mean error, and `recent` that of the last ten or so single steps, so the bracket is a
rough or calm spell that fades over about 24 steps. The factor is at rest only where the coverage is `level`.
The root in the pace is the spread of a miss, so the factor wanders by the same few percent at any level.
Misses far ahead come in runs, so each says less: hence the power of h. The 0.1 lets a factor leave zero.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ...numerics.arrays import Record, Records, records
from ...numerics.compile import inlined, kernel
from ...numerics.simd import WIDTH, Lanes, exceeds, load, repeat, root, store
from ...numerics.vectors import TINY, clip

_RECENT, _RECENT_SHARE = 1 / 10, 0.6
_SPELL = 24  # ticks over which roughness is expected to last
_PRIOR = 8  # the first guess at a step's error counts as this many errors
_PACE, _OVERLAP = 0.008, 0.4
_STRAINED = 0.75
# The recent error takes in a shock at once, and the mean only when its group of steps is scored. After a
# flat spell the mean is then still zero, so their ratio is held to what it would come to.
_ROUGHEST = 256 * _RECENT
_MATERIAL = 0.02  # of the change: a smaller error is no sign of a break, however unusual


class Intervals(NamedTuple):
    groups: Records  # (channels, groups of steps)
    channels: Records  # (channels,)
    miss_rate: float
    normal: float  # the level's quantile of the standard normal distribution
    horizon: int


def new_intervals(channels: int, groups: Records, horizon: int, level: float) -> Intervals:
    lanes = float, WIDTH
    steps = records(
        channels * len(groups),
        ahead=lanes,
        error=lanes,  # the recent mean
        lasting=lanes,  # and a longer one
        factor=lanes,
        pace=lanes,
        width=lanes,  # the latest half-width
    ).reshape(channels, -1)
    ahead = steps["ahead"] = np.arange(1, len(groups) * WIDTH + 1).reshape(-1, WIDTH)
    normal = NormalDist().inv_cdf((1 + level) / 2)
    steps["factor"] = normal * math.sqrt(math.pi / 2)
    steps["pace"] = _PACE / math.sqrt(level * (1 - level)) / (ahead * groups["share"][:, None]) ** _OVERLAP
    next_tick = records(
        channels,
        open=bool,  # whether the next tick has a forecast:
        anchor=float,
        issued=float,
        stretch=float,
        recent=float,  # the last few one-step errors
        strain=float,  # the share of very large ones
    )
    return Intervals(steps, next_tick, 1 - level, normal, horizon)


@kernel
def start(intervals: Intervals, c: int, mean_step: float) -> None:
    """Begin with the errors of a random walk."""
    intervals.channels[c].recent = mean_step + TINY
    for g in range(intervals.groups.shape[1]):
        group = intervals.groups[c, g]
        store(group.error, 0, mean_step * root(load(group.ahead, 0)) + TINY)
        store(group.lasting, 0, load(group.error, 0))


@inlined
def score(
    intervals: Intervals, group: Record, entry: Record, change: Lanes, known: Lanes, rate: Lanes
) -> None:
    error = abs(change - load(entry.issued, 0))
    usual, lasting, factor = load(group.error, 0), load(group.lasting, 0), load(group.factor, 0)
    plain = error / load(entry.stretch, 0) + TINY
    store(group.error, 0, usual + min(rate, 1 / _PRIOR) * (plain - usual))
    store(group.lasting, 0, lasting + min(rate, 1 / _PRIOR) * 0.125 * (plain - lasting))
    missed = known * (exceeds(error, load(entry.width, 0)) - intervals.miss_rate)
    store(group.factor, 0, min(max(factor + load(group.pace, 0) * missed * (factor + 0.1), 0.0), 1e3))


@inlined
def usual_next_error(intervals: Intervals, c: int) -> float:
    mean, recent = intervals.groups[c, 0].error[0], intervals.channels[c].recent
    return float(mean + _RECENT_SHARE * (recent - mean))


@inlined
def note(intervals: Intervals, c: int, error: float, change: float) -> bool:
    """Take in a one-step error. Returns whether errors have been so large for so long that the law broke."""
    channel = intervals.channels[c]
    channel.recent += _RECENT * (error + TINY - channel.recent)
    large = (error > 4 * intervals.groups[c, 0].error[0]) & (error > _MATERIAL * abs(change))
    channel.strain += (large + TINY - channel.strain) / 16
    broke = bool(channel.strain > _STRAINED)
    if broke:
        channel.strain = -4.0  # so that one break is not reported again while the mean error catches up
    return broke


@inlined
def measure(intervals: Intervals, c: int, g: int, gap: int, span: float, filled: bool, entry: Record) -> None:
    """Write the half-widths of a group of steps, after `gap` missing ticks.

    None is wider than that of a random walk whose every step crosses `span`, the range of the window.
    A `filled` value is no news, so it narrows none.
    """
    group = intervals.groups[c, g]
    store(entry.stretch, 0, repeat(1.0))
    if gap:
        _stretch(intervals, c, g, gap, entry)
    rough = min(intervals.channels[c].recent / intervals.groups[c, 0].error[0], _ROUGHEST) - 1
    spell = 1.0 + rough * _RECENT_SHARE * _SPELL / (load(group.ahead, 0) + (_SPELL - 1.0 + gap))
    width = load(group.factor, 0) * load(group.error, 0) * spell * load(entry.stretch, 0)
    width = min(width, max(intervals.normal, 1.0) * span * root(load(group.ahead, 0) + float(gap)))
    store(group.width, 0, max(width, load(group.width, 0)) if filled else width)
    store(entry.width, 0, load(group.width, 0))


@kernel
def _stretch(intervals: Intervals, c: int, g: int, gap: int, entry: Record) -> None:
    """Errors go on growing through a gap as they do with the step ahead: by its root, on a random walk."""
    groups, far, power = intervals.groups[c], intervals.horizon - 1, 0.5
    if far:
        near = far // 4
        rise = groups[far // WIDTH].lasting[far % WIDTH] / groups[near // WIDTH].lasting[near % WIDTH]
        power = clip(math.log(rise) / math.log((far + 1) / (near + 1)), 0.0, 1.5)
    for lane in range(WIDTH):
        entry.stretch[lane] = (1 + gap / groups[g].ahead[lane]) ** power
