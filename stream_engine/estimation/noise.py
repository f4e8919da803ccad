"""Maximum-likelihood Q and R (Zagrobelny and Rawlings, 2014), for a record or for a stream's recent ticks.

Their objective, ln det P + Yᵀ P⁻¹ Y over all the data at once, equals a sum over the filter's innovations,
which takes time in proportion to the ticks. The search is over triangular roots of Q and R, so both stay
positive semidefinite, and either can become singular. It starts from the natural sizes of the channels and
states, so that nothing depends on their units.
"""

import math

import numpy as np
from scipy.optimize import fmin_l_bfgs_b

from ..models.settings import check_count
from ..numerics import filtering
from ..numerics.arrays import Flags, Floats
from ..numerics.filtering import LARGEST
from ..numerics.score import new_smoother, score

_VAGUE = 1e12  # a factored covariance loses no accuracy to so wide a prior

MAX_FIT_SIZE = 50_000_000  # ticks × channels × (states + 2): the numbers that the smoother keeps
_ROUNDS, _ITERATIONS = 20, 100
_NEGLIGIBLE = 1e-3  # a gain in deviance; one standard error of an estimate is worth 1

_SHORTEST = 16


def spreads(ticks: Floats) -> Floats:
    """Each channel's root mean square step. Zero if it never moves, or has under three values."""
    columns = (column[np.abs(column) <= LARGEST] for column in ticks.T)
    return np.array([np.sqrt(np.mean(np.diff(each) ** 2)) if len(each) > 2 else 0.0 for each in columns])


def responses(transition: Floats, observation: Floats) -> Floats:
    """C Aᵏ for every k below the number of states, as (k, channels, states)."""
    blocks = [observation]
    for _ in range(len(transition) - 1):
        blocks.append(blocks[-1] @ transition)
    return np.array(blocks)


def state_sizes(transition: Floats, observation: Floats, sizes: Floats) -> Floats:
    """The change in each state that moves the channels by about their `sizes`. Zero if none sees it."""
    live = sizes > 0
    seen = responses(transition, observation[live] / sizes[live, None])
    effect = np.sqrt((seen**2).sum(axis=1).max(axis=0))
    result: Floats = np.divide(1, effect, out=np.zeros_like(effect), where=effect > 0)
    return result


def channel_sizes(transition: Floats, observation: Floats, process: Floats, noise: Floats) -> Floats:
    """How far the noises move each channel in a few ticks. One if they never do."""
    seen = responses(transition, observation)
    variances = np.diag(noise) + (seen @ process * seen).sum(axis=(0, 2))
    return np.sqrt(np.where(variances > 0, variances, 1.0))


def vague_covariance(sizes: Floats) -> Floats:
    """A prior that says next to nothing about states of these sizes."""
    return np.diag(np.where(sizes > 0, _VAGUE * sizes**2, 1.0))


class _Objective:
    """The deviance, as a function of one root for both noises: diag(Q, R) = root rootᵀ."""

    def __init__(self, state: filtering.Filter, ticks: Floats, start: tuple[Floats, Floats], floor: Floats):
        self.state, self.ticks, self.start, self.floor = state, ticks, start, np.diag(floor)
        self.smoother = new_smoother(len(ticks), *state.observation.shape)

    def covariances(self, root: Floats) -> tuple[Floats, Floats]:
        n = len(self.state.transition)
        return root[:n] @ root[:n].T, root[n:] @ root[n:].T + self.floor

    def __call__(self, root: Floats) -> tuple[float, Floats]:
        filtering.restart(self.state, *self.start)
        filtering.set_noise(self.state, *self.covariances(root))
        deviance, n = score(self.state, self.smoother, self.ticks), len(self.state.transition)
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


class Window:
    """The recent ticks from which a streaming filter estimates its noise again."""

    def __init__(self, length: int, every: int | None, diagonal: bool, shape: tuple[int, ...]) -> None:
        channels, states = shape
        check_count("window", length, _SHORTEST, MAX_FIT_SIZE // (channels * (states + 2)))
        self.every = max(length // 4, _SHORTEST) if every is None else every
        check_count("refit_every", self.every, 1, 2**62)
        self.diagonal = diagonal
        self._ring = np.empty((length, channels))
        self._count = 0

    @property
    def until_refit(self) -> int:
        return int(self.every - self._count % self.every)

    def add(self, ticks: Floats) -> bool:
        """Keep at most `until_refit` ticks. Returns whether a refit is due."""
        self._count += len(ticks)
        kept = ticks[-len(self._ring) :]
        self._ring[np.arange(self._count - len(kept), self._count) % len(self._ring)] = kept
        return self._count >= _SHORTEST and self._count % self.every == 0

    def ticks(self) -> Floats:
        """Oldest first."""
        return self._ring[np.arange(max(self._count - len(self._ring), 0), self._count) % len(self._ring)]

    def refit(
        self, transition: Floats, observation: Floats, Q: Floats, R: Floats
    ) -> tuple[Floats, Floats] | None:
        """The next Q and R, or None if no channel moved. Variances that the window cannot tell are kept.

        The search starts afresh: a root that has reached zero has no gradient, and would never come back.
        """
        ticks = self.ticks()
        sizes = spreads(ticks)
        if not sizes.any():
            return None
        fitted = fit_noise(transition, observation, ticks, sizes, self.diagonal)
        for new, old in zip(fitted, (Q, R), strict=True):
            untold = np.ix_(*[np.diag(new) == 0] * 2)
            new[untold] = old[untold]
        return fitted
