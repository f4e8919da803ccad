"""The inbox of a run that keeps state. A batch is:

1. written to a scratch file, after which a killed process cannot lose it, and the engine may have it;
2. committed to SQLite with its neighbours, after which a power cut cannot lose it;
3. acknowledged to its source;
4. trimmed by a checkpoint, once every sink has confirmed its forecasts.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial

from ..engine.flow.forecasting import Forecasting
from ..engine.flow.inbox import MEMORY_BYTES, QUEUE_BATCHES, Entry, Inbox
from ..engine.flow.outlets import Outlets
from ..engine.flow.tally import Tally
from ..engine.ports import Source
from .checkpoints import Checkpoints
from .commits import GROUP_BYTES, Commits, Unsaved
from .directory import Directory
from .keeper import Keeper
from .logged import Logged
from .warm_start import WarmStart
from .writer import Writer

CONFIRM_EVERY = 5.0  # seconds; about this much is published twice after a crash
_READ_BYTES = 1 << 17  # of journal at once; decoded, they take twenty times as much


class Journal(Inbox):
    def __init__(
        self,
        directory: Directory,
        sources: Sequence[Source],
        tally: Tally,
        spill: int,
        interval: float | None = None,
    ) -> None:
        """`spill` is in bytes, and `interval` is the seconds between commits. Give `load` to the engine."""
        super().__init__(sources, tally)
        self._directory, self._head = directory, directory.head
        self._warm_start = WarmStart(directory.store, tally)
        self.load = self._warm_start.load
        self.numbers = directory.resume(sources)
        self.last, self._bytes = directory.last, directory.backlog_bytes
        tally.waiting = directory.backlog_ticks
        self.warm = self.last > 0  # an earlier run has fed this state
        self._spill = spill
        self._writer = Writer(directory, tally)
        self._commits = Commits(self.last, directory.scratch, self._writer, self.changes, interval)
        self._commits.published = directory.published
        self._started = time.monotonic()
        self._feeding = True

    def has_room(self, lead: int = 0) -> bool:
        near = self.last - self._head.through < QUEUE_BATCHES or self._bytes < min(lead, self._spill)
        if near and self._commits.unsaved_bytes < 2 * GROUP_BYTES:
            return True
        return not self._feeding or (self.tally.state_error is not None and self._stopping())

    def can_spill(self) -> bool:
        return (self._bytes < self._spill and self._commits.unsaved_bytes < MEMORY_BYTES) or self.has_room()

    async def add(self, source: Source, entry: Entry) -> None:
        batch, origin = entry.batch, self.numbers[source]
        logged = Logged.of(batch, self._head.lineage, entry.index, time.time(), origin, batch.cursor)
        framed = logged.framed()
        self._bytes += len(framed)
        self._commits.add(Unsaved(source, entry, logged, framed))
        self.changes.announce()

    def close(self) -> None:
        super().close()
        self._commits.close()

    @property
    def oldest(self) -> float | None:
        if (place := self._head.through - self._commits.committed) < 0:
            return self.tally.waiting_since  # it is on the disk, and no older than the one before it
        return next((unsaved.entry.taken for unsaved in self._commits.unsaved[place : place + 1]), None)

    async def serve(self, forecasting: Forecasting) -> None:
        checkpoints = Checkpoints(self._head, forecasting, self._commits, self._writer)
        advance = partial(self._process, forecasting, checkpoints)
        with closing(self._writer):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._commits.run(self._stopping))
                confirming = tasks.create_task(self._confirm(forecasting.outlets))
                await Keeper(self._directory, forecasting, checkpoints, advance).run(self._stopping)
                confirming.cancel()
                self._feeding = False
                self.changes.announce()

    async def _process(self, forecasting: Forecasting, checkpoints: Checkpoints) -> bool:
        """Forecast the next entries, if any will come. Once a sink has failed, they wait for a restart."""
        head, commits = self._head, self._commits
        await self.changes.until(lambda: head.through < commits.safe or (self.closed and not commits.unsaved))
        if forecasting.outlets.broken or head.through == self.last:
            return False
        if head.through < commits.committed:
            found = await forecasting.worker.run(self._read_back, head.through, commits.committed)
        else:
            held = commits.unsaved[head.through - commits.committed : commits.safe - commits.committed]
            found = [(entry, logged, len(framed)) for _, entry, logged, framed in held]
        for _, logged, size in found:
            head.advance(logged)
            self._bytes -= size
            checkpoints.journalled += size
        self.changes.announce()
        entries = [entry for entry, _, _ in found]
        await forecasting.process(entries)
        self._warm_start.compare(entries)
        return True

    def _read_back(self, after: int, last: int) -> list[tuple[Entry, Logged, int]]:
        """Many at once, so that they can be merged, but not those of two runs, whose settings may differ."""
        directory, found, total = self._directory, [], 0
        last, epoch = directory.last if after < directory.last else last, time.monotonic() - time.time()
        for logged, size in directory.store.committed(after):
            taken = min(max(epoch + logged.at, self._started), time.monotonic())
            published = logged.index <= directory.published
            found.append((Entry(logged.index, logged.batch(), logged.count, taken, published), logged, size))
            if logged.index == last or (total := total + size) > _READ_BYTES:
                break
        return found

    async def _confirm(self, outlets: Outlets) -> None:
        while True:
            await asyncio.sleep(CONFIRM_EVERY)
            if outlets.delivered > self._commits.published:
                self._commits.published = max(await outlets.sync(), self._commits.published)

    def _stopping(self) -> bool:
        return any(source.stopping for source in self.numbers)
