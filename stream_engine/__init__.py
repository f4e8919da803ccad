"""Online forecasts with honest intervals for streams of numbers."""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import StreamEngineError, UsageError

if TYPE_CHECKING:
    from .estimation.eigen_tracker import EigenTracker
    from .estimation.kalman_filter import KalmanFilter
    from .identification.model import Model, identify
    from .identification.polynomial_fit import propose_lags
    from .identification.soft_sensor import SoftSensor
    from .interop.frames import to_pandas, to_polars
    from .interop.long_frames import backtest_frame, forecast_frame
    from .interop.river_forecaster import RiverForecaster
    from .models.forecast import Forecast
    from .models.forecaster import Forecaster
    from .runtime.jobs import forecasts

__all__ = [
    "EigenTracker",
    "Forecast",
    "Forecaster",
    "KalmanFilter",
    "Model",
    "RiverForecaster",
    "SoftSensor",
    "StreamEngineError",
    "UsageError",
    "backtest_frame",
    "forecast_frame",
    "forecasts",
    "identify",
    "propose_lags",
    "to_pandas",
    "to_polars",
]

# numba and river each take about a second to import, and `stream-engine --help` needs neither.
_LAZY = {
    "EigenTracker": ".estimation.eigen_tracker",
    "Forecast": ".models.forecast",
    "Forecaster": ".models.forecaster",
    "KalmanFilter": ".estimation.kalman_filter",
    "Model": ".identification.model",
    "RiverForecaster": ".interop.river_forecaster",
    "SoftSensor": ".identification.soft_sensor",
    "backtest_frame": ".interop.long_frames",
    "forecast_frame": ".interop.long_frames",
    "forecasts": ".runtime.jobs",
    "identify": ".identification.model",
    "propose_lags": ".identification.polynomial_fit",
    "to_pandas": ".interop.frames",
    "to_polars": ".interop.frames",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
