"""Drives the engine on a thread of its own, so that neither numerics nor compiling hold up the event loop."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from .core import Engine
from .inbox import Entry
from .merging import merge, plain
from .outlets import Outlets
from .records import Records, count
from .tally import Tally
from .worker import Worker

_CENSUS_PAUSE = 1.0  # seconds between two counts of every key's refits
_MERGED_FORECASTS = 100_000  # ticks x horizon


class Recorder(Protocol):
    def write(self, entry: Entry) -> None: ...

    def sync(self) -> None: ...


class Forecasting:
    def __init__(
        self,
        engine: Engine,
        outlets: Outlets,
        tally: Tally,
        oldest: Callable[[], float | None],
        recorder: Recorder | None,
    ) -> None:
        """`oldest` tells when the first entry that has not been given to `process` was taken in."""
        self.engine = engine
        self.outlets = outlets
        self.recorder = recorder
        self.worker = Worker()
        self.worked = 0.0  # seconds
        self._tally = tally
        self._oldest = oldest
        self._counted = 0.0

    async def process(self, entries: Sequence[Entry]) -> None:
        tally = self._tally
        for group in self._groups(entries):
            tally.waiting_since, fresh = group[0].taken, not group[0].published
            parts, ahead = self._parts(group), None
            while True:
                records, ahead = await self.worker.run(self._advance, parts, ahead)
                records = records if fresh else []
                tally.records += count(records)
                if ahead is None:
                    break
                await self.outlets.send(records, ())
            for entry in group:
                tally.waiting -= entry.ticks
                tally.ticks += entry.ticks * fresh
                tally.progress = tally.progress if entry.batch.progress is None else entry.batch.progress
            if fresh:
                tally.add(group[0].batch.remarks)
            await self.outlets.send(records, group)
        tally.waiting_since = self._oldest()

    def _groups(self, entries: Sequence[Entry]) -> Iterator[Sequence[Entry]]:
        """Entries that can be processed as one."""
        if len(entries) == 1 or (plan := self.engine.plan).beat:
            yield from ([entry] for entry in entries)
            return
        start, ticks, most = 0, 0, _MERGED_FORECASTS // plan.horizon
        for end, entry in enumerate(entries):
            ticks += entry.ticks
            first = entries[start]
            fits = ticks <= most and entry.published == first.published
            if end > start and not (fits and plain(first.batch) and plain(entry.batch)):
                yield entries[start:end]
                start, ticks = end, entry.ticks
        yield entries[start:]

    def _parts(self, group: Sequence[Entry]) -> Iterator[list[Records]]:
        for entry in group if self.recorder else ():
            self.recorder.write(entry)  # type: ignore[union-attr]
        batch = merge([entry.batch for entry in group])
        batch.remarks = group[0].batch.remarks
        yield from self.engine.process(batch)

    def _advance(
        self, parts: Iterator[list[Records]], ahead: list[Records] | None
    ) -> tuple[list[Records], list[Records] | None]:
        """The next part and the one after, which saves a small batch a second trip to the thread."""
        began = time.monotonic()
        pair = ahead or next(parts, []), next(parts, None)
        self.worked += time.monotonic() - began
        if pair[1] is None and began - self._counted > _CENSUS_PAUSE:
            self._tally.refits, self._counted = self.engine.refits, began
        return pair
