"""A forecaster's settings and limits. Importing this loads no numerical library."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from ..errors import UsageError

MODELS = ("auto", "rrc", "esn", "hammerstein", "kalman", "naive")
ACTIVATIONS = {
    "esn": ("tanh", "linear", "quadratic", "nonlinear"),
    "hammerstein": ("sine", "sigmoid", "relu", "square", "log", "exp"),
}  # the default is first
TRANSFORMS = ("log", "log-all")
LARGEST = 1e100  # anything larger is a sentinel, and its square would overflow: it counts as missing
READY_AFTER = 32  # values
QUANTILES_AFTER = 8  # and those before quantiles and moments are given
SLOW_STEP = 86_400  # seconds. With steps so long, or a season, 32 values take too long: the 8 make it ready
MAX_CHANNELS = 1_000  # channels and inputs together
MAX_HORIZON = 2_000
MAX_LOOKAHEAD = 1_000_000  # for `Forecaster.forecast`
MAX_FEATURES = 1_000
MAX_UNITS = 1_000
MAX_LAGS = 256
MAX_DEGREE = 9
MAX_QUANTILES = 199
MIN_WINDOW, MAX_WINDOW = 64, 1_000_000

Bounds = tuple[float | None, float | None]


def check_count(name: str, value: object, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise UsageError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}")


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise UsageError(f"there is no {name} {value!r}; choose one of {', '.join(choices)}")


def check_features(count: int) -> None:
    if count > MAX_FEATURES:
        raise UsageError(
            f"these lags and this degree make {count:,} features, and the limit is {MAX_FEATURES:,}; "
            "lower one of them"
        )


def check_model_options(options: Any) -> None:
    """The options that streams and `identify` have in common."""
    limits = {"lags": MAX_LAGS, "degree": MAX_DEGREE, "units": MAX_UNITS}
    users = {"lags": ("auto", "rrc", *ACTIVATIONS), "degree": ("auto", "rrc")}
    for name in (*limits, "activation"):
        value, models = getattr(options, name), users.get(name, ACTIVATIONS)
        if value is None:
            continue
        if options.model not in models:
            raise UsageError(
                f"model {options.model} has no {name}; leave it out, or use {' or '.join(models)}"
            )
        if name in limits:
            check_count(name, value, 1, limits[name])
        else:
            check_choice(f"{options.model} activation", value, ACTIVATIONS[options.model])
    if options.transform is not None:
        check_choice("transform", options.transform, TRANSFORMS)
    check_count("seed", options.seed, 0, 2**63 - 1)


def _plain(value: Any) -> Any:
    """With numpy's numbers as Python's, and sequences as tuples."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_plain, value)) if isinstance(value, list | tuple | range) else value


def _several(value: Any) -> tuple[Any, ...]:
    return () if value is None else value if isinstance(value, tuple) else (value,)


def _quantiles(given: Any) -> tuple[float, ...]:
    quantiles = _several(given)
    if len(quantiles) > MAX_QUANTILES or not all(isinstance(p, float) and 0 < p < 1 for p in quantiles):
        raise UsageError(
            f"quantiles must be up to {MAX_QUANTILES} numbers between 0 and 1, such as (0.01, 0.99), "
            f"not {given!r:.80}"
        )
    return quantiles


def _bounds(given: Any) -> tuple[Bounds, ...]:
    pairs = _several(given)
    pairs = pairs if all(isinstance(pair, tuple) for pair in pairs) else (pairs,)
    for pair in pairs:
        numbers = [end for end in pair if end is not None]
        usable = len(pair) == 2 and all(isinstance(end, Real) and end == end for end in numbers)
        if not usable or (len(numbers) == 2 and not numbers[0] < numbers[1]):
            raise UsageError(f"bounds must be (least, greatest), such as (0, None), not {pair!r:.80}")
    return tuple(
        (low if low is None else float(low), high if high is None else float(high)) for low, high in pairs
    )


def _seasons(given: Any) -> tuple[int, ...]:
    for season in _several(given):
        check_count("season", season, 2, MAX_WINDOW)
    return tuple(sorted(set(_several(given))))


def check_zone(name: Any) -> str | None:
    try:
        return None if name is None else ZoneInfo(getattr(name, "key", name)).key
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        raise UsageError(f"timezone {name!r} is unknown; try UTC or Europe/Rome") from None


_TIDIED: dict[str, Callable[[Any], Any]] = {
    "quantiles": _quantiles,
    "moments": bool,
    "bounds": _bounds,
    "season": _seasons,
    "timezone": check_zone,
}


class Settings(msgspec.Struct, frozen=True):
    """See `Forecaster` for what each means."""

    horizon: int = 12
    level: float = 0.9
    model: str = "auto"
    lags: int | None = None
    degree: int | None = None
    window: int | None = None
    units: int | None = None
    activation: str | None = None
    transform: str | None = None
    seed: int = 0
    quantiles: tuple[float, ...] = ()
    moments: bool = False
    bounds: tuple[Bounds, ...] = ()  # one for all channels, or one for each
    season: tuple[int, ...] = ()
    timezone: str | None = None

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            value = _plain(getattr(self, name))
            msgspec.structs.force_setattr(self, name, _TIDIED[name](value) if name in _TIDIED else value)
        check_count("horizon", self.horizon, 1, MAX_HORIZON)
        if not isinstance(self.level, Real) or not 0 < self.level < 1:
            raise UsageError(f"level must lie between 0 and 1, such as 0.9 for 90%, not {self.level!r}")
        check_choice("model", self.model, MODELS)
        if self.window is not None:
            check_count("window", self.window, MIN_WINDOW, MAX_WINDOW)
        check_model_options(self)
        if self.lags and self.degree:
            check_features(math.comb(self.lags + self.degree, self.degree))

    @property
    def window_length(self) -> int:
        return int(self.window or max(2048, 4 * self.horizon))
