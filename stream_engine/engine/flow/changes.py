"""Lets tasks on one event loop wait for one another."""

import asyncio
from collections.abc import Callable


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
