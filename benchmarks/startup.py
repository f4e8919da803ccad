"""How long the command takes to start: python benchmarks/startup.py [--cold]

A key's first ticks need no model, so the time is that to the forecast of tick 64. --cold also times a first
run, which compiles the kernels into an empty cache.
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

COMMAND = Path(sys.executable).with_name("stream-engine")
TICKS = [(1_704_067_200 + 60 * tick, 21 + tick * 7 % 10 / 10) for tick in range(64)]
MESSAGES = "".join(f'{{"time": {at}, "value": {value}}}\n' for at, value in TICKS).encode()
TABLE = "time,value\n" + "".join(f"{at},{value}\n" for at, value in TICKS)


def answered(scratch: Path, *arguments: str, **variables: str) -> tuple[float, float]:
    """Seconds on the wall until the command has answered every tick, and its CPU seconds in all."""
    folder = Path(mkdtemp(dir=scratch))  # so that no run finds another's state
    (folder / "ticks.csv").write_text(TABLE)
    before, start = os.times(), time.perf_counter()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([COMMAND, *arguments], cwd=folder, env=os.environ | variables, **pipes) as process:
        os.write(process.stdin.fileno(), MESSAGES)
        for _ in range(1 if "--help" in arguments else len(TICKS)):
            assert process.stdout.readline(), "the command printed too little"
        wall = time.perf_counter() - start
        process.communicate()
    return wall, sum(os.times()[2:4]) - sum(before[2:4])


def report(label: str, target: float, times: list[tuple[float, float]]) -> None:
    wall, cpu = map(statistics.median, zip(*times, strict=True))
    print(f"{label:52}{wall:6.2f} s ({cpu:5.2f} s CPU); target {target} s")


def main(folder: Path) -> None:
    if "--cold" in sys.argv:
        cold = answered(folder, "run", "-", "--no-state", NUMBA_CACHE_DIR=str(folder / "cache"))
        report("first forecast, compiling", 45, [cold])
    subprocess.run([COMMAND, "warmup"], check=True, capture_output=True)
    for label, target, arguments in (
        ("--help", 0.3, "--help"),
        ("first forecast of a message", 1, "run - --no-state"),
        ("first forecast of a message, with state", 1, "run - --state state"),
        ("first forecast of a message, with state and --http", 1, "run - --state state --http 0"),
        ("first forecast of a CSV file", 1, "run ticks.csv"),
    ):
        report(label, target, [answered(folder, *arguments.split()) for _ in range(5)])


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
