"""What clocks and bars have in common: the steps that they give, and how their state is stored."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from ...errors import StreamEngineError
from ...numerics.arrays import Flags, Floats, Ints, Records
from ..batch import Positions, Times

OVERLAP = "tick skipped: no newer than the history that its key learnt from a file"


class Steps(Struct, frozen=True, gc=False):
    """Rows to learn, each of which makes one record."""

    positions: Positions
    times: Times
    values: Floats
    # The steps missing before each row, if any are. If negative, none is, and earlier gaps of that many steps
    # or more have proved to be closures.
    gaps: Ints | None
    spacing: Floats  # NaN while a tick is a step, and for months
    seconds: Floats | None = None  # the dates to learn by, with NaN if in doubt; None for a plain clock
    scheduled: Flags | None = None  # where the model's calendar may know the targets' times better
    # Only bars have the rest.
    last_seen: Times | None = None
    filled: Flags | None = None  # no tick fell in the bar
    held: Flags | None = None  # which values repeat an earlier bar's, if any do
    targets: Times | None = None  # as in `Records.target_times`, for bars that differ in length
    unfinished: Flags | None = None  # which values total only a part of their bar, as the source ended in it

    @property
    def learnt(self) -> Floats:
        return self.values if self.unfinished is None else np.where(self.unfinished, np.nan, self.values)

    def cut(self, start: int, end: int) -> "Steps":
        columns: list[Any] = [None if column is None else column[start:end] for column in astuple(self)]
        return Steps(*columns)

    def between_gaps(self) -> Iterator[tuple[int, int, "Steps"]]:
        """Each unbroken part, with its first row's index and the steps missing before it."""
        if self.gaps is None:
            yield 0, 0, self
            return
        for start, end in pairwise([0, *(self.gaps[1:].nonzero()[0] + 1).tolist(), len(self.gaps)]):
            yield start, int(self.gaps[start]), self.cut(start, end)


class History(NamedTuple):
    """Steps that a model has learnt, or is to learn again."""

    values: Floats
    seconds: Floats | None
    held: Flags | None

    def rows(self, rows: slice | Ints | Flags) -> "History":
        columns: list[Any] = [None if column is None else column[rows] for column in self]
        return History(*columns)

    def without_closures(self, length: float, step: float) -> "History":
        """Less the steps that were bridged or filled in silences of about `length` seconds, or more."""
        values, seconds, held = self
        if seconds is None or held is None:
            return self
        empty = np.isnan(values) | held | ((values == 0) & held.any(axis=1, keepdims=True))
        real, seconds = np.flatnonzero(~empty.all(axis=1)), seconds.copy()
        doubted = np.isnan(seconds[real[:-1]])  # the first after a long gap, until the next confirmed it
        seconds[real[:-1][doubted]] = seconds[real[1:][doubted]] - step
        ends, kept = np.append(real, len(values)), np.ones(len(values), bool)
        lengths = np.diff(seconds[real], append=np.inf)
        for place in np.flatnonzero(lengths >= 0.9 * length + step).tolist():
            kept[ends[place] + 1 : ends[place + 1]] = False
        # Such a gap was bridged after its first tick.
        for place in np.flatnonzero(doubted).tolist():
            kept[ends[place] + 1 : ends[place + 1]] = False
        return History(values, seconds, held).rows(kept)


class Revision(NamedTuple):
    """A correction to the steps that have been learnt, as a clock finds that it misjudged them."""

    ticks: int  # the latest ones, which prove to have no missing steps between them
    stride: float  # earlier steps to one new step; under 1 they cannot be resampled, and are dropped

    def applied_to(self, history: History) -> History:
        recent = np.flatnonzero(~np.isnan(history.values).all(axis=1))[-self.ticks :]
        if not len(recent) or self.stride < 1:
            return history.rows(recent)
        earlier = np.rint(np.arange(recent[0] - self.stride, -0.5, -self.stride)[::-1]).astype(np.intp)
        history = history.rows(np.append(earlier, recent))
        if self.stride == 1 and history.seconds is not None:  # their dates were wrong: they came when due
            history.seconds[len(earlier) :] = np.nan
        return history


def save_fields(array: Records) -> dict[str, list[Any]]:
    return {name: array[name].tolist() for name in array.dtype.names}


def restore_fields(array: Records, fields: dict[str, list[Any]], but: tuple[str, ...] = ()) -> None:
    """The fields `but` follow this run's settings. Any other change of fields needs a migration."""
    if odd := {*array.dtype.names}.symmetric_difference(fields).difference(but):
        raise StreamEngineError(f"this stored key is damaged (in {', '.join(sorted(odd))}); restore a backup")
    for name in fields.keys() - but:
        array[name] = fields[name]
