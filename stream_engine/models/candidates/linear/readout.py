"""Direct linear readouts: one for each step ahead, so that errors do not compound.

All steps share one Gram matrix and one Cholesky factor. A channel has a readout on its own past, and may have
a joint one that adds nonlinear units and the channels that lead it. They are learnt apart, so that a change
of leaders leaves the first as it would be with none. The first reaches 48 steps, and is then applied to its
own forecast, so a long horizon costs it no more to learn.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ....numerics.arrays import Floats, Ints, Record, Records, records, zeros
from ....numerics.cholesky import accumulate, factorise, substitute
from ....numerics.compile import allocating, inlined, kernel
from ....numerics.simd import WIDTH, load, one_later, repeat, store, total
from ....numerics.vectors import TINY, add_product, copy, fill, mean_abs, padded, scale, scratch
from ...window.history import (
    LONGEST_MEAN,
    History,
    mean_offset,
    past,
    past_observed,
    usable_ticks,
)
from .units import Units, state_at

BLOCK = 64  # rows learnt at once
_FEWEST_ROWS = 12
_NOISY = 0.1  # share of the changes that is not explained
# The ridge is noise · (_RIDGE + _RIDGE_PER_FEATURE · features / rows) / rows, times each feature's size.
# The first is a prior worth that many rows. The second holds back a readout with few rows for its features.
_RIDGE, _RIDGE_PER_FEATURE = 3, 20

# Features are differences, so an offset changes none of them.
# Both counts of features are whole strips of the matrix products.
STEPS = 44
_MEANS = (48, 96, 192, LONGEST_MEAN)
OWN = STEPS + len(_MEANS)
DIRECT = 48  # steps; more than `STEPS`

LEADER_STEPS = 14
_LEADER_MEANS = (48, 192)
PER_LEADER = LEADER_STEPS + len(_LEADER_MEANS)


class Readout(NamedTuple):
    system: Floats  # (channels, features, features + steps) [XᵀX | XᵀY]; steps is the horizon, padded
    coefficients: Floats  # (channels, features, steps)
    leaders: Ints  # (channels, slots, 3) each leading column; the first lag that is used; its lead
    fit: Records  # (channels,)
    features: Floats  # (features,) of the newest tick
    horizon: int
    units: Units
    shared: int  # features before the leaders'


def new_readout(channels: int, horizon: int, slots: int, units: Units) -> Readout:
    count = units.states.shape[1]
    shared = OWN + (padded(count + 1) if count else 0)
    size = shared + slots * PER_LEADER
    fit = records(
        channels,
        leaders=int,  # slots in use
        learnt=int,  # the tick up to which rows have been learnt
        due=int,
        moved=bool,  # whether a row since the last solution had anything to forecast
        review=int,  # when to look for leading channels
        reviews=int,
        rows=float,  # their count, with forgetting
        size=float,  # a row's usual size
        miss=float,  # a row's usual error
        unexplained=float,  # weighted squares of the one-step errors
        total=float,  # and of the one-step changes
    )
    return Readout(
        zeros((channels, size, size + padded(horizon))),
        zeros((channels, size, padded(horizon))),
        np.zeros((channels, slots, 3), np.int64),
        fit,
        zeros((size,)),
        horizon,
        units,
        shared,
    )


@inlined
def write_own(history: History, c: int, ages: Any, weights: Any, features: Floats) -> None:
    """A weighted sum, over `ages`, of a channel's features as of that many ticks ago.

    They are its latest steps, and how far its longer means lay from its value.
    """
    values, sums = past(history, c), history.sums[c, history.clock[0].head :]
    older = repeat(0.0)
    for k in range(OWN - WIDTH, -1, -WIDTH):
        blended = repeat(0.0)
        for i in range(len(ages)):
            blended = blended + weights[i] * (load(values, ages[i] + k) - values[np.uint64(ages[i])])
        store(features, k, blended - one_later(blended, older))
        older = blended
    level = a = b = d = e = 0.0
    for i in range(len(ages)):
        weight, at = weights[i], np.uint64(ages[i])
        level += weight * (values[at] - history.extent[c].base)
        a += weight * (sums[at] - sums[at + np.uint64(_MEANS[0])])
        b += weight * (sums[at] - sums[at + np.uint64(_MEANS[1])])
        d += weight * (sums[at] - sums[at + np.uint64(_MEANS[2])])
        e += weight * (sums[at] - sums[at + np.uint64(_MEANS[3])])
    features[STEPS], features[STEPS + 1] = a * (1 / _MEANS[0]) - level, b * (1 / _MEANS[1]) - level
    features[STEPS + 2], features[STEPS + 3] = d * (1 / _MEANS[2]) - level, e * (1 / _MEANS[3]) - level


@inlined
def write_leader(history: History, c: int, age: int, lead: int, features: Floats) -> None:
    """The same, in brief, for a channel that runs `lead` ticks ahead of the one being forecast."""
    values = past(history, c)[age + lead :]
    for k in range(LEADER_STEPS):
        features[k] = values[k] - values[k + 1]
    for k in range(len(_LEADER_MEANS)):
        features[LEADER_STEPS + k] = mean_offset(history, c, age, _LEADER_MEANS[k])


@inlined
def count_features(readout: Readout, c: int) -> int:
    return int(readout.shared + readout.fit[c].leaders * PER_LEADER)


@inlined
def gather(readout: Readout, history: History, c: int, age: int, features: Floats) -> None:
    """All of a channel's features as of `age` ticks ago."""
    write_own(history, c, (age,), (1.0,), features)
    if readout.shared > OWN:
        state = state_at(readout.units, history, age)
        copy(features[OWN : OWN + len(state)], state)
        fill(features[OWN + len(state) : readout.shared], 0.0)
        features[readout.shared - 1] = 1.0
    for slot in range(readout.fit[c].leaders):
        other, lead = readout.leaders[c, slot, 0], readout.leaders[c, slot, 1]
        write_leader(history, other, age, lead, features[readout.shared + slot * PER_LEADER :])


