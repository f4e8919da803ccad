"""What one run accepts. Anything larger is refused and counted before it costs memory."""

import functools
import os
import resource
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

MAX_MESSAGE_BYTES = 1 << 20
MAX_NESTING = 8
MAX_NAME_LENGTH = 512  # characters in a key or a channel name

MIB = 1 << 20
# What the libraries and the batches under way take. They map far more addresses than they use.
_PROGRAM, _PROGRAM_ADDRESSES = 400 * MIB, 1800 * MIB
_LEAST_MEMORY = 32 * MIB


class Capacity(Struct, frozen=True):
    """Bounds the engine's memory, nearly all of which is one model for each channel."""

    keys: int = 10_000
    channels: int = 20_000  # and inputs, over all keys
    memory: int = 4096 * MIB  # bytes that the keys may take


@functools.cache
def default_memory(root: Path = Path("/")) -> int:
    """Half of what the machine, its control groups and `ulimit` leave beside the program itself."""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    spare = [limit - _PROGRAM for limit in (physical, *_group_limits(root))]
    for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            spare.append(limit - _PROGRAM_ADDRESSES)
    return max(min(spare) // 2, _LEAST_MEMORY)


def _group_limits(root: Path) -> list[int]:
    """Those of this process's control group and of all above it, of which a container sees only some."""
    limits, mounts = [], root / "sys/fs/cgroup"
    files = {"": ("", "memory.max", "memory.high"), "memory": ("memory", "memory.limit_in_bytes")}  # v2, v1
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            for mount, *names in filter(None, map(files.get, controllers.split(","))):
                own = Path(group.lstrip("/"))
                for path in (mounts / mount / part / name for part in (own, *own.parents) for name in names):
                    with suppress(OSError, ValueError):  # it is absent, or says "max"
                        limits.append(int(path.read_text()))
    return limits
