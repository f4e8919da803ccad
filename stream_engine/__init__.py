"""Online forecasts with honest intervals for streams of numbers."""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import StreamEngineError, UsageError

if TYPE_CHECKING:
    from .identification.lags import propose_lags
    from .identification.model import Model, identify
    from .identification.soft_sensor import SoftSensor
    from .models.forecast import Forecast
    from .models.forecaster import Forecaster

__all__ = [
    "Forecast",
    "Forecaster",
    "Model",
    "SoftSensor",
    "StreamEngineError",
    "UsageError",
    "identify",
    "propose_lags",
]

# numba takes most of a second to import, and `stream-engine --help` does not need it.
_LAZY = {
    "Forecast": ".models.forecast",
    "Forecaster": ".models.forecaster",
    "Model": ".identification.model",
    "SoftSensor": ".identification.soft_sensor",
    "identify": ".identification.model",
    "propose_lags": ".identification.lags",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)
