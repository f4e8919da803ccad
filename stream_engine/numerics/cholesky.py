"""Ridge regression from a Gram matrix, for many targets at once.

A system is [XᵀX | XᵀY], of which the upper triangle is kept. Both parts are a multiple of `STRIP` wide.
"""

import math

from .arrays import Floats
from .jit import kernel
from .vectors import STRIP, add_product, copy, scale


@kernel
def accumulate(system: Floats, rows: Floats, size: int, keep: float) -> None:
    """Shrink the system by `keep`, and add rows of [X | Y] in which the first `size` features are used."""
    targets = len(system)
    for i in range(size):
        first = i - i % STRIP
        scale(system[i, first:], keep)
        add_product(system[i, first:size], 1.0, rows[:, i], rows, first)
        add_product(system[i, targets:], 1.0, rows[:, i], rows, targets)


@kernel
def factorise(system: Floats, ridge: float, factor: Floats) -> None:
    """factor = [U | U⁻ᵀ XᵀY], where UᵀU = XᵀX + ridge · diag(XᵀX), for as many features as it has rows.

    A ridge in proportion to the diagonal treats features alike whatever their units. The diagonal of U
    holds reciprocals, and a feature that adds nothing gets zero there, and so no coefficient.
    """
    size = len(factor)
    for i in range(size):
        row, first = factor[i], i - i % STRIP
        copy(row[first:size], system[i, first:])
        copy(row[size:], system[i, len(system) :])
        add_product(row[first:], -1.0, factor[:i, i], factor, first)
        pivot = row[i] + ridge * system[i, i]
        reciprocal = 1 / math.sqrt(pivot) if pivot > 1e-15 * system[i, i] else 0.0
        scale(row[first:], reciprocal)
        for j in range(first, i):
            row[j] = 0.0
        row[i] = reciprocal


@kernel
def substitute(factor: Floats, solution: Floats) -> None:
    """The (features, targets) coefficients of as many leading features as `solution` has rows.

    The factor of a leading block is the leading block of the factor, so nested models share one.
    """
    size = len(solution)
    for i in range(size - 1, -1, -1):
        copy(solution[i], factor[i, len(factor) :])
        add_product(solution[i], -1.0, factor[i, i + 1 : size], solution[i + 1 :], 0)
        scale(solution[i], factor[i, i])
