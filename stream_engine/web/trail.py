"""What is remembered of one key: its latest record, its recent values, and how its intervals have fared."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..engine.batch import in_seconds
from ..engine.records import Records, concatenated, count, newest

LENGTH = 120  # values kept for the chart
_MEMORY = 500  # records over which an outcome's weight in the coverage falls by e
_LONGEST_STEP = 1.5  # in steps; a later tick is not the one that the first interval was for
_LONG_PART = 200  # records; shorter parts are cheaper to copy into one than to score one by one


class Trail:
    __slots__ = ("_hits", "_trials", "latest", "observed")

    def __init__(self, first: Records) -> None:
        self.latest = first
        self.observed = first.observed[:0]
        self._hits = self._trials = np.zeros(len(first.channels))

    def extend(self, parts: Sequence[Records]) -> None:
        """Take in the next records, of this trail's `shape`, and keep no reference to their arrays."""
        for records in parts if count(parts) > _LONG_PART * len(parts) else [concatenated(parts)]:
            self._score(records)
            self.observed = np.concatenate([self.observed, records.observed[-LENGTH:]])[-LENGTH:].copy()
            self.latest = newest(records, 0)

    def _score(self, records: Records) -> None:
        pair = [self.latest, records] if len(self.observed) else [records]
        lower = np.concatenate([part.forecast.lower[:, 0] for part in pair])[:-1]
        upper = np.concatenate([part.forecast.upper[:, 0] for part in pair])[:-1]
        outcomes = records.observed[len(records.observed) - len(lower) :]
        tried = np.isfinite(lower + outcomes) & ~_follows_a_gap(pair)[:, None]
        hit = tried & (lower <= outcomes) & (outcomes <= upper)
        weights = np.exp(np.arange(-len(outcomes), 1) / _MEMORY)
        self._trials = weights[0] * self._trials + weights[1:] @ tried
        self._hits = weights[0] * self._hits + weights[1:] @ hit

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


def _follows_a_gap(parts: Sequence[Records]) -> NDArray[np.bool_]:
    """For each record but the first."""
    times = np.concatenate([part.times for part in parts])
    steps = np.concatenate([part.steps for part in parts])
    return np.asarray(in_seconds(np.diff(times)) > _LONGEST_STEP * steps[:-1])