@inlined
def apply(coefficients: Floats, features: Floats, origin: float, path: Floats) -> None:
    """path = origin + features @ coefficients."""
    for step in range(0, len(path), WIDTH):
        store(path, step, repeat(origin))
    add_product(path, 1.0, features, coefficients, 0)


@inlined
def forecast(readout: Readout, history: History, c: int, path: Floats) -> None:
    if history.clock[0].ticks >= readout.fit[c].due:
        learn(readout, history, c)
    gather(readout, history, c, 0, readout.features)
    features = readout.features[: count_features(readout, c)]
    apply(readout.coefficients[c], features, past(history, c)[0], path)


@kernel
def extend(
    coefficients: Floats, history: History, c: int, lags: Any, origin: float, features: Floats, path: Floats
) -> None:
    """Continue a forecast from its `DIRECT` steps, as if they had come true.

    It was made from `origin`, on the past that `write_own` blends from the ages and weights in `lags`.
    """
    ages, weights = lags
    for done in range(DIRECT, len(path), DIRECT):
        last = path[done - 1]
        for k in range(STEPS):
            features[k] = path[np.uint64(done - 1 - k)] - path[np.uint64(done - 2 - k)]
        for k, length in enumerate(_MEANS):
            gained, older, before = repeat(0.0), length - done, 0.0
            for step in range(max(-older, 0), done, WIDTH):
                gained = gained + (load(path, step) - origin)
            for i in range(len(ages) if older > 0 else 0):
                before += weights[i] * older * mean_offset(history, c, ages[i], older)
            features[STEPS + k] = (total(gained) + before) / length - (last - origin)
        apply(coefficients, features, last, path[done : done + DIRECT])


