"""Runs a pipeline as the whole process: the first signal stops it cleanly, and the second at once."""

import asyncio
import logging
import os
import signal
import threading
from collections.abc import Callable

from ..engine.flow.pipeline import Pipeline

log = logging.getLogger(__name__)

_SLOW_STOP = 1.0  # seconds after which the user is told what the wait is for
_CLOSING_TIME = 1.0  # seconds that an abandoned run gets to close its files


def run_until_stopped(pipeline: Pipeline, time_limit: float | None = None) -> None:
    asyncio.run(_supervise(pipeline, time_limit))


async def _supervise(pipeline: Pipeline, time_limit: float | None) -> None:
    loop = asyncio.get_running_loop()
    running = asyncio.create_task(pipeline.run())

    def on_signals(action: Callable[[], None]) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, action)

    def stop() -> None:
        pipeline.stop()
        on_signals(abandon)
        loop.call_later(_SLOW_STOP, log.info, "Finishing the ticks in hand; interrupt again to drop them.")

    def abandon() -> None:
        log.warning("Abandoned the ticks in hand.")
        running.cancel()
        # A thread that is compiling, or blocked on a pipe, cannot be interrupted or waited for.
        threading.Timer(_CLOSING_TIME, os._exit, [1]).start()

    on_signals(stop)
    if time_limit is not None:
        loop.call_later(time_limit, pipeline.stop)
    await asyncio.wait([running])
    if running.cancelled():
        raise SystemExit(1)
    running.result()
