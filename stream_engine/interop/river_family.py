"""Runs any river forecaster in the engine, one copy of it for each channel."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from river.time_series.base import Forecaster as RiverModel

from ..engine.learner import Family, own_family
from ..errors import UsageError
from ..models import storage
from ..models.explanation import ChannelExplanation, Explanation
from ..models.forecast import READY, SUMMARY, SURPRISE, Forecast
from ..models.settings import LARGEST
from ..models.settings import Settings
from ..models.values import name_columns
from ..numerics.arrays import Floats
from .river_channel import RiverChannel, season_of
from .river_spec import EXAMPLE, build

_LONGEST_BRIDGE = 256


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
    """A `Learner`. river's models can only be stored by pickle, so their ticks are stored instead."""

    refits = 0

    def __init__(self, template: Any, settings: Settings, saved: bytes | None = None) -> None:
        self._template, self._settings = template, settings
        # Our own last-value model keeps the window, in the form that every learner reads.
        self._keeper = own_family(
            Settings(settings.horizon, settings.level, "naive", window=settings.window), saved
        )
        self.rebuilt = self._keeper.rebuilt
        self._relearn()

    def update_many(self, values: Floats, inputs: Floats | None = None) -> Forecast:
        ready = self._keeper.update_many(values, inputs).ready
        inputs = np.empty((len(values), 0)) if inputs is None else inputs
        if not self._channels:
            self._open(values.shape[1], inputs.shape[1])
        reports = self._run(np.hstack([values, inputs]))
        reports[:, :, READY] = ready[:, None]
        reports[~ready, :, SURPRISE] = reports[~ready, :, SUMMARY + self._settings.horizon :] = np.nan
        return Forecast(reports, slice(None), slice(None))

    def skip(self, steps: int) -> None:
        self._keeper.skip(steps)
        steps = min(steps, _LONGEST_BRIDGE + (steps - _LONGEST_BRIDGE) % season_of(self._template))
        self._run(np.full((steps, len(self._channels) + self._inputs), np.nan))

    def rearrange(self, channels: Sequence[int | None], inputs: Sequence[int | None] = ()) -> None:
        self._keeper.rearrange(channels, inputs)
        self._relearn()

    def explain(self, names: Sequence[str] | None = None) -> Explanation:
        count = len(self._channels)
        names = name_columns(names, count, self._inputs)
        channels = [
            ChannelExplanation(name, channel.skill, {"river": 1.0}, [], [], None)
            for name, channel in zip(names[:count], self._channels, strict=True)
        ]
        return Explanation(self._keeper.explain().ticks, channels, [], [])

    def to_bytes(self) -> bytes:
        return self._keeper.to_bytes()

    def _open(self, channels: int, inputs: int) -> None:
        horizon, level = self._settings.horizon, self._settings.level
        self._channels = [RiverChannel(self._template, horizon, level) for _ in range(channels)]
        self._inputs = inputs

    def _relearn(self) -> None:
        saved = storage.decode(self._keeper.to_bytes())
        self._open(saved.channels, saved.inputs)
        if saved.channels:
            self._run(np.frombuffer(saved.window, "<f8").reshape(-1, saved.channels + saved.inputs))

    def _run(self, ticks: Floats) -> Floats:
        count = len(self._channels)
        reports = np.empty((len(ticks), count, SUMMARY + 3 * self._settings.horizon))
        rows = np.where(np.abs(ticks) <= LARGEST, ticks, np.nan).tolist()
        with np.errstate(all="ignore"):
            for row, report in zip(rows, reports, strict=True):
                inputs = {f"u{place}": value for place, value in enumerate(row[count:]) if value == value}
                for place, channel in enumerate(self._channels):
                    channel.step(row[place], inputs, report[place])
        return reports
