"""One channel under a river forecaster, with the interval, skill and surprise that river does not give."""

import math
from collections import deque
from typing import Any

import numpy as np

from ..models.forecast import CANDIDATES, MODEL, NAIVE, SKILL, SUMMARY, SURPRISE
from ..numerics.arrays import Floats

_RIVER = CANDIDATES.index("river")
_REMEMBERED = 256  # ticks whose errors make the intervals and the skill
_REVIEW_EVERY = 16
_FEWEST_ERRORS = 8
_DIVERGED = 1e150  # past this, the square of an error overflows


def season_of(model: Any) -> int:
    """In ticks, as HoltWinters and SNARIMAX name it; 1 for a model with none."""
    return int(getattr(model, "seasonality", 0) or getattr(model, "m", 0) or 1)


class RiverChannel:
    def __init__(self, template: Any, horizon: int, level: float) -> None:
        self.skill = 0.0
        self._template, self._model = template, template.clone()
        self._horizon, self._level = horizon, level
        self._ticks = 0
        self._last = math.nan
        self._season: deque[float] = deque(maxlen=season_of(template))
        self._inputs: dict[str, float] = {}
        self._ahead = np.arange(horizon)
        # Row t % horizon holds what the model, and the last value, said of tick t from each step before it.
        self._due = np.full((horizon, 2, horizon), np.nan)
        self._errors = np.full((_REMEMBERED, 2, horizon), np.nan)
        self._widths = np.full(horizon, np.nan)

    def step(self, value: float, inputs: dict[str, float], report: Floats) -> None:
        """Learn one tick, and fill in its report."""
        errors = np.abs(self._due[self._ticks % self._horizon] - value)
        past = self._errors[:, 0, 0]
        chance = (np.count_nonzero(past >= errors[0, 0]) + 1) / (np.count_nonzero(past >= 0) + 1)
        report[SURPRISE] = math.nan if math.isnan(errors[0, 0]) else math.log10(1 / chance)
        self._errors[self._ticks % _REMEMBERED] = errors
        self._ticks += 1
        if self._ticks % _REVIEW_EVERY == 0:
            self._review()

        self._learn(value)
        # Inputs explain the tick after them, as their future is not known when a forecast is made.
        self._inputs = self._inputs | inputs
        path = self._forecast()
        report[SKILL], report[MODEL] = self.skill, NAIVE if path is None else _RIVER
        steps = report[SUMMARY:].reshape(3, -1)
        steps[:] = self._last if path is None else path
        steps[1] -= self._widths
        steps[2] += self._widths
        rows = (self._ticks + self._ahead) % self._horizon
        self._due[rows, 0, self._ahead], self._due[rows, 1, self._ahead] = steps[0], self._last

    def _learn(self, value: float) -> None:
        """A missing value repeats that of a season ago. A model fed its own forecasts can run away."""
        if not math.isnan(value):
            self._last = value
        elif self._season:
            value = self._season[0] if len(self._season) == self._season.maxlen else self._last
        else:
            return
        self._season.append(value)
        try:
            self._model.learn_one(value, dict(self._inputs) or None)
        except Exception:  # a guest's failure, whatever it is, must not stop the stream
            self._model = self._template.clone()

    def _forecast(self) -> Floats | None:
        if math.isnan(self._last):
            return None
        future = [self._inputs] * self._horizon if self._inputs else None
        try:
            path = np.array(self._model.forecast(self._horizon, future), np.float64).reshape(self._horizon)
        except Exception:  # HoltWinters raises until it has seen a whole season
            return None
        if np.abs(path).max() < _DIVERGED:
            return path
        self._model = self._template.clone()
        return None

    def _review(self) -> None:
        ranked = np.sort(self._errors[:, 0], axis=0)
        known = np.count_nonzero(ranked >= 0, axis=0)
        rank = np.minimum(np.ceil(self._level * (known + 1)).astype(int), known) - 1
        widths = np.where(known >= _FEWEST_ERRORS, ranked[rank, self._ahead], np.nan)
        # A step with too few errors of its own yet takes a nearer step's width.
        self._widths = np.where(np.isnan(widths), np.fmax.reduce([*widths, *self._widths]), widths)
        own, naive = np.nansum(self._errors, axis=(0, 2))
        self.skill = float(1 - own / naive) if naive > 0 else 0.0
