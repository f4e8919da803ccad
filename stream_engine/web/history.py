"""What the server remembers of each key: its latest record and values, and how its intervals have fared."""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from ..engine.batch import in_seconds
from ..engine.limits import Capacity
from ..engine.records import Records, concatenated, count, newest, shape

LENGTH = 120  # values kept for the chart
_MEMORY = 500  # records over which an outcome's weight in the coverage falls by e
_LONGEST_STEP = 1.5  # in steps; a later tick is not the one that the first interval was for
_LONG_PART = 200  # records; shorter parts are cheaper to copy into one than to score one by one

# numpy costs as much for one record as for dozens, so a key's records wait to be taken in together.
_MOST_PARTS = 64
# But they hold on to their batches, so none waits while more forecast values than this pass.
_MOST_VALUES = 200_000
_KEYS_AT_ONCE = 50  # between two turns of the event loop


class History:
    """One key's latest record, recent values and recent coverage."""

    __slots__ = ("_hits", "_trials", "latest", "observed")

    def __init__(self, first: Records) -> None:
        self.latest = first
        self.observed = first.observed[:0]
        self._hits = self._trials = np.zeros(len(first.channels))

    def extend(self, parts: Sequence[Records]) -> None:
        """Take in the next records, of this history's `shape`, and keep no reference to their arrays."""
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


class HistoryCache:
    """The histories of the keys that ticked last, in bounded memory and at little cost for each batch."""

    def __init__(self, capacity: Capacity, horizon: int) -> None:
        self._capacity = capacity
        self._patience = _MOST_VALUES // horizon
        self._histories: OrderedDict[str, History] = OrderedDict()  # the longest silent first
        self._waiting: OrderedDict[str, tuple[int, list[Records]]] = OrderedDict()  # since which `_seen`
        self._seen = self._channels = 0

    def add(self, batch: Sequence[Records]) -> None:
        waiting = self._waiting
        for records in batch:
            if (entry := waiting.get(records.key)) is None:
                entry = waiting[records.key] = (self._seen, [])
            entry[1].append(records)
            self._seen += records.observed.size
            if len(entry[1]) == _MOST_PARTS:
                self._settle(records.key)
        while waiting and self._seen - waiting[oldest := next(iter(waiting))][0] > self._patience:
            self._settle(oldest)

    def history(self, key: str) -> History | None:
        self._settle(key)
        return self._histories.get(key)

    async def histories(self) -> list[History]:
        """In the order of their keys."""
        for index, key in enumerate(list(self._waiting), 1):
            self._settle(key)
            if index % _KEYS_AT_ONCE == 0:
                await asyncio.sleep(0)
        return [self._histories[key] for key in sorted(self._histories)]

    def _settle(self, key: str) -> None:
        _, parts = self._waiting.pop(key, (0, []))
        histories = self._histories
        for kind, group in groupby(parts, shape):
            alike, history = list(group), histories.pop(key, None)
            if history is None or shape(history.latest) != kind:
                self._channels += len(alike[0].channels) - (len(history.latest.channels) if history else 0)
                history = History(alike[0])
            history.extend(alike)
            histories[key] = history
        while len(histories) > self._capacity.keys or self._channels > self._capacity.channels:
            self._channels -= len(histories.popitem(last=False)[1].latest.channels)
