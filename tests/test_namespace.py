import subprocess
import sys

import stream_engine

PUBLIC = """
EigenTracker Forecast Forecaster KalmanFilter Model RiverForecaster SoftSensor StreamEngineError UsageError
backtest_frame forecast_frame forecasts identify propose_lags to_pandas to_polars
"""


def test_the_public_names():
    assert stream_engine.__all__ == PUBLIC.split()
    assert all(getattr(stream_engine, name).__name__ == name for name in PUBLIC.split())
    assert set(PUBLIC.split()) <= set(dir(stream_engine))


def test_heavy_libraries_are_imported_only_when_used():
    code = """
import sys, stream_engine
print(*sys.modules)
stream_engine.Forecaster, stream_engine.to_pandas
print(*sys.modules)
"""
    bare, used = map(str.split, subprocess.check_output([sys.executable, "-c", code], text=True).splitlines())
    assert "numpy" not in bare
    assert {"river", "pandas", "polars"}.isdisjoint(used)
