"""What the engine hands to sinks: records in columns, grouped by key."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ..models.forecast import Forecast
from ..numerics.arrays import Flags, Floats
from .alerts.events import Standing
from .batch import Positions, Times

PERIODS = 2  # that have totals: the rest of the one that holds a record's time, and the next


class Totals(NamedTuple):
    """The sums that `--total` asks for. What is unknown is NaN or NaT."""

    start: Times  # (records, PERIODS), on the clock of the records' times
    end: Times
    value: Floats  # (records, PERIODS, channels)
    lower: Floats
    upper: Floats


class Inputs(Struct):
    """A key's inputs, as its stages see them."""

    names: tuple[str, ...]
    values: Floats  # (records, inputs)
    # For a lone record whose inputs have a known future: their values, or NaN, in the steps that are stamped
    # with these seconds, as (steps, inputs).
    ahead: Callable[[Floats], Floats] | None = None


class Records(Struct, frozen=True):
    """Consecutive records of one key; every array has one row for each."""

    key: str
    positions: Positions  # each record's place in its batch
    first_seq: int
    times: Times
    steps: Floats  # the time between forecast points; NaN when steps are ticks
    level: float
    channels: tuple[str, ...]
    observed: Floats  # (ticks, channels)
    forecast: Forecast
    last_seen: Times  # of the key's latest real tick as of each record, on the clock of `times`
    filled: Flags  # no tick fell in the record's bar
    # (records, horizon) datetime64[ns]. A record's row is NaT if `times` and `steps` give its targets' times,
    # or nothing does. None stands for all NaT.
    target_times: Times | None = None
    # Of each alert that watches the key, as of the last of these records.
    standings: tuple[Standing, ...] = ()
    # Each alert's earlier standings in turn, each with the row of the record that replaced it.
    replaced: tuple[tuple[int, Standing], ...] = ()
    totals: Totals | None = None
    inputs: Inputs | None = None  # only on the way through a key's stages

    @property
    def seqs(self) -> range:
        return range(self.first_seq, self.first_seq + len(self.times))


_ARRAYS = ("times", "steps", "observed", "last_seen", "filled")
_times = attrgetter("times")


def count(batch: Iterable[Records]) -> int:
    return sum(map(len, map(_times, batch)))


def newest(records: Records, position: int) -> Records:
    """The last of these records alone, at a new `position`. A copy, so that their batch can be freed."""
    return replace(
        records,
        positions=np.array([position], np.intp),
        first_seq=records.seqs[-1],
        replaced=(),
        forecast=records.forecast.cut(slice(-1, None), slice(None)),
        target_times=None if records.target_times is None else records.target_times[-1:].copy(),
        totals=records.totals and Totals(*(array[-1:].copy() for array in records.totals)),
        **{name: getattr(records, name)[-1:].copy() for name in _ARRAYS},
    )


def shape(records: Records) -> object:
    """Equal for a key's records that can be `concatenated`."""
    return records.channels, records.times.dtype, records.forecast.layout, records.totals is None


def concatenated(parts: Sequence[Records]) -> Records:
    """Records with one shape and kind of time as one, under the key and first `seq` of the first."""
    if len(parts) == 1:
        return parts[0]
    totals = [part.totals for part in parts if part.totals]
    return replace(
        parts[0],
        positions=np.arange(count(parts)),
        forecast=Forecast.concatenate([part.forecast for part in parts]),
        target_times=_all_target_times(parts),
        standings=parts[-1].standings,
        replaced=(),
        totals=Totals(*map(np.concatenate, zip(*totals, strict=True))) if totals else None,
        **{name: np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAYS},
    )


def _all_target_times(parts: Sequence[Records]) -> Times | None:
    if all(part.target_times is None for part in parts):
        return None
    none = np.full((count(parts), parts[0].forecast.layout.horizon), "NaT", "M8[ns]")
    return np.concatenate(
        [none[: len(part.times)] if part.target_times is None else part.target_times for part in parts]
    )


def source_order(positions: Sequence[Positions]) -> Positions:
    """The permutation that takes rows grouped by key back to the order in which their ticks came."""
    return np.argsort(np.concatenate(positions), kind="stable")
