"""Our forecaster as one of river's."""

import math
from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from typing import Any

from river.time_series import base

from ..models.forecaster import Forecaster
from ..models.settings import Bounds, Settings

Features = Mapping[Any, Any]


class RiverForecaster(base.Forecaster[Features]):
    """Forecasts with no tuning, behind river's `learn_one` and `forecast`.

    The parameters are `Forecaster`'s. The numeric features of `x` are related inputs, which inform the
    ticks after their own. They may come and go, and other features are ignored. The wrapped `Forecaster`
    is `forecaster`, which also has the intervals.

    >>> model = RiverForecaster()
    >>> for y in [1.0, 2.0, 3.0, 4.0] * 100:
    ...     model.learn_one(y)
    >>> [round(y, 3) for y in model.forecast(horizon=3)]
    [1.0, 2.0, 3.0]
    """

    def __init__(
        self,
        horizon: int = 12,
        level: float = 0.9,
        model: str = "auto",
        lags: int | None = None,
        degree: int | None = None,
        window: int | None = None,
        units: int | None = None,
        activation: str | None = None,
        transform: str | None = None,
        seed: int = 0,
        quantiles: Sequence[float] | None = None,
        moments: bool = False,
        bounds: Bounds | None = None,
        season: int | Sequence[int] | None = None,
        timezone: str | None = None,
    ) -> None:
        # river clones a model from the attributes that are named like its parameters.
        self.horizon, self.level, self.model, self.lags, self.degree = horizon, level, model, lags, degree
        self.window, self.units, self.activation = window, units, activation
        self.transform, self.seed = transform, seed
        self.quantiles, self.moments, self.bounds = quantiles, moments, bounds
        self.season, self.timezone = season, timezone
        self.forecaster = Forecaster(**{name: getattr(self, name) for name in Settings.__struct_fields__})
        self._inputs: dict[Hashable, None] = {}

    def learn_one(self, y: float, x: Features | None = None) -> None:
        if x and (new := [name for name in x if name not in self._inputs and isinstance(x[name], Real)]):
            self.forecaster.rearrange([0], [*range(1, len(self._inputs) + 1), *[None] * len(new)])
            self._inputs |= dict.fromkeys(sorted(new, key=repr))
        self.forecaster.update(y, self._row(x) if self._inputs else None)

    def forecast(self, horizon: int, xs: Sequence[Features | None] | None = None) -> list[float]:
        """`xs` are the inputs' known future, one for each step."""
        future = [self._row(x) for x in xs] if xs and self._inputs and any(xs) else None
        values: list[float] = self.forecaster.forecast(horizon, future).value.ravel().tolist()
        return values

    def _row(self, x: Features | None) -> list[Any]:
        given = map((x or {}).get, self._inputs)
        return [value if isinstance(value, Real) else math.nan for value in given]
