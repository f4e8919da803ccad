"""The forecaster beside river, per tick, refits included: python benchmarks/forecaster.py [TICKS]"""

import sys
import time

import numpy as np
from river.time_series import SNARIMAX
from timing import best_times, sensor_like

from stream_engine import Forecaster

HORIZON, DECILES = 12, np.arange(1, 10) / 10


def river(values: list[float]) -> None:
    model = SNARIMAX(8, 1, 0)
    for value in values:
        model.learn_one(value)
        model.forecast(HORIZON)


def one_by_one(values: list[float]) -> None:
    forecaster = Forecaster(HORIZON)
    for value in values:
        forecaster.update(value)


def compare(name: str, columns: np.ndarray) -> None:
    series, values = columns[:, 0].copy(), columns[:, 0].tolist()
    times = best_times(
        {
            "river SNARIMAX(8,1,0)": lambda: river(values),
            "update_many": lambda: Forecaster(HORIZON).update_many(series),
            "update": lambda: one_by_one(values),
            "nine quantiles and moments": lambda: Forecaster(
                HORIZON, quantiles=DECILES, moments=True
            ).update_many(series),
            "with hourly times": lambda: Forecaster(HORIZON).update_many(
                series, times=3600.0 * np.arange(len(series))
            ),
            "learn at horizon 720": lambda: Forecaster(720).learn(series),
            'update_many, model="rrc"': lambda: Forecaster(HORIZON, model="rrc").update_many(series),
            "7 channels, per channel": lambda: Forecaster(HORIZON).update_many(columns),
        },
        repeats=3,
    )
    times["7 channels, per channel"] /= columns.shape[1]
    print(f"\n{name}, {len(series):,} ticks")
    for label, seconds in times.items():
        ratio = times["river SNARIMAX(8,1,0)"] / seconds
        print(f"  {label:28}{seconds / len(series) * 1e6:8.2f} µs a tick {ratio:6.1f}× river")


def latency(values: list[float]) -> None:
    forecaster, spent = Forecaster(HORIZON), []
    for value in values:
        start = time.perf_counter()
        forecaster.update(value)
        spent.append(time.perf_counter() - start)
    p50, p999, worst = np.percentile(spent, [50, 99.9, 100]) * 1e6
    print(f"\nupdate latency: median {p50:.1f} µs, 99.9% {p999:.0f} µs, worst {worst:.0f} µs")


def sizes(values: np.ndarray) -> None:
    for horizon, ticks in ((HORIZON, 31), (HORIZON, len(values)), (288, len(values))):
        forecaster = Forecaster(horizon)
        forecaster.learn(values[:ticks])
        held, saved = forecaster.nbytes / 1000, len(forecaster.to_bytes()) / 1000
        print(f"horizon {horizon}, {ticks:,} ticks: {held:,.0f} KB held, {saved:,.0f} KB saved")


if __name__ == "__main__":
    length = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000
    compare("sensor", np.column_stack([sensor_like(length, seed) for seed in range(7)]))
    compare("price", 100 + 0.01 * np.random.default_rng(1).standard_t(4, (length, 7)).cumsum(axis=0))
    latency(sensor_like(length).tolist())
    sizes(sensor_like(length))
