"""Scores one channel's quantiles and variance, in bounded memory.

Each quantile's breaches get Kupiec's test of their number and Christoffersen's of their independence. The
tails and the variance are also scored on returns, beside RiskMetrics' EWMA and a constant variance.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from scipy.special import erfc, ndtri, xlogy

from ..numerics.arrays import Floats, Ints, Record, Records, Singles, records, zeros
from ..numerics.compile import entry, inlined, kernel
from ..numerics.simd import WIDTH, Lanes, exceeds, load, repeat, store
from ..numerics.vectors import copy, fill
from .scorecard import BLOCKS, Interval, by_quantile, halve, ratio, skill_interval, stretches_of, sure_within

TAILS = (0.01, 0.05, 0.95, 0.99)
_DECAY = 0.94  # RiskMetrics'
_LEAST_VARIANCE = 1e-3  # of the constant one; QLIKE has no bound, so one move of a stuck price would be all
_MOST_STEPS = 24
_LEAST_FLOAT = math.ulp(0.0)

# What is counted for each step ahead and quantile. Then come four kinds of pair, 2 · earlier + later.
_SCORED, _BREACHES, _TIES, _PAIRS = range(4)
_KINDS = _PAIRS + 4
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
        # Quantiles are the last axis of what is kept, in whole lanes.
        steps, lanes = len(self.ahead), -(-len(quantiles) // WIDTH) * WIDTH
        self._counts, self.sums = zeros((steps, _KINDS, lanes)), np.zeros((steps, _CONSTANT_QLIKE + 1))
        self._blocks = np.zeros((BLOCKS, 1, _CONSTANT_QLIKE + 1))  # stretches of the sums one step ahead
        self._sides = np.resize(np.where(self.levels <= 0.5, 1.0, -1.0), lanes)  # 1 if a breach is below
        places = [place for place, level in enumerate(quantiles) if level in TAILS]
        self._tails = records(len(places), place=int, level=float, normal=float)
        self._tails["place"], self._tails["level"] = places, self.levels[places]
        self._tails["normal"] = ndtri(self.levels[places])  # that distribution's quantile
        self._state = records(
            1, last=float, seen_at=int, ewma=float, constant=float, moves=int, signed=bool, block_length=int
        )
        self._state["last"], self._state["block_length"] = np.nan, 1
        # By the step that they were made at, modulo the horizon.
        self._origins = records(horizon, step=int, last=float, seen_at=int, ewma=float, constant=float)
        self._origins["step"] = np.iinfo(np.int64).min
        self._open, self._stds = zeros((horizon, steps, lanes)), np.empty((horizon, steps))
        self._earlier = zeros(
            (horizon, steps, lanes), np.float32
        )  # the breach that came as each was made, or -1

    def add(self, steps: Ints, observed: Floats, quantiles: Floats, stds: Floats) -> None:
        """`stds` is (records, horizon), NaN where no forecast was made. `quantiles` has one more axis."""
        _score(
            (self._state, self._origins, self._open, self._stds, self._earlier),
            (self.ahead, self._sides, self._tails),
            (self._counts, self.sums, self._blocks),
            (steps, observed, by_quantile(quantiles), np.ascontiguousarray(stds)),
        )

    @property
    def counts(self) -> Floats:
        """(steps ahead, quantiles, what is counted)"""
        return self._counts[..., : len(self.levels)].swapaxes(1, 2)

    @property
    def positive(self) -> bool:
        """Whether every value was, so that there are returns."""
        return not self._state["signed"][0]

    @property
    def blocks(self) -> Floats:
        return self._blocks[: -(-int(self.sums[0, _COUNT]) // int(self._state["block_length"][0])), 0]


@entry
def _score(kept: Any, asked: Any, totals: Any, given: Any) -> None:
    _score_rows(kept, asked, totals, given, np.empty(_CONSTANT_QLIKE + 1))


@kernel
def _score_rows(
    kept: tuple[Records, Records, Floats, Floats, Singles],
    asked: tuple[Ints, Floats, Records],
    totals: tuple[Floats, Floats, Floats],
    given: tuple[Ints, Floats, Floats, Floats],
    losses: Floats,
) -> None:
    state, origins, open_quantiles, open_stds, earlier = kept
    (ahead, sides, tails), (counts, sums, blocks) = asked, totals
    steps, observed, quantiles, stds = given
    card = state[0]
    for row in range(len(steps)):
        step, target = steps[row], observed[row]
        slot = step % len(origins)
        for j in range(len(ahead)):
            made = slot - ahead[j] + len(origins) * (slot < ahead[j])
            due, std, breached = open_quantiles[made, j], open_stds[made, j], earlier[slot, j]
            if origins[made].step == step - ahead[j] and math.isfinite(target + std):
                _count_breaches(counts[j], target, due, sides, earlier[made, j], breached)
                if not card.signed and origins[made].constant > 0:
                    _find_losses(losses, target, step, due, std, origins[made], tails)
                    if j == 0:
                        if sums[0, _COUNT] == BLOCKS * card.block_length:
                            halve(blocks)
                            card.block_length *= 2
                        _add(blocks[int(sums[0, _COUNT]) // card.block_length, 0], losses)
                    _add(sums[j], losses)
            else:
                fill(breached, -1)
            copy(open_quantiles[slot, j, : quantiles.shape[1]], quantiles[row, :, ahead[j] - 1])
            open_stds[slot, j] = stds[row, ahead[j] - 1]
        if not math.isnan(target):
            _follow(card, step, target)
        origin = origins[slot]
        origin.step, origin.last, origin.seen_at = step, card.last, card.seen_at
        origin.ewma, origin.constant = card.ewma, card.constant


@inlined
def _count_breaches(
    counts: Floats, target: float, quantiles: Floats, sides: Floats, earlier: Singles, breached: Singles
) -> None:
    for first in range(0, len(sides), WIDTH):
        gap, before = load(quantiles, first) - target, load(earlier, first)
        now, paired = exceeds(gap * load(sides, first), 0.0), exceeds(before, -1.0)
        store(breached, first, now)
        _count(counts, _SCORED, first, repeat(1.0))
        _count(counts, _BREACHES, first, now)
        _count(counts, _TIES, first, exceeds(repeat(_LEAST_FLOAT), abs(gap)))
        for kind in range(4):
            was, became = before if kind & 2 else 1.0 - before, now if kind & 1 else 1.0 - now
            _count(counts, _PAIRS + kind, first, paired * was * became)


@inlined
def _count(counts: Floats, kind: int, first: int, more: Lanes) -> None:
    place = kind * counts.shape[1] + first
    store(counts, place, load(counts, place) + more)


@inlined
def _find_losses(
    losses: Floats, target: float, step: int, due: Floats, std: float, origin: Record, tails: Records
) -> None:
    """On the return since the forecast was made, in percent. QLIKE = log(variance) + return² / variance."""
    percent, steps = 100 / origin.last, step - origin.seen_at
    move, constant = (target - origin.last) * percent, origin.constant * steps
    own = max((std * percent) ** 2, _LEAST_VARIANCE * constant)
    ewma = max(origin.ewma * steps, _LEAST_VARIANCE * constant)
    loss = other_loss = 0.0
    for k in range(len(tails)):
        miss, other = (target - due[tails[k].place]) * percent, move - tails[k].normal * math.sqrt(ewma)
        loss += miss * (tails[k].level - (miss < 0))
        other_loss += other * (tails[k].level - (other < 0))
    losses[_COUNT], losses[_PINBALL], losses[_EWMA_PINBALL] = 1, loss / len(TAILS), other_loss / len(TAILS)
    losses[_QLIKE] = math.log(own) + move * move / own
    losses[_EWMA_QLIKE] = math.log(ewma) + move * move / ewma
    losses[_CONSTANT_QLIKE] = math.log(constant) + move * move / constant


@inlined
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


class Breaches(Struct, gc=False):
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
    count, breaches, ties = own = card.counts[..., :_PAIRS].transpose(2, 0, 1)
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
    # The tails of χ² with one and two degrees of freedom.
    tests = erfc(np.sqrt(number / 2)), erfc(np.sqrt(order / 2)), np.exp(-(number + order) / 2)
    steps, levels = count.shape
    columns = (
        *(card.ahead.repeat(levels), np.tile(card.levels, steps), *own.astype(int), rate),
        *(np.tile(expected.round(15), steps), *tests),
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
