"""The distribution about the median: eight tracked quantiles, from which any other and the moments follow.

The *knots* are at 1, 5, 10 and 30% on each side. Each lies at its expected distance from the median, times a
factor that is calibrated online. That is adaptive conformal inference (Gibbs and Candès), on a factor and not
on the level:

    log₂ factor ← log₂ factor + pace · weight · (passed − p)      pace = 0.01 / √(p · (1 − p)) / h^0.4

The factor is at rest only where a share p of the outcomes pass the knot. The root is the spread of that
event, so that factors wander by the same few percent at any p. Misses far ahead come in runs, so each says
less: hence the power of h. The weight is small where the distribution is unusually narrow, or the nights of a
solar panel, which are never missed, would narrow its days. With no floor or ceiling, a miss counts in full.

Other quantiles lie on straight lines between the knots, against the normal distribution's. The mean departs
from the median by the distribution's skew and by the linear readout's edge, each as far as it proves right.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ...numerics.arrays import Floats, Ints, Record, Records, records, zeros
from ...numerics.compile import inlined, kernel
from ...numerics.simd import (
    WIDTH,
    Lanes,
    exceeds,
    exp2,
    if_above,
    load,
    repeat,
    store,
    total,
    with_sign,
    within,
)
from ...numerics.vectors import TINY
from .mix import smooth
from .pending import KNOTS, bridge, steps_ahead

SIDE = KNOTS // 2
TAILS = np.array([0.3, 0.1, 0.05, 0.01] * 2)
NORMAL = np.array([NormalDist().inv_cdf(1 - tail) for tail in TAILS])
_PACE, _OVERLAP = 0.01, 0.4
_PACES = 1 / np.sqrt(TAILS * (1 - TAILS))
_SURE = 0.6
_ROUNDED = 0.999  # an outcome on a knot has not passed it, though the entry waited in single precision
_NARROW = 16.0  # times narrower than usual, from which a distribution counts for less
_HELD_OPEN = 0.95
_CUT_SHORT = np.array([0.1, 0.15, 0.2, 0.3] * 2)  # the least that is left of a distance
_HEAVIER = 0.35  # beyond the last knot, tails are taken to be heavier than they have been so far
NODES = np.linspace(-3.2, 3.2, 17)  # normal scores, at which the moments are summed
MASSES = np.exp(-(NODES**2) / 2) / np.exp(-(NODES**2) / 2).sum()
_SKEW_PRIOR, _EDGE_PRIOR, _MEAN_MEMORY = 1.5, 80.0, 2048  # ridges, in errors; and errors
_BELIEVED = 0.7  # of the skew, at first; none of the edge is
_SYMMETRIC = 0.08  # of the standard deviation: a smaller skew is taken for noise


class Points(NamedTuple):
    """Quantiles, as places between the nine points that are the knots and the median, lowest first."""

    below: Ints
    share: Floats


def points_at(scores: list[float]) -> Points:
    knots = np.r_[-NORMAL[:SIDE][::-1], 0, NORMAL[:SIDE]]
    beyond = np.maximum(np.abs(scores) - knots[-1], 0)
    stretched = scores + np.sign(scores) * _HEAVIER * beyond**2
    below = np.clip(np.searchsorted(knots, stretched) - 1, 0, KNOTS - 1)
    points = Points(below, (stretched - knots[below]) / np.diff(knots)[below])
    points.below.flags.writeable = points.share.flags.writeable = False
    return points


class Quantiles(NamedTuple):
    groups: Records  # (channels, groups of steps)
    between: Records  # (1,) for a group that is not scored
    latest: Floats  # (channels, all groups, KNOTS · WIDTH) distances
    asked: Points  # the interval's ends, and then the quantiles
    widest: Floats  # (KNOTS,) of the channel in hand, so far
    nodes: Points  # none, unless the moments are asked for


def new_quantiles(
    channels: int, groups: Records, level: float, asked: tuple[float, ...], moments: bool
) -> Quantiles:
    lanes, knots = (float, WIDTH), (float, KNOTS * WIDTH)
    steps = records(
        channels * len(groups),
        pace=lanes,
        run=lanes,  # errors that overlap so much as to count as one
        width=lanes,  # the usual distance between the 10% knots, in mean errors
        shape=knots,  # the distances that are expected while the prior rests, in scales
        tracked=knots,  # log₂ of the factors, and the factors once they are smoothed along the steps
        factor=knots,
        lean=lanes,  # the recent mean of the skew
        sums=(float, 6 * WIDTH),  # of the regression for the mean
    ).reshape(channels, -1)
    overlap = steps_ahead(groups) * groups["share"][:, None]
    steps["pace"], steps["run"] = _PACE / overlap**_OVERLAP, (1 + overlap) / 2
    steps["width"] = 1
    steps["shape"] = np.repeat(NORMAL * math.sqrt(math.pi / 2), WIDTH)
    scores = [NormalDist().inv_cdf(p) for p in ((1 - level) / 2, (1 + level) / 2, *asked)]
    between, latest = zeros((1,), steps.dtype), zeros((channels, groups["span"].sum(), KNOTS * WIDTH))
    nodes = points_at(NODES.tolist() if moments else [])
    return Quantiles(steps, between, latest, points_at(scores), np.zeros(KNOTS), nodes)


@inlined
def score(
    group: Record, record: Record, entry: Record, miss: Lanes, known: Lanes, usual: Lanes, sure: float
) -> None:
    """`record` is the mix's for these steps, and `usual` their mean error.

    As far as the expected shape is `sure`, the factors move slowly.
    """
    width = load(entry.offsets, WIDTH) + load(entry.offsets, (SIDE + 1) * WIDTH)
    width = width / (load(group.factor, WIDTH) * usual)
    store(
        group.width, 0, load(group.width, 0) + known * (min(width, 20.0) - load(group.width, 0)) * (1 / 256)
    )
    # A channel that has never moved says nothing of how it will.
    pace = load(group.pace, 0) * (1 - _SURE * sure) * known * exceeds(usual, 1e-150)
    weight, alone = min(_NARROW * width / (load(group.width, 0) + TINY), 1.0), load(record.alone, 0)
    weight = weight * weight
    # Away from a limit, a narrow band that is missed is no night.
    missed = weight if entry.least > -math.inf or entry.greatest < math.inf else repeat(1.0)
    # The sides share their evidence, which is scarce far ahead. Beside a limit they have nothing in common.
    issued = load(entry.issued, 0)
    lopsided = if_above(
        min(issued - entry.least, entry.greatest - issued), usual, 0.6 / load(group.run, 0), 1.0
    )
    miss = miss * _ROUNDED
    for k in range(SIDE):
        above = missed * exceeds(miss, load(entry.offsets, k * WIDTH)) - weight * TAILS[k]
        below = missed * exceeds(0.0 - miss, load(entry.offsets, (SIDE + k) * WIDTH)) - weight * TAILS[k]
        both, apart = (
            pace * (0.5 * _PACES[k]) * (above + below),
            pace * _PACES[k] * lopsided * (above - below) * 0.5,
        )
        for at, step in ((k, both + apart), (SIDE + k, both - apart)):
            if record.ahead[0] > 2 * WIDTH:  # these steps share their factors
                step = alone * step + (1.0 - alone) * total(load(record.pool, 0) * step)
            # A factor that is far from 1 shows that the expected shape is wrong, so it moves faster.
            tracked = load(group.tracked, at * WIDTH)
            store(
                group.tracked, at * WIDTH, within(tracked + step * (1.0 + min(abs(tracked), 3.0)), -10.0, 6.0)
            )


@inlined
def score_mean(group: Record, entry: Record, miss: Lanes, known: Lanes, usual: Lanes) -> None:
    gain = known / usual
    skew, edge = within(load(entry.skew, 0) * gain, -8.0, 8.0), within(load(entry.edge, 0) * gain, -8.0, 8.0)
    error = within(miss * gain, -50.0, 50.0)
    # The skew is a noisy measure, so its own recent mean is its instrument: that keeps totals unbiased.
    lean = load(group.lean, 0) * known
    store(group.lean, 0, load(group.lean, 0) + known * (skew + TINY - lean) * (1 / 32))
    for k, product in enumerate(
        (lean * skew, lean * edge, edge * skew, edge * edge, lean * error, edge * error)
    ):
        store(group.sums, k * WIDTH, load(group.sums, k * WIDTH) * (1 - 1 / _MEAN_MEMORY) + (product + TINY))


@kernel
def settle(groups: Records, records: Records) -> None:
    """Smooth a channel's factors along the steps. `records` are the mix's groups."""
    for k in range(KNOTS):
        carry = 0.0
        for g in range(len(groups)):
            tracked, carry = smooth(records[g], load(groups[g].tracked, k * WIDTH), carry)
            store(groups[g].factor, k * WIDTH, exp2(tracked))


@kernel
def bridge_groups(quantiles: Quantiles, c: int, g: int, share: Lanes) -> None:
    """Fill `between`, for steps that lie that share of the way to group g from the one before."""
    group, before, after = quantiles.between[0], quantiles.groups[c, g - 1], quantiles.groups[c, g]
    for at in range(0, KNOTS * WIDTH, WIDTH):
        store(group.factor, at, bridge(before.factor, after.factor, at, share))
        store(group.shape, at, bridge(before.shape, after.shape, at, share))
    store(group.run, 0, bridge(before.run, after.run, 0, share))
    for at in range(0, len(group.sums) if len(quantiles.nodes.below) else 0, WIDTH):
        store(group.sums, at, bridge(before.sums, after.sums, at, share))


@inlined
def calibrate(
    group: Record, entry: Record, widest: Lanes, clear: tuple[Lanes, Lanes], latest: Floats, filled: bool
) -> None:
    """Turn the expected distances in `entry.offsets` into calibrated ones, which never cross.

    None is further than if the standard deviation were `widest`. `clear` is the room above and below the
    median that is likely to be used, and what reaches beyond is cut short. A `filled` value is no news, so it
    brings none nearer.
    """
    inner = repeat(0.0)
    for k in range(KNOTS):
        offset = min(load(entry.offsets, k * WIDTH) * load(group.factor, k * WIDTH), NORMAL[k] * widest)
        offset = min(offset, max(clear[0] if k < SIDE else clear[1], _CUT_SHORT[k] * offset))
        inner = max(offset, inner if k % SIDE else repeat(0.0))
        if filled:
            inner = max(inner, load(latest, k * WIDTH))
        store(latest, k * WIDTH, inner)
        store(entry.offsets, k * WIDTH, inner)


@inlined
def hold_open(entry: Record, widest: Floats, offsets: Floats) -> None:
    """Write the entry's offsets, each nearly as wide as the `widest` of its knot at any nearer step."""
    for k in range(KNOTS):
        for at in range(k * WIDTH, (k + 1) * WIDTH):
            widest[k] = max(widest[k], entry.offsets[at])
            offsets[at] = max(entry.offsets[at], _HELD_OPEN * widest[k])


