"""Ridge regression from a Gram matrix."""

import math

from .arrays import Floats
from .jit import kernel
from .vectors import dot


@kernel
def factorise(gram: Floats, ridge: float, size: int, lower: Floats) -> None:
    """L Lᵀ = G + ridge · diag(G), on the leading `size` rows. Reads G's lower triangle.

    A ridge in proportion to the diagonal treats features alike whatever their units. The diagonal of
    `lower` holds reciprocals, and a feature that adds nothing gets zero there, and so no coefficient.
    """
    for i in range(size):
        row = lower[i]
        for j in range(i):
            row[j] = (gram[i, j] - dot(row[:j], lower[j])) * lower[j, j]
        pivot = gram[i, i] * (1 + ridge) - dot(row[:i], row)
        row[i] = 1 / math.sqrt(pivot) if pivot > 1e-15 * gram[i, i] else 0.0


@kernel
def substitute(lower: Floats, moments: Floats, solution: Floats) -> None:
    """Solve L Lᵀ x = b for as many leading features as `solution` has room for.

    The factor of a leading block is the leading block of the factor, so nested models share one.
    """
    size = len(solution)
    for i in range(size):
        solution[i] = (moments[i] - dot(solution[:i], lower[i])) * lower[i, i]
    for i in range(size - 1, -1, -1):
        solution[i] *= lower[i, i]
        known = solution[i]
        for j in range(i):
            solution[j] -= known * lower[i, j]
