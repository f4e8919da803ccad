"""Takes batches in: the reading of one source, and the queue in which a run with no state holds them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing

from msgspec import Struct

from ..engine.batch import Batch, Uptime, plain
from ..engine.durations import SECOND
from ..engine.ports import Source
from .waiting import Changes, Worker

QUEUE_BATCHES = 2  # enough for the steps to overlap; a backlog makes larger batches at the source
MEMORY_BYTES = 64 << 20  # the most that is held for sources that cannot wait
_MOST_UNJOURNALLED = 300 * SECOND  # of a silence; a crash makes it count as that much shorter


class Stopwatch:
    """Gives a source's `Uptime`. It runs only while a tick would have been heard, had one come."""

    def __init__(self, listened: int, sources: tuple[int, ...], beat: int) -> None:
        self._listened = self._kept = listened
        self._sources, self._beat = sources, beat
        self._since: int | None = None  # None while it stands still

    def read(self, connected: bool) -> Uptime:
        # Beats come all the time, so a longer pause means that the process was suspended, or behind.
        waited = min(time.monotonic_ns() - self._since, 2 * self._beat) if connected and self._since else 0
        return Uptime(self._listened + waited, time.time_ns(), self._sources)

    def resume(self, uptime: Uptime | None, connected: bool, kept: bool) -> None:
        """After a batch has been handed on, or left out. `uptime` is None if its ticks were lost."""
        self._since = time.monotonic_ns() if connected and uptime else None
        if uptime:
            self._listened, self._sources = uptime.listened, ()
            self._kept = uptime.listened if kept else self._kept

    @property
    def overdue(self) -> bool:
        return self._listened - self._kept > _MOST_UNJOURNALLED


class Intake:
    """Reads one source, and adds what the engine may not find out for itself: the time, and the end."""

    def __init__(
        self,
        source: Source,
        number: int,
        take: Callable[[Batch], Awaitable[None]],
        idle: Callable[[Batch], bool],
        stopwatch: Stopwatch | None,
    ) -> None:
        """`take` gets each batch, except the beats that are `idle`."""
        self._source, self._number = source, number
        self._take, self._idle, self._stopwatch = take, idle, stopwatch
        self._down = True
        self._turn = asyncio.Lock()  # a beat that waits for the queue keeps its place before later ticks
        self._quiet_since: int | None = None  # None while a batch is being handed on
        self._spared: Batch | None = None  # the latest beat, if it was left out

    async def run(self, beat: int | None) -> None:
        """While a `real_time` source is silent, an empty batch tells the time every `beat` nanoseconds."""
        beating = asyncio.create_task(self._beat(beat)) if beat else None
        try:
            if beat and not self._source.can_wait:  # what it sent since the last run is lost, not unchanged
                await self._put(Batch(down=True, now=time.time_ns()))
            await self._read()
        finally:
            if beating:
                beating.cancel()
        if self._spared and self._spared.uptime:  # so that the next run counts on from here
            await self._take(self._spared)

    async def _put(self, batch: Batch) -> None:
        if batch.down:
            self._down = True
        elif self._down and batch.now and self._source.connected:
            self._down, batch.up = False, True
        if not self._source.recorded:
            batch.source = self._number
        stopwatch = self._stopwatch if self._stopwatch and self._source.listens else None
        if stopwatch:
            batch.uptime = stopwatch.read(self._source.connected and not batch.down)
        spared, self._spared = self._spared, None
        if spared and spared.now and batch.now and batch.now < spared.now:
            await self._take(spared)  # or the engine could not tell that the wall clock stepped back
        elif batch.beat and not batch.up and self._idle(batch) and not (stopwatch and stopwatch.overdue):
            self._spared = batch  # so a silent source costs no write to a journal or a recording
        if not self._spared:
            await self._take(batch)
        if stopwatch:
            stopwatch.resume(batch.uptime, self._source.connected and not batch.down, not self._spared)

    async def _read(self) -> None:
        source = self._source
        self._quiet_since = time.monotonic_ns()
        async with aclosing(source.batches()) as batches:
            async for batch in batches:
                self._quiet_since = None
                if batch.now is None and source.real_time:
                    batch.now = time.time_ns()
                async with self._turn:
                    await self._put(batch)
                self._quiet_since = time.monotonic_ns()
        self._quiet_since = None
        if not (source.live or source.stopping or source.recorded):
            await self._put(Batch(end=True))

    async def _beat(self, beat: int) -> None:
        # Only a whole beat of silence counts. A source that was held back may have older ticks in hand.
        pause, source = beat, self._source
        while True:
            await asyncio.sleep(pause / SECOND)
            quiet = time.monotonic_ns() - self._quiet_since if self._quiet_since else 0
            timed = source.real_time or (self._stopwatch and source.listens)
            if quiet >= beat and timed and not source.holding:
                async with self._turn:
                    await self._put(Batch(now=time.time_ns() if source.real_time else None, beat=True))
            pause = beat - quiet if quiet < beat else beat


class Entry(Struct):
    """A batch that has been taken in."""

    index: int  # counts the batches of all sources
    batch: Batch
    ticks: int
    taken: float  # by `time.monotonic`
    published: bool = False  # before a restart, so it is only to be learnt again
    notified: tuple[str, ...] = ()  # the sinks that had its events before a restart


def groups(entries: Sequence[Entry], most: int, merges: bool) -> Iterator[Sequence[Entry]]:
    """Runs of entries that can be forecast as one, with up to `most` ticks."""
    start = ticks = 0
    for end, entry in enumerate(entries):
        ticks += entry.ticks
        first = entries[start]
        if end > start and not (
            ticks <= most
            and entry.published == first.published
            and entry.notified == first.notified
            and (entry.published or merges)
            and (entry.batch.now is None) == (first.batch.now is None)
            and plain(first.batch)
            and plain(entry.batch)
        ):
            yield entries[start:end]
            start, ticks = end, entry.ticks
    yield entries[start:]


class MemoryQueue:
    """The entries that wait for the engine. With state, a `Journal` has these members and takes its place."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.numbers = {source: number for number, source in enumerate(sources)}
        self.changes = Changes()
        self.last = 0  # the index of the newest entry
        self._entries: list[Entry] = []
        self._bytes = 0  # roughly
        self._closed = False

    def has_space(self, lead: int = 0) -> bool:
        """For a source that can wait. Only a journal can give it its `lead`."""
        return len(self._entries) < QUEUE_BATCHES

    def can_spill(self) -> bool:
        """For a source that cannot."""
        return self._bytes < MEMORY_BYTES

    def put(self, source: Source, entry: Entry) -> None:
        self.last = entry.index
        self._entries.append(entry)
        self._bytes += 1000 + sum(600 + t.values.nbytes + 2 * t.times.nbytes for t in entry.batch.ticks)
        self.changes.announce()

    def close(self) -> None:
        """There will be no more `put`."""
        self._closed = True
        self.changes.announce()

    async def wait(self) -> bool:
        """Until there are entries to `get`. False if there will be none."""
        while not (self._entries or self._closed):
            await self.changes.next()
        return bool(self._entries)

    async def get(self, reader: Worker) -> list[Entry]:
        """The next entries. A journal may have to read them from the disk, on `reader`."""
        entries, self._entries, self._bytes = self._entries, [], 0
        self.changes.announce()
        return entries

    @property
    def oldest(self) -> float | None:
        """When the next entry was taken in."""
        return self._entries[0].taken if self._entries else None
