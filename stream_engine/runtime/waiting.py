"""Lets tasks on one event loop wait for one another, and for blocking work on a thread."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


class Changes:
    """A condition variable with no lock, which one event loop does not need."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def announce(self) -> None:
        self._event.set()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._event.clear()
            await self._event.wait()


class Worker:
    """One thread that runs calls in order, so a clean-up never overlaps a call that was cancelled."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)

    async def run(self, call: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._thread, call, *arguments)

    def close(self, *, wait: bool = False) -> None:
        self._thread.shutdown(wait)