@kernel
def restart(readout: Readout, own: Readout, history: History, c: int) -> None:
    """Forget what was learnt, and learn again from what is usable of the window."""
    fit, coefficients, ticks = readout.fit[c], readout.coefficients[c], history.clock[0].ticks
    fit.rows = 0.0
    # Until then, it stands on the features whose meaning cannot have changed.
    for feature in range(len(coefficients)):
        kept = own.coefficients.shape[2] * (feature < OWN)
        copy(coefficients[feature, :kept], own.coefficients[c, min(feature, OWN - 1)])
        fill(coefficients[feature, kept:], 0.0)
    fit.learnt = ticks - min(usable_ticks(history, c), history.window // 2)
    fit.due = ticks


@allocating
def learn(readout: Readout, history: History, c: int) -> None:
    """Take in the rows whose targets are now all known, and solve again."""
    fit, system, ticks, horizon = readout.fit[c], readout.system[c], history.clock[0].ticks, readout.horizon
    size = count_features(readout, c)
    fit.learnt = max(fit.learnt, ticks - max(history.window, horizon + BLOCK))
    block = scratch(BLOCK, system.shape[1])
    while fit.learnt < ticks - horizon:
        count = min(BLOCK, ticks - horizon - fit.learnt)
        rows = _load(readout, history, c, ticks - fit.learnt - 1, count, block)
        if rows:
            keep = math.exp(-2 * rows / history.window) if fit.rows else 0.0
            accumulate(system, block[:rows], size, keep)
            fit.rows = keep * fit.rows + rows
            fade = math.exp(-rows / fit.rows)
            fit.unexplained, fit.total = fade * fit.unexplained, fade * fit.total
        fit.learnt += count
    # A solution costs the cube of the size, so larger readouts are solved less often, as are settled ones.
    noise = min(fit.unexplained / (fit.total + TINY), 1.0)
    settled = fit.rows > 8 * BLOCK and noise > _NOISY
    fit.due = ticks + min(BLOCK, max(8, int(fit.rows) // 4)) * max(1 + settled, size // 32 - 1)
    if fit.rows < _FEWEST_ROWS or not fit.moved:
        return
    fit.moved = False

    # The ridge fades as rows gather and as the signal proves clean, so it never blurs an exact law.
    factor = scratch(size, size + readout.coefficients.shape[2])
    factorise(system, 1e-11 + noise * (_RIDGE + _RIDGE_PER_FEATURE * size / fit.rows) / fit.rows, factor)
    substitute(factor, readout.coefficients[c, :size])


@kernel
def _load(readout: Readout, history: History, c: int, age: int, count: int, block: Floats) -> int:
    """Fill the block with weighted rows of [X | Y], from `age` ticks ago onwards. Returns how many."""
    fit, horizon, size, rows = readout.fit[c], readout.horizon, count_features(readout, c), 0
    values, observed = past(history, c), past_observed(history, c)
    for origin in range(age, age - count, -1):
        # What stands in for a missing origin may have been mended with what followed it.
        if not observed[np.uint64(origin)]:
            continue
        row = block[rows]
        targets = row[len(readout.features) :]
        gather(readout, history, c, origin, row)
        apply(readout.coefficients[c], row[:size], 0.0, targets)
        known, miss, travel, expected = 0, 0.0, 0.0, targets[0]
        for step in range(horizon):
            change = values[np.uint64(origin - 1 - step)] - values[np.uint64(origin)]
            if observed[np.uint64(origin - 1 - step)]:
                known, miss, travel = known + 1, miss + abs(change - targets[step]), travel + abs(change)
            targets[step] = change
        if known:
            weight = _weigh(fit, fit.rows + rows, mean_abs(row[:STEPS]) + travel / known, miss / known)
            fit.unexplained += (weight * (targets[0] - expected)) ** 2
            fit.moved |= travel > 0
            fit.total += (weight * targets[0]) ** 2
            scale(row[:size], weight)
            scale(targets, weight)
            rows += 1
    return rows


@inlined
def _weigh(fit: Record, rows: float, size: float, miss: float) -> float:
    """The root of a row's weight. No row can dominate, and large errors count as under absolute loss."""
    if size > 0:
        rate = 1 / min(rows + 1, 256)
        fit.size += rate * (size - fit.size) if fit.size else size
        fit.miss += rate * (miss - fit.miss)
    if fit.size < 1e-120:
        return 0.0
    return math.sqrt((fit.miss + TINY) / (max(2 * miss, fit.miss) + TINY)) / max(fit.size, size / 4)
