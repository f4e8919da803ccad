"""Online eigenvectors by Follow the Perturbed Leader (Garber, Hazan and Ma, 2015).

Each round plays the leading eigenvectors of Σ A_τ + c v vᵀ, where A_τ = x xᵀ and v is drawn once.
"""

import math
from typing import NamedTuple

import numpy as np

from .arrays import Floats
from .compile import inlined, kernel
from .vectors import TINY, add_scaled, copy, dot, scale


class Leader(NamedTuple):
    total: Floats  # (size, size) Σ A_τ, with forgetting
    perturbation: Floats  # (size,) √c v
    vectors: Floats  # (count, size) orthonormal rows, once `follow` has run
    values: Floats  # (count,) their eigenvalues
    work: Floats  # (size,)


def new_leader(size: int, count: int, rounds: float, seed: int, share: float = 1.0) -> Leader:
    """A leader tuned for `rounds` (T) rounds: the length of the run, or of the forgetting.

    Its c is `share` times the published one.
    """
    random = np.random.default_rng(seed)
    ratio = rounds / max(size, 1)
    strength = share * math.sqrt(ratio * max(1.0, math.log(ratio)))
    perturbation = math.sqrt(strength) * random.standard_normal(size)
    vectors = random.standard_normal((count, size)) / math.sqrt(max(size, 1))
    return Leader(np.zeros((size, size)), perturbation, vectors, np.zeros(count), np.zeros(size))


@kernel
def observe(leader: Leader, x: Floats, keep: float) -> None:
    """Add x xᵀ, after shrinking the past by `keep`. The regret bound needs |x| ≤ 1."""
    for i in range(len(x)):
        row, amount = leader.total[i], x[i]
        for j in range(len(x)):
            row[j] = keep * row[j] + amount * x[j]


@inlined
def multiply(leader: Leader, vector: Floats, image: Floats) -> float:
    """image = (Σ A_τ + c v vᵀ) vector. Returns what `vector` captures of Σ A_τ alone."""
    for i in range(len(image)):
        image[i] = dot(vector, leader.total[i])
    captured = dot(vector, image)
    add_scaled(image, dot(vector, leader.perturbation), leader.perturbation)
    return captured


@inlined
def rounding(leader: Leader) -> float:
    """A length below which the result of `multiply` may be rounding error alone."""
    trace = dot(leader.perturbation, leader.perturbation)
    for i in range(len(leader.total)):
        trace += leader.total[i, i]
    return 1e-14 * trace + 1e-100


@kernel
def follow(leader: Leader, iterations: int) -> None:
    """Move the vectors toward the perturbed leaders: the power oracle, with deflation.

    It starts from the last round's vectors, so few iterations are needed and signs do not flip.
    """
    image, shift = leader.work, 1e4 * rounding(leader)
    for k in range(len(leader.vectors)):
        vector = leader.vectors[k]
        deflate(vector, leader.vectors[:k])
        for _ in range(iterations):
            leader.values[k] = multiply(leader, vector, image)
            # A small shift keeps the vector where it is when the matrix has nothing left to offer.
            add_scaled(image, shift, vector)
            deflate(image, leader.vectors[:k])
            copy(vector, image)


@kernel
def deflate(vector: Floats, found: Floats) -> float:
    """Take the found directions out of `vector`, and normalise the rest. Returns the length that it had."""
    for k in range(len(found)):
        add_scaled(vector, -dot(vector, found[k]), found[k])
    length = math.sqrt(dot(vector, vector) + TINY * 1e-100)
    scale(vector, 1 / length)
    return length
