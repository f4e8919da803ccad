"""Turns a scorecard's sums into measures, with a confidence interval for the skill."""

import math

import numpy as np
from msgspec import Struct
from scipy.special import stdtrit

from ..numerics.arrays import Floats
from .scorecard import Scorecard

CONFIDENCE = 0.95
_FEWEST_STRETCHES, _MOST_STRETCHES = 4, 20
_SHORTEST, _AMPLE = 2, 8  # a stretch's length, in multiples of the steps ahead

Interval = tuple[float, float]


class Direction(Struct):
    hit_rate: float  # of the hits and misses
    hits: int
    misses: int
    ties: int  # the value did not move
    no_calls: int  # it moved, and the forecast was the last value


class Score(Struct):
    """NaN where there is nothing to measure."""

    step: int | None  # None for all steps together
    count: int
    mae: float
    rmse: float
    naive_mae: float
    naive_rmse: float
    skill: float
    skill_interval: Interval | None
    coverage: float
    width: float
    direction: Direction
    skill_without_spikes: float  # of the forecasts that were not made at a spike
    skill_interval_without_spikes: Interval | None


def measure(card: Scorecard) -> tuple[Score, list[Score]]:
    """All steps ahead together, and each of them."""
    horizon, blocks = len(card.sums), card.blocks
    overall = _score(None, card.sums.sum(axis=0), blocks.sum(axis=1), card.targets, horizon)
    return overall, [
        _score(ahead, sums, blocks[:, ahead - 1], card.targets, ahead)
        for ahead, sums in enumerate(card.sums, 1)
    ]


def skill_interval(blocks: Floats, targets: int, ahead: int) -> Interval | None:
    """By batch means. `blocks` holds the forecast's and the last value's errors over consecutive targets.

    Errors up to `ahead` steps apart share their shocks, so only stretches several times that long count as
    independent. The interval is for the logarithm of the errors' ratio, which one wild stretch skews less.
    """
    count = min(max(targets // (_AMPLE * ahead), _FEWEST_STRETCHES), _MOST_STRETCHES)
    own, naive = blocks.sum(axis=0).tolist()
    if targets < count * _SHORTEST * ahead or not naive > 0 or not math.isfinite(own):
        return None
    if own == 0:
        return 1.0, 1.0
    stretches = np.add.reduceat(blocks, np.arange(count) * len(blocks) // count)
    departures = stretches[:, 0] / own - stretches[:, 1] / naive
    error = math.sqrt(departures @ departures * count / (count - 1))
    factor = math.exp(stdtrit(count - 1, (1 + CONFIDENCE) / 2) * error)
    return 1 - own / naive * factor, 1 - own / naive / factor


def _score(step: int | None, sums: Floats, blocks: Floats, targets: int, ahead: int) -> Score:
    count, error, naive, square, naive_square, bounded, covered, width, *calls = sums.tolist()
    hits, misses, ties, no_calls = map(int, calls)
    return Score(
        step,
        int(count),
        mae=_ratio(error, count),
        rmse=math.sqrt(_ratio(square, count)),
        naive_mae=_ratio(naive, count),
        naive_rmse=math.sqrt(_ratio(naive_square, count)),
        skill=1 - _ratio(error, naive),
        skill_interval=skill_interval(blocks[:, :2], targets, ahead),
        coverage=_ratio(covered, bounded),
        width=_ratio(width, bounded),
        direction=Direction(_ratio(hits, hits + misses), hits, misses, ties, no_calls),
        skill_without_spikes=1 - _ratio(*blocks[:, 2:].sum(axis=0).tolist()),
        skill_interval_without_spikes=skill_interval(blocks[:, 2:], targets, ahead),
    )


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else math.nan
