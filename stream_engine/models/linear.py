"""Direct linear readouts: one for each step ahead, so none can diverge.

All steps share one Gram matrix and one Cholesky factor. A channel has a readout on its own past, and may have
a joint one that adds nonlinear units and the channels that lead it. They are learnt apart, so that a change
of partners leaves the first as it would be with none.
"""

import math
from typing import NamedTuple

import numpy as np

from ..numerics.arrays import Floats, Ints, Record, Records, records, zeros
from ..numerics.cholesky import accumulate, factorise, substitute
from ..numerics.jit import allocating, inlined, kernel
from ..numerics.lanes import WIDTH, repeat, store
from ..numerics.vectors import TINY, add_product, copy, fill, mean_abs, padded, scale, scratch
from . import history as window
from .features import OWN, PER_RELATED, STEPS, write_own, write_related
from .history import History
from .units import Units, state_at

BLOCK = 64  # rows learnt at once
_FEWEST_ROWS = 12


class Linear(NamedTuple):
    system: Floats  # (channels, features, features + steps) [XᵀX | XᵀY]; steps is the horizon, padded
    coefficients: Floats  # (channels, features, steps)
    related: Ints  # (channels, slots, 2) each leading channel, and its lead
    fit: Records  # (channels,)
    features: Floats  # (features,) of the newest tick
    horizon: int
    units: Units
    shared: int  # features before the related channels'


def new_linear(channels: int, horizon: int, slots: int, units: Units) -> Linear:
    count = units.states.shape[1]
    shared = OWN + (padded(count + 1) if count else 0)
    size = shared + slots * PER_RELATED
    fit = records(
        channels,
        related=int,  # slots in use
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
    return Linear(
        zeros((channels, size, size + padded(horizon))),
        zeros((channels, size, padded(horizon))),
        np.zeros((channels, slots, 2), np.int64),
        fit,
        zeros((size,)),
        horizon,
        units,
        shared,
    )


@inlined
def count_features(linear: Linear, c: int) -> int:
    return int(linear.shared + linear.fit[c].related * PER_RELATED)


@inlined
def gather(linear: Linear, history: History, c: int, age: int, features: Floats) -> None:
    """All of a channel's features as of `age` ticks ago."""
    write_own(history, c, (age,), (1.0,), features)
    if linear.shared > OWN:
        state = state_at(linear.units, history, age)
        copy(features[OWN : OWN + len(state)], state)
        fill(features[OWN + len(state) : linear.shared], 0.0)
        features[linear.shared - 1] = 1.0
    for slot in range(linear.fit[c].related):
        other, lead = linear.related[c, slot, 0], linear.related[c, slot, 1]
        write_related(history, other, age, lead, features[linear.shared + slot * PER_RELATED :])


@inlined
def apply(coefficients: Floats, features: Floats, origin: float, path: Floats) -> None:
    """path = origin + features @ coefficients."""
    for step in range(0, len(path), WIDTH):
        store(path, step, repeat(origin))
    add_product(path, 1.0, features, coefficients, 0)


@inlined
def forecast(linear: Linear, history: History, c: int, path: Floats) -> None:
    if history.clock[0].ticks >= linear.fit[c].due:
        learn(linear, history, c)
    gather(linear, history, c, 0, linear.features)
    features = linear.features[: count_features(linear, c)]
    apply(linear.coefficients[c], features, window.past(history, c)[0], path)


@kernel
def restart(linear: Linear, own: Linear, history: History, c: int) -> None:
    """Forget what was learnt, and learn again from what is usable of the window."""
    fit, coefficients, ticks = linear.fit[c], linear.coefficients[c], history.clock[0].ticks
    fit.rows = 0.0
    # Until then, it stands on the features whose meaning cannot have changed.
    for feature in range(len(coefficients)):
        if feature < OWN:
            copy(coefficients[feature], own.coefficients[c, feature])
        else:
            fill(coefficients[feature], 0.0)
    fit.learnt = ticks - min(window.usable_ticks(history, c), history.window // 2)
    fit.due = ticks


@allocating
def learn(linear: Linear, history: History, c: int) -> None:
    """Take in the rows whose targets are now all known, and solve again."""
    fit, system, ticks, horizon = linear.fit[c], linear.system[c], history.clock[0].ticks, linear.horizon
    size = count_features(linear, c)
    fit.learnt = max(fit.learnt, ticks - max(history.window, horizon + BLOCK))
    block = scratch(BLOCK, system.shape[1])
    while fit.learnt < ticks - horizon:
        count = min(BLOCK, ticks - horizon - fit.learnt)
        rows = _load(linear, history, c, ticks - fit.learnt - 1, count, block)
        if rows:
            keep = math.exp(-2 * rows / history.window) if fit.rows else 0.0
            accumulate(system, block[:rows], size, keep)
            fit.rows = keep * fit.rows + rows
            fade = math.exp(-rows / fit.rows)
            fit.unexplained, fit.total = fade * fit.unexplained, fade * fit.total
        fit.learnt += count
    # A solution costs the cube of the size, so larger readouts are solved less often.
    fit.due = ticks + min(BLOCK, max(8, int(fit.rows) // 4)) * max(1, size // 32 - 1)
    if fit.rows < _FEWEST_ROWS or not fit.moved:
        return
    fit.moved = False

    # The ridge fades as rows gather and as the signal proves clean, so it never blurs an exact law.
    noise = min(fit.unexplained / (fit.total + TINY), 1.0)
    factor = scratch(size, size + linear.coefficients.shape[2])
    factorise(system, 1e-11 + noise * (3 + 20 * size / fit.rows) / fit.rows, factor)
    substitute(factor, linear.coefficients[c, :size])


@kernel
def _load(linear: Linear, history: History, c: int, age: int, count: int, block: Floats) -> int:
    """Fill the block with weighted rows of [X | Y], from `age` ticks ago onwards. Returns how many."""
    fit, horizon, size, rows = linear.fit[c], linear.horizon, count_features(linear, c), 0
    values, observed = window.past(history, c), window.past_observed(history, c)
    for origin in range(age, age - count, -1):
        # What stands in for a missing origin may have been mended with what followed it.
        if not observed[np.uint64(origin)]:
            continue
        row = block[rows]
        targets = row[len(linear.features) :]
        gather(linear, history, c, origin, row)
        apply(linear.coefficients[c], row[:size], 0.0, targets)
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