@inlined
def lay_out(offsets: Floats, median: Lanes, other: Lanes, points: Floats) -> None:
    """Write the nine points. The outer three on one side also cover an outcome that is `other` away."""
    store(points, SIDE * WIDTH, median)
    for k in range(SIDE):
        above, below = (max(other, 0.0), max(0.0 - other, 0.0)) if k else (repeat(0.0), repeat(0.0))
        store(points, (SIDE + 1 + k) * WIDTH, median + (load(offsets, k * WIDTH) + above))
        store(points, (SIDE - 1 - k) * WIDTH, median - (load(offsets, (SIDE + k) * WIDTH) + below))


@inlined
def interpolate(points: Floats, at: Points, index: int) -> Lanes:
    low, high, share = (
        load(points, at.below[index] * WIDTH),
        load(points, (at.below[index] + 1) * WIDTH),
        at.share[index],
    )
    # Rounding must not carry a quantile past the point beside it.
    return high + (share - 1) * (high - low) if share >= 1 else min(low + share * (high - low), high)


@inlined
def departure(group: Record, entry: Record, skew: Lanes, edge: Lanes, spread: Lanes) -> Lanes:
    """How far the mean lies from the median. Its two parts are kept in the entry, to be scored."""
    skew = with_sign(max(abs(skew) - _SYMMETRIC * spread, 0.0), skew)
    store(entry.skew, 0, skew)
    store(entry.edge, 0, edge)
    run, sums = load(group.run, 0), group.sums
    a, d = max(load(sums, 0), 0.0) + _SKEW_PRIOR * run, load(sums, 3 * WIDTH) + _EDGE_PRIOR * run
    b, c = load(sums, WIDTH), load(sums, 2 * WIDTH)
    p, q = load(sums, 4 * WIDTH) + _BELIEVED * _SKEW_PRIOR * run, load(sums, 5 * WIDTH)
    gain = 1.0 / max(a * d - b * c, 0.01 * a * d)
    return within((d * p - b * q) * gain, 0.0, 3.0) * skew + within((a * q - c * p) * gain, 0.0, 2.0) * edge
