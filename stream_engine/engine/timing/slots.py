"""The *slots* in which `--total` adds up a key's steps: about 24 to a period, with edges as bars have.

Times are nanoseconds in UTC.
"""

import math

import numpy as np
from msgspec import Struct

from ...numerics.arrays import Floats, Ints
from ..batch import NO_TIME
from ..durations import DAY, HOUR, MONTH
from . import edges, timeline
from .clock import JITTER

_MOST_SLOTS = 31  # in a period, unless they would be longer than a day
_SET_BACK = 8  # old ticks in a row, which show that the clock was set back or had been wrong
_LONGEST_GAP = 2000  # slots; a longer silence is an outage or a wrong date, and is not gone through


def slot_for(period: int, interval: int) -> int:
    """The shortest that suits the period and holds a tick, if those are `interval` apart."""
    if period % MONTH == 0:
        lengths = [DAY, MONTH]
    elif period % DAY == 0:
        lengths = [hours * HOUR for hours in (1, 2, 3, 6, 12, 24)]
    else:
        lengths = [period // count for count in (24, 20, 12, 10, 6, 4, 2) if period % count == 0]
    least = max(min(period / _MOST_SLOTS, DAY), (1 - JITTER) * interval)
    return next((length for length in lengths if length >= least), period)


class Grid:
    """Numbered spans of time. They begin `shift` later than bars of that length do."""

    def __init__(self, length: int, zone: Floats, shift: int = 0) -> None:
        self.length, self._zone, self._bars = length, zone, timeline.new_bars(length, 0, False, 0)
        origin, self._bars["uneven"] = edges.alignment(length, zone)
        self._bars["origin"] = origin + shift

    def of(self, times: Ints) -> Ints:
        return self._converted(times, edges.BARS)

    def starts(self, numbers: Ints) -> Ints:
        return self._converted(numbers, edges.STARTS)

    def _converted(self, numbers: Ints, into: int) -> Ints:
        converted = np.array(numbers, np.int64, order="C")
        edges.convert(self._bars, self._zone, converted.reshape(-1), into)
        return converted


class OpenSlot(Struct):
    """The slot that is being added up."""

    number: int = 0
    closed: float = 0.0  # its steps in which the key was closed, or NaN if its sum cannot be known
    now: int = NO_TIME  # the latest time that was believed
    behind: int = 0  # old ticks since then


class Filling:
    """Moves the open slot on through records of one `step`, which is 0 for uneven ticks."""

    def __init__(self, slot: OpenSlot, grid: Grid, step: int, bars: bool) -> None:
        self._open, self._grid, self._step, self._bars = slot, grid, step, bars
        self.numbers: list[int] = []  # of the slots that are full
        self._closed: list[float] = []

    def add(self, times: Ints, due: Ints) -> Ints:
        """For each record: its place among the slots, how many are then full, and the open one's number.

        `due` is the time of the record after it. The first two are -1 for one that is too old to use.
        """
        slots, later = (self._grid.of(each - self._bars).tolist() for each in (times, due))  # see `Bars`
        return np.array(list(map(self._add, times.tolist(), due.tolist(), slots, later))).T

    def values(self, sums: Floats, counts: Floats) -> Floats:
        """Those of the full slots. A missing step is taken to be like the others of its slot."""
        closed = np.array(self._closed)[:, None]
        if not self._step:
            return np.where(np.isnan(closed), np.nan, sums)
        steps = np.maximum(max(self._grid.length / self._step, 1) - closed, 0)
        steps = np.where(counts >= steps + 1, counts, steps)  # as where a session's last bar is short
        return np.where(counts > 0, sums / np.maximum(counts, 1) * steps, np.where(steps == 0, 0, np.nan))

    def _add(self, time: int, due: int, slot: int, next_slot: int) -> tuple[int, int, int]:
        own, step = self._open, self._step
        if own.now == NO_TIME or time < own.now - self._grid.length:
            own.behind += 1
            if own.now != NO_TIME and own.behind < _SET_BACK:
                return -1, -1, own.number
            whole = step or time - self._edges(slot)[0] < JITTER * self._grid.length
            own.number, own.now, own.closed = slot, time, 0.0 if whole else math.nan
        own.now, own.behind = max(own.now, time), 0
        self._move_to(slot, math.nan if step else 0.0)  # where steps were due, that was a dropout
        place = len(self.numbers)
        if step and due - time > 1.5 * step:
            left = self._steps_in(self._edges(own.number)[1] - time, self._bars)
            own.closed += min(left, self._steps_in(due - time, False))
            if self._move_to(next_slot, math.inf):
                own.closed = self._steps_in(due - self._edges(next_slot)[0], not self._bars)
        self._move_to(next_slot, math.inf)
        return place, len(self.numbers), own.number

    def _move_to(self, slot: int, closed: float) -> bool:
        """Open that slot, if it is a later one. Each between was closed for that many steps."""
        own = self._open
        if slot <= own.number:
            return False
        between = range(own.number + 1, slot)
        if len(between) > _LONGEST_GAP:
            between, closed = between[-_MOST_SLOTS:], math.nan
        self.numbers += [own.number, *between]
        self._closed += [own.closed, *[closed] * len(between)]
        own.number, own.closed = slot, 0.0
        return True

    def _steps_in(self, span: int, to_its_end: bool) -> int:
        """How many more stamps would have fallen in that time. A slot has its last edge only for bars."""
        return max(math.floor(span / self._step + (JITTER if to_its_end else -JITTER)), 0)

    def _edges(self, slot: int) -> list[int]:
        return list(self._grid.starts(np.array([slot, slot + 1])).tolist())
