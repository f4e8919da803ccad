"""Gives UTC for times that name no unit or no zone: counts since 1970, and readings of a wall clock."""

import re
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from stream_engine.engine.batch import Remarks
from stream_engine.engine.durations import DAY, MINUTE, SECOND
from stream_engine.numerics.arrays import Ints

_EARLIEST = 315_532_800  # 1980
_LATEST = 4_102_444_800  # 2100

_QUARTER = 15 * MINUTE  # zones change their offset on a quarter of an hour
_EPOCH = datetime(1970, 1, 1)
_UNITS = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)([-_.]?)(\d\d)\2(\d\d)(?!\d)")


def epoch_unit(number: float) -> int | None:
    """Nanoseconds in one unit, if the number is a plausible date in s, ms, µs or ns."""
    for per_second in (1, 10**3, 10**6, 10**9):
        if _EARLIEST * per_second <= number < _LATEST * per_second:
            return 10**9 // per_second
    return None


def stated_unit(time_format: str | None) -> tuple[int, bool] | None:
    """For a `--time-format` such as `ms-since-midnight`: nanoseconds in its unit, and if it is since then."""
    unit = (time_format or "").removesuffix("-since-midnight")
    return (_UNITS[unit], unit != time_format) if unit in _UNITS else None


def day_in_name(path: Path) -> int | None:
    """The midnight of a date such as 20131008 or 2013-10-08, in nanoseconds by the local clock."""
    for part in (path.name, path.parent.name):
        for year, _, month, day in _DATE.findall(part):
            with suppress(ValueError):
                return (datetime(int(year), int(month), int(day)) - _EPOCH).days * DAY
    return None


class _Last(NamedTuple):
    time: int
    gap: int  # from the last different time before it
    again: bool  # it was in the second pass through a repeated hour


class WallClock:
    """Turns local times into UTC, through the changes to and from daylight saving.

    Only a key's own sequence can tell the first 02:30 of an autumn night from the second.
    """

    def __init__(self, zone: str | tzinfo, *, backwards: bool = False) -> None:
        """`backwards` is for times that come newest first."""
        self._zone = ZoneInfo(zone) if isinstance(zone, str) else zone
        self._backwards = backwards
        self._last: dict[str, _Last] = {}

    def to_utc(self, key: str, local: Ints, remarks: Remarks) -> Ints:
        """Both are nanoseconds since 1970 began, each by its own clock."""
        quarters, where = np.unique(local // _QUARTER, return_inverse=True)
        before, after = np.array([_offsets(self._zone, q) for q in quarters.tolist()])[where].T
        if (skipped := before < after).any():
            example = str(local[skipped].view("M8[ns]").astype("M8[s]")[0])
            reason = "time in an hour that its zone skips, taken at the offset before it"
            remarks.fault(reason, example, int(skipped.sum()))
        again = self._second_passes(key, -local if self._backwards else local, before - after)
        return np.asarray(local - np.where((before > after) & (again != self._backwards), after, before))

    def _second_passes(self, key: str, times: Ints, shifts: Ints) -> Ints:
        again = np.zeros(len(times), np.int64)
        last = self._last.get(key, _Last(int(times[0]), 2**62, False))
        # Only the rows in a repeated hour, those just before them, and the last one need a look.
        near = shifts > 0
        near[:-1] |= shifts[1:] > 0
        near[-1] = True
        for row in np.flatnonzero(near).tolist():
            time, shift = int(times[row]), int(shifts[row])
            gap = time - last.time
            # Equal times are ordinary, except in a series with a tick an hour.
            stepped_back = gap <= -MINUTE or (gap == 0 and last.gap >= shift and key in self._last)
            again[row] = second = abs(gap) < shift and (last.again or stepped_back)
            self._last[key] = last = _Last(time, gap or last.gap, second)
        return again


@lru_cache(maxsize=1 << 15)
def _offsets(zone: tzinfo, quarter: int) -> tuple[int, ...]:
    """Before and after a change. They are equal unless the time is skipped or repeated."""
    moment = _EPOCH + timedelta(minutes=15 * quarter)
    offsets = (zone.utcoffset(moment.replace(fold=fold)) or timedelta() for fold in (0, 1))
    return tuple(round(offset.total_seconds()) * SECOND for offset in offsets)
