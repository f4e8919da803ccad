"""Moves batches from a source, through the engine, to sinks. Bounded queues pass back-pressure upstream."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, aclosing, closing

from ..errors import StreamEngineError
from .batch import Batch
from .core import Engine
from .ports import Sink, Source
from .records import Records, count
from .tally import Tally
from .worker import Worker

QUEUE_BATCHES = 2  # enough for the stages to overlap; a backlog makes larger batches at the source

Outbox = asyncio.Queue[list[Records] | None]


class Pipeline:
    def __init__(
        self, sources: Sequence[Source], engine: Engine, sinks: Sequence[Sink], tally: Tally
    ) -> None:
        (self._source,) = sources
        self._process = engine.process
        self._sinks = sinks
        self._tally = tally
        self._inbox: asyncio.Queue[Batch | None] = asyncio.Queue(QUEUE_BATCHES)
        self._outboxes = [Outbox(QUEUE_BATCHES) for _ in sinks]
        self._listening = len(sinks)
        self._failures: list[StreamEngineError] = []

    def stop(self) -> None:
        """Take no more ticks. `run` returns when those already taken have reached the sinks."""
        for port in (self._source, *self._sinks):
            port.stop()

    async def run(self) -> None:
        """Run until the source ends or `stop`. If a source or sink fails, flush the rest, then raise."""
        async with AsyncExitStack() as ports:
            # The source comes first, so that a mistake in it leaves existing output files alone.
            for port in (self._source, *self._sinks):
                await ports.enter_async_context(port)
            try:
                async with asyncio.TaskGroup() as stages:
                    stages.create_task(self._read())
                    stages.create_task(self._forecast())
                    for sink, outbox in zip(self._sinks, self._outboxes, strict=True):
                        stages.create_task(self._write(sink, outbox))
            except ExceptionGroup as failed:
                raise failed.exceptions[0] from failed.exceptions[0].__cause__
        if self._failures:
            raise self._failures[0]

    async def _read(self) -> None:
        try:
            async with aclosing(self._source.batches()) as batches:
                async for batch in batches:
                    await self._inbox.put(batch)
        except StreamEngineError as failure:
            self._failures.append(failure)
        await self._inbox.put(None)

    async def _forecast(self) -> None:
        with closing(Worker()) as worker:
            while (batch := await self._inbox.get()) is not None:
                parts = self._process(batch)
                while (records := await worker.run(next, parts, None)) is not None:
                    self._tally.records += count(records)
                    for outbox in self._outboxes:
                        await outbox.put(records)
                self._tally.add(batch.remarks)
                self._tally.progress = batch.progress
        for outbox in self._outboxes:
            await outbox.put(None)

    async def _write(self, sink: Sink, outbox: Outbox) -> None:
        try:
            while (records := await outbox.get()) is not None:
                await sink.write(records)
        except BrokenPipeError:
            # A reader such as `head` has seen enough. That ends the run only if nobody else listens.
            self._listening -= 1
            if not self._listening:
                self.stop()
            await _discard(outbox)
        except StreamEngineError as failure:
            self.stop()
            lost = count(records or ()) + await _discard(outbox)
            self._failures.append(StreamEngineError(f"{failure} Up to {lost:,} records were not delivered."))


async def _discard(outbox: Outbox) -> int:
    discarded = 0
    while (records := await outbox.get()) is not None:
        discarded += count(records)
    return discarded
