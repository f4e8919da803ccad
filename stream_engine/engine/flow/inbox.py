"""The batches that have been taken in and wait for the engine. With state, a journal stands in for it."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from ..batch import Batch, Remarks
from ..ports import Source
from .changes import Changes
from .tally import Tally

if TYPE_CHECKING:
    from .forecasting import Forecasting

QUEUE_BATCHES = 2  # enough for the stages to overlap; a backlog makes larger batches at the source
MEMORY_BYTES = 64 << 20  # the most that is held for sources that cannot wait
LOST = "tick lost: its source cannot wait, and the backlog is full; see --spill"


class Entry(Struct):
    index: int  # counts the batches of all sources
    batch: Batch
    ticks: int
    taken: float  # by `time.monotonic`
    published: bool = False  # before a restart, so it is only to be learnt again


class Inbox:
    def __init__(self, sources: Sequence[Source], tally: Tally) -> None:
        self.numbers = {source: number for number, source in enumerate(sources)}
        self.tally = tally
        self.changes = Changes()
        self.last = 0  # the index of the newest entry
        self.closed = False
        # Whether the engine has processed the entries up to an index, and would do nothing with a beat.
        self.idle: Callable[[int, Batch], bool] = lambda last, beat: False
        self._spared: dict[Source, Batch] = {}  # the latest beat, if it was left out
        self._entries: deque[Entry] = deque()
        self._bytes = 0
        self._overflowing: set[Source] = set()

    async def put(self, source: Source, batch: Batch) -> None:
        """Wait for room if the source can. If it cannot and there is none, the ticks are lost."""
        if not source.recorded:
            batch.source = self.numbers[source]
        spared = self._spared.pop(source, None)
        if spared and spared.now and batch.now and batch.now < spared.now:
            await self._put(source, spared)  # or the engine could not tell that the wall clock stepped back
        elif batch.beat and not batch.up and self.idle(self.last, batch):
            self._spared[source] = batch  # so a silent source costs no write to a journal or a recording
            return
        await self._put(source, batch)

    async def _put(self, source: Source, batch: Batch) -> None:
        if patient := source.can_wait:
            await self.changes.until(lambda: self.has_room(source.lead))
        if patient or self.can_spill():
            self._overflowing.discard(source)
        else:
            if batch.ticks:
                batch.remarks.fault(LOST, source.label, batch.count)
            # The first loss is an outage, or bars would be filled as if nothing had happened.
            batch.ticks, batch.now, batch.down = [], None, source not in self._overflowing
            self._overflowing.add(source)
        self.tally.add(batch.remarks)
        batch.remarks = Remarks()
        if source not in self._overflowing or batch.down:
            await self.add(source, self._enter(batch))

    def close(self) -> None:
        """There will be no more `put`."""
        self.closed = True
        self.changes.announce()

    def has_room(self, lead: int = 0) -> bool:
        """Only a journal can give a source its `lead`."""
        return len(self._entries) < QUEUE_BATCHES

    def can_spill(self) -> bool:
        return self._bytes < MEMORY_BYTES

    async def add(self, source: Source, entry: Entry) -> None:
        self._entries.append(entry)
        self._bytes += weight(entry.batch)
        self.changes.announce()
        await self.acknowledge(source, entry.batch)

    async def acknowledge(self, source: Source, batch: Batch) -> None:
        await source.acknowledge(batch)

    async def get(self) -> list[Entry]:
        """The next entries, or none when it is closed and empty."""
        await self.changes.until(lambda: self._entries or self.closed)
        entries, self._entries, self._bytes = list(self._entries), deque(), 0
        self.changes.announce()
        return entries

    async def serve(self, forecasting: "Forecasting") -> None:
        """Have every entry forecast."""
        while entries := await self.get():
            await forecasting.process(entries)

    def _enter(self, batch: Batch) -> Entry:
        self.last += 1
        entry = Entry(self.last, batch, batch.count, time.monotonic())
        self.tally.waiting += entry.ticks
        self.tally.waiting_since = self.tally.waiting_since or entry.taken
        return entry

    @property
    def oldest(self) -> float | None:
        """When the next entry was taken in."""
        return self._entries[0].taken if self._entries else None


def weight(batch: Batch) -> int:
    """Roughly its bytes in memory."""
    return 1000 + sum(600 + ticks.values.nbytes + 2 * ticks.times.nbytes for ticks in batch.ticks)
