"""What a channel's charts need, in memory that does not grow with the file."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..engine.batch import in_seconds
from ..models.candidates import METHODS
from ..numerics.arrays import Floats, Ints
from .drift import Detector
from .segments import Segment

_BUCKETS = 512
_CLOSE_UPS = 8
_FANS = 8  # in a close-up
_MOST_CHANGES = 1000
_HOURS = 24

# The columns of `Trace.points`.
ROW, STEP, TIME, VALUE = range(4)


class AlertMarks(NamedTuple):
    """What a chart shows of one alert that watches its channel."""

    name: str
    limit: float  # or NaN
    firings: list[tuple[int, int | None]]  # the `seq` at which each began, and was resolved if it was


class Trace:
    """A summary of one channel's whole history, and a few stretches in full.

    Times are seconds since 1970 on the local clock if `dated`, or a plain clock's numbers, or NaN.
    """

    def __init__(self, horizon: int, sampled: bool = False) -> None:
        """If `sampled`, few records have a forecast, and the fans are theirs."""
        self.rows, self.dated, self._sampled = 0, False, sampled
        self.first_seq = 0  # of row 0
        self.last_row, self.last_time = -1, np.nan  # of the latest value
        self.hours = np.zeros((_HOURS, 2))  # intervals due at each hour of the day, and those that held
        self.alerts: list[AlertMarks] = []
        # The whole channel, in buckets that double in length whenever they fill.
        self.bucket_length = 1
        self.times = np.empty(0)  # of each bucket's first record
        self.lows, self.highs = np.empty(0), np.empty(0)
        self.counts = np.empty((0, 2 + len(METHODS)))  # intervals due, those that held, then each leader
        # Close-ups at even distances and up to the latest value, with a fan every horizon.
        self._fan_every = max(horizon, 6)
        self.close_up_length = _FANS * self._fan_every
        self.points = np.empty((0, 4))
        self.fans: dict[int, NDArray[np.void]] = {}  # by row
        self.changes: list[tuple[int, float, str]] = []  # the first changes of regime: row, time and kind
        self.change_count = 0
        self._detector = Detector()

    def add(self, segment: Segment, held: Floats) -> None:
        local = segment.local_times
        self.dated, times = local is not None, in_seconds(segment.times) if local is None else local
        self.first_seq = self.first_seq or segment.first_seq
        rows = self.rows + np.arange(len(times))
        if len(seen := np.flatnonzero(~np.isnan(segment.observed))):
            self.last_row, self.last_time = int(rows[seen[-1]]), times[seen[-1]]
        if self.dated:
            timed = ~np.isnan(times)
            np.add.at(self.hours, (times[timed] // 3600 % _HOURS).astype(int), held[timed])
        for row, change in self._detector.add(segment.observed, segment.fans["value"][:, 0]):
            self.change_count += 1
            if len(self.changes) < _MOST_CHANGES:
                self.changes.append((self.rows + row, times[row], change))
        self.rows += len(rows)
        self._add_buckets(rows, times, segment, held)
        self._add_close_ups(rows, times, segment)

    @property
    def first_rows(self) -> Floats:
        """Of each bucket."""
        return np.arange(len(self.times), dtype=np.float64) * self.bucket_length

    def _add_buckets(self, rows: Ints, times: Floats, segment: Segment, held: Floats) -> None:
        firsts = np.concatenate([self.first_rows, rows])
        while self.rows > _BUCKETS * self.bucket_length:
            self.bucket_length *= 2
        starts = np.flatnonzero(firsts % self.bucket_length == 0)
        led = (segment.leaders[:, None] == np.arange(len(METHODS))) & ~np.isnan(segment.observed)[:, None]
        counts = np.hstack([held, led])
        self.times = np.concatenate([self.times, times])[starts]
        self.lows = np.fmin.reduceat(np.concatenate([self.lows, segment.observed]), starts)
        self.highs = np.fmax.reduceat(np.concatenate([self.highs, segment.observed]), starts)
        self.counts = np.add.reduceat(np.concatenate([self.counts, counts]), starts)

    def _add_close_ups(self, rows: Ints, times: Floats, segment: Segment) -> None:
        points = np.concatenate(
            [self.points, np.column_stack([rows, segment.steps, times, segment.observed])]
        )
        length, known = self.close_up_length, points[:, ROW].astype(np.int64)
        stride = 1 << (self.rows // (length * _CLOSE_UPS)).bit_length()
        latest = (self.last_row - length < known) & (known <= self.last_row)
        kept = (known // length % stride == 0) | latest | (known >= self.rows - length)
        self.points, known, first = points[kept], known[kept], int(rows[0])
        drawn = known % self._fan_every == 0
        if self._sampled:
            made = np.flatnonzero(np.isin(known, [*self.fans, *rows[~np.isnan(segment.fans["value"][:, 0])]]))
            firsts = made[np.unique(known[made] // self._fan_every, return_index=True)[1]]
            drawn = np.isin(known, known[firsts])
        self.fans = {
            row: self.fans[row] if row < first else segment.fans[row - first].copy()
            for row in known[drawn | (known == self.last_row)].tolist()
        }
