"""Runs with state inside the test's process, on a source and a sink that the test controls."""

import asyncio
from contextlib import ExitStack, asynccontextmanager

from stream_engine.engine.options import RunOptions
from stream_engine.engine.plan import make_plan
from stream_engine.engine.ports import Sink, Source
from stream_engine.runtime.jobs import open_storage
from stream_engine.runtime.pipeline import Pipeline
from stream_engine.runtime.stats import RunStats

from .live import until
from .streams import as_json, batches_of


class Feed(Source):
    """Like a broker, it starts after its cursor, and sends no more than `window` unacknowledged messages."""

    live, real_time, label = True, False, "feed"

    def __init__(self, messages, size=1, window=None):
        self.messages, self._size, self._window = list(messages), size, window
        self.sent = self.acknowledged = 0

    @property
    def unacknowledged(self):
        return self.sent - self.acknowledged if self._window else 0

    def resume(self, identity, cursor):
        self.identity = identity
        self.sent = self.acknowledged = cursor or 0

    async def acknowledge(self, batch):
        self.acknowledged = batch.cursor or self.acknowledged

    async def batches(self):
        while not self.stopping:
            if self.sent == len(self.messages) or self.unacknowledged == self._window:
                await asyncio.sleep(0.002)
                continue
            (batch,) = batches_of(part := self.messages[self.sent : self.sent + self._size])
            batch.cursor = self.sent = self.sent + len(part)
            yield batch
            await asyncio.sleep(0)


class Collector(Sink):
    label = "collector"

    def __init__(self, accepts=float("inf")):
        """It blocks once it has `accepts` records."""
        self.records, self.accepts, self.synced = [], accepts, 0

    async def write(self, batch):
        await until(lambda: len(self.records) < self.accepts)
        self.records += as_json(batch)

    async def sync(self):
        self.synced = len(self.records)


class Run:
    def __init__(self, source, sink, options, resources):
        self.source, self.sink, self.stats = source, sink, RunStats()
        self.engine, journal, recorder = open_storage(
            options, [source], make_plan(options), self.stats, resources
        )
        publish = {sink: options.publish}
        self._pipeline = Pipeline(
            [source],
            self.engine,
            [sink],
            self.stats,
            publish=publish,
            journal=journal,
            recorder=recorder,
        )
        self.task = asyncio.create_task(self._pipeline.run())
        self._thread = self._pipeline._worker._thread

    async def until(self, condition):
        await until(lambda: self.task.done() or condition())
        if self.task.done():
            self.task.result()

    async def stop_at_end(self):
        await self.until(lambda: self.source.sent == len(self.source.messages))
        self._pipeline.stop()
        await self.task

    async def finish(self):
        """Take every message, stop cleanly, and give the records."""
        await self.stop_at_end()
        return self.sink.records

    async def crash(self):
        self.task.cancel()
        await asyncio.wait([self.task])
        self._thread.shutdown()


@asynccontextmanager
async def running(source, sink=None, **options):
    """Leaving it before `finish` is a crash. The state is in the working directory unless it is named."""
    with ExitStack() as resources:
        run = Run(source, sink or Collector(), RunOptions(**{"horizon": 3} | options), resources)
        try:
            yield run
        finally:
            await run.crash()


async def completed(messages, size=50, **options):
    async with running(Feed(messages, size), **options) as run:
        return await run.finish()


def without_repeats(records):
    """By key and seq, having checked that every repeat is identical."""
    found = {}
    for record in records:
        assert found.setdefault((record["key"], record["seq"]), record) == record
    return found
