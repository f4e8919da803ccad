"""Scores one channel's quantiles and variance, in bounded memory.

Each quantile's breaches get Kupiec's test of their number and Christoffersen's of their independence. The
tails and the variance are also scored on returns, beside RiskMetrics' EWMA and a constant variance.
"""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from msgspec import Struct
from scipy.special import chdtrc, ndtri, xlogy

from ..numerics.arrays import Floats, Ints, Record, Records, records
from ..numerics.compile import entry, kernel
from .scorecard import BLOCKS, Interval, halve, ratio, skill_interval, stretches_of, sure_within

TAILS = (0.01, 0.05, 0.95, 0.99)
_DECAY = 0.94  # RiskMetrics'
_LEAST_VARIANCE = 1e-3  # of the constant one; QLIKE has no bound, so one move of a stuck price would be all
_MOST_STEPS = 24

# What is counted for each step ahead and quantile. Then come four kinds of pair, 2 · earlier + later.
_SCORED, _BREACHES, _TIES, _PAIRS = range(4)
# What is summed for each step ahead.
_COUNT, _PINBALL, _EWMA_PINBALL, _QLIKE, _EWMA_QLIKE, _CONSTANT_QLIKE = range(6)

Comparison = Literal["better", "worse", "noise", "too_few"]


def thinned(horizon: int) -> list[int]:
    """The steps ahead that get a row. A long horizon is thinned out, most at its far end."""
    if horizon <= _MOST_STEPS:
        return list(range(1, horizon + 1))
    return sorted({round(step) for step in np.geomspace(1, horizon, _MOST_STEPS).tolist()})


