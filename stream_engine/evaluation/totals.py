"""Scores `--total` in a backtest: each period's sum, beside the last forecast made before the period."""

import math

import numpy as np
from msgspec import Struct

from ..engine.batch import in_seconds
from ..engine.records import Records
from .scorecard import ratio

_LONGEST_STEP = 1.5  # in steps; a later tick follows a dropout


class TotalScore(Struct):
    count: int
    rmse: float
    naive_rmse: float  # of "the same as the last period"
    bias: float
    coverage: float
    width: float


class TotalCard:
    """One channel's running score. A period's sum is NaN if any of its steps is missing."""

    def __init__(self, bars: bool) -> None:
        self._bars = bars
        self._offered: dict[float, list[float]] = {}  # by the latest record, for the periods with these ends
        self._forecast = [math.nan] * 3
        self._end = self._due = self._sum = self._previous = math.nan
        self._sums = np.zeros(6)

    def add(self, records: Records, column: int) -> None:
        assert records.totals
        times, ends = in_seconds(records.times), in_seconds(records.totals.end)
        due = times + _LONGEST_STEP * records.steps
        if records.target_times is not None:
            due = np.fmax(due, in_seconds(records.target_times[:, 0]) + records.steps / 2)
        forecasts = np.stack(records.totals[2:], axis=-1)[:, :, column]
        rows = (each.tolist() for each in (times, due, records.observed[:, column], ends, forecasts))
        for time, until, value, own_ends, offered in zip(*rows, strict=True):
            if time > self._due:
                self._sum = value = math.nan
            end = time if self._bars and time in self._offered else own_ends[0]  # a bar is stamped at its end
            if end != self._end:
                self._close()
                self._end, self._forecast = end, self._offered.get(end, [math.nan] * 3)
                self._sum = 0.0 if self._offered else math.nan
            self._sum += 0.0 if math.isnan(until) and math.isnan(value) else value  # uneven ticks skip fields
            self._due, self._offered = until, dict(zip(own_ends, offered, strict=True))

    def _close(self) -> None:
        (value, lower, upper), came = self._forecast, self._sum
        if math.isfinite(lower + came + self._previous):
            errors = (value - came) ** 2, (self._previous - came) ** 2, value - came
            self._sums += (1, *errors, lower <= came <= upper, upper - lower)
        self._previous = came

    def score(self) -> TotalScore:
        count, *sums = self._sums.tolist()
        squares, naive_squares, *rest = (ratio(each, count) for each in sums)
        return TotalScore(int(count), math.sqrt(squares), math.sqrt(naive_squares), *rest)
