"""Moves batches from sources, through the engine, to sinks. Bounded queues pass back-pressure upstream."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from contextlib import AsyncExitStack, closing

from ...errors import StreamEngineError
from ..core import Engine
from ..ports import Sink, Source
from .forecasting import Forecasting, Recorder
from .inbox import Inbox
from .intake import Intake
from .outlets import Outlets
from .tally import Tally


class Pipeline:
    def __init__(
        self,
        sources: Sequence[Source],
        engine: Engine,
        sinks: Sequence[Sink],
        tally: Tally,
        *,
        latest: Collection[Sink] = (),
        inbox: Inbox | None = None,
        recorder: Recorder | None = None,
        on_ready: Callable[[], object] = lambda: None,
        on_end: Callable[[], object] = lambda: None,
    ) -> None:
        """Sinks in `latest` get only each key's newest record.

        `on_ready` hears that all ports are open, and `on_end`, which may raise, that they will now close.
        """
        self._sources = sources
        self._sinks = sinks
        self._tally = tally
        self._beat = engine.plan.beat
        self._inbox = waiting = inbox or Inbox(sources, tally)
        self._outlets = Outlets(sinks, latest, tally, self.stop)
        self._forecasting = Forecasting(engine, self._outlets, tally, lambda: waiting.oldest, recorder)
        waiting.idle = self._forecasting.idle
        self._on_ready, self._on_end = on_ready, on_end
        self._failures: list[StreamEngineError] = []

    def stop(self) -> None:
        """Take no more ticks. `run` returns when those already taken have reached the sinks."""
        for port in (*self._sources, *self._sinks):
            port.stop()

    def written(self, sink: Sink) -> int:
        """How many records it has taken."""
        return self._outlets.written[sink]

    async def run(self) -> None:
        """Run until the sources end or `stop`. If a source or sink fails, flush the rest, then raise."""
        async with AsyncExitStack() as ports:
            watchers = [sink for sink in self._sinks if sink.watcher]
            for port in (*watchers, *self._sources, *(sink for sink in self._sinks if not sink.watcher)):
                await ports.enter_async_context(port)
            for sink in self._sinks:
                await sink.start()
            self._tally.started = True
            self._on_ready()
            try:
                async with asyncio.TaskGroup() as stages:
                    for stage in (self._read, self._forecast, self._outlets.run):
                        stages.create_task(stage())
            except ExceptionGroup as failed:
                cause: Exception = failed
                while isinstance(cause, ExceptionGroup):
                    cause = cause.exceptions[0]
                raise cause from cause.__cause__
            # Raised while the sinks are open, so that one with nothing written knows to leave its file alone.
            for failure in (*self._failures, *self._outlets.failures):
                raise failure
            self._on_end()

    async def _read(self) -> None:
        async with asyncio.TaskGroup() as readers:
            for source in self._sources:
                readers.create_task(self._follow(source))
        self._inbox.close()

    async def _follow(self, source: Source) -> None:
        try:
            await Intake(source, self._inbox.put).run(self._beat)
        except StreamEngineError as failure:
            self._failures.append(failure)
            self.stop()

    async def _forecast(self) -> None:
        with closing(self._forecasting.worker):
            await self._inbox.serve(self._forecasting)
        self._outlets.close()
