"""When to commit and when to checkpoint: seldom, to spare flash memory, but never so that a sender stalls.

A broker stops sending when its window of unacknowledged messages is full, and does not say so. From here that
looks like sensors with nothing to report, until a commit shows which it was: a broker that had stalled sends
more as soon as it is acknowledged. So a source that falls silent gets an early commit. If more follows at
once, its window is known, and the next stall there is ended with next to no wait. If nothing does, it must be
silent four times as long for the next, so that quiet sensors cost a few early commits in all.
"""

import math
import time
from collections import defaultdict

from ..engine.ports import Source

INTERVAL = 1.0  # seconds, as are the rest
_FIRST_PATIENCE, _LONGEST_PATIENCE = 0.5, 3600.0
_SMALL_WINDOW, _SMALL_PATIENCE = 8, 3.0  # few brokers stop so soon, and many sensors do
_AT_ONCE = 0.3  # a round trip to a distant broker
_GAPS, _SHORTEST_PAUSE = 4, 0.001  # silence counts from this many of its mean gaps between messages
_SURE = 3  # stalls at one window

LONGEST_REPLAY = 20.0  # seconds of the engine's work that a restart may have to do again
LONGEST_JOURNAL = 32 << 20  # bytes; in batches of one tick, replaying them takes about as long
LONGEST_PAUSE = 86_400.0  # seconds between checkpoints
LONGEST_IDLE = 3600.0  # seconds; a key that has no tick between two sweeps leaves memory
_LEAST_PAUSE = 20  # times as long as the last one took, so that many keys leave time for their ticks
_RETRY = 10.0


class _Sender:
    """What has been learnt of one source's broker."""

    def __init__(self) -> None:
        self.stalled_by = math.inf  # if it stays silent until then
        self._patience = _FIRST_PATIENCE
        self._window = self._evidence = 0  # the stalls seen at that window, less the false alarms
        self._waiting = 0  # its unacknowledged messages
        self._first = self._last = math.inf  # when they came
        self._trial: tuple[float, int, bool] | None = None  # when they were acknowledged, how many, if early

    def hear(self, waiting: int, now: float) -> None:
        if waiting <= self._waiting and self.stalled_by < math.inf:
            return
        if self._trial:
            acknowledged, count, early = self._trial
            self._trial = None
            if now - acknowledged < _AT_ONCE:
                self._confirm(count)
            elif early:
                self._doubt(count)
        if waiting > self._window:
            self._evidence = 0
        self._waiting, self._first, self._last = waiting, min(self._first, now), now
        patience = 0 if self._evidence and waiting == self._window else self._patience_at(waiting)
        self.stalled_by = now + _SHORTEST_PAUSE + _GAPS * (now - self._first) / waiting + patience

    def acknowledged(self, waiting: int, began: float, now: float) -> None:
        """By a commit that `began` then, and leaves `waiting`."""
        if not waiting:
            early = began >= self.stalled_by
            if self._waiting and (early or now - self._last > _FIRST_PATIENCE):
                self._trial = now, self._waiting, early
            self.stalled_by = math.inf
        self._waiting, self._first = waiting, self._last if waiting else math.inf

    def _patience_at(self, waiting: int) -> float:
        return max(self._patience, _SMALL_PATIENCE) if waiting < _SMALL_WINDOW else self._patience

    def _confirm(self, window: int) -> None:
        self._evidence = min(self._evidence + 1, _SURE) if window == self._window else 1
        self._window = window
        if self._evidence == _SURE:
            self._patience = _FIRST_PATIENCE

    def _doubt(self, count: int) -> None:
        if count == self._window:
            self._evidence = max(self._evidence - 1, 0)
        self._patience = min(4 * self._patience_at(count), _LONGEST_PATIENCE)


class CommitPace:
    """Says when the journal's next commit is due."""

    def __init__(self, interval: float | None) -> None:
        """Unless the user has chosen an `interval`, a source that reaches its `window` need not be silent."""
        self._interval = interval
        self._senders: dict[Source, _Sender] = defaultdict(_Sender)
        self._began = -math.inf

    def begin(self) -> None:
        """A commit begins."""
        self._began = time.monotonic()

    def end(self) -> None:
        """Its batches have been acknowledged."""
        for source, sender in self._senders.items():
            sender.acknowledged(source.unacknowledged, self._began, time.monotonic())

    def hear(self, source: Source, *, down: bool) -> bool:
        """A source has given a batch. Returns whether that brings the commit forward."""
        if down:
            self._senders.pop(source, None)
        if not source.unacknowledged:
            return False
        sender = self._senders[source]
        before = sender.stalled_by
        sender.hear(source.unacknowledged, time.monotonic())
        return sender.stalled_by < before or self._full(source)

    def wait(self) -> float:
        """Seconds until the next commit."""
        if any(map(self._full, self._senders)):
            return 0
        due = self._began + (INTERVAL if self._interval is None else self._interval)
        return min([due, *(sender.stalled_by for sender in self._senders.values())]) - time.monotonic()

    def _full(self, source: Source) -> bool:
        return self._interval is None and source.unacknowledged >= (source.window or math.inf)


class CheckpointPace:
    """Says when a checkpoint is due. That is rare, because a key is some 100 KB, and a tick 100 bytes."""

    def __init__(self) -> None:
        self.worked = 0.0  # about the seconds that the engine would take to do it all again since the last
        self._time = self._swept = time.monotonic()
        self._cost = self._not_before = 0.0

    def sweeps(self) -> bool:
        """Whether to look for idle keys now."""
        if due := time.monotonic() - self._swept > LONGEST_IDLE:
            self._swept = time.monotonic()
        return due

    def due(self, crowded: bool, replay_bytes: int) -> bool:
        now = time.monotonic()
        affordable = now - self._time > _LEAST_PAUSE * self._cost
        return now >= self._not_before and (
            crowded
            or now - self._time > LONGEST_PAUSE
            or (affordable and (self.worked > LONGEST_REPLAY or replay_bytes > LONGEST_JOURNAL))
        )

    def taken(self, began: float) -> None:
        self._time = time.monotonic()
        self._cost, self.worked = self._time - began, 0.0

    def failed(self) -> None:
        self._not_before = time.monotonic() + _RETRY
