"""What a forecaster returns, and the only place that knows how that is laid out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..numerics.arrays import Floats
from ..numerics.compile import inlined
from .candidates import METHODS

_NAMES = np.array(METHODS)

# A channel's report is these four, and then a run of steps for each of the value, lower and upper.
_READY, _SKILL, _SURPRISE, _MODEL, _SUMMARY = range(5)
_RUNS = 3


def blank_report(channels: int, horizon: int) -> Floats:
    """That of a stream with no value yet."""
    report = np.full((channels, _SUMMARY + _RUNS * horizon), np.nan)
    report[:, [_READY, _SKILL, _MODEL]] = 0
    return report


@inlined
def write_summary(report: Floats, ready: bool, skill: float, method: int) -> None:
    report[_READY], report[_SKILL], report[_MODEL] = ready, skill, method


@inlined
def write_surprise(report: Floats, surprise: float) -> None:
    report[_SURPRISE] = surprise


@inlined
def write_steps(report: Floats, values: Floats, lowers: Floats, uppers: Floats) -> None:
    horizon, steps = (len(report) - _SUMMARY) // _RUNS, report[_SUMMARY:]
    for step in range(horizon):
        steps[step] = values[step]
        steps[np.uint64(horizon + step)] = lowers[step]
        steps[np.uint64(2 * horizon + step)] = uppers[step]


@inlined
def write_last_value(report: Floats, ready: bool, value: float) -> None:
    """All but the surprise, for a channel that has too few values for a forecast."""
    write_summary(report, ready, 0.0, 0)
    horizon, steps = (len(report) - _SUMMARY) // _RUNS, report[_SUMMARY:]
    for step in range(len(steps)):
        steps[step] = value if step < horizon else np.nan


def steps_of(reports: Floats) -> Floats:
    """A view of (…, report) as (…, runs, steps)."""
    return reports[..., _SUMMARY:].reshape(*reports.shape[:-1], _RUNS, -1)


def with_steps(report: Floats, steps: Floats) -> Floats:
    """The report with other steps, in the shape that `steps_of` gives."""
    return np.hstack([report[:, :_SUMMARY], steps.reshape(len(report), -1)])


class Forecast:
    """The forecast made at one tick or, with a leading tick axis on every field, at each of many.

    Fields end in a channel axis unless the ticks were plain numbers. Later updates never change them.
    """

    __slots__ = ("_channels", "_reports", "_ticks")

    def __init__(self, reports: Floats, ticks: int | slice, channels: int | slice) -> None:
        # Fields are cut from the reports on demand: cutting all of them costs more than a tick does.
        self._reports = reports
        self._ticks = ticks
        self._channels = channels

    def cut(self, ticks: slice, channels: slice) -> "Forecast":
        """A copy of part of a forecast that has both axes."""
        return Forecast(self._reports[ticks, channels].copy(), self._ticks, self._channels)

    @classmethod
    def concatenate(cls, parts: Sequence["Forecast"]) -> "Forecast":
        """The forecasts of several `update_many`, end to end."""
        return cls(np.concatenate([part._reports for part in parts]), slice(None), parts[0]._channels)

    def _steps(self, part: int) -> Floats:
        horizon = (self._reports.shape[2] - _SUMMARY) // _RUNS
        start = _SUMMARY + part * horizon
        return self._reports.swapaxes(1, 2)[self._ticks, start : start + horizon, self._channels]

    @property
    def value(self) -> Floats:
        """The median expected at each step ahead. The last value, until `ready`."""
        return self._steps(0)

    @property
    def lower(self) -> Floats:
        """The bottom of the prediction interval. NaN until `ready`."""
        return self._steps(1)

    @property
    def upper(self) -> Floats:
        """The top of the prediction interval. NaN until `ready`."""
        return self._steps(2)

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
        fields = ("value", "lower", "upper", "ready", "skill", "surprise", "model")
        with np.printoptions(precision=4, threshold=24, edgeitems=2):
            return "Forecast(" + ", ".join(f"{name}={getattr(self, name)}" for name in fields) + ")"