class RiskCard:
    """The counts and sums of one channel, and the forecasts that are not yet due."""

    def __init__(self, horizon: int, quantiles: Sequence[float]) -> None:
        self.ahead, self.levels = np.array(thinned(horizon)), np.array(quantiles, float)
        shape = len(self.ahead), len(quantiles)
        self.counts, self.sums = np.zeros((*shape, _PAIRS + 4)), np.zeros((shape[0], _CONSTANT_QLIKE + 1))
        self._blocks = np.zeros((BLOCKS, 1, _CONSTANT_QLIKE + 1))  # stretches of the sums one step ahead
        # The normal distribution's quantiles, for the tails alone.
        self._normal = np.where(np.isin(self.levels, TAILS), ndtri(self.levels), np.nan)
        self._state = records(
            1, last=float, seen_at=int, ewma=float, constant=float, moves=int, signed=bool, block_length=int
        )
        self._state["last"], self._state["block_length"] = np.nan, 1
        # By the step that they were made at, modulo the horizon.
        self._origins = records(horizon, step=int, last=float, seen_at=int, ewma=float, constant=float)
        self._origins["step"] = np.iinfo(np.int64).min
        self._open = np.empty((horizon, shape[0], shape[1] + 1))  # the quantiles, and then the std
        self._earlier = np.empty((horizon, *shape), np.int64)  # the breach that came as each was made, or -1

    def add(self, steps: Ints, observed: Floats, quantiles: Floats, stds: Floats) -> None:
        """`stds` is (records, horizon), NaN where no forecast was made. `quantiles` has one more axis."""
        _score(
            (self._state, self._origins, self._open, self._earlier, self.ahead, self.levels, self._normal),
            (self.counts, self.sums, self._blocks),
            (steps, observed, np.ascontiguousarray(quantiles), np.ascontiguousarray(stds)),
        )

    @property
    def positive(self) -> bool:
        """Whether every value was, so that there are returns."""
        return not self._state["signed"][0]

    @property
    def blocks(self) -> Floats:
        return self._blocks[: -(-int(self.sums[0, _COUNT]) // int(self._state["block_length"][0])), 0]


@entry
def _score(
    kept: tuple[Records, Records, Floats, Ints, Ints, Floats, Floats],
    totals: tuple[Floats, Floats, Floats],
    given: tuple[Ints, Floats, Floats, Floats],
) -> None:
    state, origins, open_forecasts, earlier, ahead, levels, normal = kept
    counts, sums, blocks = totals
    steps, observed, quantiles, stds = given
    card, losses, breached = state[0], np.empty(sums.shape[1]), np.empty(len(levels), np.int64)
    for row in range(len(steps)):
        step, target = steps[row], observed[row]
        slot = step % len(origins)
        for j in range(len(ahead)):
            made = slot - ahead[j] + len(origins) * (slot < ahead[j])
            due = open_forecasts[made, j]
            breached[:] = -1
            if origins[made].step == step - ahead[j] and math.isfinite(target + due[-1]):
                _count_breaches(counts[j], target, due, levels, earlier[made, j], breached)
                if not card.signed and origins[made].constant > 0:
                    _find_losses(losses, target, step, due, origins[made], levels, normal)
                    if j == 0:
                        if sums[0, _COUNT] == BLOCKS * card.block_length:
                            halve(blocks)
                            card.block_length *= 2
                        _add(blocks[int(sums[0, _COUNT]) // card.block_length, 0], losses)
                    _add(sums[j], losses)
            for k in range(len(levels)):
                earlier[slot, j, k] = breached[k]
                open_forecasts[slot, j, k] = quantiles[row, ahead[j] - 1, k]
            open_forecasts[slot, j, -1] = stds[row, ahead[j] - 1]
        if not math.isnan(target):
            _follow(card, step, target)
        origin = origins[slot]
        origin.step, origin.last, origin.seen_at = step, card.last, card.seen_at
        origin.ewma, origin.constant = card.ewma, card.constant


@kernel
def _count_breaches(
    counts: Floats, target: float, quantiles: Floats, levels: Floats, earlier: Ints, breached: Ints
) -> None:
    for k in range(len(levels)):
        breached[k] = target < quantiles[k] if levels[k] <= 0.5 else target > quantiles[k]
        counts[k, _SCORED] += 1
        counts[k, _BREACHES] += breached[k]
        counts[k, _TIES] += target == quantiles[k]
        if earlier[k] >= 0:
            counts[k, _PAIRS + 2 * earlier[k] + breached[k]] += 1


@kernel
def _find_losses(
    losses: Floats, target: float, step: int, due: Floats, origin: Record, levels: Floats, normal: Floats
) -> None:
    """On the return since the forecast was made, in percent. QLIKE = log(variance) + return² / variance."""
    percent, steps = 100 / origin.last, step - origin.seen_at
    move, constant = (target - origin.last) * percent, origin.constant * steps
    own = max((due[-1] * percent) ** 2, _LEAST_VARIANCE * constant)
    ewma = max(origin.ewma * steps, _LEAST_VARIANCE * constant)
    losses[_COUNT], losses[_PINBALL], losses[_EWMA_PINBALL] = 1, 0, 0
    for k in range(len(levels)):
        if not math.isnan(normal[k]):
            miss, other = (target - due[k]) * percent, move - normal[k] * math.sqrt(ewma)
            losses[_PINBALL] += miss * (levels[k] - (miss < 0)) / len(TAILS)
            losses[_EWMA_PINBALL] += other * (levels[k] - (other < 0)) / len(TAILS)
    losses[_QLIKE] = math.log(own) + move * move / own
    losses[_EWMA_QLIKE] = math.log(ewma) + move * move / ewma
    losses[_CONSTANT_QLIKE] = math.log(constant) + move * move / constant


@kernel
def _add(sums: Floats, losses: Floats) -> None:
    for i in range(len(sums)):
        sums[i] += losses[i]


@kernel
def _follow(card: Record, step: int, value: float) -> None:
    """The variances of one step's return. The EWMA starts as a plain mean."""
    card.signed |= not value > 0
    if card.last > 0:
        square = (100 * (value / card.last - 1)) ** 2 / (step - card.seen_at)
        card.moves += 1
        card.constant += (square - card.constant) / card.moves
        card.ewma += (square - card.ewma) * max(1 / card.moves, 1 - _DECAY)
    card.last, card.seen_at = value, step


class Breaches(Struct):
    """How often targets lay beyond one quantile, on the side of its nearer tail. Tests give p-values."""

    step: int
    quantile: float
    count: int
    breaches: int
    ties: int  # the target was the quantile itself
    rate: float
    expected: float
    kupiec: float  # the rate is as expected
    christoffersen: float  # a breach is no more likely after another
    conditional_coverage: float  # both


class Losses(Struct):
    """Means over the returns at one step ahead."""

    step: int
    count: int
    pinball: float  # over the `TAILS`
    ewma_pinball: float
    qlike: float
    ewma_qlike: float
    constant_qlike: float


class Risk(Struct):
    """How well a price's risk was forecast. The verdicts and intervals are for one step ahead."""

    verdict: Comparison  # of the QLIKE against a constant variance's: "better" if risk can be forecast
    ewma_verdict: Comparison  # of the pinball loss against the EWMA's
    qlike_gain_interval: Interval | None  # over the constant variance
    pinball_skill_interval: Interval | None  # against the EWMA
    steps: list[Losses]


def find_breaches(card: RiskCard, sampled: float = 1.0) -> list[Breaches]:
    """`sampled` is the share of steps at which a forecast was scored.

    Forecasts for h steps ahead overlap, but fall into h series that do not. The counts are pooled over
    those, pairs are taken within them, and each statistic is divided by h, as if there were only one.
    """
    count, breaches, ties = np.moveaxis(card.counts[..., :_PAIRS], 2, 0)
    expected, overlap = np.minimum(card.levels, 1 - card.levels), np.maximum(card.ahead * sampled, 1)[:, None]
    pairs = card.counts[..., _PAIRS:].reshape(*count.shape, 2, 2)
    # A tie may be counted on either side, so counts and sticky prices get the benefit of the doubt.
    nearest = np.clip(expected * count, breaches, breaches + ties)
    with np.errstate(invalid="ignore", divide="ignore"):
        rate = breaches / count
        number = _g_test(nearest, expected * count) + _g_test(count - nearest, (1 - expected) * count)
        chance = pairs.sum(3, keepdims=True) * pairs.sum(2, keepdims=True) / pairs.sum((2, 3), keepdims=True)
        order = _g_test(pairs, chance).sum(axis=(2, 3))
    number = np.where(count > 0, np.maximum(number, 0), np.nan) / overlap
    order = np.where(pairs.any(axis=(2, 3)), np.maximum(order, 0), np.nan) / overlap
    columns = np.broadcast_arrays(
        *(card.ahead[:, None], card.levels, count.astype(int), breaches.astype(int), ties.astype(int)),
        *(rate, expected.round(15), chdtrc(1, number), chdtrc(1, order), chdtrc(2, number + order)),
    )
    return list(map(Breaches, *(column.ravel().tolist() for column in columns)))


def _g_test(seen: Floats, expected: Floats) -> Floats:
    """A cell's part of the likelihood ratio statistic."""
    return np.asarray(2 * xlogy(seen, np.where(seen > 0, seen / expected, 1)))


def measure_risk(card: RiskCard) -> Risk:
    steps = [
        Losses(step, int(count), *(ratio(loss, count) for loss in losses))
        for step, (count, *losses) in zip(card.ahead.tolist(), card.sums.tolist(), strict=True)
    ]
    blocks, count, gain = card.blocks, steps[0].count, None
    if skill := skill_interval(blocks[:, [_PINBALL, _EWMA_PINBALL]], count, 1):
        stretches = stretches_of(blocks, count, 1)
        mean = steps[0].constant_qlike - steps[0].qlike
        gains = stretches[:, _CONSTANT_QLIKE] - stretches[:, _QLIKE]
        margin = sure_within((gains - mean * stretches[:, _COUNT]) / count)
        gain = mean - margin, mean + margin
    return Risk(_compare(gain), _compare(skill), gain, skill, steps)


def _compare(gain: Interval | None) -> Comparison:
    return "too_few" if gain is None else "better" if gain[0] > 0 else "worse" if gain[1] < 0 else "noise"
