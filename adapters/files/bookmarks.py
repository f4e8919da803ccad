"""Remembers how much of each key's history has been learnt, so that a second replay adds only what is new.

The marks describe ticks and not bytes, so they hold for a file that was renamed, compressed or split,
and for one that grows at its top.
"""

import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from stream_engine.engine.batch import NO_TIME, Batch, Ticks, cut


class Mark(NamedTuple):
    """A key's ticks so far, from the start of the files."""

    ticks: int = 0
    checksum: int = 0
    time: int = NO_TIME  # of the last one, if that is a date
    ties: int = 0  # how many at the end have that time

    def after(self, ticks: Ticks) -> "Mark":
        if not len(ticks.times):
            return self
        times = ticks.times.view(np.int64)
        # A sum, because which missing fields a message's row has depends on the batch that it is in.
        numbers = np.where(np.isnan(ticks.values), 0.0, ticks.values).view(np.int64).sum(axis=1)
        checksum = zlib.crc32(np.column_stack([times, numbers]).tobytes(), self.checksum)
        time = int(times[-1]) if ticks.times.dtype.kind == "M" else NO_TIME
        ties = int((times == time).sum()) + self.ties * (time == self.time)
        return Mark(self.ticks + len(times), checksum, time, ties)


class Bookmarks:
    def __init__(self, cursor: Any) -> None:
        self._marks = {key: Mark(*mark) for key, mark in (cursor or {}).items()}
        self._known: dict[str, int] = {}  # how many of each key's first ticks have been learnt

    def find(self, batches: Iterable[Batch]) -> int:
        """Count the ticks that have been learnt. `batches` is read only as far as is needed.

        If a key starts with just the ticks that its mark describes, those are the ones. If the file has
        been edited or has lost its oldest rows, they are the ticks up to the mark's date.
        """
        seen = dict.fromkeys(self._marks, Mark())
        dated = dict.fromkeys(self._marks, 0)
        ties = {key: mark.ties for key, mark in self._marks.items() if mark.time != NO_TIME}
        for ticks in (ticks for batch in (batches if seen else ()) for ticks in batch.ticks):
            key = ticks.key
            if key not in seen:
                continue
            mark = self._marks[key]
            seen[key] = seen[key].after(cut(ticks, slice(mark.ticks - seen[key].ticks)))
            if key in ties and ticks.times.dtype.kind == "M":
                times = ticks.times.view(np.int64)
                new = (times > mark.time) | (np.cumsum(times == mark.time) > ties[key])
                dated[key] += int(new.argmax()) if new.any() else len(new)
                ties[key] -= int((times == mark.time).sum())
                if new.any():
                    del ties[key]
            if seen[key] == mark:
                dated[key] = seen.pop(key).ticks
                if not seen:
                    break
        self._known = dated
        return sum(dated.values())

    def unlearnt(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """The same batches without those ticks, each with the marks that it moves as its cursor."""
        marks: dict[str, Mark] = {}
        for batch in batches:
            given, batch.ticks = batch.ticks, []
            for ticks in given:
                before = marks.get(ticks.key, Mark())
                marks[ticks.key] = before.after(ticks)
                if (known := max(0, self._known.get(ticks.key, 0) - before.ticks)) < len(ticks.times):
                    batch.ticks.append(cut(ticks, slice(known, None)))
            batch.cursor = {ticks.key: tuple(marks[ticks.key]) for ticks in batch.ticks} or None
            yield batch
