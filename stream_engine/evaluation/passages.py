"""Regroups records by channel, and numbers their steps so that dropouts leave holes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..engine.batch import Times
from ..engine.records import Records
from ..models.gate import LARGEST
from ..numerics.arrays import Floats, Ints


class Passage(NamedTuple):
    """Consecutive records of one channel."""

    key: str
    channel: str
    level: float
    steps: Ints  # a forecast made at step s for h steps ahead is for step s + h
    times: Times
    observed: Floats
    fans: Floats  # (records, value | lower | upper, horizon); NaN until ready
    leaders: NDArray[np.int8]  # indices into `CANDIDATES`


class _Place(NamedTuple):
    """A key's latest record."""

    step: int
    time: Times
    spacing: float


class Splitter:
    def __init__(self) -> None:
        self._places: dict[str, _Place] = {}

    def split(self, batch: Sequence[Records]) -> Iterator[Passage]:
        by_key: dict[str, list[Records]] = defaultdict(list)
        for records in batch:
            by_key[records.key].append(records)
        for parts in by_key.values():
            for _, alike in groupby(parts, lambda records: (records.channels, records.times.dtype)):
                yield from self._passages(list(alike))

    def _passages(self, parts: list[Records]) -> Iterator[Passage]:
        first, forecasts = parts[0], [part.forecast for part in parts]
        times = np.concatenate([part.times for part in parts])
        horizon = first.forecast.value.shape[1]
        steps = self._number(first.key, times, np.concatenate([part.steps for part in parts]), horizon)
        observed = np.concatenate([part.observed for part in parts]).T.copy()
        observed[np.abs(observed) > LARGEST] = np.nan
        fans = np.empty((len(observed), len(times), 3, horizon))
        for place, field in enumerate(("value", "lower", "upper")):
            np.concatenate([getattr(f, field) for f in forecasts], out=fans[:, :, place].transpose(1, 2, 0))
        fans[:, ~np.concatenate([forecast.ready for forecast in forecasts])] = np.nan
        leaders = np.concatenate([forecast.model_index for forecast in forecasts]).T
        for c, channel in enumerate(first.channels):
            yield Passage(first.key, channel, first.level, steps, times, observed[c], fans[c], leaders[c])

    def _number(self, key: str, times: Times, spacings: Floats, horizon: int) -> Ints:
        """Go by the target times that were published: a record's time plus multiples of its spacing."""
        was = self._places.get(key, _Place(0, times[:1], np.nan))
        elapsed = np.diff(times, prepend=was.time if was.time.dtype == times.dtype else times[:1])
        if times.dtype.kind == "M":
            elapsed = elapsed / np.timedelta64(1, "s")
        # As on the engine's clock, a tick that is merely slow is no dropout. No forecast outlasts a horizon.
        moves = np.floor(elapsed / np.append(was.spacing, spacings[:-1]) + 0.25)
        steps: Ints = was.step + np.cumsum(np.fmin(np.fmax(moves, 1), horizon + 1).astype(np.int64))
        self._places[key] = _Place(int(steps[-1]), times[-1:].copy(), spacings[-1])
        return steps
