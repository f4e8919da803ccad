"""The clock of `--every auto`: finds a key's even spacing, and the steps that dropouts leave out.

A tick that is not a step after the one before it is a jump. The clock remembers where its latest jumps
began, so that if a later tick goes back there, the steps that were bridged since can be taken out again.
"""

import math
from typing import Any, Self

import numpy as np
from msgspec import Struct

from ...models.times import offsets_of
from ...models.window.calendar import DAY
from ...numerics.arrays import Flags, Floats, Ints, Record, Records, records
from ...numerics.compile import entry, kernel
from ..batch import NO_TIME, Times
from ..durations import LONGEST, SECOND
from . import closures
from .steps import Revision, restore_fields, save_fields

PROOF = 12  # equal intervals in a row that prove a spacing; trading days never have more than four
DISPROOF = 24  # intervals in a row that are not one step, after which a tick is a step again
JITTER = 0.1  # how far an interval may be from the step, as a share of it
MAX_JITTER = 3600.0  # admits days across a change to summer time, but not calendar months
TRUSTED_GAP = 100  # a longer gap may be a wrong date, so it is bridged once the next tick confirms it
WARY_TICKS = 2000  # as is any gap for so long after a wrong date, since undoing one relearns the window
LONGEST_GAP = 1e15  # steps; keeps the count inside an integer
JUMPS = 4  # how many are remembered
DOUBTED = 8  # ticks after a jump back whose dates the model is not told
REGULAR = 12  # the `evenness` from which ticks with no step, such as months, have times for their targets

_INTEGER, _FLAG = np.dtype(np.int64), np.dtype(bool)  # looking them up would cost as much as the array


class Timing(Struct, gc=False):
    """What a `Clock` makes of consecutive ticks."""

    gaps: Ints | None  # as in `Steps`
    steps: Floats  # the spacing in force at each tick; NaN while a tick is a step
    seconds: Floats | None
    scheduled: Flags | None
    late: int  # ticks dated before their predecessor
    restepped: bool  # the spacing has changed
    revision: Revision | None  # to be made before the last tick is learnt


class Clock:
    """One key's clock. `advance` never drops or reorders a tick, so no wrong date can lock out later ones."""

    def __init__(self, first: Times, step: float | None = None, zone: str | None = None) -> None:
        """With a `step`, the clock carries on after a tick at the `first` time."""
        self.dtype = first.dtype
        self._zone = offsets_of(zone)
        # Times are taken from the first, as a float has too few digits for nanoseconds since 1970.
        self._dated = first.dtype.kind == "M"
        self._origin = int(first.view(np.int64)[0])
        self._file_end: int | None = None  # the last date of a history from a file, until live ticks pass it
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
            evenness=int,  # rises when two intervals in a row are roughly alike, and falls when they are not
            **closures.FIELDS,
        )
        self._state["jump_from"] = np.nan
        self._state["step"] = self._state["proven"] = step or np.nan
        self._state["last"] = 0.0 if step else np.nan

    def save(self) -> dict[str, Any]:
        state = save_fields(self._state)
        return {"state": state, "dated": self._dated, "origin": self._origin, "file_end": self._file_end}

    @classmethod
    def restore(cls, saved: dict[str, Any], zone: str | None) -> Self:
        origin = np.array([saved["origin"]], np.int64).view("M8[ns]" if saved["dated"] else np.float64)
        clock = cls(origin, zone=zone)
        restore_fields(clock._state, saved["state"])
        clock._file_end = saved["file_end"]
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

    def overlap(self, times: Times, now: int | None) -> Flags | None:
        """Which live ticks a file has already given, if any. A far older date is from a clock's reset."""
        end = self._file_end
        if now is None:
            self._file_end = times.view(_INTEGER).item(-1) if self._dated else None
        if now is None or end is None:
            return None
        dates = times.view(_INTEGER)
        passed = np.logical_or.accumulate(dates > end) | (end > now)
        self._file_end = None if passed[-1] else end
        known: Flags = ~passed & (dates > end - LONGEST)
        return known if known.any() else None

    def advance(self, times: Times) -> Timing:
        """Take the ticks up to the first that calls for a revision, and that one; usually all."""
        size = len(times)
        gaps, flags = np.empty(size, _INTEGER), np.empty(size, _FLAG)
        steps, seconds = np.empty(size), np.empty(size)
        bits = times.view(_INTEGER).copy()  # one type for the kernel, whatever the source's array is like
        count, recent, stride, late, gapped, scheduled, restepped = _advance(
            self._state, self._zone, bits, self._origin, self._dated, gaps, steps, seconds, flags
        )
        revision = None
        if recent:
            gaps, steps, seconds, flags = gaps[:count], steps[:count], seconds[:count], flags[:count]
            revision = Revision(recent, stride)
        dates = seconds if self._dated else None
        return Timing(
            gaps if gapped else None, steps, dates, flags if scheduled else None, late, restepped, revision
        )


