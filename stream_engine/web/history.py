"""What the server remembers of each key: its latest record and values, and how its intervals have fared."""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..engine.alerts.silence import Silence
from ..engine.batch import in_seconds
from ..engine.limits import Capacity
from ..engine.records import Records, concatenated, count, newest, shape
from ..engine.timing.steps import History as Window
from . import spikiness

LENGTH = 120  # values kept for the chart
_MEMORY = 500  # records over which an outcome's weight in the coverage falls by e
_KEPT = math.exp(-1 / _MEMORY)
_LONGEST_STEP = 1.5  # in steps; a later tick is not the one that the first interval was for
_LONG_PART = 200  # records; shorter parts are cheaper to copy into one than to score one by one

# numpy costs as much for one record as for dozens, so a key's records wait to be taken in together.
_MOST_PARTS = 64
# But they hold on to their batches, so none waits while more forecast values than this pass.
_MOST_VALUES = 200_000
_KEYS_AT_ONCE = 50  # between two turns of the event loop

_SHORTEST_PAUSE = 1.0  # seconds; ticks that come closer together are one delivery
_FEWEST_GAPS = 4
_ASSUMED_GAP = 3600.0  # seconds, for a key that has no step and too few ticks


class Arrivals:
    """When a key's ticks have come, by `time.monotonic` and whatever their own times say."""

    __slots__ = ("latest", "pauses")

    def __init__(self, now: float) -> None:
        self.latest = now
        self.pauses = (0.0, 0.0)  # before its last two deliveries

    def note(self, now: float) -> None:
        if now - self.latest > _SHORTEST_PAUSE:
            self.pauses = (self.pauses[1], now - self.latest)
        self.latest = now


class History:
    """One key's latest record, recent values and recent coverage."""

    __slots__ = (
        "_errors",
        "_hits",
        "_longest_gap",
        "_trail",
        "arrivals",
        "complete",
        "latest",
        "reasons",
        "trials",
    )

    def __init__(self, first: Records, arrivals: Arrivals) -> None:
        self.latest, self.arrivals = first, arrivals
        self.reasons: dict[str, str] = {}  # the message of each alert that has fired in this run
        self.complete = first.first_seq == 1  # the key's model knows of no values before these
        self._trail = np.empty((0, 2 + len(first.channels)))  # as `times`, `filled` and `observed`
        self._hits = self.trials = np.zeros(len(first.channels))
        self._errors = spikiness.new_errors(len(first.channels))
        self._longest_gap: float | None = None

    @property
    def times(self) -> NDArray[np.float64]:
        """As `in_seconds` gives them."""
        return self._trail[:, 0]

    @property
    def filled(self) -> NDArray[np.bool_]:
        return self._trail[:, 1] > 0

    @property
    def observed(self) -> NDArray[np.float64]:
        return self._trail[:, 2:]

    def extend(self, parts: Sequence[Records]) -> None:
        """Take in the next records, of this history's `shape`, and keep no reference to their arrays."""
        for records in parts if count(parts) > _LONG_PART * len(parts) else [concatenated(parts)]:
            self._score(records)
            times, *rest = (array[-LENGTH:] for array in (records.times, records.filled, records.observed))
            new = np.column_stack([in_seconds(times), *rest])
            self._trail = np.concatenate([self._trail, new])[-LENGTH:].copy()
            self.latest = newest(records, 0)
        self.complete |= len(self._trail) == LENGTH
        self._longest_gap = None

    def prepend(self, window: Window) -> None:
        """Add the values from before this run. `window` is the model's, as of the latest record."""
        values, seconds, held = window
        assert seconds is not None
        assert held is not None
        width = len(self.latest.channels)  # its inputs follow
        values, held = values[:, :width], held[:, :width]
        rows, own = (np.flatnonzero(~np.isnan(each).all(axis=1)) for each in (values, self.observed))
        if not (len(rows) and len(own)):
            return
        if np.isnan(seconds[rows]).all():  # the model is told only dates
            seconds = self.times[own[-1]] + (np.arange(len(values)) - rows[-1]) * self.latest.steps[0]
        # The model dates a bar by its start, and a record by its end. It doubts a date after a long gap.
        times = seconds + np.nan_to_num(self.times[own[-1]] - seconds[rows[-1]])
        filled = (held | np.isnan(values)).all(axis=1)
        past = np.column_stack([times, filled, values])[rows[: -len(own)]]
        if (dated := ~np.isnan(past[:, 0])).any():
            past = past[dated]
        self._trail = np.concatenate([past, self._trail])[-LENGTH:].copy()
        self.complete, self._longest_gap = True, None

    @property
    def longest_gap(self) -> float:
        """The seconds between two ticks that are still no silence, as the rule `silent` would learn them."""
        if self._longest_gap is None:
            gaps, silence = np.diff(self.times[~self.filled]), Silence()
            if len(gaps := gaps[gaps > 0]) < _FEWEST_GAPS:
                silence.assume(float(np.nan_to_num(self.latest.steps[0], nan=_ASSUMED_GAP)))
            for gap in gaps.tolist():
                silence.learn(gap)
            self._longest_gap = max(silence.ordinary, silence.habit)
        return self._longest_gap

    def _score(self, records: Records) -> None:
        pair = [self.latest, records] if len(self._trail) else [records]
        lower = np.concatenate([part.forecast.lower[:, 0] for part in pair])[:-1]
        upper = np.concatenate([part.forecast.upper[:, 0] for part in pair])[:-1]
        outcomes = records.observed[len(records.observed) - len(lower) :]
        untold = _follows_a_gap(pair) | records.filled[len(records.filled) - len(lower) :]
        tried = np.isfinite(lower + outcomes) & ~untold[:, None]
        hit = tried & (lower <= outcomes) & (outcomes <= upper)
        weights = np.exp(np.arange(-len(outcomes), 1) / _MEMORY)
        self.trials = weights[0] * self.trials + weights[1:] @ tried
        self._hits = weights[0] * self._hits + weights[1:] @ hit
        guesses = np.concatenate([part.forecast.value[:, 0] for part in pair])[:-1]
        guesses[~tried] = np.nan
        spikiness.adder()(self._errors, outcomes.copy(), np.ascontiguousarray(guesses), _KEPT)

    @property
    def skill(self) -> list[float]:
        """By channel; NaN until the key is ready."""
        forecast = self.latest.forecast
        return list(forecast.skill[0].tolist()) if forecast.ready[0] else [math.nan] * len(self._hits)

    @property
    def spiky(self) -> list[bool]:
        """By channel, whether its recent skill comes only from ignoring spikes."""
        return spikiness.owed_to_spikes(self._errors)

    @property
    def coverage(self) -> list[float]:
        """By channel, the recent share of values inside the interval given one step before."""
        counts = zip(self._hits.tolist(), self.trials.tolist(), strict=True)
        return [hits / trials if trials else math.nan for hits, trials in counts]

    def repeats(self, channel: int) -> float:
        """The share of its recent values that equal the one before."""
        values = self.observed[~self.filled, channel]
        moves = np.diff(values[~np.isnan(values)])
        return float(np.mean(moves == 0)) if len(moves) else 0.0


