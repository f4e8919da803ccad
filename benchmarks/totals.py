"""Tomorrow's total, by `Forecaster.total` and by `--total day`: python benchmarks/totals.py [FILE]...

A file is a CSV with the columns time and value, evenly spaced and with no gap. With no times it is taken as
hourly. With no file, the series are made up. Each day after the first third is forecast at the last tick
before it, and at noon. The error is the RMSE over that of "the same as the last 24 hours".
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from timing import sensor_like

from stream_engine import Forecaster
from stream_engine.engine.batch import Batch, Ticks
from stream_engine.engine.core import Engine
from stream_engine.engine.options import EngineOptions
from stream_engine.engine.plan import make_plan
from stream_engine.engine.records import concatenated

DAY, HOURS = np.timedelta64(1, "D"), 240 * 24


def made_up() -> dict[str, pd.DataFrame]:
    random, hours = np.random.default_rng(3), np.arange(HOURS)
    sun, evening = np.sin(2 * np.pi * (hours - 6) / 24).clip(0), 1 + (hours % 24 > 17)
    series = {
        "temperature": sensor_like(HOURS),
        "solar power": sun * random.beta(3, 2, HOURS // 24).repeat(24) * random.uniform(0.8, 1, HOURS),
        "house load": evening * random.lognormal(0, 0.8, HOURS) * (1 + 0.5 * (hours // 24 % 7 > 4)),
        "rare sales": random.poisson(0.15 * evening),
        "rare bursts": (random.random(HOURS) < 0.02) * random.exponential(50, HOURS) + random.random(HOURS),
    }
    return {name: pd.DataFrame({"value": values}) for name, values in series.items()}


def by_forecaster(times: np.ndarray, values: np.ndarray, day: int, origins: np.ndarray) -> np.ndarray:
    forecaster, totals = Forecaster(horizon=2 * day), []
    for start, origin in zip([0, *origins + 1], origins, strict=False):
        forecaster.learn(values[start : origin + 1], times=times[start : origin + 1])
        left = day - 1 - origin % day
        totals.append(forecaster.total(left, left + day))
    return np.array(totals).T


def by_option(times: np.ndarray, values: np.ndarray, _: int, origins: np.ndarray) -> np.ndarray:
    ticks = Ticks("key", np.arange(len(times)), times, values[:, None], ("value",))
    parts = Engine(make_plan(EngineOptions(total="day"))).process(Batch([ticks]))
    totals = concatenated([records for part in parts for records in part]).totals
    return np.array(totals[2:])[:, origins, 1, 0]


def scores(frame: pd.DataFrame) -> list[float]:
    hourly = np.arange(len(frame)).astype("M8[h]")
    times = np.asarray(pd.to_datetime(frame["time"]) if "time" in frame else hourly, "M8[ns]")
    day, first = int(DAY / (times[1] - times[0])), np.flatnonzero(np.diff(times.astype("M8[D]")))[0] + 1
    days = (len(times) - first) // day
    times, values = (each[first : first + days * day] for each in (times, frame["value"].to_numpy(float)))
    scored = np.arange(days // 3, days)
    origins = (scored[:, None] * day - [day // 2 + 1, 1]).ravel()
    truth, figures = values.reshape(days, day).sum(axis=1)[scored].repeat(2), []
    same = np.array([values[origin + 1 - day : origin + 1].sum() for origin in origins])
    for method in (by_forecaster, by_option):
        began = time.process_time()
        value, lower, upper = method(times, values, day, origins)
        spent = time.process_time() - began
        errors = [
            np.sqrt(((value - truth)[k::2] ** 2).sum() / ((same - truth)[k::2] ** 2).sum()) for k in (1, 0)
        ]
        covered = np.mean((lower <= truth) & (truth <= upper))
        figures += [*errors, covered, (value - truth).mean() / np.abs(truth).mean(), spent / len(times) * 1e6]
    return figures


def main() -> None:
    frames = {Path(name).stem: pd.read_csv(name) for name in sys.argv[1:]} or made_up()
    names = ["error", "at noon", "coverage", "bias", "µs a tick"]
    rows = {name: scores(frame) for name, frame in frames.items()}
    columns = pd.MultiIndex.from_product([["Forecaster.total", "--total day"], names])
    table = pd.DataFrame(rows.values(), list(rows), columns)
    table.loc["mean"] = table.mean()
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
