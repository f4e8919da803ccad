"""The sparse least-squares solver of Vides et al. (SLRSolver, Algorithm IV.1.1)."""

import numpy as np

from .arrays import Floats, Ints
from .compile import allocating, kernel
from .orthogonal import solve_ridge
from .vectors import add_scaled, dot, fill


@allocating
def solve_sparse(
    system: Floats, singular: Floats, delta: float, rounds: int, epsilon: float, solution: Floats
) -> None:
    """A sparse X with A X ≈ Y, from the output of `diagonalise`. solution: (targets, features).

    Directions with a singular value under `delta` (δ) are dropped. Then, for up to `rounds` (N) rounds,
    coefficients under `epsilon` (ε) are zeroed and the rest are fitted again.
    """
    targets, features = solution.shape
    kept, rank = np.empty(features, np.int64), 0
    largest = 0.0
    for i in range(features):
        largest = max(largest, singular[i])
        if singular[i] > delta:
            kept[rank] = i
            rank += 1
    # A ridge far under δ picks the shortest solution where the support is larger than the rank.
    ridge = max(1e-4 * delta, 1e-15 * largest)
    support = np.empty(features, np.int64)
    for target in range(targets):
        x = solution[target]
        fill(x, 0.0)
        for i in kept[:rank]:
            add_scaled(x, system[i, features + target] / singular[i] ** 2, system[i])
        size = features
        for _ in range(rounds if dot(x, x) > 0 else 0):
            before, size = size, _select(x, epsilon, support)
            if size == before or _refit(system, kept[:rank], support[:size], target, ridge, x) <= delta:
                break


@kernel
def _select(x: Floats, epsilon: float, support: Ints) -> int:
    """List the coefficients above ε, or else the largest one."""
    size = largest = 0
    for j in range(len(x)):
        if abs(x[j]) > abs(x[largest]):
            largest = j
        if abs(x[j]) > epsilon:
            support[size] = j
            size += 1
    if size == 0:
        support[0] = largest
    return max(size, 1)


@allocating
def _refit(system: Floats, kept: Ints, support: Ints, target: int, ridge: float, x: Floats) -> float:
    """Least squares on the support alone. Returns the largest change in a coefficient."""
    size = len(support)
    reduced, solution = np.zeros((len(kept), size + 1)), np.zeros((1, size))
    for i in range(len(kept)):
        for j in range(size):
            reduced[i, j] = system[kept[i], support[j]]
        reduced[i, size] = system[kept[i], len(x) + target]
    solve_ridge(reduced, ridge, solution)
    fitted = solution[0]

    change = 0.0
    for j in range(size):
        x[support[j]] -= fitted[j]
    for j in range(len(x)):
        change = max(change, abs(x[j]))
        x[j] = 0.0
    for j in range(size):
        x[support[j]] = fitted[j]
    return change
