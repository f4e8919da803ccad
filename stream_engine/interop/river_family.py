"""Runs any river forecaster in the engine, one copy of it for each channel."""

import math
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace
from river.time_series.base import Forecaster as RiverModel

from ..engine.learner import Family
from ..errors import UsageError
from ..models import storage
from ..models.explanation import Explanation, explain
from ..models.forecast import Forecast
from ..models.settings import LARGEST, Settings
from ..models.stream import Stream, rearranged
from ..models.values import mark, name_columns
from ..models.window.limits import new_limits
from ..numerics.arrays import Flags, Floats
from .river_spec import EXAMPLE, build

_LONGEST_BRIDGE = 256
_DIVERGED = 1e150  # past this, the square of an error overflows


def river_family(model: object) -> Family:
    """`model` is a river forecaster, or its spelling. It is copied, and never changed."""
    template: Any = build(model.removeprefix("river:")) if isinstance(model, str) else model
    if not isinstance(template, RiverModel):
        raise UsageError(f"{type(template).__name__} is not a river forecaster; name one, {EXAMPLE}.")
    try:
        trial = template.clone()
        for value in (1.0, 2.0, 3.0):
            trial.learn_one(value)
    except Exception as error:  # river's constructors check few of their arguments
        raise UsageError(f"river's {template} cannot learn ({error}); check its arguments.") from None
    return partial(RiverLearner, template)


class RiverLearner:
    """A `Learner` whose forecasts are river's, scored and given intervals by the code that scores ours.

    river's models can only be stored by pickle, so their ticks are stored instead.
    """

    refits = 0

    def __init__(self, template: Any, settings: Settings, saved: bytes | None = None) -> None:
        self._template = template
        self._settings = replace(settings, model="naive", seed=0)
        self._stream: Stream | None = None
        self.rebuilt = False
        if saved and (was := storage.decode(saved)).channels:
            self._open(was.channels, was.inputs).learn(storage.stored_window(was))
            self.rebuilt = was.settings != self._settings

    @property
    def nbytes(self) -> int:
        return self._stream.nbytes if self._stream else 0

    def update_many(
        self,
        values: Floats,
        inputs: Floats | None = None,
        times: Floats | None = None,
        *,
        filled: Flags | None = None,
    ) -> Forecast:
        channels, ticks = values.shape[1], values if inputs is None else np.hstack([values, inputs])
        stream = self._stream or self._open(channels, ticks.shape[1] - channels)
        return stream.run(mark(ticks, channels, times, filled), slice(None), slice(None), times is not None)

    learn = update_many  # river's own work is nearly all of either

    def history(self) -> Floats:
        return self._stream.window()[:, : self._stream.width] if self._stream else np.empty((0, 0))

    def skip(self, steps: int) -> None:
        if stream := self._stream:
            steps = min(steps, _LONGEST_BRIDGE + (steps - _LONGEST_BRIDGE) % _season_of(self._template))
            stream.learn(np.full((steps, stream.width), np.nan))

    def rearrange(self, channels: Sequence[int | None], inputs: Sequence[int | None] = ()) -> None:
        ticks = rearranged(self._stream, [*channels, *inputs])
        self._open(len(channels), len(inputs)).learn(ticks)

    def explain(self, names: Sequence[str] | None = None) -> Explanation:
        stream = self._stream or Stream(self._settings, 1, 0)
        return explain(stream.state, name_columns(names, stream.channels, stream.shape.inputs))

    def to_bytes(self) -> bytes:
        return storage.encode(self._settings, self._stream, True)

    def _open(self, channels: int, inputs: int) -> Stream:
        models = [_Channel(self._template, self._settings.horizon) for _ in range(channels)]
        limits = new_limits(channels, self._settings.bounds)
        floors, ceilings = limits["least"][:, None], limits["greatest"][:, None]
        bounded = self._settings.bounds  # `propose` must not hold `self`, or a cycle would keep its memory

        def propose(tick: Floats) -> Floats:
            row = np.where(np.abs(tick) <= LARGEST, tick, np.nan).tolist()
            known = {f"u{place}": value for place, value in enumerate(row[channels:]) if value == value}
            with np.errstate(all="ignore"):
                paths = [model.step(value, known) for model, value in zip(models, row, strict=False)]
            return np.array(paths).clip(floors, ceilings) if bounded else np.array(paths)

        self._stream = Stream(self._settings, channels, inputs, guest=propose)
        return self._stream


def _season_of(model: Any) -> int:
    """In ticks, as HoltWinters and SNARIMAX name it; 1 for a model with none."""
    return int(getattr(model, "seasonality", 0) or getattr(model, "m", 0) or 1)


class _Channel:
    """One copy of the model."""

    def __init__(self, template: Any, horizon: int) -> None:
        self._template, self._model, self._horizon = template, template.clone(), horizon
        self._last = math.nan
        self._season: deque[float] = deque(maxlen=_season_of(template))
        self._inputs: dict[str, float] = {}

    def step(self, value: float, inputs: dict[str, float]) -> Floats:
        """Learn one tick, and forecast. NaN if the model cannot."""
        self._learn(value)
        # Inputs explain the tick after them, as their future is not known when a forecast is made.
        self._inputs = self._inputs | inputs
        path = self._forecast()
        return np.full(self._horizon, np.nan) if path is None else path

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
