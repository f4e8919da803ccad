"""The half of a key that learns: steps in, records out. It touches nothing that another key can."""

from itertools import pairwise

import numpy as np

from ..models.explanation import Explanation
from ..models.forecast import Forecast
from ..numerics.arrays import Floats
from .columns import Names
from .plan import Rule
from .records import Records
from .timing.bars import Steps

STALE_STEPS = 100  # a channel that has been missing for longer has no forecast


class Student:
    def __init__(self, key: str, rule: Rule, saved: bytes | None = None) -> None:
        self.learner = rule.family(rule.settings, saved)
        self.channels: Names = ()
        self.inputs: Names = ()
        self.unseen: list[int] = []  # steps since each channel had a value; empty if all have just had one
        self._key = key
        self._level = rule.settings.level

    def learn(self, steps: Steps, channels: Names, inputs: Names, first_seq: int) -> list[Records]:
        if channels != self.channels or inputs != self.inputs:
            self.arrange(channels, inputs)
        if steps.gaps is None:
            return [self._records(steps, first_seq)]
        records = []
        for start, end in pairwise([0, *(steps.gaps[1:].nonzero()[0] + 1).tolist(), len(steps.gaps)]):
            self.learner.skip(int(steps.gaps[start]))
            positions, times, values, _, spacing = steps
            part = Steps(positions[start:end], times[start:end], values[start:end], None, spacing[start:end])
            records.append(self._records(part, first_seq + start))
        return records

    def arrange(self, channels: Names, inputs: Names) -> None:
        if self.channels:
            had = {name: column for column, name in enumerate(self.channels + self.inputs)}
            self.learner.rearrange([*map(had.get, channels)], [*map(had.get, inputs)])
        unseen = dict(zip(self.channels, self.unseen, strict=False))
        self.unseen = [unseen.get(name, 0) for name in channels] if unseen else []
        self.channels, self.inputs = channels, inputs

    def explain(self) -> Explanation:
        return self.learner.explain(self.channels + self.inputs or None)

    def _records(self, steps: Steps, first_seq: int) -> Records:
        positions, times, observed, _, spacing = steps
        related, channels = None, self.channels
        if self.inputs:
            observed, related = observed[:, : len(channels)], observed[:, len(channels) :]
        forecast = self.learner.update_many(observed, related)
        if len(channels) > 1:
            self._blank_stale(observed, forecast)
        return Records(
            self._key, positions, first_seq, times, spacing, self._level, channels, observed, forecast
        )

    def _blank_stale(self, observed: Floats, forecast: Forecast) -> None:
        if not (missing := np.isnan(observed)).any():
            self.unseen = []
            return
        rows = np.arange(1, len(observed) + 1)[:, None]
        unseen = rows - np.maximum.accumulate(np.where(missing, -np.array(self.unseen or 0), rows))
        self.unseen = unseen[-1].tolist()
        if (stale := unseen > STALE_STEPS).any():
            for field in (forecast.value, forecast.lower, forecast.upper):
                field.swapaxes(1, 2)[stale] = np.nan
