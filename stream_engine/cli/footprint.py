"""Keeps the command's process small."""

import sys
from importlib import import_module

_BLAS = "scipy.linalg.cython_blas"


def skip_blas_probe() -> None:
    """numba imports all of scipy.linalg to choose an `np.convolve`, which no kernel calls. That is 14 MB."""
    if _BLAS not in sys.modules:
        sys.modules[_BLAS] = None  # type: ignore[assignment]
        import_module("numba.np.arraymath")
        del sys.modules[_BLAS]
