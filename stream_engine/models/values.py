"""Turns what users pass into arrays of floats."""

import numpy as np
from numpy.typing import ArrayLike

from ..errors import UsageError
from ..numerics.arrays import Floats


def as_floats(name: str, given: ArrayLike | None, axes: int) -> Floats:
    """`given` with NaN where missing. It has `axes` axes (0 for a tick, 1 for many), or one more."""
    try:
        if isinstance(given, np.ma.MaskedArray):
            given = np.ma.filled(given.astype(np.float64), np.nan)
        array = np.asarray(given, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise UsageError(f"{name} must be numbers, with NaN or None where missing: {error}") from None
    if not axes <= array.ndim <= axes + 1:
        expected = "(ticks,) or (ticks, channels)" if axes else "a number, or one number for each channel"
        raise UsageError(
            f"{name} must be {expected}, not of shape {array.shape}; update takes one tick, and "
            "update_many a series"
        )
    return array
