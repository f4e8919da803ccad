"""Infers a signal that is slow or costly to measure from others that are not, tick by tick."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import UsageError
from ..models.settings import MAX_WINDOW, MIN_WINDOW, check_count
from ..models.values import as_floats
from ..numerics.arrays import Floats
from .model import Model, identify
from .options import read_options
from .record import as_table
from .selection import HELD_BACK

_FIRST_FIT = 32  # measurements


class SoftSensor:
    """Estimates one signal y[t] from x[..t], and learns from the ticks on which y is also measured.

    It runs `identify(x, y, **options)` on the newest `window` ticks, each time that the measurements have
    grown by half, up to half a window apart. A new model replaces the old only if it did better on the
    ticks that were held back from it.
    """

    def __init__(self, window: int = 4096, **options: Any) -> None:
        check_count("window", window, MIN_WINDOW, MAX_WINDOW)
        self._log = read_options(options).transform
        self.model: Model | None = None
        self._window, self._options = window, options
        self._predict: Callable[[ArrayLike], Floats] | None = None
        self._ring = np.empty((0, 0))  # each row is y, its estimate, and x
        self._ticks = self._measured = 0
        self._due = _FIRST_FIT

    def update(self, x: ArrayLike, y: float | None = None) -> float:
        """The estimate of y at this tick, made before any measurement of it is learnt. NaN at first."""
        return float(self.update_many(as_floats("x", x, 0).reshape(1, -1), [np.nan if y is None else y])[0])

    def update_many(self, x: ArrayLike, y: ArrayLike | None = None) -> Floats:
        """The same as `update` on each row of x in turn. y is NaN where it was not measured."""
        signals = as_table("x", x, log=False)
        measured = np.full((len(signals), 1), np.nan) if y is None else as_table("y", y, log=False)
        if measured.shape != (len(signals), 1):
            raise UsageError(f"y must be one value for each of the {len(signals):,} rows of x")
        if not self._ticks:
            self._ring = np.empty((self._window, 2 + signals.shape[1]))
        rows = np.column_stack([measured, np.full(len(signals), np.nan), signals])
        if rows.shape[1] != self._ring.shape[1]:
            raise UsageError(
                f"x must have {self._ring.shape[1] - 2} column(s), as before, not {signals.shape[1]}"
            )
        if self._log:
            # As in a forecaster, a value with no logarithm is missing: one bad tick must not stop a stream.
            logged = rows if self._log == "log-all" else rows[:, :1]
            logged[logged <= 0] = np.nan

        counts, start = self._measured + np.isfinite(rows[:, 0]).cumsum(), 0
        while start < len(rows):
            part = rows[start : int(np.searchsorted(counts, self._due)) + 1]
            if self._predict:
                part[:, 1] = self._predict(part[:, 2:])
            start, self._ticks = start + len(part), self._ticks + len(part)
            kept = part[-self._window :]
            self._ring[np.arange(self._ticks - len(kept), self._ticks) % self._window] = kept
            self._measured = int(counts[start - 1])
            if self._measured == self._due:
                self._due += min(self._measured, self._window) // 2
                self._refit()
        return rows[:, 1].copy()

    def _refit(self) -> None:
        rows = self._ring[np.arange(max(0, self._ticks - self._window), self._ticks) % self._window]
        with suppress(UsageError):  # too few complete ticks so far
            model = identify(rows[:, 2:], rows[:, 0], **self._options)
            scored = rows[np.isfinite(rows[:, 0]), :2]
            measured, estimated = (np.log(scored) if self._log else scored).T
            errors = np.abs(measured - estimated)[int((1 - HELD_BACK) * len(scored)) :]
            errors = errors[np.isfinite(errors)]
            if not len(errors) or model.error * measured.std() < errors.mean():
                self.model, self._predict = model, model.follow()
                self._predict(rows[:, 2:])
