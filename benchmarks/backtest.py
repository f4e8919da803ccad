"""`backtest` and `explain` beside river's own evaluation: python benchmarks/backtest.py [ROWS]"""

import csv
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from river import evaluate, metrics, time_series
from run import command
from timing import sensor_like

RIVER_ROWS = 20_000  # its cost a row does not change, and a million would take minutes


def write_history(path: Path, rows: int, keys: int) -> None:
    times = np.datetime_as_string(np.datetime64("2024-01-01T00:00") + np.arange(rows) // keys)
    values = sensor_like(rows).round(4).reshape(keys, -1).T.ravel()
    with path.open("w") as file:
        writer = csv.writer(file)
        writer.writerow(["time", "key", "value"])
        writer.writerows(zip(times, (f"k{row % keys}" for row in range(rows)), values, strict=True))


def river_evaluation() -> float:
    """CPU seconds a row for the MAE alone of SNARIMAX(8,1,0), 12 steps ahead, on rows already in memory."""
    rows, start = [(None, value) for value in sensor_like(RIVER_ROWS).tolist()], time.process_time()
    evaluate.evaluate(rows, time_series.SNARIMAX(8, 1, 0), metrics.MAE(), horizon=12)
    return (time.process_time() - start) / RIVER_ROWS


def main(folder: Path, most: int) -> None:
    history, report = folder / "history.csv", folder / "report.html"
    write_history(history, 100, 1)
    command("backtest", history)  # compiles, if that is still to do
    print(f"river's evaluation: {river_evaluation() * 1e6:.0f} µs CPU a row")
    for rows, keys in ((100, 1), (most, 1), (most, 1000)):
        write_history(history, rows, keys)
        print(f"\n{rows:,} rows, {keys:,} key(s)")
        for name, *options in (["backtest"], ["backtest", "--report", report], ["explain"]):
            cpu, wall = command(name, history, "--key", "key", *options)
            size = f", a page of {report.stat().st_size / 1000:,.0f} KB" if options else ""
            print(f"  {' '.join([name, *options[:1]]):18}{wall:6.1f} s wall, {cpu:6.1f} s CPU{size}")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch), max(int(sys.argv[1]) // 1000, 1) * 1000 if len(sys.argv) > 1 else 1_000_000)
