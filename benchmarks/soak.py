"""Memory and cost over a long run with state: python benchmarks/soak.py [TICKS] [KEYS]

The ticks go through a pipe into the real command, and every record is read back. With 500000 100, it gives
the peak memory of 100 keys on a backlog.
"""

import subprocess
import sys
import threading
from typing import IO

import numpy as np
from processes import ENGINE, running, usage
from timing import sensor_like

PARTS = 10


def pour(pipe: IO[bytes], ticks: int, keys: int) -> None:
    """The pipe stays open, so that the last part does not include the run's end."""
    series = np.column_stack([sensor_like(ticks // keys, seed) for seed in range(keys)]).round(3)
    for step, values in enumerate(series):
        line = b'{"key":"k%%d","time":%d,"value":%%a}\n' % (1_700_000_000 + 60 * step)
        pipe.write(b"".join(line % tick for tick in enumerate(values.tolist())))
    pipe.flush()


def main(ticks: int, keys: int) -> None:
    ticks -= ticks % (keys * PARTS)
    command = [ENGINE, "run", "-", "--state", "state"]
    with running(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        threading.Thread(target=pour, args=(process.stdin, ticks, keys), daemon=True).start()
        print(f"{keys:,} keys\n{'ticks':>12}{'µs CPU each':>13}{'MB resident':>13}{'MB written':>12}")
        records, before = 0, usage(process)
        for part in range(1, PARTS + 1):
            start = records
            while records < ticks * part // PARTS and (data := process.stdout.read1(1 << 20)):
                records += data.count(b"\n")
            after = usage(process)
            cost = (after.cpu - before.cpu) / (records - start) * 1e6
            print(
                f"{records:12,}{cost:13.1f}{after.resident / 1e6:13.0f}{after.written / 1e6:12.0f}",
                flush=True,
            )
            before = after
        print(f"{before.peak / 1e6:.0f} MB at most")


if __name__ == "__main__":
    main(*(int(given) for given in [*sys.argv[1:], *(10_000_000, 1000)[len(sys.argv) - 1 :]]))
