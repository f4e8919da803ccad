"""How long the command takes to start: python benchmarks/startup.py [--cold]

--cold also times a first run, which compiles the kernels into an empty cache.
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

COMMAND = Path(sys.executable).with_name("stream-engine")
TICK = b'{"time": "2024-01-01T00:00:00Z", "value": 21.4}\n'


def first_line(folder: Path, *arguments: str, **variables: str) -> tuple[float, float]:
    """Seconds on the wall until the command's first line of output, and its CPU seconds in all."""
    before, start = os.times(), time.perf_counter()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([COMMAND, *arguments], cwd=folder, env=os.environ | variables, **pipes) as process:
        os.write(process.stdin.fileno(), TICK)
        assert process.stdout.readline(), "the command printed nothing"
        wall = time.perf_counter() - start
        process.communicate()
    return wall, sum(os.times()[2:4]) - sum(before[2:4])


def report(label: str, target: float, times: list[tuple[float, float]]) -> None:
    wall, cpu = map(statistics.median, zip(*times, strict=True))
    print(f"{label:52}{wall:6.2f} s ({cpu:5.2f} s CPU); target {target} s")


def main(folder: Path) -> None:
    (folder / "ticks.csv").write_text("time,value\n2024-01-01 00:00,21.4\n2024-01-01 00:01,21.5\n")
    if "--cold" in sys.argv:
        cold = first_line(folder, "run", "-", "--no-state", NUMBA_CACHE_DIR=str(folder / "cache"))
        report("first forecast, compiling", 45, [cold])
    subprocess.run([COMMAND, "warmup"], check=True, capture_output=True)
    for label, target, arguments in (
        ("--help", 0.3, "--help"),
        ("first forecast of a message", 2.5, "run - --no-state"),
        ("first forecast of a message, with state", 2.5, "run - --state state"),
        ("first forecast of a message, with state and --http", 2.5, "run - --state state --http 0"),
        ("first forecast of a CSV file", 2.5, "run ticks.csv"),
    ):
        report(label, target, [first_line(folder, *arguments.split()) for _ in range(5)])


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
