"""The engine: batches of ticks in, records out. Synchronous and deterministic; it never reads the time."""

from msgspec.structs import replace

from ..models.settings import Settings
from .batch import Batch, Remarks, Ticks
from .limits import MAX_NAME_LENGTH, Capacity
from .records import Records
from .series import Series, Steps


class Engine:
    """Many keys. Each one's forecasts depend only on its own ticks and the settings."""

    def __init__(self, settings: Settings, *, clocked: bool = True, capacity: Capacity | None = None) -> None:
        """`clocked` is `--every auto`; without it every tick is one step, whatever its time."""
        self.series: dict[str, Series] = {}
        self._settings = settings
        self._clocked = clocked
        self._capacity = capacity or Capacity()
        self._room = self._capacity.channels

    def process(self, batch: Batch) -> list[Records]:
        """One record for each accepted tick. What was refused is added to the batch's remarks."""
        return [records for series, steps in self.place(batch) for records in series.forecast(steps)]

    def place(self, batch: Batch) -> list[tuple[Series, Steps]]:
        """The half of `process` that finds keys, channels and clocks; a dry run needs no more."""
        placed = []
        for ticks in batch.ticks:
            if series := self.series.get(ticks.key) or self._admit(ticks, batch.remarks):
                timed = ticks if self._clocked else replace(ticks, own_times=False)
                width = series.width
                placed.append((series, series.place(timed, self._room, batch.remarks)))
                self._room -= series.width - width
        return placed

    def _admit(self, ticks: Ticks, remarks: Remarks) -> Series | None:
        if not ticks.channels:
            reason = "no number to forecast"
        elif len(ticks.key) > MAX_NAME_LENGTH:
            reason = f"key longer than {MAX_NAME_LENGTH} characters"
        elif len(self.series) >= self._capacity.keys:
            reason = f"more than {self._capacity.keys:,} keys; raise --max-keys"
        elif not self._room:
            reason = f"more than {self._capacity.channels:,} channels in all; raise --max-channels"
        else:
            return self.series.setdefault(ticks.key, Series(self._settings))
        remarks.fault(f"tick skipped: {reason}", ticks.key, len(ticks.values))
        return None
