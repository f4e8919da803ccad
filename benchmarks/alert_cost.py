"""What alerts add to the engine's CPU time for 1,000 keys: python benchmarks/alert_cost.py"""

import time

import numpy as np
from timing import sensor_like

from stream_engine.engine.batch import Batch, Ticks, Uptime
from stream_engine.engine.core import Engine
from stream_engine.engine.options import EngineOptions
from stream_engine.engine.plan import make_plan

KEYS, STEP = 1000, 300 * 10**9
SERIES = sensor_like(KEYS + 2000)
LIMIT = "value > 40 within 1d"
RULES = [(), (LIMIT,), ("anomaly",), (LIMIT, "anomaly"), ("silent",)]


def batch(start: int, length: int) -> Batch:
    rows = np.arange(length)
    times = (1_800_000_000 * 10**9 + (start + rows) * STEP).view("M8[ns]")
    ticks = [
        Ticks(str(key), rows * KEYS + key, times, SERIES[key + start :][:length, None].copy(), ("value",))
        for key in range(KEYS)
    ]
    return Batch(ticks, uptime=Uptime(start * STEP, start * STEP) if length == 1 else None)


def seconds(engine: Engine, given: Batch) -> float:
    began = time.process_time()
    for _ in engine.process(given):
        pass
    return time.process_time() - began


if __name__ == "__main__":
    engines, start = [Engine(make_plan(EngineOptions(alert=rules))) for rules in RULES], 0
    for label, length, count in (("", 200, 1), ("100 ticks a key", 100, 4), ("1 tick a key", 1, 60)):
        spent = np.zeros(len(engines))
        for _ in range(count):  # in turn, so that a noisy machine slows them alike
            spent += [seconds(engine, batch(start, length)) for engine in engines]
            start += length
        if label:
            print(f"Batches of {label}: {spent[0] / KEYS / length / count * 1e6:.1f} µs a tick with no alert")
            for rules, own in zip(RULES[1:], spent[1:], strict=True):
                print(f"  {' and '.join(rules)}: {own / spent[0]:.2f}×")
