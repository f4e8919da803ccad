"""Finds changes of regime with river's Page-Hinkley test, for the backtest report and for `run --drift`."""

import asyncio
import logging
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..engine.ports import Sink
from ..engine.records import Records
from ..models.settings import LARGEST
from ..numerics.arrays import Floats
from ..runtime.stats import RunStats

log = logging.getLogger(__name__)

BLOCK = 16  # values that are judged together
_SPIKES = 2  # a block's largest errors are left out, as a lone spike is not a regime
_SETTLING = 8  # blocks that show what is usual, at the start and after a change
_MEMORY = 256  # blocks
_MOST_LINES = 20  # in the log, for one batch
ERRORS_GREW, LEVEL_MOVED = "the forecast's errors grew", "the level moved"


class Detector:
    """Finds changes of regime in one channel.

    What it finds does not depend on how the values are batched.
    """

    def __init__(self) -> None:
        self._expected = math.nan
        self._waiting = np.empty((0, 2))  # values, and the errors of their forecasts
        self._median = math.nan
        self._blocks = 0
        self._size = math.inf  # the logarithm of the latest error
        self._usual_error = self._usual_move = 0.0  # mean squares
        self._restart()

    def add(self, observed: Floats, expected: Floats) -> Iterator[tuple[int, str]]:
        """`expected` is the forecast of the next step made at each value. Gives rows, and what changed."""
        errors = np.abs(observed - np.append(self._expected, expected[:-1]))
        rows = np.flatnonzero(errors <= LARGEST)
        held = np.concatenate([self._waiting, np.column_stack([observed[rows], errors[rows]])])
        ends = rows[BLOCK - 1 - len(self._waiting) :: BLOCK]
        self._expected, self._waiting = expected[-1], held[len(ends) * BLOCK :].copy()
        if len(ends):
            blocks = np.sort(held[: len(ends) * BLOCK].reshape(-1, BLOCK, 2), axis=1)
            medians, sizes = blocks[:, BLOCK // 2, 0], blocks[:, :-_SPIKES, 1].mean(axis=1)
            for row, median, size in zip(ends.tolist(), medians.tolist(), sizes.tolist(), strict=True):
                if change := self._judge(median, size):
                    self._restart()
                    yield row, change

    def _judge(self, median: float, error: float) -> str | None:
        move = abs(median - self._median) if self._blocks else 0.0
        self._median, self._blocks = median, self._blocks + 1
        # The floor keeps rounding from counting once a clean signal is forecast exactly.
        floor = 1e-9 * abs(median) + 1e-150
        self._moves.update(
            min(move / (math.sqrt(self._usual_move) + floor), 10.0) if self._blocks > 4 else 1.0
        )
        rate = 1 / min(self._blocks, _MEMORY)
        self._usual_move += rate * (move * move - self._usual_move)
        self._usual_error += rate * (error * error - self._usual_error)
        size = math.log(error + 0.25 * math.sqrt(self._usual_error) + floor)
        # On a ramp the floor itself grows, and that is no growth of the errors.
        self._size = size if error > floor else min(size, self._size)
        self._errors.update(self._size)
        if self._errors.drift_detected:
            return ERRORS_GREW
        return LEVEL_MOVED if self._moves.drift_detected else None

    def _restart(self) -> None:
        from river.drift import PageHinkley  # a second to import, which a backtest with no report saves

        self._errors = PageHinkley(_SETTLING, delta=0.35, threshold=2.0, mode="up")
        self._moves = PageHinkley(_SETTLING, delta=2.0, threshold=4.0, mode="up")


class DriftWatcher(Sink):
    """The sink behind `--drift`, which logs and counts changes of regime."""

    watcher = True
    label = "drift"

    def __init__(self, stats: RunStats, most: int) -> None:
        """Watches the `most` channels that ticked last."""
        self._stats, self._most = stats, most
        self._detectors: dict[tuple[str, str], Detector] = {}

    async def write(self, batch: Sequence[Records]) -> None:
        found = await asyncio.to_thread(self._watch, batch)
        self._stats.drifts += len(found)
        for line in found[:_MOST_LINES]:
            log.info("%s", line)
        if unlisted := found[_MOST_LINES:]:
            log.info("Drift in %d more places.", len(unlisted))

    def _watch(self, batch: Sequence[Records]) -> list[str]:
        found = []
        for records in batch:
            key, forecast = records.key, records.forecast
            expected = np.where(forecast.ready[:, None], forecast.value[:, 0], np.nan)
            for c, channel in enumerate(records.channels):
                detector = self._detectors.pop((key, channel), None) or Detector()
                self._detectors[key, channel] = detector
                for row, change in detector.add(records.observed[:, c], expected[:, c]):
                    where = f"key {key!r}, channel {channel!r}, by seq {records.seqs[row]}"
                    found.append(f"Drift in {where}: {change}.")
        while len(self._detectors) > self._most:
            del self._detectors[next(iter(self._detectors))]
        return found
