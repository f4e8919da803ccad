"""The base of sources that are pushed to: what arrives waits in a bounded backlog until it is read."""

import asyncio
from abc import abstractmethod
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from typing import Generic, TypeVar

from stream_engine.engine.batch import Batch
from stream_engine.engine.ports import Source
from stream_engine.errors import StreamEngineError
from stream_engine.runtime.waiting import Changes

Item = TypeVar("Item")

BACKLOG_BYTES = 64 << 20
_OVERHEAD = 250  # what Python adds to each item held


class LiveSource(Source, Generic[Item]):
    """A source that is pushed to: `hold` adds an item to the backlog, and `gather` makes a batch of some."""

    live = True

    def __init__(self) -> None:
        self.dropped = 0  # messages that found the backlog full, since the last batch
        self._backlog: deque[tuple[Item, int, int] | None] = deque()  # None where the link was lost
        self._bytes = 0
        self._failure: StreamEngineError | None = None
        self._asked, self._changes = False, Changes()  # for a batch

    @abstractmethod
    def gather(self, items: Iterator[Item]) -> Batch:
        """One batch, from as many items as it has room for. There may be none."""

    @property
    def full(self) -> bool:
        return self._bytes >= BACKLOG_BYTES

    @property
    def empty(self) -> bool:
        return not self._bytes

    def fits(self, size: int) -> bool:
        return self._bytes + size <= BACKLOG_BYTES

    def hold(self, item: Item, size: int, arrival: int) -> None:
        """`arrival` is in nanoseconds since 1970."""
        if not self.stopping:
            self.holding = True
            self._backlog.append((item, size, arrival))
            self._bytes += size + _OVERHEAD
            self._changes.announce()

    def drop(self, count: int) -> None:
        """That many messages found no room. The next batch says so."""
        self.dropped += count
        self.wake()

    def wake(self) -> None:
        """Ask for a batch, though nothing may be held."""
        self._asked = True
        self._changes.announce()

    def lost(self) -> None:
        """The link is down, after all that is now held."""
        self.connected = False
        self.mark_gap()

    def mark_gap(self) -> None:
        """No bars are to be filled between what is now held and each key's next tick."""
        if not self._backlog or self._backlog[-1] is not None:
            self._backlog.append(None)
        self.wake()

    def fail(self, failure: StreamEngineError) -> None:
        """End the run, once what is held has been read."""
        self._failure = failure
        self.stop()

    def stop(self) -> None:
        super().stop()
        self.wake()

    async def batches(self) -> AsyncGenerator[Batch]:
        while self._backlog or self._asked or not self.stopping:
            # Even a long backlog lets the links' heartbeats through between two batches.
            await (asyncio.sleep(0) if self._backlog or self._asked else self._changes.next())
            self._asked = False
            batch = self.gather(self._take())
            self.holding = self._bytes > 0
            if self._backlog and (behind := self._backlog[0]):
                batch.now = behind[2]  # a later time would close bars whose ticks are still held
            if self.dropped:
                batch.remarks.fault("message dropped: the backlog is full", self.label, self.dropped)
                self.dropped = 0
            if batch.ticks or batch.remarks.faults or batch.remarks.notes or batch.cursor is not None:
                yield batch
            if self._backlog and self._backlog[0] is None:
                self._backlog.popleft()
                yield Batch(down=True)
        if self._failure:
            raise self._failure

    def _take(self) -> Iterator[Item]:
        while self._backlog and (held := self._backlog[0]):
            self._backlog.popleft()
            self._bytes -= held[1] + _OVERHEAD
            yield held[0]
