"""What each change that the command makes to its process saves: python benchmarks/footprint.py

Two runs of the real command are tried with all of the changes, and then without each.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from soak import pour

PROGRAM = """
import atexit, gc, pathlib, resource, sys
from stream_engine.cli import footprint
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text(), file=sys.stderr))
{}
from stream_engine.cli.main import main
main()
"""
LIMITED = "resource.setrlimit(resource.RLIMIT_AS, (1 << 40, 1 << 40))"


def without(*functions: str) -> str:
    return " = ".join([*functions, "lambda *_: None"])


def measure(folder: Path, label: str, source: str, *changes: str) -> None:
    """The least of three runs."""
    command = [sys.executable, "-c", PROGRAM.format("\n".join(changes)), "run", source, "--no-state"]
    runs = []
    for _ in range(3):
        before = sum(os.times()[2:4])
        with (folder / "backlog.jsonl").open() as backlog:
            streams = {"stdin": backlog, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
            status = subprocess.run(command, cwd=folder, text=True, check=True, **streams).stderr
        sizes = (int(re.search(rf"{name}:\s*(\d+)", status)[1]) * 1024e-6 for name in ("VmHWM", "VmPeak"))
        runs.append((sum(os.times()[2:4]) - before, *sizes))
    print("{:40}{:6.2f}{:14.0f}{:12.0f}".format(label, *map(min, zip(*runs, strict=True))))


def main(folder: Path) -> None:
    (folder / "short.csv").write_text("time,value\n2024-01-01 00:00,21.4\n2024-01-01 00:01,21.5\n")
    with (folder / "backlog.jsonl").open("wb") as file:
        pour(file, 100_000, 100)
    print(f"{'':40}{'s CPU':>6}{'MB resident':>14}{'MB mapped':>12}")
    measure(folder, "a short CSV file", "short.csv")
    measure(
        folder, "  with the usual garbage collection", "short.csv", without("gc.set_threshold", "gc.freeze")
    )
    measure(folder, "  under ulimit -v", "short.csv", LIMITED)
    measure(folder, "a piped backlog of 100,000 ticks", "-")
    measure(folder, "  without skip_blas_probe", "-", without("footprint.skip_blas_probe"))
    measure(folder, "  without share_heap", "-", without("footprint.share_heap"))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
