"""Turns what users pass into arrays of floats, and names their columns."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from ..errors import UsageError
from ..numerics.arrays import Floats


def as_floats(name: str, given: ArrayLike | None, axes: int) -> Floats:
    """`given` with NaN where missing. It has `axes` axes (0 for a tick, 1 for many), or one more."""
    if hasattr(given, "to_numpy"):
        _refuse_times(name, given)
    try:
        if hasattr(given, "isna"):  # pandas has a missing value of its own
            given = cast("Any", given).to_numpy(np.float64, na_value=np.nan)
        if isinstance(given, np.ma.MaskedArray):
            given = np.ma.filled(given.astype(np.float64), np.nan)
        try:
            array = np.asarray(given, np.float64)
        except TypeError:
            array = np.array(given, object)
            array[np.vectorize(is_missing)(array)] = np.nan
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise UsageError(f"{name} must be numbers, with NaN or None where missing: {error}") from None
    if not axes <= array.ndim <= axes + 1:
        expected = "(ticks,) or (ticks, channels)" if axes else "a number, or one number for each channel"
        raise UsageError(
            f"{name} must be {expected}, not of shape {array.shape}; update takes one tick, and "
            "update_many a series"
        )
    return array


def is_missing(item: object) -> bool:
    """None or pandas.NA, without importing pandas."""
    return item is None or type(item).__name__ == "NAType"


def _refuse_times(name: str, frame: Any) -> None:
    """A frame's clock converts to numbers without complaint, and would be forecast as a channel."""
    kinds = getattr(frame, "dtypes", []) if hasattr(frame, "columns") else [getattr(frame, "dtype", "")]
    if any(str(kind).lower().startswith(("date", "time", "period")) for kind in kinds):
        raise UsageError(f"{name} has a column of times; select the columns of measurements")


def mark(ticks: Floats, channels: int, times: Floats | None, filled: ArrayLike | None) -> Floats:
    """The ticks, and after them any times, and then a flag for each column that was filled in."""
    if times is not None and times.shape != (len(ticks),):
        raise UsageError(f"got {len(ticks)} ticks but times of shape {times.shape}; give one time each")
    if filled is None:
        return ticks if times is None else np.concatenate((ticks, times[:, None]), axis=1)
    flags, width = np.asarray(filled, bool), ticks.shape[1]
    if flags.shape not in ((len(ticks),), (len(ticks), channels)):
        raise UsageError(f"filled must have a flag for each tick, or tick and channel, not {flags.shape}")
    marked = np.zeros((len(ticks), 2 * width + 1))
    marked[:, :width], marked[:, width] = ticks, np.nan if times is None else times
    marked[:, width + 1 : width + 1 + channels] = flags[:, None] if flags.ndim == 1 else flags
    return marked


def name_columns(names: Sequence[str] | None, channels: int, inputs: int) -> list[str]:
    """The given names of the channels and then the inputs, or else x1, x2, … and u1, u2, …"""
    if names is None:
        return default_names("x", channels) + default_names("u", inputs)
    if isinstance(names, str) or len(names) != channels + inputs:
        raise UsageError(
            f"names must list {channels + inputs}: {channels} channel(s), then {inputs} input(s)"
        )
    return [str(name) for name in names]


def default_names(letter: str, count: int) -> list[str]:
    return [letter] if count == 1 else [f"{letter}{i + 1}" for i in range(count)]