def _follows_a_gap(parts: Sequence[Records]) -> NDArray[np.bool_]:
    """For each record but the first."""
    times = np.concatenate([part.times for part in parts])
    steps = np.concatenate([part.steps for part in parts])
    return np.asarray(in_seconds(np.diff(times)) > _LONGEST_STEP * steps[:-1])


class HistoryCache:
    """The histories of the keys that ticked last, in bounded memory and at little cost for each batch."""

    def __init__(self, capacity: Capacity, horizon: int) -> None:
        spikiness.adder()
        self._capacity = capacity
        self._patience = _MOST_VALUES // horizon
        self._histories: OrderedDict[str, History] = OrderedDict()  # the longest silent first
        self._waiting: OrderedDict[str, tuple[int, list[Records]]] = OrderedDict()  # since which `_seen`
        self._arrivals: dict[str, Arrivals] = {}
        self._seen = self._channels = 0
        self.newest: Any = None  # the time of the last record to come, of any key
        self.heard = 0.0  # when it came, by `time.monotonic`

    def add(self, batch: Sequence[Records]) -> None:
        waiting, now = self._waiting, time.monotonic()
        if batch:
            self.newest, self.heard = batch[-1].times[-1], now
        for records in batch:
            if (arrivals := self._arrivals.get(records.key)) is None:
                self._arrivals[records.key] = Arrivals(now)
            elif not records.filled[-1]:
                arrivals.note(now)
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
                history = History(alike[0], self._arrivals[key])
            history.extend(alike)
            histories[key] = history
        while len(histories) > self._capacity.keys or self._channels > self._capacity.channels:
            oldest, history = histories.popitem(last=False)
            self._channels -= len(history.latest.channels)
            if oldest not in self._waiting:
                del self._arrivals[oldest]
