"""The clock of `--every auto`: finds a key's even spacing, and the steps that dropouts leave out.

A tick that is not a step after the one before it is a jump. The clock remembers where its latest jumps
began, so that if a later tick goes back there, the steps that were bridged since can be taken out again.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from ...numerics.arrays import Floats, Ints, Record, Records, records
from ...numerics.compile import entry, kernel
from ..batch import NO_TIME, Times
from ..durations import SECOND
from .steps import Revision, restore_fields, save_fields

PROOF = 12  # equal intervals in a row that prove a spacing; trading days never have more than four
DISPROOF = 24  # intervals in a row that are not one step, after which a tick is a step again
JITTER = 0.1  # how far an interval may be from the step, as a share of it
MAX_JITTER = 3600.0  # admits days across a change to summer time, but not calendar months
TRUSTED_GAP = 100  # a longer gap may be a wrong date, so it is bridged once the next tick confirms it
WARY_TICKS = 2000  # as is any gap for so long after a wrong date, since undoing one relearns the window
LONGEST_GAP = 1e15  # steps; keeps the count inside an integer
JUMPS = 4  # how many are remembered


class Timing(NamedTuple):
    """What a `Clock` makes of consecutive ticks."""

    gaps: Ints | None  # the steps missing before each tick, if any are
    steps: Floats  # the spacing in force at each tick; NaN while a tick is a step
    late: int  # ticks dated before their predecessor
    restepped: bool  # the spacing has changed
    revision: Revision | None  # to be made before the last tick is learnt


class Clock:
    """One key's clock. It never drops or reorders a tick, so no wrong date can lock out later ones."""

    def __init__(self, first: Times, step: float | None = None) -> None:
        """With a `step`, the clock carries on after a tick at the `first` time."""
        self.dtype = first.dtype
        # Times are taken from the first, as a float has too few digits for nanoseconds since 1970.
        self._dated = first.dtype.kind == "M"
        self._origin = int(first.view(np.int64)[0])
        self._state = records(
            1,
            last=float,  # the previous tick's time
            step=float,  # NaN until proven
            proven=float,  # the latest step that was, even if it no longer holds
            owed=float,  # steps of a gap that awaits confirmation; -1 if a step was taken early
            wary=int,  # ticks for which every gap awaits confirmation
            # The latest jumps, newest first: their two times, and the ticks and missing steps since.
            jump_from=(float, JUMPS),
            jump_to=(float, JUMPS),
            jump_ticks=(int, JUMPS),
            jump_bridged=(float, JUMPS),
            misses=int,  # intervals since one was a step long
            run=int,  # the current run of equal intervals: its length, sum and extremes
            run_sum=float,
            run_min=float,
            run_max=float,
        )
        self._state["jump_from"] = np.nan
        self._state["step"] = self._state["proven"] = step or np.nan
        self._state["last"] = 0.0 if step else np.nan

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

    def times_learnt(self, count: int) -> Times:
        """The times of the latest steps, oldest first. A date that awaits confirmation is not believed."""
        clock = self._state[0]
        elapsed = clock["last"] - clock["step"] * (np.arange(count)[::-1] + max(clock["owed"], 0))
        origin = np.array([self._origin], np.int64).view(self.dtype)
        # To the microsecond, or a float's rounding would put a tick on the hour into the bar before it.
        times: Times = origin + (np.rint(elapsed * 1e6).astype("m8[us]") if self._dated else elapsed)
        return times

    def advance(self, times: Times) -> Timing:
        """Take the ticks up to the first that calls for a revision, and that one; usually all."""
        gaps, steps = np.empty(len(times), np.int64), np.empty(len(times))
        bits = times.view(np.int64).copy()  # one type for the kernel, whatever the source's array is like
        count, recent, stride, late, gapped, restepped = _advance(
            self._state, bits, self._origin, self._dated, gaps, steps
        )
        if recent:
            return Timing(gaps[:count], steps[:count], late, restepped, Revision(recent, stride))
        return Timing(gaps if gapped else None, steps, late, restepped, None)


@entry
def _advance(
    state: Records, bits: Ints, origin: int, dated: bool, gaps: Ints, steps: Floats
) -> tuple[int, int, float, int, bool, bool]:
    """Stops after a tick that calls for a `Revision`. Returns how many it took, and the revision's fields."""
    clock, count, recent, stride, late, gapped = state[0], 0, 0, 1.0, 0, False
    before = clock.step
    while count < len(bits) and not recent:
        time, gap = _elapsed(bits[count], origin, dated), 0
        late += time < clock.last
        if not math.isnan(time - clock.last + clock.step):
            gap, recent = _missing_steps(clock, time)
        if not math.isnan(clock.last):
            stride = _learn_spacing(clock, time - clock.last)
        if stride != 1:
            recent = PROOF
        gaps[count], steps[count], clock.last = 0 if recent else gap, clock.step, time
        gapped |= gap > 0
        count += 1
    restepped = clock.step != before and not (math.isnan(before) and math.isnan(clock.step))
    return count, recent, stride, late, gapped, restepped