@entry
def _advance(
    state: Records,
    zone: Floats,
    bits: Ints,
    origin: int,
    dated: bool,
    gaps: Ints,
    steps: Floats,
    seconds: Floats,
    scheduled: Flags,
) -> tuple[int, int, float, int, bool, bool, bool]:
    """Stops after a tick that calls for a `Revision`. Returns how many it took, and the revision's fields."""
    clock, count, recent, stride, late, gapped, any_scheduled = state[0], 0, 0, 1.0, 0, False, False
    before = clock.step
    while count < len(bits) and not recent:
        time, gap = _elapsed(bits[count], origin, dated), 0
        interval, date = time - clock.last, bits[count] / SECOND
        late += interval < 0
        if not math.isnan(interval + clock.step):
            found = _pass_closure(clock, zone, date, interval) if dated else 0
            gap, recent = _missing_steps(clock, time)
            gap = gap or -found
        if not math.isnan(clock.last):
            stride = _learn_spacing(clock, interval)
        if stride != 1:
            recent = PROOF
        gaps[count], steps[count], clock.last = 0 if recent else gap, clock.step, time
        believed = dated and not (math.isnan(time) or _in_doubt(clock))
        seconds[count], scheduled[count] = (
            date if believed else np.nan,
            believed and _is_scheduled(clock, zone),
        )
        gapped, any_scheduled = gapped or gap != 0, any_scheduled or scheduled[count]
        count += 1
    restepped = clock.step != before and not (math.isnan(before) and math.isnan(clock.step))
    return count, recent, stride, late, gapped, any_scheduled, restepped


@kernel
def _pass_closure(clock: Record, zone: Floats, date: float, interval: float) -> int:
    """Move the clock over the closed steps before this tick. Returns those of a newly found closure."""
    closed, found = closures.judge(clock, zone, date - interval + clock.step, date, clock.step)
    if closed:
        clock.last += closed * clock.step
        _forget_jumps(clock, JUMPS)
    if clock.closes and abs(interval - clock.step) < clock.step / 2:  # one stray date ends no closure
        closures.attend(clock, zone, date, clock.step)
    return found


@kernel
def _in_doubt(clock: Record) -> bool:
    went_back = clock.jump_to[0] < clock.jump_from[0] and clock.jump_ticks[0] <= DOUBTED
    return bool(not math.isnan(clock.step) and (clock.owed > 0 or went_back))


@kernel
def _is_scheduled(clock: Record, zone: Floats) -> bool:
    """Whether ticks follow a pattern that the step alone does not give. Days vary with summer time."""
    if math.isnan(clock.step):
        return bool(clock.evenness >= REGULAR)
    return bool(clock.closes or (clock.step >= DAY and zone.shape[1] > 1))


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
    alike = clock.run > 0 and abs(interval - clock.run_sum / clock.run) < 0.12 * interval  # as months are
    clock.evenness = min(max(clock.evenness + (3 if alike else -1), 0), 3 * REGULAR)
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
