"""Ridge regression from a Gram matrix, for many targets at once.

A system is [XᵀX | XᵀY], of which the upper triangle is kept. Both parts are a multiple of `STRIP` wide.
"""

import math

import numpy as np

from .arrays import Floats
from .compile import inlined, kernel
from .simd import WIDTH, load, repeat, store
from .vectors import STRIP, add_product, fill


@kernel
def accumulate(system: Floats, rows: Floats, size: int, keep: float) -> None:
    """Shrink the system by `keep`, and add rows of [X | Y] in which the first `size` features are used."""
    # Strip by strip, so that the columns in hand stay in the cache; and four rows at once, in the registers.
    width = rows.shape[1]
    for first in range(0, width, STRIP):
        for i in range(0, 0 if size <= first < len(system) else min(first + STRIP, size), 4):
            a = b = c = d = e = f = g = h = repeat(0.0)
            for row in range(len(rows)):
                left, right = load(rows, row * width + first), load(rows, row * width + first + WIDTH)
                p, q = rows[np.uint64(row), np.uint64(i)], rows[np.uint64(row), np.uint64(i + 1)]
                r, s = rows[np.uint64(row), np.uint64(i + 2)], rows[np.uint64(row), np.uint64(i + 3)]
                a, b, c, d = a + p * left, b + p * right, c + q * left, d + q * right
                e, f, g, h = e + r * left, f + r * right, g + s * left, h + s * right
            for k, added in enumerate((a, b, c, d, e, f, g, h)):
                at = (i + k // 2) * width + first + k % 2 * WIDTH
                store(system, at, keep * load(system, at) + added)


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
