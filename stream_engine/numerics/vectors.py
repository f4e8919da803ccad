"""Loops over vectors. BLAS is avoided: its bits depend on the number of threads."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import Floats, Singles
from .compile import allocating, inlined, kernel, reduction
from .simd import WIDTH, Lanes, load, repeat, store, total

# Added to a size before it divides or decays, so that zero needs no branch and no denormal arises.
TINY = 1e-200
GOLDEN = (5**0.5 - 1) / 2  # a sample that is spaced by it follows no season


STRIP = 2 * WIDTH  # `add_product` works in strips of this many columns


@inlined
def padded(size: int) -> int:
    """`size`, rounded up to whole strips."""
    return -(-size // STRIP) * STRIP


@allocating
def scratch(rows: int, columns: int) -> Floats:
    """An uninitialised matrix that starts on a cache line."""
    memory = np.empty(rows * columns + WIDTH)
    start = -np.int64(memory.ctypes.data // 8) & WIDTH - 1
    return memory[start : start + rows * columns].reshape(rows, columns)


@inlined
def dot(a: Floats, b: Floats) -> float:
    """The dot product over the length of `a`."""
    whole, result = len(a) & -WIDTH, 0.0
    if whole:
        sums = repeat(0.0)
        for i in range(0, whole, WIDTH):
            sums = sums + load(a, i) * load(b, i)
        result = total(sums)
    for i in range(len(a) & WIDTH - 1):
        result += a[np.uint64(whole + i)] * b[np.uint64(whole + i)]
    return result


@reduction
def mean_abs(a: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += abs(a[i])
    return total / len(a)


@reduction
def moments(values: Floats) -> tuple[float, float]:
    """The mean and standard deviation, summed about the first value so that an offset costs no digits."""
    first = second = 0.0
    for i in range(len(values)):
        offset = _difference(values[i], values[0])
        first, second = first + offset, second + offset * offset
    mean = first / len(values)
    return values[0] + mean, math.sqrt(max(second / len(values) - mean * mean, 0.0))


@inlined
def _difference(a: float, b: float) -> float:
    """A subtraction that a reduction may not reorder."""
    return a - b


@inlined
def add_scaled(target: Floats, factor: float, source: Floats) -> None:
    """target += factor · source, over the length of `target`."""
    whole = len(target) & -WIDTH
    for i in range(0, whole, WIDTH):
        store(target, i, load(target, i) + factor * load(source, i))
    for i in range(len(target) & WIDTH - 1):
        target[np.uint64(whole + i)] += factor * source[np.uint64(whole + i)]


@inlined
def add_product(
    target: Floats | Singles, factor: float, weights: Floats, matrix: Floats | Singles, column: int
) -> None:
    """target += factor · weights @ matrix[:, column:], where `target` is a whole number of strips."""
    stride = matrix.shape[1]
    for j in range(0, len(target), STRIP):
        # Four sums that do not wait for each other keep the multipliers busy.
        left = right = next_left = next_right = repeat(0.0)
        at = column + j
        for k in range(len(weights) // 2):
            even, odd = repeat(weights[np.uint64(2 * k)]), repeat(weights[np.uint64(2 * k + 1)])
            left = left + even * load(matrix, at)
            right = right + even * load(matrix, at + WIDTH)
            next_left = next_left + odd * load(matrix, at + stride)
            next_right = next_right + odd * load(matrix, at + stride + WIDTH)
            at += 2 * stride
        if len(weights) % 2:
            last = repeat(weights[len(weights) - 1])
            left = left + last * load(matrix, at)
            right = right + last * load(matrix, at + WIDTH)
        store(target, j, load(target, j) + factor * (left + next_left))
        store(target, j + WIDTH, load(target, j + WIDTH) + factor * (right + next_right))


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
def median_of_five(a: Lanes, b: Lanes, c: Lanes, d: Lanes, e: Lanes) -> Lanes:
    low, high = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
    return max(min(low, high), min(max(low, high), e))
