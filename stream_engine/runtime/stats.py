"""Counts what a run has done, and logs the remarks on its batches at a limited rate."""

import logging
import time
from collections import Counter
from collections.abc import Callable

from ..engine.batch import Remarks

log = logging.getLogger(__name__)

FIRST_PAUSE = 10.0  # seconds between two lines on one subject; doubles while the subject recurs
LONGEST_PAUSE = 600.0


class RunStats:
    """What a run has done and what it waits for, as the display, the metrics and the health check show it."""

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self.started = False  # every source and sink has been opened
        self.recovering = False  # what an earlier run left has yet to reach the watchers
        self.ticks = 0  # that the engine has processed
        self.records = 0
        self.drifts = 0
        self.waiting = 0  # ticks that have been taken in and not yet processed
        self.waiting_since: float | None = None  # when the oldest of those was taken in, by `time.monotonic`
        self.writing_since: dict[str, float] = {}  # by label, the sinks that are in the middle of a write
        self.state_error: str | None = None  # why the state cannot be written just now
        # Called with the seconds from a batch being taken in to its delivery, and its number of ticks.
        self.on_latency: Callable[[float, int], None] | None = None
        self.faults: Counter[str] = Counter()
        self.progress: float | None = None
        self._now = now
        self._quiet: dict[str, tuple[float, float]] = {}  # subject: until when, and the pause

    def add(self, remarks: Remarks) -> None:
        if remarks.faults:
            self.faults.update(remarks.faults)
        for subject, text in remarks.notes:
            if self._due(subject):
                log.info("%s", text)
        for reason, example in remarks.examples.items():
            if self._due(reason):
                log.warning("%s (%d so far), such as %s", reason, self.faults[reason], example)

    def totals(self) -> list[str]:
        return [f"{count:,} x {reason}" for reason, count in self.faults.most_common()]

    def log_totals(self) -> None:
        for line in self.totals():
            log.warning("%s", line)

    def _due(self, subject: str) -> bool:
        now = self._now()
        until, pause = self._quiet.get(subject, (now, FIRST_PAUSE))
        if now < until:
            return False
        self._quiet[subject] = (now + pause, min(2 * pause, LONGEST_PAUSE))
        return True


class SilentStats(RunStats):
    """For a second pass over the same files, which would only repeat the first one's remarks."""

    def add(self, remarks: Remarks) -> None:
        pass
