"""Drives the engine on a thread of its own, so that neither numerics nor compiling hold up the event loop."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from ..batch import Batch
from ..core import Engine
from ..records import Records, count
from .inbox import Entry
from .merging import merge, plain
from .outlets import Outlets
from .tally import Tally
from .worker import Worker

_WAKING = 0.0005  # seconds that a lone small batch costs, and one of many merged ones does not
_MERGED_FORECASTS = 25_000  # ticks x horizon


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
        self.engage(engine)
        self.outlets = outlets
        self.recorder = recorder
        self.worker = Worker()
        self.worked = 0.0  # about the seconds that it would take to do it all again
        self.tally = tally
        self._oldest = oldest
        self._through = 0  # the index of the last entry that was processed

    def engage(self, engine: Engine) -> None:
        self.engine, self._horizon, self._bars = engine, engine.plan.horizon, engine.plan.beat is not None

    def idle(self, last: int, beat: Batch) -> bool:
        """See `Inbox.idle`. With no entry left, the worker is not changing the engine's timers."""
        return self._through == last and not self.engine.wakes_for(beat)

    async def process(self, entries: Sequence[Entry]) -> None:
        tally = self.tally
        for group in self._groups(entries):
            tally.waiting_since, fresh = group[0].taken, not group[0].published
            parts, ahead = self._parts(group), None
            while True:
                records, ahead = await self.worker.run(self._advance, parts, ahead)
                tally.records += count(records)
                if ahead is None:
                    break
                await self.outlets.send(records, ())
            for entry in group:
                tally.waiting -= entry.ticks
                tally.ticks += entry.ticks * fresh
                tally.progress = tally.progress if entry.batch.progress is None else entry.batch.progress
            self._through = group[-1].index
            if fresh:
                tally.add(group[0].batch.remarks)
            await self.outlets.send(records, group)
        tally.waiting_since = self._oldest()

    def _groups(self, entries: Sequence[Entry]) -> Iterator[Sequence[Entry]]:
        """Entries that can be processed as one."""
        start = ticks = 0
        for end, entry in enumerate(entries):
            ticks += entry.ticks
            first = entries[start]
            if end > start and not (
                ticks * self._horizon <= _MERGED_FORECASTS
                and entry.published == first.published
                and (entry.published or not self._bars)
                and plain(first.batch)
                and plain(entry.batch)
            ):
                yield entries[start:end]
                start, ticks = end, entry.ticks
        yield entries[start:]

    def _parts(self, group: Sequence[Entry]) -> Iterator[list[Records]]:
        if self.recorder:
            for entry in group:
                self.recorder.write(entry)
        batches = [entry.batch for entry in group]
        for batch in batches if self._bars else [merge(batches)]:
            batch.remarks = batches[0].remarks
            yield from (records for records in self.engine.process(batch) if not group[0].published)

    def _advance(
        self, parts: Iterator[list[Records]], ahead: list[Records] | None
    ) -> tuple[list[Records], list[Records] | None]:
        """The next part and the one after, which saves a small batch a second trip to the thread."""
        began = time.thread_time()
        pair = ahead or next(parts, []), next(parts, None)
        self.worked += max(time.thread_time() - began - _WAKING, 0)
        return pair
