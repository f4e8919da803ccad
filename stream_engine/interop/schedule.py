"""The schedule that a column of times keeps: how many steps lie between its rows, and which times come next.

A `Forecaster` learns its calendar tick by tick. A frame has all its times at once, so two rows can be enough,
and the times ahead are exact. Times here are whole numbers of the column's own unit, since 1970 in UTC.
"""

import re
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from ..errors import UsageError
from ..numerics.arrays import Flags, Floats, Ints

_DAY = 86_400
# The units of `freq`, as polars and pandas spell them, now and in earlier versions.
_SECONDS = {"us": 1e-6, "ms": 0.001, "s": 1, "min": 60, "m": 60, "t": 60, "h": 3600}
_SECONDS |= {"d": _DAY, "b": _DAY, "w": 7 * _DAY}
_MONTHS = {"mo": 1, "q": 3, "y": 12} | {
    business + unit + edge: months
    for unit, months in {"M": 1, "Q": 3, "Y": 12, "A": 12}.items()
    for business in ("", "B")
    for edge in ("", "S", "E")
}
_HALF_MONTHS = {"SMS": (0, 14), "SME": (14, 30), "SM": (14, 30)}
_WEEKS_SEARCHED = 16  # for closed hours, since those can change
_FEW = 8  # rows


class Clock(NamedTuple):
    """How a column's numbers tell the time."""

    second: int  # its units in a second; 0 for plain numbers
    offsets: Floats | None = None  # a zone's, as `offsets_of` gives them

    @property
    def day(self) -> int:
        return _DAY * self.second

    def local(self, times: Ints) -> Ints:
        if self.offsets is None:
            return times
        changes, offsets = self.offsets
        seconds: Ints = offsets[changes.searchsorted(times / self.second, "right") - 1].astype(np.int64)
        return times + seconds * self.second

    def utc(self, local: Ints) -> Ints:
        guess = 2 * local - self.local(local)
        return guess + local - self.local(guess)


