"""The Lanczos oracle for the perturbed leader: the best vector in the span of the power oracle's steps."""

import math
from typing import NamedTuple

import numpy as np

from .arrays import Floats
from .compile import kernel
from .eigen import Leader, deflate, multiply, rounding
from .vectors import TINY, add_scaled, copy, dot, fill, scale


class Krylov(NamedTuple):
    basis: Floats  # (count + steps, size) the vectors already found, then the Lanczos vectors
    diagonal: Floats  # (steps,) of the matrix in that basis, which is tridiagonal
    beside: Floats  # (steps,) entry j joins j - 1 and j
    pivots: Floats
    weights: Floats


def new_krylov(size: int, count: int, steps: int) -> Krylov:
    return Krylov(np.zeros((count + steps, size)), *np.zeros((4, steps)))


@kernel
def follow(leader: Leader, krylov: Krylov) -> None:
    """Move the vectors toward the perturbed leaders, with deflation. Each keeps its sign."""
    basis, image, least = krylov.basis, leader.work, rounding(leader)
    for k in range(len(leader.vectors)):
        vector = leader.vectors[k]
        copy(basis[k], vector)
        _orthonormalise(basis, k)
        steps = 0
        while True:
            multiply(leader, basis[k + steps], image)
            krylov.diagonal[steps] = dot(image, basis[k + steps])
            steps += 1
            if steps == min(len(krylov.diagonal), len(image) - k):
                break
            copy(basis[k + steps], image)
            krylov.beside[steps] = _orthonormalise(basis, k + steps)
            if krylov.beside[steps] <= least:
                break
        _leading_weights(krylov, steps)
        fill(vector, 0.0)
        for j in range(steps):
            add_scaled(vector, krylov.weights[j], basis[k + j])
        copy(basis[k], vector)


@kernel
def _orthonormalise(basis: Floats, row: int) -> float:
    # When little is left after one pass, that little is not yet orthogonal.
    return deflate(basis[row], basis[:row]) * deflate(basis[row], basis[:row])


@kernel
def _is_above(krylov: Krylov, steps: int, shift: float) -> bool:
    """Whether `shift` exceeds every eigenvalue of the tridiagonal T. If so, shift - T is left factored."""
    for j in range(steps):
        krylov.pivots[j] = shift - krylov.diagonal[j]
        if j:
            krylov.pivots[j] -= krylov.beside[j] ** 2 / krylov.pivots[j - 1]
        if krylov.pivots[j] <= 0:
            return False
    return True


@kernel
def _leading_weights(krylov: Krylov, steps: int) -> None:
    """The leading eigenvector of T: bisect for its eigenvalue, then iterate with the inverse of shift - T.

    That inverse has no negative entry, so the weight of the last round's vector stays positive.
    """
    weights, beside, pivots = krylov.weights[:steps], krylov.beside, krylov.pivots
    bound = TINY
    for j in range(steps):
        bound = max(bound, abs(krylov.diagonal[j]) + beside[j])
    low, high = 0.0, 3 * bound
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (low, middle) if _is_above(krylov, steps, middle) else (middle, high)
    _is_above(krylov, steps, high)

    fill(weights, 1.0)
    for _ in range(3):
        scale(weights, bound)
        for j in range(1, steps):
            weights[j] += beside[j] / pivots[j - 1] * weights[j - 1]
        weights[steps - 1] /= pivots[steps - 1]
        for j in range(steps - 2, -1, -1):
            weights[j] = (weights[j] + beside[j + 1] * weights[j + 1]) / pivots[j]
        scale(weights, 1 / math.sqrt(dot(weights, weights)))
