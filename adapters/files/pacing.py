"""`--speed`: gives a file's ticks at a multiple of the pace of their times."""

import time
from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np

from stream_engine.engine.batch import Batch, Ticks, cut, in_seconds
from stream_engine.engine.ports import Port
from stream_engine.errors import UsageError
from stream_engine.numerics.arrays import Floats

_GRAIN = 0.01  # seconds; ticks that are due within one grain go together
_LONGEST_NAP = 0.1


class Pacer:
    """Waits until each moment of a file is due, at `speed` times the real pace."""

    def __init__(self, speed: float, port: Port) -> None:
        self._speed = speed
        self._port = port
        self._start: tuple[float, float] | None = None  # the first moment, and when it was played

    def lead(self, moment: float) -> float:
        """Seconds until this moment of the file is due."""
        self._start = self._start or (moment, time.monotonic())
        return self._start[1] + (moment - self._start[0]) / self._speed - time.monotonic()

    def wait(self, moment: float) -> bool:
        """False if the run was stopped first."""
        while (lead := self.lead(moment)) > 0 and not self._port.stopping:
            time.sleep(min(lead, _LONGEST_NAP))
        return not self._port.stopping

    def pace(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            moments = [
                moment for ticks in batch.ticks for moment in _seconds(ticks)[:1] if np.isfinite(moment)
            ]
            if moments and not self.wait(min(moments)):
                return
            yield batch


def in_grains(batches: Iterable[Batch], speed: float) -> Iterator[Batch]:
    """The same ticks in the same order, in batches that are each due at one moment."""
    done = 0.0
    for batch in batches:
        yield Batch(remarks=batch.remarks)
        if not batch.ticks:
            continue
        seconds = np.full(max(ticks.positions[-1] for ticks in batch.ticks) + 1, -np.inf)
        for ticks in batch.ticks:
            seconds[ticks.positions] = _seconds(ticks)
        if not np.isfinite(seconds).any():
            raise UsageError(
                "--speed needs ticks with times; name their column with --time, or drop --speed."
            )
        grains = np.floor(np.fmax.accumulate(np.fmax(seconds, -np.inf)) / (speed * _GRAIN))
        pieces: list[tuple[float, int, slice]] = []
        for index, ticks in enumerate(batch.ticks):
            own, starts = np.unique(grains[ticks.positions], return_index=True)
            rows = map(slice, starts, [*starts[1:], None])
            pieces += [(grain, index, part) for grain, part in zip(own, rows, strict=True)]
        share = ((batch.progress or done) - done) / batch.count
        for _, due in groupby(sorted(pieces), lambda piece: piece[0]):
            paced = Batch([cut(batch.ticks[index], part) for _, index, part in due])
            paced.progress = done = done + share * paced.count
            yield paced


def _seconds(ticks: Ticks) -> Floats:
    """NaN where a tick has no time of its own."""
    return in_seconds(ticks.times) if ticks.own_times else np.full(len(ticks.times), np.nan)
