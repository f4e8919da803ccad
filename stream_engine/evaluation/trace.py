"""What a channel's charts need, in memory that does not grow with the file."""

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

# The columns of `Trace.points`.
ROW, STEP, TIME, VALUE = range(4)


class Trace:
    """A summary of one channel's whole history, and a few stretches in full.

    Times are seconds since 1970 if `dated`, or a plain clock's numbers, or NaN.
    """

    def __init__(self, horizon: int, sampled: bool = False) -> None:
        """If `sampled`, few records have a forecast, and the fans are theirs."""
        self.rows, self.dated, self._sampled = 0, False, sampled
        # The whole channel, in buckets that double in length whenever they fill.
        self.bucket_length = 1
        self.times = np.empty(0)  # of each bucket's first record
        self.lows, self.highs = np.empty(0), np.empty(0)
        self.counts = np.empty((0, 2 + len(METHODS)))  # intervals due, those that held, then each leader
        # Close-ups at even distances and at the end, with a fan every horizon.
        self._fan_every = max(horizon, 6)
        self.close_up_length = _FANS * self._fan_every
        self.points = np.empty((0, 4))
        self.fans: dict[int, NDArray[np.void]] = {}  # by row
        self.changes: list[tuple[int, float, str]] = []  # the first changes of regime: row, time and kind
        self.change_count = 0
        self._detector = Detector()

    def add(self, segment: Segment, held: Floats) -> None:
        self.dated = segment.times.dtype.kind == "M"
        times = in_seconds(segment.times)
        rows = self.rows + np.arange(len(times))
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
        counts = np.hstack([held, segment.leaders[:, None] == np.arange(len(METHODS))])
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
        kept = (known // length % stride == 0) | (known >= self.rows - length)
        self.points, known, first = points[kept], known[kept], int(rows[0])
        drawn = known % self._fan_every == 0
        if self._sampled:
            made = np.flatnonzero(np.isin(known, [*self.fans, *rows[~np.isnan(segment.fans["value"][:, 0])]]))
            firsts = made[np.unique(known[made] // self._fan_every, return_index=True)[1]]
            drawn = np.isin(known, known[firsts])
        self.fans = {
            row: self.fans[row] if row < first else segment.fans[row - first].copy()
            for row in known[drawn | (known == self.rows - 1)].tolist()
        }
