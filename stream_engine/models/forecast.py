"""What a forecaster returns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..numerics.arrays import Floats

# The forecasts that are mixed, by slot. Variants of one method share its name.
NAIVE, KALMAN, MEDIAN, LINEAR, RELATED = range(5)
ANALOG, ANALOG_STEP, ANALOG_LEVEL, SEASON, SEASON_LEVEL, SOLO, RRC = range(5, 12)
CANDIDATES = (
    "naive",
    "kalman",
    "median",
    *["linear"] * 2,
    *["analog"] * 3,
    *["seasonal"] * 2,
    *["rrc"] * 2,
    "esn",
    "hammerstein",
    "river",
)
SLOTS = RRC + 1  # then what the RELATED slot is called when its readout has units, and a guest model

# A channel's report is these four, then value, lower and upper for each step.
READY, SKILL, SURPRISE, MODEL, SUMMARY = range(5)

_NAMES = np.array(CANDIDATES)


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
        horizon = (self._reports.shape[2] - SUMMARY) // 3
        start = SUMMARY + part * horizon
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
        ready = self._reports[self._ticks, 0, READY] > 0
        return ready if ready.ndim else bool(ready)

    @property
    def skill(self) -> Any:
        """1 - recent error / recent error of the last value. Zero is no better than the last value."""
        return self._reports[self._ticks, self._channels, SKILL]

    @property
    def surprise(self) -> Any:
        """How rare this tick was under the previous forecast: 3 is about one in 1,000."""
        return self._reports[self._ticks, self._channels, SURPRISE]

    @property
    def model_index(self) -> NDArray[np.int8]:
        """`model`, as an index into `CANDIDATES`."""
        return np.asarray(self._reports[self._ticks, self._channels, MODEL], np.int8)

    @property
    def model(self) -> Any:
        """The name of the candidate with the most weight in the mix."""
        names = _NAMES[self.model_index]
        return names if names.ndim else str(names)

    def __repr__(self) -> str:
        fields = ("value", "lower", "upper", "ready", "skill", "surprise", "model")
        with np.printoptions(precision=4, threshold=24, edgeitems=2):
            return "Forecast(" + ", ".join(f"{name}={getattr(self, name)}" for name in fields) + ")"
