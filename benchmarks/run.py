"""`stream-engine run` as a whole process, beside a river loop: python benchmarks/run.py [ROWS]"""

import csv
import json
import os
import resource
import subprocess
import sys
import time
from collections import defaultdict
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from river.time_series import SNARIMAX
from timing import sensor_like

COMMAND = Path(sys.executable).with_name("stream-engine")
ALL_CORES = os.sched_getaffinity(0)
ONE_CORE = {max(ALL_CORES)}
KEYS = 1000
RIVER_ROWS = 50_000  # its cost a row does not change, and a million would take minutes


def write_inputs(folder: Path, rows: int) -> None:
    values = sensor_like(rows).round(4).tolist()
    times = np.datetime_as_string(np.datetime64("2024-01-01T00:00:00") + np.arange(rows)).tolist()
    with (folder / "one.csv").open("w") as file:
        csv.writer(file).writerows([("time", "value"), *zip(times, values, strict=True)])
    with (folder / "many.jsonl").open("w") as file:
        for row in range(rows):
            step, key = divmod(row, KEYS)
            tick = {"key": f"k{key}", "time": times[step], "value": values[key * (rows // KEYS) + step]}
            print(json.dumps(tick), file=file)


def river_loop(source: Path, sink: Path) -> float:
    """CPU seconds a row for what a user would write instead, start-up left out."""
    models = defaultdict(lambda: SNARIMAX(8, 1, 0))
    start = time.process_time()
    with source.open() as lines, sink.open("w") as out:
        is_csv, writer = source.suffix == ".csv", csv.writer(out)
        for tick in islice(csv.DictReader(lines) if is_csv else map(json.loads, lines), RIVER_ROWS):
            model = models[tick.get("key")]
            model.learn_one(float(tick["value"]))
            if is_csv:
                writer.writerow([tick["time"], *model.forecast(12)])
            else:
                print(json.dumps(tick | {"forecast": model.forecast(12)}), file=out)
    return (time.process_time() - start) / RIVER_ROWS


def command(*arguments: object) -> tuple[float, float]:
    """CPU seconds over all threads, and seconds on the wall."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run([COMMAND, *map(str, arguments)], check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return sum(after[:2]) - sum(before[:2]), time.perf_counter() - start


def main(folder: Path, rows: int) -> None:
    write_inputs(folder, rows)
    (folder / "tiny.csv").write_text("time,value\n1,1\n2,2\n")
    command("run", folder / "tiny.csv")  # compiles, if that is still to do
    print(f"--help: {command('--help')[1]:.2f} s")
    print(f"a file of two rows: {command('run', folder / 'tiny.csv')[1]:.2f} s")
    for label, source, sink in (
        ("CSV to Parquet, 1 key", folder / "one.csv", folder / "out.parquet"),
        (f"JSONL to JSONL, {KEYS:,} keys", folder / "many.jsonl", folder / "out.jsonl"),
    ):
        river = river_loop(source, folder / "river.txt")
        print(f"\n{label}, {rows:,} rows; a river loop takes {river * 1e6:.0f} µs a row")
        for model, cores in (("auto", ONE_CORE), ("auto", ALL_CORES), ("naive", ONE_CORE)):
            os.sched_setaffinity(0, cores)
            cpu, wall = (seconds / rows for seconds in command("run", source, "--to", sink, "--model", model))
            print(
                f"  {model:6}on {len(cores)} of {len(ALL_CORES)} cores: {cpu * 1e6:4.1f} µs CPU, "
                f"{river / cpu:4.1f}× river; {wall * 1e6:4.1f} µs wall"
            )


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(
            Path(scratch),
            max(RIVER_ROWS, int(sys.argv[1]) // KEYS * KEYS if len(sys.argv) > 1 else 1_000_000),
        )