@kernel
def _elapsed(bits: int, origin: int, dated: bool) -> float:
    if not dated:
        return float(np.int64(bits).view(np.float64) - np.int64(origin).view(np.float64))
    if bits == NO_TIME:
        return math.nan
    return (bits // SECOND - origin // SECOND) + (bits % SECOND - origin % SECOND) / SECOND


@kernel
def _missing_steps(clock: Record, time: float) -> tuple[int, int]:
    """The steps to bridge before this tick, and the latest ticks among which none should have been."""
    missing, owed, recent = _steps_between(clock, clock.last, time), clock.owed, 0
    jump = _jump_undone(clock, time, missing) if missing else -1
    if jump >= 0:
        missing = _steps_between(clock, clock.jump_from[jump], time) - clock.jump_ticks[jump]
        if clock.jump_bridged[jump] > max(missing, 0):
            recent, clock.wary = clock.jump_ticks[jump] + 1, WARY_TICKS
            for j in range(jump + 1, JUMPS):
                clock.jump_bridged[j] -= clock.jump_bridged[jump]
        else:
            missing -= clock.jump_bridged[jump]
        _forget_jumps(clock, jump + 1)
        missing, owed = max(missing, -1.0), 0.0
    else:
        missing = max(missing + min(owed, 0.0), 0.0)
        if missing or time < clock.last:
            _remember_jump(clock, time)
    clock.owed = missing if missing < 0 or missing > TRUSTED_GAP or clock.wary else 0.0
    clock.wary = max(clock.wary - 1, 0)
    owed = max(owed, 0.0)
    for j in range(JUMPS):
        clock.jump_ticks[j] += 1
        # What was owed belongs to the tick before, so not to a jump that begins with this one.
        clock.jump_bridged[j] += missing - clock.owed + (owed if clock.jump_ticks[j] > 1 else 0.0)
    return int(owed + missing - clock.owed), recent


@kernel
def _steps_between(clock: Record, since: float, time: float) -> float:
    """Rounding mostly down keeps a tick that is merely slow from counting as a dropout."""
    return float(min(np.floor((time - since) / clock.step + 0.25) - 1, LONGEST_GAP))


@kernel
def _jump_undone(clock: Record, time: float, missing: float) -> int:
    """The oldest jump that this tick crosses back over, and whose start it follows twice as well; or -1."""
    for j in range(JUMPS - 1, -1, -1):
        start, end = clock.jump_from[j], clock.jump_to[j]
        crosses = start < time and (time < end if start < end else clock.last < start)
        if crosses and 2 * abs(_steps_between(clock, start, time) - clock.jump_ticks[j]) <= abs(missing):
            return j
    return -1


@kernel
def _remember_jump(clock: Record, time: float) -> None:
    for j in range(JUMPS - 1, 0, -1):
        clock.jump_from[j], clock.jump_to[j] = clock.jump_from[j - 1], clock.jump_to[j - 1]
        clock.jump_ticks[j], clock.jump_bridged[j] = clock.jump_ticks[j - 1], clock.jump_bridged[j - 1]
    clock.jump_from[0], clock.jump_to[0], clock.jump_ticks[0], clock.jump_bridged[0] = clock.last, time, 0, 0


@kernel
def _forget_jumps(clock: Record, newest: int) -> None:
    for j in range(newest):
        clock.jump_from[j] = np.nan


@kernel
def _learn_spacing(clock: Record, interval: float) -> float:
    """Returns the steps learnt so far that make one step from now on, or 0 if that is unknown."""
    clock.misses = 0 if _alike(interval, clock.step) else clock.misses + 1
    if clock.misses >= DISPROOF:
        clock.step = np.nan
    if clock.run == 0 or not _alike(interval, clock.run_sum / clock.run):
        clock.run, clock.run_sum, clock.run_min, clock.run_max = 0, 0.0, interval, interval
    clock.run += 1
    clock.run_sum += interval
    clock.run_min, clock.run_max = min(clock.run_min, interval), max(clock.run_max, interval)
    if clock.run != PROOF or _alike(clock.run_sum / PROOF, clock.step):
        return 1.0
    step = _roundest(clock.run_sum / PROOF, (clock.run_max - clock.run_min) / 4)
    same = math.isnan(clock.proven) or _alike(step, clock.proven)
    stride = 1.0 if same else 0.0 if math.isnan(clock.step) else step / clock.step
    clock.step, clock.proven, clock.misses, clock.owed = step, step, 0, 0.0
    _forget_jumps(clock, JUMPS)
    return stride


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
