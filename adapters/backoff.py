"""How long to wait before the next attempt to connect."""

import asyncio
import random


class Backoff:
    """Pauses between attempts to connect. They double, and differ so that clients do not act in step."""

    def __init__(self, first: float, longest: float) -> None:
        self._first = self._pause = first
        self._longest = longest

    def lasted(self, seconds: float) -> None:
        """A link that is accepted and soon dropped, as when two clients share an id, is no recovery."""
        if seconds > self._longest:
            self._pause = self._first

    @property
    def exhausted(self) -> bool:
        return self._pause == self._longest

    async def wait(self, at_least: float = 0) -> None:
        await asyncio.sleep(max(at_least, self._pause * random.uniform(0.5, 1)))
        self._pause = min(2 * self._pause, self._longest)
