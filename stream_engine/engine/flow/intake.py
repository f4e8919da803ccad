"""Reads one source, and adds what the engine may not find out for itself: the time, and the end."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing

from ..batch import Batch
from ..durations import SECOND
from ..ports import Source


class Intake:
    def __init__(self, source: Source, put: Callable[[Source, Batch], Awaitable[None]]) -> None:
        self._source = source
        self._deliver = put
        self._down = True
        self._turn = asyncio.Lock()  # a beat that waits for room keeps its place before later ticks
        self._quiet_since: int | None = None  # None while a batch is being handed on

    async def run(self, beat: int | None) -> None:
        """While a `real_time` source is silent, an empty batch tells the time every `beat` nanoseconds."""
        beating = asyncio.create_task(self._beat(beat)) if beat else None
        try:
            if beat and not self._source.can_wait:  # what it sent since the last run is lost, not unchanged
                await self._put(self._source, Batch(down=True, now=time.time_ns()))
            await self._read()
        finally:
            if beating:
                beating.cancel()

    async def _put(self, source: Source, batch: Batch) -> None:
        if batch.down:
            self._down = True
        elif self._down and batch.now and source.connected:
            self._down, batch.up = False, True
        await self._deliver(source, batch)

    async def _read(self) -> None:
        source = self._source
        self._quiet_since = time.monotonic_ns()
        async with aclosing(source.batches()) as batches:
            async for batch in batches:
                self._quiet_since = None
                if batch.now is None and source.real_time:
                    batch.now = time.time_ns()
                async with self._turn:
                    await self._put(source, batch)
                self._quiet_since = time.monotonic_ns()
        self._quiet_since = None
        if not (source.live or source.stopping or source.recorded):
            await self._put(source, Batch(end=True))

    async def _beat(self, beat: int) -> None:
        # Only a whole beat of silence counts. A source that was held back may have older ticks in hand.
        pause = beat
        while True:
            await asyncio.sleep(pause / SECOND)
            quiet = time.monotonic_ns() - self._quiet_since if self._quiet_since else 0
            if quiet >= beat and self._source.real_time and not self._source.holding:
                async with self._turn:
                    await self._put(self._source, Batch(now=time.time_ns(), beat=True))
            pause = beat - quiet if quiet < beat else beat
