"""Prediction intervals that adapt, for each step ahead.

A half-width is that step's mean error, times how rough the last few ticks were, times a factor that grows
after each miss and shrinks after each hit, in the proportion that holds the coverage at its level.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

from ..numerics.arrays import Record, Records, records
from ..numerics.jit import inlined, kernel
from ..numerics.vectors import TINY, clip

_RECENT = 1 / 10
_RECENT_SHARE = 0.6
_SPELL = 24
_PRIOR = 8  # the first guess at a step's error counts as this many errors
_STRAINED = 0.75
_MATERIAL = 0.02  # of the change: a smaller error is no sign of a break, however unusual


class Intervals(NamedTuple):
    steps: Records  # (channels, scored steps) error: recent mean; total: longer sum; factor
    channels: Records  # (channels,) recent: one-step error; strain: the share of very large ones
    miss_rate: float


def new_intervals(channels: int, probes: Records, level: float) -> Intervals:
    steps = records(channels * len(probes), error=float, total=float, factor=float, pace=float)
    steps = steps.reshape(channels, -1)
    steps["factor"] = NormalDist().inv_cdf((1 + level) / 2) * math.sqrt(math.pi / 2)
    # Misses far ahead come in runs, so each says less.
    steps["pace"] = 0.008 / math.sqrt(level * (1 - level)) / probes["step"] ** 0.4
    return Intervals(steps, records(channels, recent=float, strain=float), 1 - level)


@kernel
def start(intervals: Intervals, c: int, probes: Records, mean_step: float) -> None:
    """Begin with the errors of a random walk."""
    intervals.channels[c].recent = mean_step + TINY
    for p in range(len(probes)):
        intervals.steps[c, p].error = mean_step * math.sqrt(probes[p].step) + TINY
        intervals.steps[c, p].total = 64 * intervals.steps[c, p].error


@inlined
def score(intervals: Intervals, step: Record, entry: Record, error: float, rate: float) -> None:
    step.error += min(rate, 1 / _PRIOR) * (error / entry.stretch + TINY - step.error)
    step.total = (1 - 1 / 2048) * step.total + error / entry.stretch + TINY
    missed = (error > entry.width) - intervals.miss_rate
    step.factor = clip(step.factor + step.pace * missed * (step.factor + 0.1), 0.0, 1e3)


@inlined
def note(intervals: Intervals, c: int, error: float, change: float) -> bool:
    """Take in a one-step error. Returns whether errors have been so large for so long that the law broke."""
    channel = intervals.channels[c]
    channel.recent += _RECENT * (error + TINY - channel.recent)
    large = error > 4 * intervals.steps[c, 0].error and error > _MATERIAL * abs(change)
    channel.strain += (large + TINY - channel.strain) / 16
    broke = bool(channel.strain > _STRAINED)
    if broke:
        channel.strain = -4.0  # so that one break is not reported again while the mean error catches up
    return broke


@inlined
def roughness(intervals: Intervals, c: int) -> float:
    """How far the last few one-step errors stand above their mean: 0 is as usual, and -1 is none."""
    return float(intervals.channels[c].recent / intervals.steps[c, 0].error - 1)


@inlined
def usual_error(step: Record, rough: float, ahead: int) -> float:
    """The error to expect `ahead` ticks on. A rough spell is not expected to last."""
    return float(step.error * (1 + rough * _RECENT_SHARE * _SPELL / (_SPELL + ahead - 1)))


@kernel
def growth(intervals: Intervals, c: int, probes: Records) -> float:
    """The power of the lead time by which errors grow: 0.5 for a random walk. It widens gaps' intervals."""
    far = len(probes) - 1
    if far == 0:
        return 0.5
    near = far // 4
    rise = math.log(intervals.steps[c, far].total / intervals.steps[c, near].total)
    return clip(rise / math.log(probes[far].step / probes[near].step), 0.0, 1.5)
