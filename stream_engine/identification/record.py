"""A record as models see it: standardised, with the outputs first and gaps marked."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import UsageError
from ..models.settings import LARGEST
from ..models.values import as_floats
from ..numerics.arrays import Flags, Floats, Ints


def as_table(name: str, given: ArrayLike, log: bool) -> Floats:
    """(ticks, columns), with NaN wherever a value is missing or unusable."""
    table = as_floats(name, given, 1)
    table = table[:, None] if table.ndim == 1 else table
    table = np.where(np.abs(table) <= LARGEST, table, np.nan)
    if log and (table <= 0).any():
        raise UsageError(f"{name} has values that are not positive; remove them, or the log transform")
    return np.log(table) if log else table


def column_names(given: Any) -> list[str] | None:
    """A data frame's columns, or a series' name."""
    names = getattr(given, "columns", [getattr(given, "name", None)])
    return list(names) if all(isinstance(name, str) and name for name in names) else None


def hold(table: Floats) -> Floats:
    """Each gap filled with the value before it, or with zero at the start."""
    latest = np.maximum.accumulate(np.where(np.isnan(table), 0, np.arange(len(table))[:, None]), axis=0)
    return np.nan_to_num(np.take_along_axis(table, latest, axis=0))


def unbroken(table: Floats, length: int) -> Flags:
    """Whether each tick ends a run of `length` ticks with nothing missing."""
    ticks = np.arange(len(table))
    return ticks - np.maximum.accumulate(np.where(np.isnan(table).any(axis=1), ticks, -1)) >= length


@dataclass(frozen=True)
class Record:
    """The data that a model is fitted to, standardised.

    When `recursive`, outputs at t + 1 follow from all columns up to t, and inputs are stored one tick
    early, so that they count at the tick being predicted. Otherwise outputs at t follow from the other
    columns up to t.
    """

    table: Floats  # (ticks, outputs + inputs) standardised; NaN where missing
    filled: Floats  # the same, with gaps held
    centres: Floats
    spreads: Floats
    outputs: int
    recursive: bool

    @property
    def first(self) -> int:
        """The first column that a model reads."""
        return 0 if self.recursive else self.outputs

    @property
    def variables(self) -> int:
        return len(self.centres) - self.first

    def targets(self) -> Floats:
        """What a model should give at each tick: the coming change, or the present value."""
        outputs = self.table[:, : self.outputs]
        return np.diff(outputs, axis=0, append=np.nan) if self.recursive else outputs.copy()

    def rows(self, lags: int, stop: int) -> Ints:
        """The ticks that can be learnt from, using nothing from `stop` on."""
        usable = unbroken(self.table[:, self.first :], lags) & unbroken(self.targets(), 1)
        return np.flatnonzero(usable[: stop - self.recursive])

    def bounds(self, stretch: float = 1.0) -> tuple[Floats, Floats]:
        """What no output may pass: the record's range, and `stretch` times as much on either side."""
        low, high = self.filled.min(axis=0), self.filled.max(axis=0)
        room = stretch * (high - low)
        return (low - room)[: self.outputs], (high + room)[: self.outputs]


def new_record(outputs: Floats, inputs: Floats, recursive: bool) -> Record:
    if recursive:
        inputs = np.vstack([inputs[1:], np.full_like(inputs[:1], np.nan)])
    table = np.hstack([outputs, inputs])
    if np.isnan(table).all(axis=0).any():
        raise UsageError("a column has no values at all; leave it out")
    centres, spreads = np.nanmean(table, axis=0), np.nanstd(table, axis=0)
    constant = np.nanmin(table, axis=0) == np.nanmax(table, axis=0)
    centres[constant], spreads[constant] = np.nanmin(table, axis=0)[constant], 1.0
    table = np.ascontiguousarray((table - centres) / spreads)
    return Record(table, hold(table), centres, spreads, outputs.shape[1], recursive)
