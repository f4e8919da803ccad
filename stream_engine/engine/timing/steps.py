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


class Steps(Struct, frozen=True, gc=False):
    """Rows to learn, each of which makes one record."""

    positions: Positions
    times: Times
    values: Floats
    gaps: Ints | None  # the steps missing before each row, if any are
    spacing: Floats  # NaN while a tick is a step
    # Only bars have the rest.
    last_seen: Times | None = None
    filled: Flags | None = None  # no tick fell in the bar
    held: Flags | None = None  # which values repeat an earlier bar's, if any do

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


class Revision(NamedTuple):
    """A correction to the steps that have been learnt, as a clock finds that it misjudged them."""

    ticks: int  # the latest ones, which prove to have no missing steps between them
    stride: float  # earlier steps to one new step; under 1 they cannot be resampled, and are dropped

    def applied_to(self, history: Floats) -> Floats:
        recent = np.flatnonzero(~np.isnan(history).all(axis=1))[-self.ticks :]
        if not len(recent) or self.stride < 1:
            return history[recent]
        earlier = np.rint(np.arange(recent[0] - self.stride, -0.5, -self.stride)[::-1]).astype(np.intp)
        return history[np.append(earlier, recent)]


def save_fields(array: Records) -> dict[str, list[Any]]:
    return {name: array[name].tolist() for name in array.dtype.names}


def restore_fields(array: Records, fields: dict[str, list[Any]], but: tuple[str, ...] = ()) -> None:
    """The fields `but` follow this run's settings. Any other change of fields needs a migration."""
    if odd := {*array.dtype.names}.symmetric_difference(fields).difference(but):
        raise StreamEngineError(f"this stored key is damaged (in {', '.join(sorted(odd))}); restore a backup")
    for name in fields.keys() - but:
        array[name] = fields[name]
