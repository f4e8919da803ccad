"""Turns the times that users pass into seconds since 1970, and holds each zone's changes of offset."""

import functools
from datetime import UTC, date, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from ..errors import UsageError
from ..numerics.arrays import Floats

_EPOCH = np.datetime64(0, "s")
_SECOND = np.timedelta64(1, "s")
_DAY = 86_400
_FIRST, _LAST = 0, 4_102_444_800  # 1970 and 2100; a zone keeps the offsets of those years beyond them
_FARTHEST = 1e12  # seconds; a larger number is in another unit


@functools.cache
def offsets_of(zone: str | None) -> Floats:
    """(2, changes): from when each offset holds, and the offset, both in seconds."""
    rules = ZoneInfo(zone) if zone else UTC

    def offset(moment: int) -> float:
        return (datetime.fromtimestamp(moment, rules).utcoffset() or timedelta()).total_seconds()

    changes = [(-np.inf, offset(_FIRST))]
    for high in range(_FIRST, _LAST if zone else _FIRST, 7 * _DAY):
        if offset(high) != changes[-1][1]:
            low = high - 7 * _DAY
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if offset(middle) == changes[-1][1] else (low, middle)
            changes.append((high, offset(high)))
    table = np.array(changes).T.copy()
    table.flags.writeable = False
    return table


def as_seconds(times: Any, zone: str | None, previous: float) -> Floats:
    """NaN where missing. Times that name no zone are in `zone`, and numbers are seconds already.

    `previous` is the time before the first, which tells the two passes through a repeated hour apart.
    """
    if (
        type(times) is np.ndarray
        and times.dtype == np.float64
        and len(times) == 1
        and abs(times[0]) < _FARTHEST
    ):
        return times  # a live tick from the engine
    if getattr(getattr(times, "dtype", None), "tz", None):  # pandas
        return _since_epoch(np.asarray(times, "datetime64[us]"))
    if getattr(getattr(times, "dtype", None), "time_zone", None):  # polars
        return _since_epoch(times.to_numpy())
    try:
        given = np.asarray(times)
        if given.dtype.kind in "iuf" and not (np.abs(given) > _FARTHEST).any():
            return given.astype(np.float64)
        if given.dtype.kind in "OU":
            return _of_objects([_as_datetime(each) for each in given.tolist()], zone, previous)
        if given.dtype.kind == "M":
            return _from_local(_since_epoch(given), zone, previous)
    except (TypeError, ValueError, AttributeError):
        pass
    raise UsageError(
        "times must be datetime64, datetimes, or seconds since 1970, with NaT or None where missing"
    )


def as_local(seconds: Floats, zone: str | None) -> Any:
    """As datetime64 on the zone's clock."""
    changes, offsets = offsets_of(zone)
    local = seconds + offsets[np.searchsorted(changes, seconds, "right") - 1]
    return np.round(local * 1000).astype("datetime64[ms]")


def _as_datetime(time: Any) -> Any:
    if isinstance(time, str):
        return datetime.fromisoformat(time)
    if time is None or time != time:
        return None
    return time if isinstance(time, date | np.datetime64) else time.to_timestamp()  # a pandas Period


def _of_objects(times: list[Any], zone: str | None, previous: float) -> Floats:
    aware = np.array([getattr(time, "tzinfo", None) is not None for time in times], bool)
    local = np.array(
        [None if has else time for time, has in zip(times, aware, strict=True)], "datetime64[us]"
    )
    seconds = _from_local(_since_epoch(local), zone, previous)
    seconds[aware] = [time.timestamp() for time, has in zip(times, aware, strict=True) if has]
    return seconds


def _since_epoch(times: Any) -> Floats:
    seconds: Floats = (times - _EPOCH) / _SECOND
    return seconds


def _from_local(local: Floats, zone: str | None, previous: float) -> Floats:
    changes, offsets = offsets_of(zone)
    if len(changes) == 1:
        return local - offsets[0]  # type: ignore[no-any-return]
    # The earlier offset holds until the clock has passed both readings that it has at a change.
    rule = np.searchsorted(changes[1:] + np.maximum(offsets[:-1], offsets[1:]), local, "right")
    seconds, following = local - offsets[rule], np.minimum(rule + 1, len(changes) - 1)
    again = local - offsets[following]
    for row in np.flatnonzero((again >= changes[following]) & (again > seconds)).tolist():
        if seconds[row] <= (seconds[row - 1] if row else previous):
            seconds[row] = again[row]
    return seconds  # type: ignore[no-any-return]
