"""`--session`: trading hours, on weekdays."""

import re
from typing import Any, Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ...errors import UsageError
from ...models.settings import check_zone
from ...models.times import offsets_of
from ...numerics.arrays import Flags, Floats
from ..batch import NO_TIME, Remarks, Ticks, Times, cut
from ..durations import DAY, HOUR, MINUTE, SECOND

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
            times = np.where(known, self._in_utc(closes), NO_TIME)
            ticks = replace(ticks, times=times.view("M8[ns]"))
        inside = known & (within < self.length) & ((days + 3) % 7 < 5)  # 1970 began on a Thursday
        if inside.all():
            return ticks
        for reason, rows in ((_OUTSIDE, known & ~inside), (_UNDATED, ~known)):
            if rows.any():
                remarks.fault(reason, (ticks.key, str(ticks.times[rows][0])[:19]), int(rows.sum()))
        return cut(ticks, inside)

    def divides(self, spacing: Floats) -> Flags:
        """Where ticks are evenly spaced, and several to a session."""
        return spacing * SECOND < self.length

    def targets(self, times: Times, spacing: Floats, horizon: int) -> Times | None:
        """As in `Records.target_times`, for dated ticks in its hours that are `spacing` seconds apart."""
        local = times.view(np.int64) + self._offsets(times.view(np.int64))
        days, within = np.divmod(local - self.opens, DAY)
        if not (rows := self.divides(spacing) & (within + horizon * spacing * SECOND >= self.length)).any():
            return None
        step = np.rint(spacing[rows, None] * SECOND).astype(np.int64)
        place, phase = np.divmod(within[rows, None], step)
        later, place = np.divmod(place + np.arange(1, horizon + 1), -((phase - self.length) // step))
        days = np.busday_offset(days[rows, None].astype("M8[D]"), later).astype(np.int64)
        targets = np.full((len(times), horizon), NO_TIME)
        targets[rows] = self._in_utc(days * DAY + self.opens + place * step + phase)
        return targets.view("M8[ns]")

    def open_before(self, time: Any, span: Any) -> Any:
        """How much of the `span` up to that time is in its hours. All are nanoseconds, or arrays of them."""
        return self._hours_until(time) - self._hours_until(time - span)

    def after(self, time: int, span: int) -> int:
        """The time at which `span` more of its hours will have passed."""
        weekdays, within = divmod(int(self._hours_until(time)) + span, self.length)
        local = (weekdays // 5 * 7 + weekdays % 5 - 3) * DAY + self.opens + within
        return int(self._in_utc(min(local, 2**62)))

    def _hours_until(self, time: Any) -> Any:
        """From Monday, 29 December 1969."""
        days, within = divmod(time + self._offsets(time) - self.opens, DAY)
        weeks, weekday = divmod(days + 3, 7)
        whole = (5 * weeks + np.minimum(weekday, 5)) * self.length
        return whole + np.minimum(within, self.length) * (weekday < 5)

    def _in_utc(self, local: Any) -> Any:
        return local - self._offsets(local - self._offsets(local))

    def _offsets(self, times: Any) -> Any:
        changes, offsets = offsets_of(self.zone)
        return offsets[changes.searchsorted(times // SECOND, "right") - 1].astype(np.int64) * SECOND
