"""Orthogonal factorisations for least squares. They keep the digits that a Gram matrix loses.

A system is the matrix [A | Y]: feature columns, then target columns.
"""

import math

import numpy as np

from .arrays import Floats
from .compile import allocating, inlined, kernel
from .simd import WIDTH, load, store
from .vectors import add_scaled, dot

_SWEEPS = 30


@kernel
def absorb(triangle: Floats, block: Floats) -> None:
    """Fold more rows of a system into its QR factorisation [R | QᵀY], by Householder reflections.

    triangle: (features, features + targets); block: (features + targets, rows), and is overwritten.
    """
    features, columns = triangle.shape
    for j in range(features):
        reflector = block[j]
        tail = dot(reflector, reflector)
        if tail < 1e-280:
            continue
        head = triangle[j, j]
        diagonal = -math.copysign(math.sqrt(head * head + tail), head)
        head -= diagonal
        triangle[j, j] = diagonal
        gain = 1 / (diagonal * head)
        for k in range(j + 1, columns):
            amount = gain * (head * triangle[j, k] + dot(reflector, block[k]))
            triangle[j, k] += amount * head
            add_scaled(block[k], amount, reflector)


@allocating
def solve_ridge(system: Floats, root: float, solution: Floats) -> None:
    """Minimise |A x - y|² + root² |x|² for each target. system: (rows, features + targets)."""
    targets, features = solution.shape
    triangle, block = np.zeros((features, features + targets)), np.zeros((features + targets, len(system)))
    for j in range(features + targets):
        for i in range(len(system)):
            block[j, i] = system[i, j]
    for j in range(features):
        triangle[j, j] = root
    absorb(triangle, block)
    for target in range(targets):
        x = solution[target]
        for i in range(features - 1, -1, -1):
            x[i] = (triangle[i, features + target] - dot(x[i + 1 :], triangle[i, i + 1 :])) / triangle[i, i]


@kernel
def diagonalise(system: Floats, singular: Floats) -> None:
    """Rotate [R | QᵀY] into [S Vᵀ | UᵀY], where A = U S Vᵀ, by one-sided Jacobi sweeps over its rows.

    `singular` receives the singular value of each row, in no particular order.
    """
    features = len(singular)
    squares = singular
    for _ in range(_SWEEPS):
        for i in range(features):
            squares[i] = dot(system[i, :features], system[i])
        # Rows below the rounding error of the whole matrix have no direction worth finding.
        noise = 1e-34 * squares.sum()
        rotated = False
        # In this order one pair shares no row with the next, so the processor overlaps their work.
        for apart in range(1, features):
            for i in range(features - apart):
                j = i + apart
                overlap = dot(system[i, :features], system[j])
                if overlap * overlap > 1e-28 * max(squares[i], noise) * max(squares[j], noise):
                    half = (squares[j] - squares[i]) / (2 * overlap)
                    tangent = math.copysign(1.0, half) / (abs(half) + math.sqrt(1 + half * half))
                    _rotate(system[i], system[j], tangent)
                    squares[i] -= tangent * overlap
                    squares[j] += tangent * overlap
                    rotated = True
        if not rotated:
            break
    for i in range(features):
        singular[i] = math.sqrt(max(squares[i], 0.0))


@inlined
def _rotate(a: Floats, b: Floats, tangent: float) -> None:
    cosine = 1 / math.sqrt(1 + tangent * tangent)
    sine = cosine * tangent
    whole = len(a) & -WIDTH
    for k in range(0, whole, WIDTH):
        x, y = load(a, k), load(b, k)
        store(a, k, cosine * x - sine * y)
        store(b, k, sine * x + cosine * y)
    for k in range(len(a) & WIDTH - 1):
        at = np.uint64(whole + k)
        a[at], b[at] = cosine * a[at] - sine * b[at], sine * a[at] + cosine * b[at]
