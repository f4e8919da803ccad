"""Ridge regression from a Gram matrix, for many targets at once.

A system is [XᵀX | XᵀY], of which the upper triangle is kept. Both parts are a multiple of `STRIP` wide.
"""

import math

from .arrays import Floats
from .compile import inlined, kernel
from .simd import WIDTH, load, store
from .vectors import STRIP, add_product, fill


@kernel
def accumulate(system: Floats, rows: Floats, size: int, keep: float) -> None:
    """Shrink the system by `keep`, and add rows of [X | Y] in which the first `size` features are used."""
    # Strip by strip, so that the columns in hand stay in the processor's cache.
    for first in range(0, system.shape[1], STRIP):
        for i in range(0 if size <= first < len(system) else min(first + STRIP, size)):
            strip = system[i, first : first + STRIP]
            _scale(strip, keep, strip)
            add_product(strip, 1.0, rows[:, i], rows, first)


@kernel
def factorise(system: Floats, ridge: float, factor: Floats) -> None:
    """factor = [U | U⁻ᵀ XᵀY], where UᵀU = XᵀX + ridge · diag(XᵀX), for as many features as it has rows.

    A ridge in proportion to the diagonal treats features alike whatever their units. The diagonal of U
    holds reciprocals, and a feature that adds nothing gets zero there, and so no coefficient.
    """
    size = len(factor)
    for first in range(0, factor.shape[1], STRIP):
        source = first if first < size else len(system) + first - size
        for i in range(min(first + STRIP, size)):
            strip = factor[i, first : first + STRIP]
            _scale(strip, 1.0, system[i, source:])
            add_product(strip, -1.0, factor[:i, i], factor, first)
            reciprocal = factor[i, i]
            if i >= first:
                pivot = factor[i, i] + ridge * system[i, i]
                reciprocal = 1 / math.sqrt(pivot) if pivot > 1e-15 * system[i, i] else 0.0
                fill(strip[: i - first], 0.0)
            _scale(strip, reciprocal, strip)
            factor[i, i] = reciprocal


@kernel
def substitute(factor: Floats, solution: Floats) -> None:
    """The (features, targets) coefficients of as many leading features as `solution` has rows."""
    size = len(solution)
    for i in range(size - 1, -1, -1):
        for first in range(0, solution.shape[1], STRIP):
            strip = solution[i, first : first + STRIP]
            _scale(strip, 1.0, factor[i, len(factor) + first :])
            add_product(strip, -1.0, factor[i, i + 1 : size], solution[i + 1 :], first)
            _scale(strip, factor[i, i], strip)


@inlined
def _scale(strip: Floats, factor: float, source: Floats) -> None:
    for j in range(0, STRIP, WIDTH):
        store(strip, j, factor * load(source, j))
