"""What is remembered of one key: its latest record, its recent values, and how its intervals have fared."""

import math
from collections.abc import Sequence

import numpy as np

from ..engine.records import Records, newest

LENGTH = 120  # values kept for the chart
_MEMORY = 500  # records over which an outcome's weight in the coverage falls by e
_LONGEST_STEP = 1.5  # in steps; a later tick is not the one that the first interval was for


class Trail:
    __slots__ = ("_hits", "_trials", "latest", "observed")

    def __init__(self, first: Records) -> None:
        self.latest = first
        self.observed = first.observed[:0]
        self._hits = self._trials = np.zeros(len(first.channels))

    def extend(self, parts: Sequence[Records]) -> None:
        """Take in consecutive records with this trail's channels, and keep no reference to their arrays."""
        scored = [self.latest, *parts] if len(self.observed) else parts
        observed = np.concatenate([part.observed for part in scored])
        lower = np.concatenate([part.forecast.lower[:, 0] for part in scored])[:-1]
        upper = np.concatenate([part.forecast.upper[:, 0] for part in scored])[:-1]
        outcomes = observed[1:]
        tried = np.isfinite(lower + outcomes) & ~_follows_a_gap(scored)[:, None]
        weights = np.exp(np.arange(1 - len(outcomes), 1) / _MEMORY)[:, None]
        kept = math.exp(-len(outcomes) / _MEMORY)
        self._trials = kept * self._trials + (weights * tried).sum(0)
        self._hits = kept * self._hits + (weights * (tried & (lower <= outcomes) & (outcomes <= upper))).sum(
            0
        )
        self.observed = np.concatenate([self.observed[:-1], observed[-LENGTH:]])[-LENGTH:].copy()
        self.latest = newest(parts[-1], 0)

    @property
    def skill(self) -> list[float]:
        """By channel; NaN until the key is ready."""
        forecast = self.latest.forecast
        return list(forecast.skill[0].tolist()) if forecast.ready[0] else [math.nan] * len(self._hits)

    @property
    def coverage(self) -> list[float]:
        """By channel, the recent share of values inside the interval given one step before."""
        counts = zip(self._hits.tolist(), self._trials.tolist(), strict=True)
        return [hits / trials if trials else math.nan for hits, trials in counts]


def _follows_a_gap(parts: Sequence[Records]) -> np.ndarray:
    """For each record but the first."""
    steps = np.concatenate([part.steps for part in parts])[:-1]
    if np.isnan(steps).all() or len({part.times.dtype for part in parts}) > 1:
        return np.zeros(len(steps), bool)
    gaps = np.diff(np.concatenate([part.times for part in parts]))
    return np.asarray(
        gaps / (np.timedelta64(1, "s") if gaps.dtype.kind == "m" else 1) > _LONGEST_STEP * steps
    )
