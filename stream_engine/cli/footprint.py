"""Keeps the command's process small. `benchmarks/footprint.py` measures what each function saves."""

import ctypes
import os
import resource
import sys
from importlib import import_module

_BLAS = "scipy.linalg.cython_blas"
_M_ARENA_MAX = -8


def share_heap() -> None:
    """glibc gives each thread a heap of its own, which stays as large as the largest backlog made it.

    One heap saves 10 to 20 MB after a backlog.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


def spare_addresses() -> None:
    """Under `ulimit -v`, addresses count though unused: Arrow's allocator maps 1 GB, and each heap 64 MB.

    Without them, a run on a short CSV file maps 660 MB and not 1,520.
    """
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        share_heap()


def skip_blas_probe() -> None:
    """numba imports all of scipy.linalg to choose an `np.convolve`, which no kernel calls.

    Hiding the module that it looks for saves a live run 16 MB, and 125 MB of addresses.
    """
    if _BLAS not in sys.modules:
        sys.modules[_BLAS] = None  # type: ignore[assignment]
        import_module("numba.np.arraymath")
        del sys.modules[_BLAS]
