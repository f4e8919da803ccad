"""Drives the engine on a thread of its own, so that neither numerics nor compiling hold up the event loop."""

import time
from collections.abc import Callable, Iterator, Sequence

from .core import Engine
from .inbox import Entry
from .outlets import Outlets
from .records import Records, count
from .tally import Tally
from .worker import Worker

_CENSUS_PAUSE = 1.0  # seconds between two counts of every key's refits


class Forecasting:
    def __init__(
        self, engine: Engine, outlets: Outlets, tally: Tally, oldest: Callable[[], float | None]
    ) -> None:
        """`oldest` tells when the first entry that has not been given to `process` was taken in."""
        self.engine = engine
        self.outlets = outlets
        self.worker = Worker()
        self.worked = 0.0  # seconds
        self._tally = tally
        self._oldest = oldest
        self._counted = 0.0
        self._refits = 0

    async def process(self, entries: Sequence[Entry]) -> None:
        tally = self._tally
        for entry in entries:
            tally.waiting_since = entry.taken
            parts, records = self.engine.process(entry.batch), None
            while True:
                done, records = await self.worker.run(self._advance, parts, records)
                done = [] if entry.published else done
                tally.records += count(done)
                if records is None:
                    break
                await self.outlets.send(done, ())
            tally.waiting -= entry.ticks
            if not entry.published:
                tally.ticks += entry.ticks
                tally.add(entry.batch.remarks)
            if entry.batch.progress is not None:
                tally.progress = entry.batch.progress
            await self.outlets.send(done, [entry])
        tally.waiting_since = self._oldest()

    def count_refits(self) -> None:
        """Keys that leave memory take their refits out of the engine's count, but not out of the run's."""
        refits = self.engine.refits
        self._tally.refits += max(refits - self._refits, 0)
        self._refits, self._counted = refits, time.monotonic()

    def _advance(
        self, parts: Iterator[list[Records]], ahead: list[Records] | None
    ) -> tuple[list[Records], list[Records] | None]:
        """The next part and the one after, which saves a small batch a second trip to the thread."""
        began = time.monotonic()
        pair = ahead or next(parts, []), next(parts, None)
        self.worked += time.monotonic() - began
        if pair[1] is None and began - self._counted > _CENSUS_PAUSE:
            self.count_refits()
        return pair
