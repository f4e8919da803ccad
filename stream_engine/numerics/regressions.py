"""Eight small ridge regressions side by side, one in each lane, for eight steps spread over a horizon.

Coefficients change slowly with the step ahead, so those between are interpolated, and a long horizon costs
no more to learn than a short one. A system is the upper triangle of [X | y]ᵀ[X | y], row by row, in lanes.
"""

import functools
from typing import NamedTuple

import numpy as np

from .arrays import Floats, Ints, zeros
from .compile import inlined, kernel
from .simd import WIDTH, Lanes, exceeds, load, on_stack, repeat, store
from .vectors import TINY, padded

MOST_FEATURES = 19
ROW = MOST_FEATURES + 1
_TRIANGLE = ROW * (ROW + 1) // 2


class Knots(NamedTuple):
    steps: Ints  # (WIDTH,) that have a regression: 1, 2, and then in about equal ratios up to the horizon
    ahead: Floats  # the same
    shares: Floats  # (WIDTH, padded horizon) of each knot in each step


@functools.lru_cache(maxsize=32)
def knots_for(horizon: int) -> Knots:
    steps = [1]
    for left in range(WIDTH - 1, 0, -1):
        steps.append(max(steps[-1] + 1, round(steps[-1] * (horizon / steps[-1]) ** (1 / left))))
    shares = zeros((WIDTH, padded(horizon)))
    shares[:] = [np.interp(np.log1p(np.arange(padded(horizon))), np.log(steps), row) for row in np.eye(WIDTH)]
    knots = Knots(np.array(steps), np.array(steps, float), shares)
    for array in knots:
        array.flags.writeable = False
    return knots


def system_size(features: int) -> int:
    return (features + 1) * (features + 2) // 2 * WIDTH


@inlined
def cell(features: int, i: int, j: int) -> int:
    """Where the sum of column i times column j is, for i ≤ j."""
    return (i * (2 * features + 1 - i) // 2 + j) * WIDTH


@kernel
def add_row(system: Floats, row: Floats, features: int, weight: Lanes, keep: float) -> None:
    """Shrink the system by `keep`, and add a row of the features and then the target."""
    at = 0
    for i in range(features + 1):
        weighted = weight * load(row, i * WIDTH)
        for j in range(i, features + 1):
            store(system, at, keep * load(system, at) + (weighted * load(row, j * WIDTH) + TINY))
            at += WIDTH


@kernel
def solve(system: Floats, features: int, coefficients: Floats) -> None:
    """At first `coefficients` holds each feature's ridge, as a share of its own sum of squares.

    A feature that adds nothing gets no coefficient.
    """
    work = on_stack(_TRIANGLE)
    for at in range(0, cell(features, features, features), WIDTH):
        store(work, at, load(system, at))
    for i in range(features):
        row, size = cell(features, i, 0), load(system, cell(features, i, i))
        pivot = load(work, row + i * WIDTH) + load(coefficients, i * WIDTH) * size
        inverse = exceeds(pivot, 1e-12 * size + 1e6 * TINY) / max(pivot, TINY)
        for j in range(i + 1, features):
            factor, other = load(work, row + j * WIDTH) * inverse, cell(features, j, 0)
            for k in range(j * WIDTH, (features + 1) * WIDTH, WIDTH):
                store(work, other + k, load(work, other + k) - factor * load(work, row + k))
        store(work, row + i * WIDTH, inverse)
    for i in range(features - 1, -1, -1):
        row = cell(features, i, 0)
        rest = load(work, row + features * WIDTH)
        for j in range(i + 1, features):
            rest = rest - load(work, row + j * WIDTH) * load(coefficients, j * WIDTH)
        store(coefficients, i * WIDTH, rest * load(work, row + i * WIDTH))


@inlined
def predict(coefficients: Floats, row: Floats, features: int) -> Lanes:
    whole = repeat(0.0)
    for at in range(0, features * WIDTH, WIDTH):
        whole = whole + load(coefficients, at) * load(row, at)
    return whole


@inlined
def between(knots: Knots, values: Floats, at: int, first: int) -> Lanes:
    """What is known at the knots, as the lanes `values[at:]`, at the group of steps from `first`."""
    whole = repeat(0.0)
    for k in range(WIDTH):
        whole = whole + values[at + k] * load(knots.shares, k * knots.shares.shape[1] + first)
    return whole
