"""Makes batches safe: first from a killed process, then from a power cut, and only then acknowledges them."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from ..engine.flow.changes import Changes
from ..engine.flow.inbox import Entry
from ..engine.ports import Source
from ..errors import StreamEngineError
from . import store
from .logged import Logged
from .pace import Pace
from .scratch import Scratch
from .writer import RETRY, Writer

GROUP_BYTES = 4 << 20  # this much is committed at once, whatever the interval


class Unsaved(NamedTuple):
    source: Source
    entry: Entry
    logged: Logged
    framed: bytes


class Commits:
    def __init__(
        self, last: int, scratch: Scratch, writer: Writer, changes: Changes, interval: float | None
    ) -> None:
        """With an `interval` of 0, a batch is not `safe` until it is committed."""
        self.committed = last  # the index up to which a power cut loses nothing
        self.safe = last  # and up to which a killed process loses nothing
        self.published = 0  # goes into the journal with each group, at no cost
        self.unsaved: list[Unsaved] = []
        self.unsaved_bytes = 0
        self._scratch = None if interval == 0 else scratch
        self._writer = writer
        self._changes = changes
        self._pace = Pace(interval)
        self._hurry = asyncio.Event()
        self._wanted = last
        self._closed = False
        self._retry: float | None = None

    def add(self, unsaved: Unsaved) -> None:
        self.unsaved.append(unsaved)
        self.unsaved_bytes += len(unsaved.framed)
        if self._scratch and self.safe == unsaved.entry.index - 1:
            self.safe += self._scratch.write(unsaved.framed, self.committed)
        stalling = self._pace.hear(unsaved.source, down=unsaved.entry.batch.down)
        if stalling or len(self.unsaved) == 1 or self.unsaved_bytes >= GROUP_BYTES:
            self._hurry.set()

    async def reach(self, index: int) -> bool:
        """Commit as far as this now. False if the disk refuses."""
        self._wanted = index
        self._hurry.set()
        await self._changes.until(lambda: self.committed >= index or self._retry)
        return self.committed >= index

    def close(self) -> None:
        self._closed = True
        self._hurry.set()

    async def run(self, stopping: Callable[[], bool]) -> None:
        while self.unsaved or not self._closed:
            self._hurry.clear()
            if (wait := self._wait()) is None or wait > 0:
                with suppress(TimeoutError):
                    async with asyncio.timeout(wait):
                        await self._hurry.wait()
            elif not await self._commit() and self._closed and stopping():
                ticks = sum(unsaved.entry.ticks for unsaved in self.unsaved)
                raise StreamEngineError(
                    f"{self._writer.errors['journal']} The last {ticks:,} ticks were not acknowledged."
                )

    def _wait(self) -> float | None:
        if not self.unsaved:
            return None
        if self._retry:
            return self._retry - time.monotonic()
        pressing = self._closed or self._wanted > self.committed or self.unsaved_bytes >= GROUP_BYTES
        return 0 if pressing else self._pace.wait()

    async def _commit(self) -> bool:
        group, published = self.unsaved[:], self.published
        last, framed = group[-1].entry.index, [unsaved.framed for unsaved in group]
        self._pace.begin()
        if self._scratch and not self._retry:
            self._scratch.turn()
        done = await self._writer.attempt(
            "journal", lambda db: store.write_group(db, last, published, framed)
        )
        self._retry = None if done else time.monotonic() + RETRY
        self._changes.announce()
        if done:
            del self.unsaved[: len(group)]
            self.unsaved_bytes -= sum(map(len, framed))
            self.committed, self.safe = last, max(self.safe, last)
            self._mend_scratch()
            for unsaved in group:
                await unsaved.source.acknowledge(unsaved.entry.batch)
            self._pace.end()
        return done

    def _mend_scratch(self) -> None:
        """After a write to it failed, the batches that came during the commit are missing from it."""
        if self._scratch and self.safe < (last := self.committed + len(self.unsaved)):
            self._scratch.turn()
            if self._scratch.write(b"".join(unsaved.framed for unsaved in self.unsaved), self.committed):
                self.safe = last
