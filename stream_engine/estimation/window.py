"""The recent ticks from which a streaming filter estimates its noise again."""

import numpy as np

from ..models.settings import check_count
from ..numerics.arrays import Floats
from .likelihood import MAX_FIT_SIZE, fit_noise
from .units import spreads

_SHORTEST = 16


class Window:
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
