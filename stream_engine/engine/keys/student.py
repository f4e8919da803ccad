"""The half of a key that learns: steps in, records out. It touches nothing that another key can."""

from dataclasses import replace
from itertools import count, pairwise
from threading import Lock

import numpy as np

from ...models.explanation import Explanation
from ...models.forecast import Forecast
from ...models.settings import MAX_CHANNELS
from ...numerics.arrays import Floats
from ..plan import Rule
from ..records import Records
from ..timing.bars import Steps
from .columns import Names

STALE_STEPS = 100  # a channel that has been missing for longer has no forecast
_WIDE = 16  # channels; a wider key that grows keeps spare ones, or each new field would cost a rebuild


class Student:
    def __init__(self, key: str, rule: Rule, saved: bytes | None = None) -> None:
        self.learner = rule.family(rule.settings, saved)
        self.channels: Names = ()
        self.inputs: Names = ()
        self.spare = 0  # channels of the learner, after those, that have never had a value
        self.unseen: list[int] = []  # steps since each channel had a value; empty if all have just had one
        self._key = key
        self._naming = Lock()  # held while the names are not the learner's, as `explain` is for any thread
        self._level = rule.settings.level

    def learn(self, steps: Steps, channels: Names, inputs: Names, first_seq: int) -> list[Records]:
        if channels != self.channels or inputs != self.inputs:
            with self._naming:  # a new learner takes its width from its first steps
                self.arrange(channels, inputs)
                return self.learn(steps, channels, inputs, first_seq)
        if steps.gaps is None:
            return [self._records(steps, first_seq)]
        records = []
        for start, end in pairwise([0, *(steps.gaps[1:].nonzero()[0] + 1).tolist(), len(steps.gaps)]):
            self.learner.skip(int(steps.gaps[start]))
            records.append(self._records(steps.cut(start, end), first_seq + start))
        return records

    def arrange(self, channels: Names, inputs: Names) -> None:
        added = len(channels) - len(self.channels)
        grows = inputs == self.inputs and channels[: len(self.channels)] == self.channels
        if grows and added <= self.spare:
            self.spare -= added
        elif self.channels:
            had = dict(zip(self._columns(), count()))
            room = MAX_CHANNELS - len(channels) - len(inputs)
            self.spare = min(len(channels) // 3, room) if grows and len(channels) > _WIDE else 0
            self.learner.rearrange([*map(had.get, channels), *[None] * self.spare], [*map(had.get, inputs)])
        unseen = dict(zip(self.channels, self.unseen, strict=False))
        self.unseen = [unseen.get(name, 0) for name in channels] if unseen else []
        self.channels, self.inputs = channels, inputs

    def explain(self) -> Explanation:
        with self._naming:
            explanation = self.learner.explain(self._columns() or None)
            return replace(explanation, channels=explanation.channels[: len(self.channels) or None])

    def _columns(self) -> Names:
        return self.channels + ("",) * self.spare + self.inputs

    def _records(self, steps: Steps, first_seq: int) -> Records:
        positions, times, observed, _, spacing = steps
        related, channels = None, self.channels
        if self.inputs:
            observed, related = observed[:, : len(channels)], observed[:, len(channels) :]
        if self.spare:
            padded = np.hstack([observed, np.full((len(observed), self.spare), np.nan)])
            forecast = self.learner.update_many(padded, related).cut(slice(None), slice(len(channels)))
        else:
            forecast = self.learner.update_many(observed, related)
        if len(channels) > 1:
            self._blank_stale(observed, forecast)
        return Records(
            self._key,
            positions,
            first_seq,
            times,
            spacing,
            self._level,
            channels,
            observed,
            forecast,
            last_seen=times,
            filled=np.zeros(len(times), bool),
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
