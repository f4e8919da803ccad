"""The queue of a run that keeps state, and the only writer of that state while the run lasts."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress

from msgspec import Struct
from msgspec.structs import replace

from ..engine.plan import Recipe
from ..engine.ports import Source
from ..errors import StreamEngineError
from ..state import store
from ..state.database import Unavailable
from ..state.directory import Directory, WarmStart
from ..state.logged import Logged
from .intake import MEMORY_BYTES, QUEUE_BATCHES, Entry
from .pace import CommitPace
from .stats import RunStats
from .waiting import Changes, Worker

log = logging.getLogger(__name__)

RETRY = 1.0  # seconds between attempts on a disk that refuses
_GROUP_BYTES = 4 << 20  # this much is committed at once, whatever the interval
_SMALL_BYTES = 4 << 10  # a larger commit fills the database's pages well enough
_ACKNOWLEDGED_AT_ONCE = 32  # batches
_READ_BYTES = 1 << 20  # at once, as they are when decoded
_OBJECT_BYTES = 800  # which adds this for each batch, and for each of its keys


class _Journalled(Struct, gc=False):
    entry: Entry
    logged: Logged
    size: int  # of its frame


class _Held(_Journalled):
    source: Source
    framed: bytes


class Journal:
    """A queue like `MemoryQueue`, on the disk. It alone moves these marks, each the index of an entry:

    last         the newest that was `put`
    safe         a killed process loses none up to here, so `get` may give them
    committed    nor does a power cut, so they have been acknowledged
    stored       they are in the database; later ones are held in memory, and if committed, in the tail
    head.through `get` has given them, and the head's cursors include them
    published    every sink has confirmed and synced their records
    """

    def __init__(
        self,
        directory: Directory,
        sources: Sequence[Source],
        stats: RunStats,
        spill: int,
        interval: float | None = None,
    ) -> None:
        """`spill` is in bytes, and `interval` the seconds between commits. With 0, only a commit is safe."""
        self.directory, self._head = directory, directory.head
        self.warm_start = WarmStart(directory.store)
        self.warm = directory.last > 0  # an earlier run has fed this state
        self.numbers = directory.resume(sources)
        self.changes = Changes()
        self.last = self._safe = self._committed = self._stored = self._wanted = directory.last
        self.published = directory.published  # goes into the journal with each commit, at no cost
        self._notified = dict(directory.notified.through)  # by earlier runs
        self.replay_bytes = 0  # of the entries that `get` has given since the last checkpoint
        self._waiting_bytes, stats.waiting = directory.backlog_bytes, directory.backlog_ticks
        self._held: list[_Held] = []
        self._uncommitted_bytes = 0
        self._stats, self._spill = stats, spill
        self._scratch = None if interval == 0 else directory.scratch
        self._pace = CommitPace(interval)
        self._writer = Worker()
        self._errors: dict[str, str] = {}  # why the journal or the checkpoint cannot be written
        self._retry: float | None = None  # when to try a commit again
        self._hurry = asyncio.Event()
        self._started = time.monotonic()
        self._closed = self._abandoned = False  # there will be no more `put`; and no more `get`

    @property
    def stopping(self) -> bool:
        return any(source.stopping for source in self.numbers)

    @property
    def recovering(self) -> bool:
        """Whether `get` has more entries of an earlier run."""
        return self._head.through < self.directory.last

    def listened(self, source: Source) -> int:
        """Its `Uptime.listened` in earlier runs."""
        origins = self.directory.latest.origins
        return origins[number].listened if (number := self.numbers[source]) < len(origins) else 0

    # The queue.

    def has_space(self, lead: int = 0) -> bool:
        near = self.last - self._head.through < QUEUE_BATCHES or self._waiting_bytes < min(lead, self._spill)
        if near and self._uncommitted_bytes < 2 * _GROUP_BYTES:
            return True
        return self._abandoned or (bool(self._errors) and self.stopping)

    def can_spill(self) -> bool:
        fits = self._waiting_bytes < self._spill and self._uncommitted_bytes < MEMORY_BYTES
        return fits or self.has_space()

    def put(self, source: Source, entry: Entry) -> None:
        batch, origin = entry.batch, self.numbers[source]
        logged = Logged.of(batch, self._head.lineage, entry.index, time.time(), origin, batch.cursor)
        framed, self.last = logged.framed(), entry.index
        self._held.append(_Held(entry, logged, len(framed), source, framed))
        self._uncommitted_bytes += len(framed)
        self._waiting_bytes += len(framed)
        if self._scratch and self._safe == entry.index - 1:
            self._safe += self._scratch.write(framed, self._committed)
        stalling = self._pace.hear(source, down=batch.down)
        if stalling or self.last == self._committed + 1 or self._uncommitted_bytes >= _GROUP_BYTES:
            self._hurry.set()
        self.changes.announce()

    def close(self) -> None:
        self._closed = True
        self._hurry.set()
        self.changes.announce()

    async def wait(self) -> bool:
        head = self._head
        while head.through >= self._safe and not (self._closed and self._committed == self.last):
            await self.changes.next()
        return head.through < self.last

    async def get(self, reader: Worker) -> list[Entry]:
        head, stored = self._head, self._stored
        found: Sequence[_Journalled]
        if head.through < stored:
            found = await reader.run(self._read_back, head.through, stored)
        else:
            found = self._held[head.through - stored : self._safe - stored]
        entries = []
        for read in found:
            head.advance(read.logged)
            self._waiting_bytes -= read.size
            self.replay_bytes += read.size
            entries.append(read.entry)
        self.changes.announce()
        return entries

    @property
    def oldest(self) -> float | None:
        if (place := self._head.through - self._stored) < 0:
            return self._stats.waiting_since  # it is on the disk, and no older than the one before it
        return self._held[place].entry.taken if place < len(self._held) else None

    def _read_back(self, after: int, last: int) -> list[_Journalled]:
        """Many at once, so that they can be merged, but not those of two runs, whose settings may differ."""
        directory, found, total = self.directory, [], 0
        last, epoch = directory.last if after < directory.last else last, time.monotonic() - time.time()
        for logged, size in directory.store.committed(after):
            taken = min(max(epoch + logged.at, self._started), time.monotonic())
            published = logged.index <= directory.published
            notified = tuple(sink for sink, index in self._notified.items() if logged.index <= index)
            entry = Entry(logged.index, logged.batch(), logged.count, taken, published, notified)
            found.append(_Journalled(entry, logged, size))
            total += 2 * size + _OBJECT_BYTES * (1 + len(logged.ticks))
            if logged.index == last or total > _READ_BYTES:
                break
        return found

    # Commits.

    @property
    def _uncommitted(self) -> list[_Held]:
        return self._held[self._committed - self._stored :]

    @property
    def _must_store(self) -> bool:
        return self._stored < (self.last if self._closed else self._wanted)

    @asynccontextmanager
    async def committing(self) -> AsyncIterator[asyncio.TaskGroup]:
        """Commits are made while this lasts. At its end, it waits for `close` and the last of them."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._keep_committing())
                yield tasks
                self._abandoned = True
                self.changes.announce()
        finally:
            self._writer.close(wait=True)  # or the database could be closed under a transaction

    async def commit(self) -> bool:
        """Store now all that `get` has given. False if the disk refuses."""
        self._wanted = self._head.through
        self._hurry.set()
        await self.changes.until(lambda: self._stored >= self._wanted or self._retry)
        return self._stored >= self._wanted

    async def _keep_committing(self) -> None:
        while self._stored < self.last or not self._closed:
            self._hurry.clear()
            if (wait := self._until_commit()) is None or wait > 0:
                with suppress(TimeoutError):
                    async with asyncio.timeout(wait):
                        await self._hurry.wait()
            elif not await self._commit_group() and self._closed and self.stopping:
                if self._committed == self.last:
                    return
                ticks = sum(held.entry.ticks for held in self._uncommitted)
                raise StreamEngineError(
                    f"{self._errors['journal']} The last {ticks:,} ticks were not acknowledged."
                )

    def _until_commit(self) -> float | None:
        if self._committed == self.last and not self._must_store:
            return None
        if self._retry:
            return self._retry - time.monotonic()
        pressing = self._must_store or self._uncommitted_bytes >= _GROUP_BYTES
        return 0 if pressing else self._pace.wait()

    async def _commit_group(self) -> bool:
        group, last, published, tail = self._uncommitted, self.last, self.published, self.directory.tail
        framed, size = [held.framed for held in self._held], self._uncommitted_bytes
        small = size <= _SMALL_BYTES and not (self._must_store or self._retry)
        self._pace.begin()
        if self._scratch and not self._retry:
            self._scratch.turn()
        done = small and await self._writer.run(tail.commit, published, framed[-len(group) :])
        if not done and (
            done := await self._attempt("journal", lambda db: store.write_group(db, last, published, framed))
        ):
            tail.rewind()
            del self._held[: len(framed)]
            self._stored = last
        self._retry = None if done else time.monotonic() + RETRY
        self.changes.announce()
        if done:
            self._uncommitted_bytes -= size
            self._committed, self._safe = last, max(self._safe, last)
            self._mend_scratch()
            await self._acknowledge(group)
            self._pace.end()
        return done

    async def _acknowledge(self, group: list[_Held]) -> None:
        """Empties it. A second's worth of lone ticks takes milliseconds, for which new ones must not wait."""
        group.reverse()
        while group:
            held = group.pop()
            await held.source.acknowledge(held.entry.batch)
            if group and not len(group) % _ACKNOWLEDGED_AT_ONCE:
                await asyncio.sleep(0)

    def _mend_scratch(self) -> None:
        """After a write to it failed, the batches that came during the commit are missing from it."""
        if self._scratch and self._safe < self.last:
            self._scratch.turn()
            if self._scratch.write(b"".join(held.framed for held in self._uncommitted), self._committed):
                self._safe = self.last

    # Checkpoints.

    def confirm(self, delivered: int) -> None:
        self.published = max(self.published, delivered)

    def advance(self, source: Source, cursor: object) -> None:
        """For the next checkpoint, which will hold batches of this source that were never `put`."""
        self._head.origins[self.numbers[source]].advance(cursor)

    async def checkpoint(
        self, recipe: Recipe, keys: Iterable[tuple[str, bytes]], unfinished: dict[int, set[str]]
    ) -> bool:
        """Store the engine's state after all that `get` has given, and trim that from the journal."""
        unfinished = unfinished if self.replay_bytes else self._head.unfinished
        head = replace(self._head, recipe=recipe, unfinished=unfinished, refused=False)

        def write(database: sqlite3.Connection) -> None:
            store.write_keys(database, keys)
            store.write_head(database, head)

        if done := await self._attempt("checkpoint", write):
            self._head.recipe, self._head.unfinished, self._head.refused = recipe, unfinished, False
            self.replay_bytes = 0
        return done

    async def refuse(self) -> None:
        """Mark the last checkpoint's settings as unfit for the ticks in the journal."""
        stored = replace(self.directory.store.head(), refused=True)

        def write(database: sqlite3.Connection) -> None:
            store.write_head(database, stored)
            store.write_published(database, self.published)

        if await self.commit():
            await self._attempt("checkpoint", write)

    async def _attempt(self, job: str, write: Callable[[sqlite3.Connection], None]) -> bool:
        """Whether the transaction reached the disk. A full one is outlasted."""

        def transact() -> None:
            with self.directory.transaction() as database:
                write(database)

        try:
            await self._writer.run(transact)
        except Unavailable as error:
            if job not in self._errors:
                log.warning("%s The %s waits until it can be written.", error, job)
            self._errors[job] = str(error)
        else:
            if self._errors.pop(job, None):
                log.info("The %s can be written again.", job)
        self._stats.state_error = next(iter(self._errors.values()), None)
        return job not in self._errors
