"""Error on awkward kinds of series, beside river's models and their speed: python benchmarks/accuracy.py"""

import time
from collections.abc import Callable

import numpy as np
from river import datasets
from river.time_series import SNARIMAX, HoltWinters
from timing import sensor_like

from stream_engine import Forecaster

LENGTH, START = 6000, 1000


def kinds() -> dict[str, tuple[np.ndarray, int]]:
    """Each series, and the season that HoltWinters is told."""
    random, t = np.random.default_rng(7), np.arange(LENGTH)
    day = np.sin(2 * np.pi * t / 48)
    spells = np.tile([35, 18], LENGTH) + random.integers(-3, 4, 2 * LENGTH)
    bursts = (random.random(LENGTH) < 0.005) * random.exponential(50, LENGTH)
    return {
        "hourly sensor": (sensor_like(LENGTH, 7), 24),
        "days and weeks": ((1 + day**3) * (1 - 0.6 * (t // 48 % 7 > 4)) * random.normal(1, 0.05, LENGTH), 48),
        "rare bursts": (np.convolve(bursts, np.ones(3), "same") + random.normal(0, 0.01, LENGTH), 0),
        "on/off load": (np.repeat(np.arange(2 * LENGTH) % 2, spells)[:LENGTH] * 90.0, 53),
        "counts": (random.poisson(2 + 1.6 * day).astype(float), 48),
        "quantised": (np.round(4 * day + random.normal(0, 0.05, LENGTH).cumsum()), 48),
        "rising counter": (random.poisson(5 + 4 * day).cumsum().astype(float), 48),
        "random walk": (random.standard_t(4, LENGTH).cumsum(), 0),
        "water flow (real)": (np.array([litres for _, litres in datasets.WaterFlow()]), 24),
    }


def error(series: np.ndarray, forecasts: np.ndarray, start: int) -> float:
    """Mean absolute error over that of the last value."""
    horizon = forecasts.shape[1]
    origins = np.arange(start, len(series) - horizon)
    truth = series[origins[:, None] + np.arange(1, horizon + 1)]
    return np.abs(truth - forecasts[origins]).mean() / np.abs(truth - series[origins, None]).mean()


def ours(series: np.ndarray, horizon: int = 12) -> np.ndarray:
    return Forecaster(horizon).update_many(series).value


def river(model: SNARIMAX | HoltWinters, series: np.ndarray) -> list[list[float]]:
    forecasts = []
    for tick, value in enumerate(series.tolist()):
        model.learn_one(value)
        forecasts.append(model.forecast(12) if tick >= 100 else [value] * 12)
    return forecasts


def holt_winters(series: np.ndarray, season: int) -> list[list[float]]:
    return river(HoltWinters(0.3, 0.01, 0.3 if season else None, season), series)


def main() -> None:
    contenders: dict[str, Callable[[np.ndarray, int], object]] = {
        "ours": lambda series, _: ours(series),
        "SNARIMAX(8,1,0)": lambda series, _: river(SNARIMAX(8, 1, 0), series),
        "HoltWinters": holt_winters,
    }
    print(f"| series | {' | '.join(contenders)} | ours: 1 step | 48 | 200 | ticks 50 to 150 |")
    print("| --- " * 8 + "|")
    ours(np.zeros(100))
    spent, ticks = dict.fromkeys(contenders, 0.0), 0
    for kind, (series, season) in kinds().items():
        errors, start = [], min(START, len(series) // 3)
        for name, forecast in contenders.items():
            began = time.process_time()
            forecasts = forecast(series, season)
            spent[name] += time.process_time() - began
            errors.append(error(series, np.array(forecasts), start))
        errors += [error(series, ours(series, horizon), start) for horizon in (1, 48, 200)]
        errors.append(error(series[:162], ours(series[:162]), 50))
        ticks += len(series)
        print(f"| {kind} | " + " | ".join(f"{e:.2f}" if e < 100 else f"{e:.0e}" for e in errors) + " |")
    print("| µs a tick | " + " | ".join(f"{s / ticks * 1e6:.1f}" for s in spent.values()) + " | | | | |")


if __name__ == "__main__":
    main()