class Even(NamedTuple):
    """Steps of one length, perhaps with hours or days that have none."""

    clock: Clock
    step: Any
    regular: bool = True  # otherwise each row is one step, however long it took
    open: Flags | None = None  # each step of a week, from a Thursday
    phase: int = 0  # of the steps, after midnight

    def moves(self, times: Ints) -> Ints:
        """The steps from each of these rising times to the next."""
        if not self.regular:
            return np.ones(len(times) - 1, np.int64)
        local = self.clock.local(times)
        moves = np.rint(np.diff(local) / self.step) if self.open is None else np.diff(self._rank(local))
        return np.asarray(np.clip(moves, 1, 2**40), np.int64)

    def after(self, times: Ints, steps: Ints) -> Ints:
        local = self.clock.local(times)
        if self.open is not None:
            slots = np.flatnonzero(self.open)
            weeks, place = np.divmod(self._rank(local) + steps - 1, len(slots))
            steps = weeks * len(self.open) + slots[place] - self.slots(local)
        return self.clock.utc(local + steps * self.step)

    def holds(self, times: Ints) -> bool:
        return self.open is None or bool(
            self.open[self.slots(self.clock.local(times)) % len(self.open)].all()
        )

    def slots(self, local: Ints) -> Ints:
        slots: Ints = (local - self.phase + self.step // 2) // self.step
        return slots

    def _rank(self, local: Ints) -> Ints:
        """The open steps from 1970 up to each time."""
        assert self.open is not None
        weeks, slot = np.divmod(self.slots(local), len(self.open))
        rank: Ints = weeks * self.open.sum() + self.open.cumsum()[slot]
        return rank


class Monthly(NamedTuple):
    """Steps of whole months, on one day of the month, or on the nearest of some weekdays to it."""

    clock: Clock
    months: int
    day: int  # from 0; a month that is too short has its last
    weekdays: str = "1111111"
    roll: Any = "forward"

    def moves(self, times: Ints) -> Ints:
        moves: Ints = np.maximum(np.diff(_months(self.clock, times)[0]).astype(np.int64) // self.months, 1)
        return moves

    def after(self, times: Ints, steps: Ints | int) -> Ints:
        month, _, time_of_day = _months(self.clock, times)
        days = np.busday_offset(_day_of(month + steps * self.months, self.day), 0, self.roll, self.weekdays)
        return self.clock.utc(days.astype(np.int64) * self.clock.day + time_of_day)

    def holds(self, times: Ints) -> bool:
        return bool((self.after(times, 0) == times).all())


class MonthDays(NamedTuple):
    """A few days of each month, such as the 1st and the 15th."""

    clock: Clock
    days: tuple[int, ...]  # from 0; 30 is the last of any month

    def moves(self, times: Ints) -> Ints:
        moves: Ints = np.maximum(np.diff(self._rank(times)), 1)
        return moves

    def after(self, times: Ints, steps: Ints | int) -> Ints:
        month, place = np.divmod(self._rank(times) + steps, len(self.days))
        days = _day_of(month.astype("M8[M]"), np.take(self.days, place))
        return self.clock.utc(days.astype(np.int64) * self.clock.day + _months(self.clock, times)[2])

    def holds(self, times: Ints) -> bool:
        return bool((self.after(times, 0) == times).all())

    def _rank(self, times: Ints) -> Ints:
        month, day = _month_days(self.clock, times)
        rank: Ints = month.astype(np.int64) * len(self.days) + np.searchsorted(self.days, day, "right") - 1
        return rank


Schedule = Even | Monthly | MonthDays


def find_schedule(
    times: Ints, clocks: Sequence[Clock], freq: object = None, usual: Schedule | None = None
) -> Schedule | None:
    """That of rising `times`, on whichever of the clocks they keep best. None if one row cannot tell.

    A series that is too short to show its own takes the `usual` one of its frame, if that fits it.
    """
    clock = clocks[0]
    if len(clocks) > 1:  # the one with the fewest times of day, and best of all with midnight alone
        clock = min(clocks, key=lambda each: _times_of_day(each.local(times) % each.day))
    if freq is not None:
        return _named(freq, times, clock)
    short = len(times) < _FEW or times[-1] - times[0] < 14 * clock.day
    if usual and short and usual.holds(times):
        moves = usual.moves(times)
        exact = (usual.after(times[:-1], moves) == times[1:]).all()
        if exact and (1 in moves or (len(moves) <= 1 and moves.sum() <= 3)):
            return usual
    if len(times) == 1:
        if isinstance(usual, Monthly):
            return _monthly(times, clock, usual.months)
        return Even(usual.clock, usual.step) if isinstance(usual, Even) else usual
    intervals = np.diff(clock.local(times))
    intervals = np.sort(intervals[intervals > 0] if (intervals > 0).any() else np.diff(times))
    if clock.second and intervals[len(intervals) // 10] >= 25 * clock.day:
        months = np.diff(_months(clock, times)[0]).astype(np.int64)
        if months.min() > 0:
            monthly = _monthly(times, clock, int(np.gcd.reduce(months)))
            weekly = intervals[0] % (7 * clock.day) == 0 and len(times) > 2
            if (intervals % intervals[0]).any() or (not weekly and monthly.holds(times)):
                return monthly
    if clock.second and intervals[0] >= 5 * clock.day and (intervals % intervals[0]).any():
        days = np.unique(_month_days(clock, times)[1])
        if 1 < len(days) <= min(4, len(times) / 2):
            return MonthDays(clock, tuple(days.tolist()))
    # The step is the shortest usual interval if the others are multiples of it, and else the median.
    step = intervals[len(intervals) // 10]
    if np.mean(intervals % step == 0) < 0.9:
        step = intervals[(len(intervals) - 1) // 2]
        if np.mean(np.abs(intervals / step - np.maximum(np.rint(intervals / step), 1)) <= 0.25) < 0.8:
            return Even(Clock(clock.second), step, regular=False)
    return _even(times, clock, step)


def _times_of_day(times: Ints) -> int:
    return len(np.unique(times)) if times.any() else 0


def _named(freq: object, times: Ints, clock: Clock) -> Schedule:
    if not clock.second:
        if isinstance(freq, int | float) and 0 < freq < 2**62 and (times.dtype.kind == "f" or freq % 1 == 0):
            return Even(clock, times.dtype.type(freq))
        raise UsageError(f"the times are plain numbers, so freq must be their step, such as 1, not {freq!r}")
    if isinstance(freq, timedelta) and (step := round(freq.total_seconds() * clock.second)) > 0:
        return _even(times, clock, step)
    text = str(getattr(freq, "freqstr", freq))
    if found := re.fullmatch(r"([1-9]\d{0,3})?([a-zA-Z]+)(-[A-Z]{3}|-15)?", text):
        count, unit = int(found[1] or 1), found[2]
        if unit in _HALF_MONTHS and count == 1:
            return MonthDays(clock, _HALF_MONTHS[unit])
        if unit in _MONTHS:
            return _monthly(times, clock, count * _MONTHS[unit], ends=unit.endswith("E"))
        if step := round(count * _SECONDS.get(unit.lower(), 0) * clock.second):
            return _even(times, clock, step, weekdays=unit in "bB")
    raise UsageError(
        f"freq {freq!r} is unknown; leave it out, or use such as 15min, h, D, B, W, MS, QE or YS"
    )


def _months(clock: Clock, times: Ints) -> tuple[Any, Ints, Ints]:
    """Each time's month, its day of that from 0, and its time of day."""
    days, time_of_day = np.divmod(clock.local(times), clock.day)
    months = days.astype("M8[D]").astype("M8[M]")
    return months, days - months.astype("M8[D]").astype(np.int64), time_of_day


def _month_days(clock: Clock, times: Ints) -> tuple[Any, Ints]:
    """Each time's month, and its day as in `MonthDays`."""
    month, day, _ = _months(clock, times)
    return month, np.where(_day_of(month, day) == _day_of(month, 30), 30, day)


def _day_of(month: Any, day: Ints | int) -> Any:
    """From 0. A month that is too short gives its last."""
    return np.minimum(month.astype("M8[D]") + day, (month + 1).astype("M8[D]") - 1)


def _monthly(times: Ints, clock: Clock, months: int, ends: bool = False) -> Monthly:
    """With the rule that gives most of these dates."""
    days = np.sort(_months(clock, times)[1])
    same = Monthly(clock, months, int(days[len(days) // 2]))
    if days[0] == days[-1] < 27 and not ends:
        return same
    weekday = (clock.local(times[-1:])[0] // clock.day + 3) % 7
    only = "".join("01"[int(day == weekday)] for day in range(7))
    rules = [
        same._replace(day=30),
        same,
        same._replace(day=int(days[-1])),
        Monthly(clock, months, 0, "1111100"),  # the first and the last business day
        Monthly(clock, months, 30, "1111100", "backward"),
        Monthly(clock, months, min(same.day // 7, 3) * 7, only),  # such as the third Friday, or the last
        Monthly(clock, months, 30, only, "backward"),
    ]
    hits = [np.mean(rule.after(times, 0) == times) for rule in rules]
    return rules[int(np.argmax(hits))] if max(hits) > 0.5 else same


def _even(times: Ints, clock: Clock, step: Any, weekdays: bool = False) -> Even:
    even = Even(clock, step)
    if clock.second and step >= 60 * clock.second and clock.day % step == 0:
        local = clock.local(times)
        even = even._replace(phase=int(local[-1] % step))
        slots = even.slots(local)
        if weekdays or np.diff(slots).max(initial=1) > 1:
            even = even._replace(open=_open_slots(slots, clock.day // step, weekdays))
    # Steps within a day take no notice of a change of the clocks, unless they have been seen to.
    steady = step <= 3600 * clock.second or (step < clock.day and not (np.diff(times) % step).any())
    return Even(Clock(clock.second), step) if even.open is None and steady else even


def _open_slots(slots: Ints, per_day: int, weekdays: bool) -> Flags | None:
    """Closed are a weekend with no row, and steps of the day or week that are empty too often for chance."""
    week = 7 * per_day
    span = np.arange(max(slots.min(), slots[-1] - _WEEKS_SEARCHED * week), slots[-1] + 1)
    present, closed = np.isin(span, slots), np.zeros(week, bool)
    weekend = np.isin(np.arange(week) // per_day, (2, 3))
    if weekdays or ((passed := present[weekend[span % week]]).size and not passed.any()):
        closed |= weekend
    for cycle in (per_day, week):
        counted = ~closed[span % week]
        passes = np.bincount(span[counted] % cycle, minlength=cycle)
        seen = np.bincount(span[counted & present] % cycle, minlength=cycle)
        empty = (passes >= 2) & (seen <= passes / 8)
        missing = ((passes - seen)[~empty].sum() + 1) / (passes[~empty].sum() + 2)
        chance = cycle * missing ** (passes - seen) * passes.astype(float) ** np.minimum(seen, 16)
        closed |= np.tile(empty & (chance < 0.05) & (missing < 0.5), week // cycle)
    return ~closed if closed.any() and not closed.all() else None
