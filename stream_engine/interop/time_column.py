"""A frame's column of times, whatever its library and type, as the numbers that `schedule.py` works on."""

import warnings
from datetime import date
from typing import Any, cast

import narwhals as nw
import numpy as np

from ..errors import UsageError
from ..models.settings import check_zone
from ..models.times import offsets_of
from ..numerics.arrays import Ints
from .schedule import Clock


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
            month = numbers.astype("M8[M]")
            day = (numbers.astype("M8[D]") - month).astype(np.int64)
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
