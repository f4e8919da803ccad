"""Lets tasks on one event loop wait for one another, and for blocking work on a thread."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


class Changes:
    """A condition variable with no lock, which one event loop does not need."""

    def __init__(self) -> None:
        self._waiting: list[asyncio.Future[None]] = []

    def announce(self) -> None:
        while self._waiting:
            if not (waiter := self._waiting.pop(0)).cancelled():
                waiter.set_result(None)

    def next(self) -> Awaitable[None]:
        """The next announcement. A loop over this costs a tick less than `until` does."""
        waiter: asyncio.Future[None] = asyncio.Future()
        self._waiting.append(waiter)
        return waiter

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self.next()


class Worker:
    """One thread that runs calls in order, so a clean-up never overlaps a call that was cancelled."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)

    async def run(self, call: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._thread, call, *arguments)

    def close(self, *, wait: bool = False) -> None:
        self._thread.shutdown(wait)
