"""Runs a pipeline as the whole process, which answers to signals and to systemd."""

import asyncio
import logging
import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

import uvloop

from ..runtime.pipeline import Pipeline

log = logging.getLogger(__name__)

_SLOW_STOP = 1.0  # seconds after which the user is told what the wait is for
_CLOSING_TIME = 1.0  # seconds that an abandoned run gets to close its files

_PINGS_PER_TIMEOUT = 4


def run_until_stopped(pipeline: Pipeline, time_limit: float | None = None) -> None:
    """The first signal stops it cleanly, and the second at once."""
    uvloop.run(_supervise(pipeline, time_limit))  # a turn of its loop costs a fraction of one of asyncio's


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


def notify_ready() -> None:
    """Tell systemd that the run is ready, and then that its event loop still turns. See sd_notify(3).

    Call on the event loop. Outside a `Type=notify` service, it does nothing.
    """
    if not (path := os.environ.get("NOTIFY_SOCKET")):
        return
    address = "\0" + path[1:] if path.startswith("@") else path
    _send(address, b"READY=1")
    timeout, own = os.environ.get("WATCHDOG_USEC", ""), str(os.getpid())
    if timeout.isdecimal() and int(timeout) and os.environ.get("WATCHDOG_PID", own) == own:
        _ping(address, int(timeout) / 1e6 / _PINGS_PER_TIMEOUT)


def _ping(address: str, pause: float) -> None:
    # From the loop, so that a stuck one is noticed. Compiling happens in another thread.
    _send(address, b"WATCHDOG=1")
    asyncio.get_running_loop().call_later(pause, _ping, address, pause)


def _send(address: str, message: bytes) -> None:
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
        link.sendto(message, socket.MSG_DONTWAIT, address)
