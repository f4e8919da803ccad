"""Maximum-likelihood Q and R (Zagrobelny and Rawlings, 2014).

Their objective, ln det P + Yᵀ P⁻¹ Y over all the data at once, equals a sum over the filter's innovations,
which takes time in proportion to the ticks. The search is over triangular roots of Q and R, so both stay
positive semidefinite, and either can become singular.
"""

import math

import numpy as np
from scipy.optimize import fmin_l_bfgs_b

from ..numerics import filtering
from ..numerics.arrays import Flags, Floats
from ..numerics.score import new_smoother, score
from .units import state_sizes, vague_covariance

MAX_FIT_SIZE = 50_000_000  # ticks × channels × (states + 2): the numbers that the smoother keeps
_ROUNDS, _ITERATIONS = 20, 100
_NEGLIGIBLE = 1e-3  # a gain in deviance; one standard error of an estimate is worth 1


class _Objective:
    """The deviance, as a function of one root for both noises: diag(Q, R) = root rootᵀ."""

    def __init__(self, state: filtering.Filter, ticks: Floats, start: tuple[Floats, Floats], floor: Floats):
        self.state, self.ticks, self.start, self.floor = state, ticks, start, np.diag(floor)
        self.smoother = new_smoother(len(ticks), *state.observation.shape)

    def covariances(self, root: Floats) -> tuple[Floats, Floats]:
        n = len(self.state.mean)
        return root[:n] @ root[:n].T, root[n:] @ root[n:].T + self.floor

    def __call__(self, root: Floats) -> tuple[float, Floats]:
        filtering.restart(self.state, *self.start)
        filtering.set_noise(self.state, *self.covariances(root))
        deviance, n = score(self.state, self.smoother, self.ticks), len(self.state.mean)
        halves = self.smoother.process_gradient @ root[:n], self.smoother.noise_gradient @ root[n:]
        return deviance, 2 * np.concatenate(halves)


def fit_noise(
    transition: Floats,
    observation: Floats,
    ticks: Floats,
    sizes: Floats,
    diagonal: bool,
    start: tuple[Floats, Floats] | None = None,
) -> tuple[Floats, Floats]:
    """The Q and R that make `ticks` likeliest, from a `start` (mean, covariance) that is vague by default.

    `sizes` are the channels' spreads. Channels of size zero are ignored: their rows of R are zero, as are
    the rows of Q for states that no other channel sees.
    """
    n, live = len(transition), sizes > 0
    states = state_sizes(transition, observation, sizes)
    objective = _Objective(
        filtering.new_filter(transition, observation),
        np.ascontiguousarray(np.where(live, ticks, np.nan)),
        start or (np.zeros(n), vague_covariance(states)),
        filtering.NOISE_FLOOR * sizes**2,
    )
    root = np.diag(np.concatenate([states, sizes]) / 2)
    free = np.eye(len(root), dtype=bool) if diagonal else np.tri(len(root), dtype=bool)
    free[n:, :n] = False
    free &= np.outer(np.diag(root) > 0, np.diag(root) > 0)

    # Variances can end many orders of magnitude from where they began, and a search that kept its first
    # units would crawl. So rounds take turns: one measures each row of the root against its own length,
    # and the next measures the root against itself, which suits noises that are almost collinear.
    best = math.inf
    for turn in range(_ROUNDS):
        if turn % 2:
            basis, relative = root, np.eye(len(root))
        else:
            lengths = np.sqrt((root**2).sum(axis=1)) + 1e-150
            basis, relative = np.diag(lengths), root / lengths[:, None]
        # L-BFGS begins with a step of length one, which must not land on a variance of zero.
        root, deviance = _descend(objective, basis / 2, 2 * relative, free)
        if not deviance < best - _NEGLIGIBLE:
            break
        best = deviance
    return objective.covariances(root)


def _descend(objective: _Objective, basis: Floats, relative: Floats, free: Flags) -> tuple[Floats, float]:
    """A better root, basis @ relative, with its deviance. Only the `free` entries of `relative` move."""

    def evaluate(point: Floats) -> tuple[float, Floats]:
        relative[free] = point
        deviance, gradient = objective(basis @ relative)
        return deviance, (basis.T @ gradient)[free]

    relative[free], deviance, _ = fmin_l_bfgs_b(
        evaluate, relative[free], m=60, maxiter=_ITERATIONS, factr=10.0, pgtol=10 * _NEGLIGIBLE
    )
    return basis @ relative, float(deviance)
