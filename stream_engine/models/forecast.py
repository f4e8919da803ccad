"""What a forecaster returns, and the only place that knows how that is laid out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from ..errors import UsageError
from ..numerics.arrays import Floats
from ..numerics.compile import inlined
from ..numerics.simd import Lanes, store_first
from .candidates import METHODS
from .settings import Settings
from .times import as_local

_NAMES = np.array(METHODS)
# A channel's report is these four, and then *runs* of one number for each step: the value, the lower and
# upper bounds, each quantile, the mean and standard deviation if asked for, and the times if any were given.
_READY, _SKILL, _SURPRISE, _MODEL, _SUMMARY = range(5)
VALUE, LOWER, UPPER, _QUANTILES = range(4)


class Layout(NamedTuple):
    horizon: int
    quantiles: tuple[float, ...] = ()
    moments: bool = False
    timed: bool = False
    zone: str | None = None

    @classmethod
    def of(cls, settings: Settings, timed: bool) -> "Layout":
        return cls(settings.horizon, settings.quantiles, settings.moments, timed, settings.timezone)

    @property
    def length(self) -> int:
        return _SUMMARY + (_QUANTILES + len(self.quantiles) + 2 * self.moments + self.timed) * self.horizon

    def blank(self, channels: int) -> Floats:
        """The report of a stream with no value yet."""
        report = np.full((channels, self.length), np.nan)
        report[:, [_READY, _SKILL, _MODEL]] = 0
        return report

    def runs(self, reports: Floats) -> Floats:
        """A view of (…, report) as (…, runs, steps)."""
        return reports[..., _SUMMARY : self.length].reshape(*reports.shape[:-1], -1, self.horizon)


@inlined
def write_summary(report: Floats, ready: bool, skill: float, method: int) -> None:
    report[_READY], report[_SKILL], report[_MODEL] = ready, skill, method


@inlined
def write_surprise(report: Floats, surprise: float) -> None:
    report[_SURPRISE] = surprise


@inlined
def write_steps(report: Floats, horizon: int, run: int, first: int, lanes: Lanes) -> None:
    """Those of a run from `first` on, if the report has that run."""
    if _SUMMARY + run * horizon < len(report):
        store_first(report, _SUMMARY + run * horizon + first, lanes, horizon - first)


@inlined
def write_last_value(report: Floats, horizon: int, ready: bool, value: float, whole: bool) -> None:
    """For a channel with too few values for an interval. Unless `whole`, the other runs stay."""
    write_summary(report, ready, 0.0, 0)
    steps = report[_SUMMARY:]
    for step in range(len(steps) if whole else _QUANTILES * horizon):
        steps[step] = value if step < horizon else np.nan


class Forecast(Struct, eq=False, gc=False):
    """The forecast made at one tick or, with a leading tick axis on every field, at each of many.

    Fields end in a channel axis unless the ticks were plain numbers. Later updates never change them.
    It draws the past from its forecaster, and so keeps that in memory. A copied or pickled one does not.
    """

    # Fields are cut from the reports on demand: cutting all of them costs more than a tick does.
    _reports: Floats
    layout: Layout
    _ticks: Any  # an index, or a slice
    _channels: Any
    origin: Any = None  # the stream that made it and that stream's `count` then, for drawing its history

    def __reduce__(self) -> tuple[Any, ...]:
        return Forecast, (self._reports, self.layout, self._ticks, self._channels)

    def _repr_svg_(self) -> str | None:
        """What a notebook shows."""
        return self.origin[0].draw(self, self.origin[1]) if self.origin else None

    @property
    def reports(self) -> Floats:
        """(ticks, channels, report), from which it can be made again with its layout."""
        return self._reports

    def cut(self, ticks: slice, channels: slice) -> "Forecast":
        """A copy of part of a forecast that has both axes."""
        return Forecast(self._reports[ticks, channels].copy(), self.layout, self._ticks, self._channels)

    @classmethod
    def concatenate(cls, parts: Sequence["Forecast"]) -> "Forecast":
        """The forecasts of several `update_many` with one layout, end to end."""
        reports = np.concatenate([part._reports for part in parts])
        return cls(reports, parts[0].layout, slice(None), parts[0]._channels)

    @classmethod
    def of_runs(cls, report: Floats, runs: Floats, layout: Layout, channel_axis: int | slice) -> "Forecast":
        """One with a report's summary and these (channels, runs, steps), of any horizon."""
        whole = np.hstack([report[:, :_SUMMARY], runs.reshape(len(report), -1)])
        return cls(whole[None], layout._replace(horizon=runs.shape[2]), 0, channel_axis)

    def blank(self, where: NDArray[np.bool_]) -> None:
        """Make the forecasts NaN at these (ticks, channels)."""
        self._reports[..., _SUMMARY : self.layout._replace(timed=False).length][where] = np.nan

    def _steps(self, run: int) -> Floats:
        start = _SUMMARY + run * self.layout.horizon
        return self._reports.swapaxes(1, 2)[self._ticks, start : start + self.layout.horizon, self._channels]

    def _moment(self, which: int) -> Floats:
        if not self.layout.moments:
            raise UsageError(
                "there is no mean or std unless they are asked for; use Forecaster(moments=True)"
            )
        return self._steps(_QUANTILES + len(self.layout.quantiles) + which)

    @property
    def value(self) -> Floats:
        """The median expected at each step ahead. The last value, until `ready`."""
        return self._steps(VALUE)

    @property
    def lower(self) -> Floats:
        """The bottom of the prediction interval. NaN until `ready`."""
        return self._steps(LOWER)

    @property
    def upper(self) -> Floats:
        """The top of the prediction interval. NaN until `ready`."""
        return self._steps(UPPER)

    @property
    def quantiles(self) -> Floats:
        """`value`'s shape and a last axis, in the order that they were asked for. They never cross."""
        runs = self.layout.runs(self._reports)[:, :, _QUANTILES : _QUANTILES + len(self.layout.quantiles)]
        return runs.transpose(0, 3, 1, 2)[self._ticks, :, self._channels]

    @property
    def mean(self) -> Floats:
        """The expected value at each step ahead, which is what adds up to a total."""
        return self._moment(0)

    @property
    def std(self) -> Floats:
        """The standard deviation about the mean."""
        return self._moment(1)

    @property
    def seconds(self) -> Floats:
        """The time of each step ahead since 1970 in UTC, with no axis of channels. NaN where unknown."""
        last = self._reports[self._ticks, 0, self.layout.length - self.layout.horizon :]
        return last if self.layout.timed else np.full(last.shape, np.nan)

    @property
    def times(self) -> NDArray[np.datetime64]:
        """The same on the clock of the forecaster's zone. NaT until the ticks' times have shown a step."""
        times: NDArray[np.datetime64] = as_local(self.seconds, self.layout.zone)
        return times

    @property
    def ready(self) -> Any:
        """Whether enough ticks have been seen to forecast."""
        ready = self._reports[self._ticks, 0, _READY] > 0
        return ready if ready.ndim else bool(ready)

    @property
    def skill(self) -> Any:
        """1 - recent error / recent error of the last value. Zero is no better than the last value."""
        return self._reports[self._ticks, self._channels, _SKILL]

    @property
    def surprise(self) -> Any:
        """How rare this tick was under the previous forecast: 3 is about one in 1,000."""
        return self._reports[self._ticks, self._channels, _SURPRISE]

    @property
    def model_index(self) -> NDArray[np.int8]:
        """`model`, as an index into `METHODS`."""
        return np.asarray(self._reports[self._ticks, self._channels, _MODEL], np.int8)

    @property
    def model(self) -> Any:
        """The name of the candidate with the most weight in the mix."""
        names = _NAMES[self.model_index]
        return names if names.ndim else str(names)

    def __repr__(self) -> str:
        fields: tuple[str, ...] = ("value", "lower", "upper", *["quantiles"] * bool(self.layout.quantiles))
        fields += (*["mean", "std"] * self.layout.moments, "ready", "skill", "surprise", "model")
        with np.printoptions(precision=4, threshold=24, edgeitems=2):
            return "Forecast(" + ", ".join(f"{name}={getattr(self, name)}" for name in fields) + ")"
