"""`--session`: trading hours, on weekdays."""

import re
from typing import Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ...errors import UsageError
from ...models.settings import check_zone
from ...models.times import offsets_of
from ...numerics.arrays import Ints
from ..batch import NO_TIME, Remarks, Ticks, cut
from ..durations import DAY, HOUR, MINUTE, SECOND

_DAY = DAY / SECOND
_CLOCK = r"([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)"
_SESSION = re.compile(rf"{_CLOCK} ?[-–] ?{_CLOCK}(?: +(\S+))?")
_OUTSIDE = "tick skipped: outside --session"
_UNDATED = "tick skipped: it has no time, which --session needs; see --time"


class Session(Struct, frozen=True):
    """The hours from Monday to Friday. One that passes midnight belongs to the day on which it ends."""

    opens: int  # nanoseconds from that day's midnight, on the local clock
    length: int
    zone: str | None

    @classmethod
    def parse(cls, text: str, zone: str | None) -> Self:
        """`zone` is for a text that names none."""
        if not (found := _SESSION.fullmatch(text.strip())):
            raise UsageError(f"--session {text[:80]!r} must be written as '09:30-16:00 America/New_York'.")
        try:
            check_zone(found[5])
        except UsageError:
            raise UsageError(
                f"--session has the unknown zone {found[5][:80]!r}; name it as in America/New_York."
            ) from None
        opens, closes = (int(found[at]) * HOUR + int(found[at + 1]) * MINUTE for at in (1, 3))
        opens %= DAY
        opens -= DAY * (closes <= opens and closes > 0)
        return cls(opens, (closes or DAY) - opens, found[5] or zone)

    def bars(self, step: int) -> int:
        """How many it has of that length. The last may be cut short."""
        return -(-self.length // step)

    def admit(self, ticks: Ticks, daily: bool, remarks: Remarks) -> Ticks:
        """The ticks in its hours. `daily` ones stand for a whole day, so they are dated at its close."""
        dated = ticks.times.dtype.kind == "M"
        known = ~np.isnat(ticks.times) if dated else np.abs(ticks.times) < 2**62 / SECOND
        seconds = np.where(known, 0 if dated else ticks.times, 0)
        times = ticks.times.view(np.int64) if dated else np.rint(seconds * SECOND).astype(np.int64)
        local = times + self._offsets(times) if dated else times
        days, within = np.divmod(local - self.opens, DAY)
        if daily and dated:  # a bare date has been read as midnight, in UTC if no zone was given
            days, within = np.where(times % DAY, local, times) // DAY, np.zeros_like(within)
            closes = days * DAY + self.opens + self.length - SECOND
            times = np.where(known, closes - self._offsets(closes), NO_TIME)
            ticks = replace(ticks, times=times.view("M8[ns]"))
        inside = known & (within < self.length) & ((days + 3) % 7 < 5)  # 1970 began on a Thursday
        if inside.all():
            return ticks
        for reason, rows in ((_OUTSIDE, known & ~inside), (_UNDATED, ~known)):
            if rows.any():
                remarks.fault(reason, (ticks.key, str(ticks.times[rows][0])[:19]), int(rows.sum()))
        return cut(ticks, inside)

    def open_before(self, time: float, span: float) -> float:
        """How much of the `span` up to that time is in its hours. All are in seconds."""
        return round(self._hours_until(time) - self._hours_until(time - span), 6)

    def after(self, time: float, span: float) -> float:
        """The time at which `span` more seconds of its hours will have passed."""
        weekdays, within = divmod(self._hours_until(time) + span, self.length / SECOND)
        local = (weekdays // 5 * 7 + weekdays % 5 - 3) * _DAY + self.opens / SECOND + within
        return local - self._offset(local - self._offset(local))

    def _hours_until(self, time: float) -> float:
        """In seconds, from Monday, 29 December 1969."""
        days, within = divmod(time + self._offset(time) - self.opens / SECOND, _DAY)
        (weeks, weekday), length = divmod(days + 3, 7), self.length / SECOND
        return (5 * weeks + min(weekday, 5)) * length + min(within, length) * (weekday < 5)

    def _offset(self, time: float) -> float:
        changes, offsets = offsets_of(self.zone)
        return float(offsets[changes.searchsorted(time, "right") - 1])

    def _offsets(self, times: Ints) -> Ints:
        changes, offsets = offsets_of(self.zone)
        return np.asarray(offsets[changes.searchsorted(times // SECOND, "right") - 1], np.int64) * SECOND
