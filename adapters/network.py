"""What adapters that talk to a server share: pauses between attempts, and the records that it refuses."""

import asyncio
import logging
import random

from stream_engine.engine.batch import Remarks
from stream_engine.errors import StreamEngineError

log = logging.getLogger(__name__)

PATIENCE = 5.0  # seconds that a stopping run waits for a broker that confirms nothing
_MOST_NAMED = 100


class Backoff:
    """Pauses between attempts to connect. They double, and differ so that clients do not act in step."""

    def __init__(self, first: float, longest: float) -> None:
        self._first = self._pause = first
        self._longest = longest

    def lasted(self, seconds: float) -> None:
        """A link that is accepted and soon dropped, as when two clients share an id, is no recovery."""
        if seconds > self._longest:
            self.reset()

    def reset(self) -> None:
        self._pause = self._first

    @property
    def exhausted(self) -> bool:
        return self._pause == self._longest

    async def wait(self, at_least: float = 0, urgent: bool = False) -> None:
        """An `urgent` attempt skips the first pause, but no later one."""
        if not (urgent and self._pause == self._first):
            await asyncio.sleep(max(at_least, self._pause * random.uniform(0.5, 1)))
        self._pause = min(2 * self._pause, self._longest)


class Refusals:
    """The records that a broker will not take. They are left out, so that they stop no other key."""

    def __init__(self, broker: str) -> None:
        self.count = 0
        self._broker = broker
        self._remarks: Remarks | None = None
        self._named: set[str] = set()

    def add(self, key: str, cause: str, remedy: str) -> None:
        """`cause` comes from a small fixed set."""
        self.count += 1
        self._remarks = self._remarks or Remarks()
        self._remarks.fault(f"record not delivered: {cause}", key)
        if key not in self._named and len(self._named) < _MOST_NAMED:
            self._named.add(key)
            log.warning("%s did not take a record of %.100r: %s; %s.", self._broker, key, cause, remedy)

    def take(self) -> Remarks | None:
        """Those since the last call."""
        remarks, self._remarks = self._remarks, None
        return remarks

    def check(self, written: int) -> None:
        """At the end of a replay, which has failed if it delivered nothing."""
        if 0 < written == self.count:
            raise StreamEngineError(f"{self._broker} took none of the records; the warnings above say why.")
