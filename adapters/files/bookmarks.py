"""Remembers which of each key's ticks have been learnt, so that a second replay adds only what is new.

The marks describe ticks and not bytes, so they hold for a file that was renamed, compressed or split,
and for one that grows at its top. A tick has been learnt if both of these hold:

1. it does not come after the place where the last replay stopped, if the files still show that place;
2. its time lies in a span of time that has been learnt, if its clock is the one that was learnt.

A wrong date makes a span of its own, so it says nothing about the ticks before that date. But ticks
that come before the last ones learnt, in the files too, merely fill a hole, and it is too late to learn them.
"""

import zlib
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from stream_engine.engine.batch import NO_TIME, Batch, Ticks, cut, empty_rows
from stream_engine.engine.durations import DAY
from stream_engine.numerics.arrays import Floats, Ints

_TAIL = 16  # ticks by which a place is recognised
_EDITED = 4  # the last so many of them may have been corrected or removed since
_VARIED = 4  # different values, without which a run of ticks could be any series' flat stretch
_MOST_SPANS = 8
_WRONG_YEAR = 300 * DAY

Span = tuple[float, float, int, int]  # its first and last times, its ticks, and how many have the last time


class Mark(NamedTuple):
    """A key's ticks so far, from the start of the files. Format 1 has only the first four fields."""

    ticks: int = 0
    checksum: int = 0
    time: int = NO_TIME  # of the last one, if that is a date
    ties: int = 0  # in format 1, how many at the end have that time
    tail: bytes = b""  # the `_rows` of the last ones
    opening: int | None = None  # the checksum of the first ones, if they are varied
    start: float | None = None  # the time of the first one, on a plain clock
    spans: tuple[Span, ...] = ()  # those of earlier files too

    @property
    def rows(self) -> Ints:
        return np.frombuffer(self.tail, "<i8").reshape(-1, 2)

    def after(self, ticks: Ticks, new: NDArray[np.bool_], spans: tuple[Span, ...]) -> "Mark":
        """The times of the `new` ticks are added to `spans`."""
        rows, dated = _rows(ticks), ticks.times.dtype.kind == "M"
        joined, opening = np.concatenate([self.rows, rows]), self.opening
        if self.ticks < _TAIL <= len(joined) and _varied(joined[:_TAIL]):
            opening = zlib.crc32(joined[:_TAIL].tobytes())
        times = _times(joined, ticks)
        return Mark(
            self.ticks + len(rows),
            zlib.crc32(rows.tobytes(), self.checksum),
            int(rows[-1, 0]) if dated else NO_TIME,
            tail=joined[-_TAIL:].tobytes(),
            opening=opening,
            start=self.start if self.ticks or dated else float(times[0]),
            spans=_extended(spans, times[-len(rows) :][new], times[-_TAIL:]),
        )


def _rows(ticks: Ticks) -> Ints:
    """For each tick, the bits of its time and a digest of its values."""
    rows = np.empty((len(ticks.times), 2), "<i8")
    rows[:, 0] = ticks.times.view(np.int64)
    # A sum, because which missing fields a message's row has depends on the batch that it is in.
    rows[:, 1] = np.where(np.isnan(ticks.values), 0.0, ticks.values).view(np.int64).sum(axis=1)
    return rows


def _times(rows: Ints, like: Ticks) -> Floats:
    """NaN where a tick has none."""
    bits = rows[:, 0]
    return np.where(bits == NO_TIME, np.nan, bits) if like.times.dtype.kind == "M" else bits.view("<f8")


def _varied(rows: Ints) -> bool:
    return len(set(rows[:, 1].tolist())) >= _VARIED


