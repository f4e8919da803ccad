"""The steps of `kalman.py` for a number of states that is not known when compiling, eight states at a time.

Those loops are fast only when unrolled. Here a matrix is held by columns, each padded with zeros to whole
lanes, so that every inner loop is one instruction. Factors are (n + 1, padded): the columns of U with its
diagonal of ones, and then D.
"""

import numpy as np

from .arrays import Floats, zeros
from .compile import inlined, kernel
from .simd import WIDTH, load, repeat, store, total


def new_columns(count: int, n: int) -> Floats:
    return zeros((count, -(-n // WIDTH) * WIDTH))


@inlined
def _at(matrix: Floats, column: int, row: int) -> float:
    return matrix[np.uint64(column), np.uint64(row)]  # type: ignore[no-any-return]


@kernel
def factorise(matrix: Floats, factors: Floats) -> None:
    """U D Uᵀ of a positive semidefinite matrix."""
    n = len(matrix)
    for j in range(n - 1, -1, -1):
        for i in range(j, -1, -1):
            rest = matrix[i, j]
            for k in range(j + 1, n):
                rest -= factors[k, i] * factors[n, k] * factors[k, j]
            if i == j:
                factors[j, j], factors[n, j] = 1.0, rest if rest > 1e-14 * matrix[j, j] else 0.0
            else:
                factors[j, i] = rest / factors[n, j] if factors[n, j] > 0 else 0.0


def unfactored(factors: Floats) -> Floats:
    n = len(factors) - 1
    return factors[:n, :n].T * factors[n, :n] @ factors[:n, :n]


@inlined
def _combine(target: Floats, place: int, columns: Floats, weights: Floats, which: int, count: int) -> None:
    """Column `place` of `target` is the first `count` columns, weighed by column `which` of `weights`."""
    size = columns.shape[1]
    for first in range(0, size, WIDTH):
        sums = repeat(0.0)
        for k in range(count):
            sums = sums + _at(weights, which, k) * load(columns, k * size + first)
        store(target, place * size + first, sums)


@inlined
def predict_mean(mean: Floats, transition: Floats, work: Floats) -> None:
    """`mean` is one column."""
    _combine(work, 0, transition, mean, 0, len(transition))
    for first in range(0, mean.shape[1], WIDTH):
        store(mean, first, load(work, first))


@inlined
def predict_covariance(factors: Floats, transition: Floats, process: Floats, work: Floats) -> None:
    """Thornton's weighted Gram-Schmidt on the rows of [A U | U_Q], in the 2n + 1 columns of `work`."""
    n, size = transition.shape
    for k in range(n):
        _combine(work, k, transition, factors, k, k + 1)
    for first in range(0, n * size, WIDTH):
        store(work, n * size + first, load(process, first))
    for first in range(0, size, WIDTH):
        store(work, 2 * n * size + first, load(factors, n * size + first))

    # Row j is zero in the columns of U_Q before its own, and the rows below it are finished with.
    for j in range(n - 1, -1, -1):
        for first in range(0, j + 1, WIDTH):
            moved = added = repeat(0.0)
            for k in range(n):
                moved = moved + _at(work, 2 * n, k) * _at(work, k, j) * load(work, k * size + first)
            for k in range(j, n):
                added = added + _at(process, n, k) * _at(work, n + k, j) * load(work, (n + k) * size + first)
            store(factors, j * size + first, moved + added)
        factors[n, j] = variance = _at(factors, j, j)
        for first in range(0, j + 1, WIDTH):  # in this order, row j itself is the last to change
            shares = load(factors, j * size + first) / variance if variance > 0 else repeat(0.0)
            store(factors, j * size + first, shares)
            for k in range(n):
                store(work, k * size + first, load(work, k * size + first) - _at(work, k, j) * shares)
            for k in range(n + j, 2 * n):
                store(work, k * size + first, load(work, k * size + first) - _at(work, k, j) * shares)
        if not variance > 0:
            factors[j, j] = 1.0


@inlined
def _dot(a: Floats, column: int, b: Floats, other: int) -> float:
    size, sums = a.shape[1], repeat(0.0)
    for first in range(0, size, WIDTH):
        sums = sums + load(a, column * size + first) * load(b, other * size + first)
    return total(sums)  # type: ignore[no-any-return]


@inlined
def correct_covariance(
    factors: Floats, rows: Floats, gains: Floats, i: int, noise: float, work: Floats
) -> float:
    """Bierman's update for a measurement by row i. Returns the innovation's variance; gain i becomes P c."""
    n, size, variance = len(factors) - 1, factors.shape[1], noise
    for j in range(n):
        seen = _dot(factors, j, rows, i)
        work[0, j] = weighed = _at(factors, n, j) * seen
        work[1, j] = seen / variance
        before, variance = variance, variance + seen * weighed
        factors[np.uint64(n), j] *= before / variance
    for first in range(0, size, WIDTH):
        gain = repeat(0.0)
        for j in range(first, n):
            column = load(factors, j * size + first)
            store(factors, j * size + first, column - gain * _at(work, 1, j))
            gain = gain + column * _at(work, 0, j)
        store(gains, i * size + first, gain)
    return variance


@inlined
def correct_mean(mean: Floats, rows: Floats, gains: Floats, i: int, variance: float, value: float) -> float:
    """Move the mean along gain i toward a measurement by row i. Returns the innovation."""
    size, innovation = mean.shape[1], value - _dot(mean, 0, rows, i)
    for first in range(0, size, WIDTH):
        store(mean, first, load(mean, first) + load(gains, i * size + first) / variance * innovation)
    return innovation
