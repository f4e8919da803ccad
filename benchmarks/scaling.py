"""What ten times the ticks, keys or horizon costs, and what more cores give: python benchmarks/scaling.py"""

import os
import time

import numpy as np
from timing import best_times, sensor_like

from stream_engine import Forecaster
from stream_engine.engine.batch import Batch, Ticks
from stream_engine.engine.core import Engine
from stream_engine.engine.plan import Plan

SERIES = sensor_like(200_000)


def one_key(ticks: int = 20_000, horizon: int = 12) -> None:
    forecaster = Forecaster(horizon)
    for part in np.array_split(SERIES[:ticks], ticks // 1000):
        forecaster.update_many(part)


def many_keys(keys: int, ticks: int = 1000, each: int = 100) -> None:
    engine, positions = Engine(Plan()), np.arange(each)
    for start in range(0, ticks, each):
        times = (start + positions).astype(float)
        parts = [
            Ticks(str(key), positions, times, SERIES[key + start :][:each, None], ("value",))
            for key in range(keys)
        ]
        for _ in engine.process(Batch(parts)):
            pass


def on_cores(cores: set[int]) -> float:
    os.sched_setaffinity(0, cores)
    start = time.perf_counter()
    many_keys(32, 20_000, 1000)
    return time.perf_counter() - start


if __name__ == "__main__":
    for label, small, large in (
        ("20,000 to 200,000 ticks", one_key, lambda: one_key(200_000)),
        ("100 to 1,000 keys", lambda: many_keys(100), lambda: many_keys(1000)),
        ("horizon 12 to 120", one_key, lambda: one_key(horizon=120)),
        ("horizon 120 to 1,200", lambda: one_key(horizon=120), lambda: one_key(horizon=1200)),
    ):
        times = best_times({"small": small, "large": large}, repeats=2)
        print(f"{label}: {times['large'] / times['small']:.1f}× the CPU time")
    cores = os.sched_getaffinity(0)
    one, every = np.min([(on_cores({min(cores)}), on_cores(cores)) for _ in range(5)], axis=0)
    print(f"32 keys on {len(cores)} cores: {one / every:.2f}× as fast as on one")
