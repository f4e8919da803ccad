"""When to commit: seldom, to spare flash memory, but never so seldom that a sender stalls."""

import math
import time

from ..engine.ports import Source

INTERVAL = 1.0  # seconds
_SMALLEST_WINDOW = 8
_PAUSES, _SHORTEST_PAUSE = 4, 0.001


class Pace:
    """A broker stops sending when its window of unacknowledged messages is full, and does not say so.

    So a source that falls silent with as many unacknowledged as it has ever had is taken to have stalled,
    as is one that reaches the `window` that it names.
    """

    def __init__(self, interval: float | None) -> None:
        """With an `interval`, the user has chosen, and stalls are not looked for."""
        self._interval = interval
        self._windows: dict[Source, int] = {}
        self._began = self._first = -math.inf
        self._stalled: tuple[Source, float] | None = None

    def begin(self) -> None:
        """A commit begins."""
        self._began = time.monotonic()

    def hear(self, source: Source, *, down: bool) -> bool:
        """A source has given a batch. Returns whether that may bring the commit forward."""
        now = time.monotonic()
        if self._first <= self._began:
            self._first = now
        if down:
            self._windows.pop(source, None)
        if self._interval is not None or not self._full(source):
            return False
        waiting = source.unacknowledged
        self._windows[source] = max(waiting, self._windows.get(source, 0))
        known = source.window and waiting >= source.window
        self._stalled = (
            source,
            now if known else now + _SHORTEST_PAUSE + _PAUSES * (now - self._first) / waiting,
        )
        return True

    def wait(self) -> float:
        """Seconds until the next commit."""
        due = self._began + (INTERVAL if self._interval is None else self._interval)
        if self._stalled and self._full(self._stalled[0]):
            due = min(due, self._stalled[1])
        return due - time.monotonic()

    def _full(self, source: Source) -> bool:
        return source.unacknowledged >= min(
            self._windows.get(source, _SMALLEST_WINDOW), source.window or math.inf
        )
