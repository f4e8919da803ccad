"""A forecaster's settings and limits. Importing this loads no numerical library."""

import math
from numbers import Integral, Real

import msgspec

from ..errors import UsageError

MODELS = ("auto", "rrc", "kalman", "naive")
MAX_CHANNELS = 1_000  # channels and inputs together
MAX_HORIZON = 2_000
MAX_LOOKAHEAD = 1_000_000  # for `Forecaster.forecast`
MAX_FEATURES = 1_000
MAX_LAGS = 256
MAX_DEGREE = 9
MIN_WINDOW, MAX_WINDOW = 64, 1_000_000


def check_count(name: str, value: object, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise UsageError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}")


class Settings(msgspec.Struct, frozen=True):
    """See `Forecaster` for what each means."""

    horizon: int = 12
    level: float = 0.9
    model: str = "auto"
    lags: int | None = None
    degree: int | None = None
    window: int | None = None

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            if hasattr(value := getattr(self, name), "item"):  # a numpy scalar
                msgspec.structs.force_setattr(self, name, value.item())
        check_count("horizon", self.horizon, 1, MAX_HORIZON)
        if not isinstance(self.level, Real) or not 0 < self.level < 1:
            raise UsageError(f"level must lie between 0 and 1, such as 0.9 for 90%, not {self.level!r}")
        if self.model not in MODELS:
            raise UsageError(f"there is no model {self.model!r}; choose one of {', '.join(MODELS)}")
        if self.window is not None:
            check_count("window", self.window, MIN_WINDOW, MAX_WINDOW)
        if self.lags is not None:
            check_count("lags", self.lags, 1, MAX_LAGS)
        if self.degree is not None:
            check_count("degree", self.degree, 1, MAX_DEGREE)
        if self.lags and self.degree and math.comb(self.lags + self.degree, self.degree) > MAX_FEATURES:
            raise UsageError(
                f"lags={self.lags} and degree={self.degree} make more than {MAX_FEATURES:,} features; "
                "lower one of them"
            )

    @property
    def window_length(self) -> int:
        return int(self.window or max(2048, 4 * self.horizon))
