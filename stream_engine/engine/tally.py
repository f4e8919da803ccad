"""Counts what a run has done, and logs the remarks on its batches at a limited rate."""

import logging
import time
from collections import Counter
from collections.abc import Callable

from .batch import Remarks

log = logging.getLogger(__name__)

FIRST_PAUSE = 10.0  # seconds between two lines on one subject; doubles while the subject recurs
LONGEST_PAUSE = 600.0


class Tally:
    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self.records = 0
        self.faults: Counter[str] = Counter()
        self.progress: float | None = None
        self._now = now
        self._quiet: dict[str, tuple[float, float]] = {}  # subject: until when, and the pause

    def add(self, remarks: Remarks) -> None:
        self.faults.update(remarks.faults)
        for subject, text in remarks.notes:
            if self._due(subject):
                log.info("%s", text)
        for reason, example in remarks.examples.items():
            if self._due(reason):
                log.warning("%s (%d so far), such as %s", reason, self.faults[reason], example)

    def totals(self) -> list[str]:
        return [f"{count:,} x {reason}" for reason, count in self.faults.most_common()]

    def _due(self, subject: str) -> bool:
        now = self._now()
        until, pause = self._quiet.get(subject, (now, FIRST_PAUSE))
        if now < until:
            return False
        self._quiet[subject] = (now + pause, min(2 * pause, LONGEST_PAUSE))
        return True
