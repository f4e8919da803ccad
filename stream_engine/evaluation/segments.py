"""Regroups records by channel, and numbers their steps so that dropouts leave holes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..engine.batch import Times, in_seconds
from ..engine.records import Records, concatenated, shape
from ..models.forecast import Layout
from ..models.settings import LARGEST
from ..models.times import as_local
from ..numerics.arrays import Floats, Ints
from .scorecard import FAN, FAN_FIELDS, by_quantile


class Segment(NamedTuple):
    """Consecutive records of one channel."""

    key: str
    channel: str
    level: float
    steps: Ints  # a forecast made at step s for h steps ahead is for step s + h
    times: Times
    observed: Floats
    fans: NDArray[np.void]  # (records, horizon) of `FAN`; NaN until ready
    leaders: NDArray[np.int8]  # indices into `METHODS`
    quantiles: Floats  # (records, horizon, quantiles)
    stds: Floats | None  # (records, horizon), if moments were forecast; NaN until ready
    layout: Layout
    first_seq: int
    spacing: float  # the seconds in a step at the end; NaN if steps have no length in time

    @property
    def local_times(self) -> Floats | None:
        """In seconds, if the times are dates."""
        dated = self.times.dtype.kind == "M"
        return in_seconds(as_local(in_seconds(self.times), self.layout.zone)) if dated else None


class _Place(NamedTuple):
    """A key's latest record."""

    step: int
    time: Times
    spacing: float
    targets: Times | None = None


class Segmenter:
    """Cuts batches of records into segments, whose steps are numbered on from one batch to the next."""

    def __init__(self) -> None:
        self._places: dict[str, _Place] = {}

    def split(self, batch: Sequence[Records]) -> Iterator[Segment]:
        by_key: dict[str, list[Records]] = defaultdict(list)
        for records in batch:
            by_key[records.key].append(records)
        for parts in by_key.values():
            for _, alike in groupby(parts, shape):
                yield from self._segments(concatenated(list(alike)))

    def _segments(self, records: Records) -> Iterator[Segment]:
        key, times, forecast = records.key, records.times, records.forecast
        horizon = forecast.value.shape[1]
        steps = self._number(key, times, records.steps, records.target_times, horizon)
        observed = records.observed.T.copy()
        observed[np.abs(observed) > LARGEST] = np.nan
        fans = np.empty((len(observed), len(times), horizon), FAN)
        for name in FAN_FIELDS:
            fans[name] = getattr(forecast, name).transpose(2, 0, 1)
        fans[:, ~forecast.ready] = np.nan
        leaders, quantiles, moments = forecast.model_index.T, forecast.quantiles, forecast.layout.moments
        shared = forecast.layout, records.first_seq, _spacing(records)
        for c, channel in enumerate(records.channels):
            stds = np.where(forecast.ready[:, None], forecast.std[..., c], np.nan) if moments else None
            packed = by_quantile(quantiles[:, :, c]).swapaxes(1, 2)  # so that no card need copy them
            own = observed[c], fans[c], leaders[c], packed, stds
            yield Segment(key, channel, records.level, steps, times, *own, *shared)

    def _number(self, key: str, times: Times, spacings: Floats, targets: Times | None, horizon: int) -> Ints:
        """Go by the target times that were published: a record's own, or else multiples of its spacing."""
        was = self._places.get(key, _Place(0, times[:1], np.nan))
        elapsed = np.diff(times, prepend=was.time if was.time.dtype == times.dtype else times[:1])
        # As on the engine's clock, a tick that is merely slow is no dropout. No forecast outlasts a horizon.
        before = np.append(was.spacing, spacings[:-1])
        moves = np.floor(in_seconds(elapsed) / before + 0.25)
        if was.targets is not None and times.dtype.kind == "M":
            _follow_targets(moves[:1], was.targets, times[:1], before[:1])
        if targets is not None:
            _follow_targets(moves[1:], targets[:-1], times[1:], before[1:])
        steps: Ints = was.step + np.cumsum(np.fmin(np.fmax(moves, 1), horizon + 1).astype(np.int64))
        ahead = None if targets is None else targets[-1:].copy()
        self._places[key] = _Place(int(steps[-1]), times[-1:].copy(), spacings[-1], ahead)
        return steps


def _spacing(records: Records) -> float:
    """Months have no fixed length, but their targets have times."""
    if records.times.dtype.kind != "M":
        return np.nan
    if np.isnan(records.steps[-1]) and records.target_times is not None:
        return float(np.median(in_seconds(np.diff(records.target_times[-1], prepend=records.times[-1:]))))
    return float(records.steps[-1])


def _follow_targets(moves: Floats, targets: Times, times: Times, spacings: Floats) -> None:
    """Where the record before each of `times` had `targets`, count those that it has passed."""
    passed = in_seconds(times[:, None] - targets) >= 0.75 * spacings[:, None]
    np.copyto(moves, passed.sum(axis=1) + 1, where=~np.isnat(targets[:, 0]))
