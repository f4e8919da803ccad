"""The clock of `--every auto`: finds a key's even spacing, and the steps that dropouts leave out."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from ...numerics.arrays import Floats, Ints, Record, Records, records
from ...numerics.compile import entry, kernel
from ..batch import NO_TIME, Times
from ..durations import SECOND
from .fields import restore_fields, save_fields

PROOF = 12  # equal intervals in a row that prove a spacing; trading days never have more than four
DISPROOF = 24  # intervals in a row that are not one step, after which a tick is a step again
JITTER = 0.1  # how far an interval may be from the step, as a share of it
MAX_JITTER = 3600.0  # admits days across a change to summer time, but not calendar months
TRUSTED_GAP = 100  # a longer gap may be a wrong date, so it is bridged once the next tick confirms it
LONGEST_GAP = 1e15  # steps; keeps the count inside an integer


class Timing(NamedTuple):
    gaps: Ints | None  # the steps missing before each tick, if any are
    steps: Floats  # the spacing in force at each tick; NaN while a tick is a step
    late: int  # ticks dated before their predecessor
    restepped: bool  # the spacing has changed


class Clock:
    """One key's clock. It never drops or reorders a tick, so no wrong date can lock out later ones."""

    def __init__(self, first: Times) -> None:
        self.dtype = first.dtype
        # Times are taken from the first, as a float has too few digits for nanoseconds since 1970.
        self._dated = first.dtype.kind == "M"
        self._origin = int(first.view(np.int64)[0])
        self._state = records(
            1,
            last=float,  # the previous tick's time
            left=float,  # where the clock stood before it jumped back or far ahead, else NaN
            owed=float,  # the steps of a long gap that awaits confirmation
            step=float,  # NaN until proven
            misses=int,  # intervals since one was a step long
            run=int,  # the current run of equal intervals: its length, sum and extremes
            run_sum=float,
            run_min=float,
            run_max=float,
        )
        for unknown in ("last", "left", "step"):
            self._state[unknown] = np.nan

    def save(self) -> dict[str, Any]:
        return {"state": save_fields(self._state), "dated": self._dated, "origin": self._origin}

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        clock = cls(np.array([saved["origin"]], np.int64).view("M8[ns]" if saved["dated"] else np.float64))
        restore_fields(clock._state, saved["state"])
        return clock

    @property
    def step(self) -> float | None:
        """The proven spacing, in seconds or in the units of a plain clock."""
        step = float(self._state["step"][0])
        return None if math.isnan(step) else step

    def advance(self, times: Times) -> Timing:
        gaps, steps = np.empty(len(times), np.int64), np.empty(len(times))
        bits = times.view(np.int64).copy()  # one type for the kernel, whatever the source's array is like
        late, gapped, restepped = _advance(self._state, bits, self._origin, self._dated, gaps, steps)
        return Timing(gaps if gapped else None, steps, late, restepped)


@entry
def _advance(
    state: Records, bits: Ints, origin: int, dated: bool, gaps: Ints, steps: Floats
) -> tuple[int, bool, bool]:
    clock, late, gapped = state[0], 0, False
    before = clock.step
    for i in range(len(bits)):
        time = _elapsed(bits[i], origin, dated)
        if time < clock.last:
            late += 1
        gaps[i] = 0
        if not math.isnan(clock.last):
            gaps[i] = _missing_steps(clock, time)
            gapped |= gaps[i] > 0
            _learn_spacing(clock, time - clock.last)
        clock.last = time
        steps[i] = clock.step
    return late, gapped, clock.step != before and not (math.isnan(before) and math.isnan(clock.step))


@kernel
def _elapsed(bits: int, origin: int, dated: bool) -> float:
    if not dated:
        return float(np.int64(bits).view(np.float64) - np.int64(origin).view(np.float64))
    if bits == NO_TIME:
        return math.nan
    return (bits // SECOND - origin // SECOND) + (bits % SECOND - origin % SECOND) / SECOND


@kernel
def _missing_steps(clock: Record, time: float) -> int:
    since, taken, confirmed = clock.last, 1.0, clock.owed
    clock.owed = 0.0
    if clock.left <= time and (clock.last < clock.left or time < clock.last):
        # Back on the timeline that a late or future-dated tick left. That tick took up a step.
        since, taken, confirmed = clock.left, 2.0, 0.0
        clock.left = np.nan
    elif time < clock.last:
        if math.isnan(clock.left):
            clock.left = clock.last
        return 0
    elif confirmed:
        clock.left = np.nan
    if math.isnan(clock.step):
        return 0
    # Rounding mostly down keeps a tick that is merely slow from counting as a dropout.
    missing = min(max(np.floor((time - since) / clock.step + 0.25) - taken, 0.0), LONGEST_GAP)
    if missing > TRUSTED_GAP:
        clock.left, clock.owed, missing = since, missing, 0.0
    return int(confirmed + missing)


@kernel
def _learn_spacing(clock: Record, interval: float) -> None:
    clock.misses = 0 if _alike(interval, clock.step) else clock.misses + 1
    if clock.misses >= DISPROOF:
        clock.step = np.nan
    if clock.run == 0 or not _alike(interval, clock.run_sum / clock.run):
        clock.run, clock.run_sum, clock.run_min, clock.run_max = 0, 0.0, interval, interval
    clock.run += 1
    clock.run_sum += interval
    clock.run_min, clock.run_max = min(clock.run_min, interval), max(clock.run_max, interval)
    if clock.run == PROOF and not _alike(clock.run_sum / PROOF, clock.step):
        clock.step = _roundest(clock.run_sum / PROOF, (clock.run_max - clock.run_min) / 4)
        clock.misses = 0


@kernel
def _alike(interval: float, step: float) -> bool:
    return abs(interval - step) < min(JITTER * step, MAX_JITTER)


@kernel
def _roundest(mean: float, slack: float) -> float:
    """The number with the fewest decimals within `slack`: a jittery minute is 60 s, not 60.004."""
    for decimals in range(10):
        rounded = float(np.rint(mean * 10.0**decimals) / 10.0**decimals)
        if abs(rounded - mean) <= slack + 1e-12 * mean:
            return rounded
    return mean
