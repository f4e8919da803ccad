"""Runs a contender as a process of its own, and reads what it has used from Linux's /proc."""

import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

ENGINE = str(Path(sys.executable).with_name("stream-engine"))


class Usage(NamedTuple):
    cpu: float  # seconds, over all threads
    resident: int  # bytes
    peak: int
    written: int  # bytes that it has sent to the disk, or left for the kernel to send


@contextmanager
def running(command: Sequence[str], **streams: int) -> Iterator[subprocess.Popen]:
    """In a new directory under the present one, because a temporary one is often not on a disk."""
    with (
        TemporaryDirectory(dir=Path.cwd()) as folder,
        subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, **streams) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def usage(process: subprocess.Popen) -> Usage:
    if process.poll() is not None:
        raise SystemExit(process.stderr.read().decode())
    folder = Path(f"/proc/{process.pid}")
    lines = ((folder / "status").read_text() + (folder / "io").read_text()).splitlines()
    fields = {name: value.split() for name, _, value in (line.partition(":") for line in lines)}
    resident, peak = (1024 * int(fields[name][0]) for name in ("VmRSS", "VmHWM"))
    cpu = time.clock_gettime(~process.pid << 3 | 2)  # as clock_getcpuclockid; /proc counts only hundredths
    return Usage(cpu, resident, peak, int(fields["write_bytes"][0]))
