"""What a source hands to the engine: ticks in columns, grouped by key, and what it could not read."""

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace
from numpy.typing import NDArray

from ..numerics.arrays import Floats

Names = tuple[str, ...]
Positions = NDArray[np.intp]
# datetime64[ns] in UTC, NaT where there is no time; or float64, if the clock is a plain number.
Times = NDArray[Any]
NO_TIME = np.iinfo(np.int64).min  # NaT, as an integer

_positions = attrgetter("positions")


class Ticks(Struct, frozen=True):
    """Consecutive ticks of one key.

    A name that is new to the key joins it at the first of these ticks. So a source must start new
    `Ticks` where a field first appears, or forecasts would depend on where batches happen to end.
    """

    key: str
    positions: Positions  # each tick's place in its batch, which is the order of the output
    times: Times
    values: Floats  # (ticks, channels + inputs); NaN is missing
    channels: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    own_times: bool = True  # false for arrival times, whose spacing is the network's and not the series'


def cut(ticks: Ticks, rows: slice | NDArray[np.bool_]) -> Ticks:
    return replace(ticks, positions=ticks.positions[rows], times=ticks.times[rows], values=ticks.values[rows])


def empty_rows(ticks: Ticks) -> NDArray[np.bool_]:
    """Those with no value to forecast."""
    return np.asarray(np.isnan(ticks.values[:, : len(ticks.channels)]).all(axis=1))


def in_seconds(times: Times) -> Floats:
    """Dates since 1970, or the spans between dates. A plain clock's numbers stay as they are."""
    if times.dtype.kind == "M":
        times = times - np.datetime64(0, "ns")
    return times / np.timedelta64(1, "s") if times.dtype.kind == "m" else times


class Remarks:
    """What the user should hear about a batch. It travels as data, because the core keeps no log."""

    def __init__(self) -> None:
        self.faults: Counter[str] = Counter()
        self.examples: dict[str, str] = {}
        self.notes: list[tuple[str, str]] = []

    def fault(self, reason: str, example: object, count: int = 1) -> None:
        """Count bad input. `reason` comes from a small fixed set; the input itself goes in `example`."""
        self.faults[reason] += count
        if reason not in self.examples:
            self.examples[reason] = repr(example)[:120]

    def note(self, subject: str, text: str) -> None:
        """Report a decision. Notes on one `subject` share a rate limit."""
        self.notes.append((subject, text))

    def add(self, later: "Remarks") -> None:
        self.faults += later.faults
        self.examples = later.examples | self.examples
        self.notes += [note for note in later.notes if note not in self.notes]


class Uptime(NamedTuple):
    """The clock of the rule `silent`, as it stood when a live source gave a batch."""

    listened: int  # nanoseconds for which the source has been connected and read, over all runs of a state
    now: int  # nanoseconds since 1970
    sources: tuple[int, ...] = ()  # all of the run's live ones; given only with each one's first batch


class Batch(Struct):
    """Everything that a source had at one moment. Each key's `Ticks` are in the order they happened."""

    ticks: list[Ticks] = []
    remarks: Remarks = field(default_factory=Remarks)
    progress: float | None = None  # the share of a finite source that has been read
    cursor: Any = None  # where the source stands after this batch, as plain data: see `Source.resume`
    down: bool = False  # the source has lost its link, so its keys' bars are not filled until it is `up`
    from_file: bool = False  # so what comes after its ticks can be waited for
    # The pipeline fills in the rest.
    source: int = 0  # which of the run's sources it came from
    now: int | None = None  # nanoseconds since 1970 when a `real_time` source gave it; closes quiet bars
    end: bool = False  # a finite source has ended by itself, which closes its keys' last bars
    resumable: bool = False  # but a state is kept, so a later run may have more ticks for those bars
    up: bool = False  # the first batch since the source made its link, or made it again
    beat: bool = False  # it is not the source's, and only tells the time
    uptime: Uptime | None = None  # only if an alert is for silence
    # A recording says where a run began, and what its state held.
    restart: bool = False
    stored: dict[str, bytes] | None = None

    @property
    def count(self) -> int:
        return sum(map(len, map(_positions, self.ticks)))


def plain(batch: Batch) -> bool:
    """Whether, if no bars are made, only its ticks matter to the engine."""
    return not (batch.restart or batch.stored)


def merge(batches: Sequence[Batch]) -> Batch:
    """One batch of many small ones, which the engine and the sinks handle many times faster.

    Only for `plain` batches and a plan that `merges`, whose forecasts ignore where a batch ends.
    """
    if len(batches) == 1:
        return batches[0]
    runs: list[tuple[list[Ticks], list[int]]] = []  # ticks of one key and shape, and their batches' offsets
    latest: dict[str, tuple[list[Ticks], list[int]]] = {}
    offset = 0
    for batch in batches:
        end = 0
        for ticks in batch.ticks:
            run = latest.get(ticks.key)
            if run is None or not _alike(run[0][0], ticks):
                runs.append(run := ([], []))
                latest[ticks.key] = run
            run[0].append(ticks)
            run[1].append(offset)
            end = max(end, ticks.positions.item(-1) + 1)
        offset += end
    return Batch([_concatenate(*run) for run in runs], progress=batches[-1].progress, now=batches[-1].now)


def _alike(a: Ticks, b: Ticks) -> bool:
    return (a.channels, a.inputs, a.own_times, a.times.dtype) == (
        b.channels,
        b.inputs,
        b.own_times,
        b.times.dtype,
    )


def _concatenate(parts: list[Ticks], offsets: list[int]) -> Ticks:
    if len(parts) == 1:
        return replace(parts[0], positions=parts[0].positions + offsets[0])
    shifts = np.repeat(offsets, [len(part.positions) for part in parts])
    return replace(
        parts[0],
        positions=np.concatenate([part.positions for part in parts]) + shifts,
        times=np.concatenate([part.times for part in parts]),
        values=np.concatenate([part.values for part in parts]),
    )
