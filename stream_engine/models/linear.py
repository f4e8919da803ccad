"""Direct linear readouts: one for each step ahead, so none can diverge.

All steps share one Gram matrix and one Cholesky factor. A channel has two readouts, nested in that
factor: on its own past, and on that together with the channels that lead it.
"""

import math
from typing import NamedTuple

import numpy as np

from ..numerics.arrays import Floats, Ints, Record, Records, records
from ..numerics.cholesky import factorise, substitute
from ..numerics.jit import allocating, inlined, kernel
from ..numerics.vectors import TINY, dot, fill, mean_abs
from . import history as window
from .features import OWN, PER_RELATED, STEPS, add_own, write_related
from .history import History

BLOCK = 64  # rows learnt at once
_FEWEST_ROWS = 12


class Linear(NamedTuple):
    gram: Floats  # (channels, features, features) lower triangle
    moments: Floats  # (channels, horizon, features)
    own: Floats  # (channels, horizon, OWN) coefficients
    joint: Floats  # (channels, horizon, features) coefficients
    related: Ints  # (channels, slots, 2) each leading channel, and its lead
    fit: Records  # (channels,)
    features: Floats  # (features,) of the newest tick


def new_linear(channels: int, horizon: int, slots: int) -> Linear:
    size = OWN + slots * PER_RELATED
    fit = records(
        channels,
        related=int,  # slots in use
        learnt=int,  # the tick up to which rows have been learnt
        due=int,
        review=int,  # when to look for leading channels
        rows=float,  # their count, with forgetting
        size=float,  # a row's usual size
        miss=float,  # a row's usual error
        unexplained=float,  # weighted squares of the one-step errors
        total=float,  # and of the one-step changes
    )
    return Linear(
        np.zeros((channels, size, size)),
        np.zeros((channels, horizon, size)),
        np.zeros((channels, horizon, OWN)),
        np.zeros((channels, horizon, size if slots else 0)),
        np.zeros((channels, slots, 2), np.int64),
        fit,
        np.zeros(size),
    )


@inlined
def gather(linear: Linear, history: History, c: int, age: int, features: Floats) -> None:
    """All of a channel's features as of `age` ticks ago."""
    for k in range(OWN):
        features[k] = 0.0
    add_own(history, c, age, 1.0, features)
    for slot in range(linear.fit[c].related):
        other, lead = linear.related[c, slot, 0], linear.related[c, slot, 1]
        write_related(history, other, age, lead, features[OWN + slot * PER_RELATED :])


@inlined
def apply(coefficients: Floats, features: Floats, origin: float, path: Floats) -> None:
    for step in range(len(path)):
        path[step] = origin + dot(features, coefficients[step])


@kernel
def restart(linear: Linear, history: History, c: int) -> None:
    """Forget what was learnt, and learn again from what is usable of the window."""
    fit, ticks = linear.fit[c], history.clock[0].ticks
    fit.rows = 0.0
    fit.learnt = ticks - min(window.usable_ticks(history), history.window // 2)
    fit.due = ticks


@allocating
def learn(linear: Linear, history: History, c: int) -> None:
    """Take in the rows whose targets are now all known, and solve again."""
    fit, ticks, horizon = linear.fit[c], history.clock[0].ticks, linear.own.shape[1]
    size = OWN + fit.related * PER_RELATED
    fit.learnt = max(fit.learnt, ticks - max(history.window, horizon + BLOCK))
    block, row = np.zeros((size + horizon, BLOCK)), np.zeros(size + horizon)
    while fit.learnt < ticks - horizon:
        count = min(BLOCK, ticks - horizon - fit.learnt)
        rows = _load(linear, history, c, ticks - fit.learnt - 1, count, row, block)
        if rows:
            _accumulate(linear, c, block, rows, history.window / 2)
        fit.learnt += count
    fit.due = ticks + min(BLOCK, max(8, int(fit.rows) // 4))
    if fit.rows < _FEWEST_ROWS:
        return

    # The ridge fades as rows gather and as the signal proves clean, so it never blurs an exact law.
    noise = min(fit.unexplained / (fit.total + TINY), 1.0)
    lower = np.zeros((size, size))
    factorise(linear.gram[c], 1e-11 + noise * (3 + 20 * size / fit.rows) / fit.rows, size, lower)
    for step in range(horizon):
        substitute(lower, linear.moments[c, step], linear.own[c, step])
        if fit.related:
            substitute(lower, linear.moments[c, step], linear.joint[c, step, :size])


@kernel
def _load(linear: Linear, history: History, c: int, age: int, count: int, row: Floats, block: Floats) -> int:
    """Fill the block's columns with weighted rows, from `age` ticks ago onwards. Returns how many."""
    fit, horizon = linear.fit[c], linear.own.shape[1]
    values, observed = window.past(history, c), window.past_observed(history, c)
    features, targets = row[: len(row) - horizon], row[len(row) - horizon :]
    rows = 0
    for origin in range(age, age - count, -1):
        gather(linear, history, c, origin, features)
        apply(linear.own[c], features[:OWN], 0.0, targets)
        known, miss, first_error = 0, 0.0, 0.0
        for step in range(horizon):
            # A missing target keeps the readout's own prediction, which pulls it nowhere.
            if observed[origin - 1 - step]:
                change = values[origin - 1 - step] - values[origin]
                first_error = change - targets[step] if step == 0 else first_error
                known, miss, targets[step] = known + 1, miss + abs(change - targets[step]), change
        if known == 0:
            continue
        weight = _weigh(fit, fit.rows + rows, mean_abs(features[:STEPS]) + mean_abs(targets), miss / known)
        fit.unexplained += (weight * first_error) ** 2
        fit.total += (weight * targets[0]) ** 2
        for k in range(len(row)):
            block[k, rows] = weight * row[k]
        rows += 1
    for k in range(len(row)):
        fill(block[k, rows:], 0.0)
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


@kernel
def _accumulate(linear: Linear, c: int, block: Floats, rows: int, memory: float) -> None:
    fit, gram, moments = linear.fit[c], linear.gram[c], linear.moments[c]
    size = len(block) - len(moments)
    keep = math.exp(-rows / memory) if fit.rows else 0.0
    for i in range(size):
        for j in range(i + 1):
            gram[i, j] = keep * gram[i, j] + dot(block[i, :BLOCK], block[j])
        for step in range(len(moments)):
            moments[step, i] = keep * moments[step, i] + dot(block[i, :BLOCK], block[size + step])
    fit.rows = keep * fit.rows + rows
    fade = math.exp(-rows / min(memory, fit.rows))
    fit.unexplained *= fade
    fit.total *= fade
