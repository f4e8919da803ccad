"""Loops over vectors. BLAS is avoided: its bits depend on the number of threads."""

from typing import Any

from numpy.typing import NDArray

from .arrays import Floats
from .jit import inlined, kernel, reduction

# Added to a size before it divides or decays, so that zero needs no branch and no denormal arises.
TINY = 1e-200


@reduction
def dot(a: Floats, b: Floats) -> float:
    """The dot product over the length of `a`."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@reduction
def mean_abs(a: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += abs(a[i])
    return total / len(a)


@inlined
def add_scaled(target: Floats, factor: float, source: Floats) -> None:
    """target += factor * source, over the length of `target`."""
    for i in range(len(target)):
        target[i] += factor * source[i]


@inlined
def scale(target: NDArray[Any], factor: float) -> None:
    for i in range(len(target)):
        target[i] *= factor


@inlined
def fill(target: NDArray[Any], value: float) -> None:
    for i in range(len(target)):
        target[i] = value


@inlined
def copy(target: NDArray[Any], source: NDArray[Any]) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@inlined
def clip(value: float, low: float, high: float) -> float:
    """`value` held within the bounds. NaN becomes `low`."""
    value = value if value > low else low
    return value if value < high else high


@kernel
def median(values: Floats) -> float:
    """The upper median of a few values, which are left sorted."""
    for i in range(1, len(values)):
        value, j = values[i], i
        while j > 0 and values[j - 1] > value:
            values[j] = values[j - 1]
            j -= 1
        values[j] = value
    return float(values[len(values) // 2])


@inlined
def median_of_five(a: float, b: float, c: float, d: float, e: float) -> float:
    low, high = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
    return max(min(low, high), min(max(low, high), e))