def _reach(recent: Floats) -> float:
    """The longest step that is no gap."""
    steps = sorted(step for step in (recent[1:] - recent[:-1]).tolist() if step > 0)
    return 1.5 * steps[(len(steps) - 1) // 2] if len(steps) > 1 else 0.0


def _extended(spans: tuple[Span, ...], times: Floats, recent: Floats) -> tuple[Span, ...]:
    """A gap parts two spans until the ticks beyond it are enough to have filled it, at the usual interval."""
    if not len(times := np.sort(times[~np.isnan(times)])):
        return spans
    reach = _reach(recent)
    leaps = (times[1:] - times[:-1] > reach * np.arange(len(times) - 1, 0, -1)).nonzero()[0] + 1
    edges, pieces = [0, *leaps.tolist(), len(times)], list(spans)
    for begin, end in pairwise(edges):
        last = times.item(end - 1)
        pieces.append((times.item(begin), last, end - begin, end - int(times.searchsorted(last))))
    pieces.sort()
    gaps = sorted(b[0] - a[1] for a, b in pairwise(pieces))
    narrow = max([0.0, *gaps[: 1 - _MOST_SPANS]])
    merged, beyond = pieces[:1], sum(piece[2] for piece in pieces[1:])
    for piece in pieces[1:]:
        first, last, count, ties = merged[-1]
        if piece[0] - last > max(narrow, reach * beyond):
            merged.append(piece)
        else:
            ties = ties * (last >= piece[1]) + piece[3] * (piece[1] >= last)
            merged[-1] = (first, max(last, piece[1]), count + piece[2], ties)
        beyond -= piece[2]
    return tuple(merged)


class _Overlap:
    """Compares a key's ticks with its mark: `search` reads them first, and `new` reads them again."""

    def __init__(self, mark: Mark) -> None:
        self.mark = mark
        self.spans = tuple((a, b, c, d) for a, b, c, d in mark.spans)
        if not mark.tail and mark.time != NO_TIME:
            self.spans = ((-np.inf, float(mark.time), mark.ticks, mark.ties),)
        self.same_clock = False
        self._place: int | None = None  # how many ticks come before the place where the last replay stopped
        self._passed = 0  # how many come before the last that were recognised, even if the place was not
        self._match = (False, 0)  # how well it was recognised
        self._unchanged = False  # those are just the ticks that the mark describes
        self._seen = self._checksum = 0
        self._recent = np.empty((0, 2), "<i8")
        self._rolled = False  # a plain clock starts later than it did, so it has not been started again
        self._ties = [span[3] for span in self.spans]
        self._moved = False  # some tick has been new

    @property
    def learnt(self) -> int:
        """How many of the first ticks are known to be old."""
        return self._place or self._passed

    def search(self, ticks: Ticks) -> bool:
        """Look for the place in the next ticks. Returns whether the search is over."""
        mark, rows, dated = self.mark, _rows(ticks), ticks.times.dtype.kind == "M"
        if not self._seen:
            self.same_clock = dated and mark.start is None
            self._rolled = not dated and mark.start is not None and ticks.times[0] > mark.start
        self._checksum = zlib.crc32(rows[: max(mark.ticks - self._seen, 0)].tobytes(), self._checksum)
        joined, before = np.concatenate([self._recent, rows]), self._seen - len(self._recent)
        self._seen, self._recent = self._seen + len(rows), joined[-_TAIL:].copy()
        if self._seen >= mark.ticks and self._checksum == mark.checksum:
            self._place = mark.ticks
            self._unchanged = self.same_clock = True
            return True
        timed = not np.isnan(_times(rows[:1], ticks)[0])
        if not before and mark.opening == zlib.crc32(joined[:_TAIL].tobytes()):
            self.same_clock = True
            self._place = self._place if timed or self._place else mark.ticks
        for edited in range(min(_EDITED + 1, len(mark.rows))):
            run = mark.rows[: len(mark.rows) - edited]
            for end, length in _occurrences(run, joined, at_start=not before):
                # On a clock, a file that starts with the very last ticks cannot be another series.
                sure = timed and (dated or self._rolled or (length < len(run) and not edited))
                if (sure or _varied(run[-length:])) and (match := (not edited, length)) > self._match:
                    self._match, self.same_clock = match, True
                    self._place = None if edited and timed else before + end + edited
                    self._passed = before + end
        if timed and (end := self._end_of_filled_hole(joined, ticks)):
            self._passed = max(self._passed, before + end)
        return self._match[0] and self._seen >= mark.ticks

    def _end_of_filled_hole(self, rows: Ints, like: Ticks) -> int:
        """Where the few ticks that were learnt after a gap end, if they now fit among their neighbours."""
        tail = self.mark.rows
        if len(self.spans) < 2 or not _varied(tail):
            return 0
        learnt, times = _times(tail, like), _times(rows, like)
        if not len(run := tail[learnt >= self.spans[-1][0]]):
            return 0
        for end, length in _occurrences(run, rows, at_start=False):
            if length < end < len(rows) and times[end] > times[end - 1]:
                return end if 0 < times[end - length] - times[end - length - 1] <= _reach(learnt) else 0
        return 0

    def _before_wrong_year(self, times: Floats) -> NDArray[np.bool_]:
        """In a gap too long to be a hole. A sorted file keeps the ticks beyond it at its end."""
        longest = max(_WRONG_YEAR, sum(last - first for first, last, _, _ in self.spans))
        found = np.zeros(len(times), bool)
        for (_, start, _, _), (end, _, _, _) in pairwise(self.spans):
            if end - start > longest:
                found |= (times >= start) & (times < end)
        return found

    def new(self, ticks: Ticks, before: int) -> NDArray[np.bool_]:
        """Which of these ticks have not been learnt. The key has `before` others ahead of them."""
        count = len(ticks.times)
        after = np.arange(before, before + count) >= (self._place or np.inf)
        if self._unchanged or after[0]:
            return after
        rows = _rows(ticks)
        times = _times(rows, ticks)
        new = ~np.isnan(times) if self._place else np.ones(count, bool)
        new &= (np.arange(before, before + count) >= self._passed) | self._before_wrong_year(times)
        for index, (first, last, _, _) in enumerate(self.spans if self.same_clock else ()):
            tied = times == last
            within = (times < last) | (tied & (tied.cumsum() <= self._ties[index]))
            self._ties[index] -= int(tied.sum())
            inside = within & (times >= first) if index else within
            if index and (self._moved or (new & (times < first)).any()):
                # The gap has been filled, so a wrong date was learnt, and another tick may rightly have it.
                shared = np.isin(rows[:, 0], self.mark.rows[:, 0]) & (times >= first) & (times <= last)
                inside[shared] = (rows[shared, None] == self.mark.rows).all(axis=2).any(axis=1)
            new &= ~inside
        self._moved |= bool(new.any())
        return new | after


def _occurrences(run: Ints, rows: Ints, *, at_start: bool) -> Iterator[tuple[int, int]]:
    """Where `run` ends in `rows`, and its length there: at the start, its own start may be cut off."""
    for end in ((rows[:, 0] == run[-1, 0]) & (rows[:, 1] == run[-1, 1]))[: len(run)].nonzero()[0] + 1:
        if at_start and (rows[:end] == run[-end:]).all():
            yield int(end), int(end)
    if len(rows) >= len(run):
        windows = sliding_window_view(rows, run.shape)[:, 0]
        likely = (windows[:, -1] == run[-1]).all(axis=1).nonzero()[0]
        for start in likely[(windows[likely] == run).all(axis=(1, 2))][:1]:
            yield int(start) + len(run), len(run)


class Bookmarks:
    """Each key's `Mark`, by which a replay leaves out the ticks that were learnt before."""

    def __init__(self, marks: dict[str, Any], *, future: bool = False) -> None:
        """With `future`, rows with nothing to forecast leave no mark: a later file may have their values."""
        self._future = future
        self._overlaps = {key: _Overlap(Mark(*mark)) for key, mark in marks.items()}

    def find(self, batches: Iterable[Batch]) -> None:
        """Find where each key stopped. `batches` is read only as far as is needed."""
        sought = dict(self._overlaps)
        for rows in (rows for batch in (batches if sought else ()) for rows in batch.ticks):
            ticks, marked = self._marked(rows)
            if ticks.key in sought and marked.any() and sought[ticks.key].search(ticks):
                del sought[ticks.key]
                if not sought:
                    break

    def _marked(self, rows: Ticks) -> tuple[Ticks, NDArray[np.bool_]]:
        if not self._future:
            return rows, np.ones(len(rows.times), bool)
        return cut(rows, marked := ~empty_rows(rows)), marked

    def unlearnt(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """The same batches without the ticks that have been learnt, and with the marks that they move."""
        marks: dict[str, Mark] = {}
        skipped = 0
        for batch in batches:
            given, batch.ticks, moved = batch.ticks, [], []
            for rows in given:
                ticks, marked = self._marked(rows)
                mark, overlap = marks.get(ticks.key, Mark()), self._overlaps.get(ticks.key)
                kept = mark.ticks + marked.cumsum() >= (overlap.learnt if overlap else 0)
                if marked.any():
                    new = overlap.new(ticks, mark.ticks) if overlap else np.ones(len(ticks.times), bool)
                    # Format 1 has no spans to carry on from, so they are made of all the ticks.
                    carried = overlap.spans if overlap and overlap.same_clock and overlap.mark.tail else ()
                    marks[ticks.key] = mark.after(ticks, new | (not carried), mark.spans or carried)
                    kept[marked] = new
                    moved += [ticks.key] if new.any() else []
                if kept.any():
                    batch.ticks.append(rows if kept.all() else cut(rows, kept))
                skipped += len(kept) - int(kept.sum())
            batch.cursor = {key: tuple(marks[key]) for key in moved} or None
            yield batch
        if skipped:
            last = Batch()
            last.remarks.note("resumed", f"The state is already past {skipped:,} ticks, which were skipped.")
            yield last
