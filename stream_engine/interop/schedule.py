"""The schedule that a column of times keeps: how many steps lie between its rows, and which times come next.

A `Forecaster` learns its calendar tick by tick. A frame has all its times at once, so two rows can be enough,
and the times ahead are exact. Times here are whole numbers of the column's own unit, since 1970 in UTC.
"""

import re
import warnings
from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any, NamedTuple, cast

import narwhals as nw
import numpy as np

from ..errors import UsageError
from ..models.settings import check_zone
from ..models.times import offsets_of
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


class TimeColumn:
    """A frame's column of times as numbers, and the way back to a column of its type."""

    def __init__(self, column: "nw.Series[Any]", zone: str | None = None) -> None:
        """`zone` is that of routines, if it is not the column's own."""
        native, self._period = column.to_native(), None
        if str(getattr(native, "dtype", "")).startswith("period"):
            self._period, native = native.dtype.freq, native.dt.to_timestamp()
            column = nw.from_native(native, series_only=True)
        if missing := column.null_count():
            raise UsageError(f"column {column.name!r} has no time in {missing:,} row(s); drop or mend them")
        self._objects = False  # pandas holds dates only as Python's objects
        if not (column.dtype.is_numeric() or column.dtype in (nw.Date, nw.Datetime)):
            self._objects = len(column) > 0 and type(column[0]) is date
            column = _parsed(column)
        self.packed: nw.Series[Any] | None = None  # the column, if its dates are numbers such as 202601
        if column.dtype.is_integer() and (dates := _unpacked(column.to_numpy())) is not None:
            self.packed, column = column, nw.new_series(column.name, dates, backend=column.implementation)
        self._like, self.zone, own = column, zone, getattr(column.dtype, "time_zone", None)
        self.dated, self.aware = not column.dtype.is_numeric(), own is not None
        if not self.dated:
            self.values: Any = column.to_numpy().astype(np.float64 if column.dtype.is_float() else np.int64)
            self.clocks = [Clock(0)]
            if not np.isfinite(self.values).all():
                raise UsageError(f"column {column.name!r} has times that are not finite; drop or mend them")
            return
        self._unit: Any = getattr(column.dtype, "time_unit", "ms")
        naive = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None) if own else column
        self.values = self._numbers(naive)
        second = int(np.timedelta64(1, "s") / np.timedelta64(1, self._unit))
        self.clocks = [Clock(second)]
        if own and len(column):
            try:
                self.zone = zone or check_zone(own)
                tables = [offsets_of(check_zone(own))]
            except UsageError:  # a fixed offset
                offset = self._numbers(column[-1:].dt.replace_time_zone(None))[0] - self.values[-1]
                tables = [np.array([[-np.inf], [offset / second]])]
            tables = [offsets_of(zone), *tables] if zone else tables
            self.clocks = [*(Clock(second, table) for table in tables), *self.clocks]

    def _numbers(self, naive: "nw.Series[Any]") -> Ints:
        numbers: Ints = naive.to_numpy().astype(f"M8[{self._unit}]").view(np.int64)
        return numbers

    def for_model(self, times: Ints) -> Any:
        """As a `Forecaster` takes them. Plain numbers tell it nothing."""
        if not self.dated:
            return None
        return times / self.clocks[0].second if self.aware else times.view(f"M8[{self._unit}]")

    def numbers_of(self, other: "TimeColumn") -> Ints:
        """Another column's times in the unit of this one."""
        if (other.dated, other.aware) != (self.dated, self.aware):
            raise UsageError(
                f"the times of future are {other._like.dtype}, and those of the past {self._like.dtype}; "
                "give both one type"
            )
        numbers: Ints = other.values
        if not self.dated:
            return numbers
        return numbers.view(f"M8[{other._unit}]").astype(f"M8[{self._unit}]").view(np.int64)

    def column(self, times: Ints) -> "nw.Series[Any]":
        like: Any = self._like
        numbers = times.view(f"M8[{self._unit}]") if self.dated else times
        if self.packed is not None:
            month, day, _ = _months(self.clocks[0], times)
            years, months = np.divmod(month.astype(np.int64), 12)
            like, numbers = self.packed, (1970 + years) * 100 + months + 1
            numbers = times = numbers * 100 + day + 1 if like[0] > 10**6 else numbers
        made: nw.Series[Any] = nw.new_series(like.name, numbers, backend=like.implementation)
        if like.dtype.is_integer() and times.max() > np.iinfo(like[:1].to_numpy().dtype).max:
            return made
        if like.implementation.is_pandas_like():  # which has several types for each of narwhals'
            native = made.to_native().dt.tz_localize("UTC") if self.aware else made.to_native()
            native = (
                native.dt.to_period(self._period) if self._period else native.astype(like.to_native().dtype)
            )
            native = native.dt.date if self._objects else native
            return cast("nw.Series[Any]", nw.from_native(native, series_only=True))
        if self.aware:
            made = made.dt.replace_time_zone("UTC").dt.convert_time_zone(like.dtype.time_zone)
        made = made.cast(like.dtype)
        return made


def _unpacked(numbers: Ints) -> Any:
    """The dates, if all the numbers are such as 202601, or all such as 20260131."""
    if not len(numbers) or numbers.min() < 180_001:
        return None
    numbers = numbers.astype(np.int64)
    numbers, days = np.divmod(numbers, 100) if numbers[0] > 10**6 else (numbers, np.ones_like(numbers))
    years, months = np.divmod(numbers, 100)
    if not ((years >= 1800) & (years < 2200) & (months >= 1) & (months <= 12)).all():
        return None
    month = ((years - 1970) * 12 + months - 1).astype("M8[M]")
    dates = month.astype("M8[D]") + days - 1
    return dates.astype("M8[ms]") if (dates.astype("M8[M]") == month).all() else None


def _parsed(column: Any) -> Any:
    """Only ISO 8601, since 01/02/2026 has two readings."""
    try:
        texts = column.cast(nw.String).to_numpy().astype(str)
        if np.char.str_len(texts).min(initial=7) < 7 or not (np.char.find(texts, "-") == 4).all():
            raise ValueError
        with warnings.catch_warnings(action="error"):  # numpy only warns of an offset that it drops
            return nw.new_series(column.name, texts.astype("M8[us]"), backend=column.implementation)
    except (ValueError, Warning, nw.exceptions.NarwhalsError):
        raise UsageError(
            f"column {column.name!r} must hold dates, times or numbers, not such as {column[0]!r:.40}; "
            "parse it first, as with pandas.to_datetime"
        ) from None
