"""Reads a live source as a run with state would, without an engine."""

import asyncio
from contextlib import aclosing

import msgspec

from stream_engine.engine.ports import Reading
from stream_engine.runtime.assembly import source_for

from .command import PATIENCE
from .streams import summarise


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


class Follower:
    """Each `async with` is one run on the same state. It ends as abruptly as a crash."""

    def __init__(self, address, acknowledging=True, **options):
        self.address, self.acknowledging, self._options = address, acknowledging, options
        self.batches = []  # the journal
        self.cursor = {}

    async def __aenter__(self):
        self.source, self.reading = source_for(self.address, Reading(**self._options)), True
        self.source.resume("identity", msgspec.msgpack.decode(msgspec.msgpack.encode(self.cursor or None)))
        await self.source.__aenter__()
        self.task = asyncio.create_task(self._read())
        return self

    async def __aexit__(self, *_):
        self.task.cancel()
        await asyncio.wait([self.task])
        await self.source.close()

    async def _read(self):
        async with aclosing(self.source.batches()) as batches:
            async for batch in batches:
                await until(lambda: self.reading)
                self.batches.append(batch)
                self.cursor |= batch.cursor or {}
                if self.acknowledging:
                    await self.source.acknowledge(batch)

    @property
    def rows(self):
        if self.task.done() and not self.task.cancelled():
            self.task.result()
        return summarise(self.batches).rows

    @property
    def faults(self):
        return summarise(self.batches).faults

    @property
    def values(self):
        """Of each tick's first channel."""
        return [next(iter(fields.values())) for _, _, fields in self.rows]

    async def up_to(self, last):
        await until(lambda: last in self.values)
        return self.values
