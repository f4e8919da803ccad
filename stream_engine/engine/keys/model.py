"""The half of a key that learns: steps in, records out."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count, pairwise
from threading import Lock
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, force_setattr, replace

from ...models import storage
from ...models.explanation import Explanation
from ...models.forecast import Forecast
from ...models.settings import MAX_CHANNELS
from ...numerics.arrays import Flags, Floats
from ..alerts.key_alerts import KeyAlerts
from ..alerts.rules import Alert, for_key
from ..batch import NO_TIME, Names, Times
from ..plan import Rule
from ..records import Inputs, Records, newest
from ..timing.steps import History, Revision, Steps
from .saved import SavedKey

STALE_STEPS = 100  # a channel that has been missing for longer has no forecast
_RELEARNT_AT_ONCE = 100_000  # steps x channels x horizon
_LEAST_CLOCK_CHANGE, _LAST_SECOND = 1800, 9.2e9  # a datetime64[ns] ends in 2262
_FEW_RECORDS = 16  # are cheaper to hold until the next checkpoint than to copy the last of
_WORTH_SKIMMING = 2000  # steps x channels x horizon
_WIDE = 16  # channels; a wider key that grows keeps spare ones, or each new field would cost a rebuild

# In values learnt. The kernels release the GIL, but below these, waking a thread costs more than it saves.
_LEAST_PER_THREAD, _LEAST_PER_KEY = 2000, 16

Result = TypeVar("Result")
Foresee = Callable[[Any, Records], None]  # amends a lone record, given the learner that has just made it


class Update(Struct, frozen=True, gc=False):
    """Consecutive steps of one key, as the arguments of `KeyModel.learn`."""

    steps: Steps
    channels: Names
    inputs: Names
    first_seq: int
    revision: Revision | None
    foresee: Foresee | None = None

    def cut(self, start: int, stop: int, foresee: Foresee | None) -> "Update":
        return replace(
            self,
            steps=self.steps.cut(start, stop),
            first_seq=self.first_seq + start,
            revision=None if start else self.revision,
            foresee=foresee,
        )


class KeyModel:
    """A key's learner, its columns' names and its stages. It touches nothing that another key can."""

    def __init__(
        self, key: str, rule: Rule, saved: SavedKey | None = None, alerts: Sequence[Alert] = ()
    ) -> None:
        self._step = saved.step if saved else None  # for which the seasons were counted
        self._settings = rule.settings_for(saved.learnt[0] if saved else (), self._step)
        self.learner = rule.family(self._settings, saved.model if saved else None)
        stored = (saved.stages if saved else None) or {}
        self.stages = {name: make(stored.get(name)) for name, make in rule.stages.items()}
        own, watched = (
            for_key(alerts, key),
            (saved.alerts or (), saved.silence or None) if saved else ((), None),
        )
        self.alerts = KeyAlerts(own, rule, *watched) if own or any(watched) else None
        self.channels: Names = ()
        self.inputs: Names = ()
        self.spare = 0  # channels of the learner, after those, that have never had a value
        self.unseen: list[int] = []  # steps since each channel had a value; empty if all have just had one
        if saved:
            (self.channels, self.inputs), self.spare, self.unseen = saved.learnt, saved.spare, saved.unseen
        # Its last record, as it was made or as it was stored. Only a run that stores keys has a use for it.
        self.last: Records | bytes | None = (saved.last or None) if saved else None
        self.keeps_last = False
        self.skims = False  # of many steps, only the last one's record is wanted
        self._key = key
        self._naming = Lock()  # held while the names are not the learner's, as `explain` is for any thread
        self._rule = rule

    def learn(
        self,
        steps: Steps,
        channels: Names,
        inputs: Names,
        first_seq: int,
        revision: Revision | None = None,
        foresee: Foresee | None = None,
    ) -> list[Records]:
        if self.alerts and self.alerts.untaught:
            self.alerts.teach(self._past(first_seq) if first_seq > 1 else ())
        if revision:
            self.start_again([(0, revision.applied_to(self.window()))])
        if channels != self.channels or inputs != self.inputs:
            with self._naming:  # a new learner takes its width from its first steps
                self.arrange(channels, inputs)
                return self.learn(steps, channels, inputs, first_seq, None, foresee)
        if self._rule.periods:
            spacing = np.nan_to_num(steps.spacing)
            if len(ends := np.flatnonzero(np.diff(spacing)) + 1):
                cuts = pairwise([0, *ends.tolist(), len(spacing)])
                return [
                    r for a, b in cuts for r in self.learn(steps.cut(a, b), channels, inputs, first_seq + a)
                ]
            self._step = float(spacing[0])
            self._follow_rule()
        if steps.gaps is None:
            return [self._records(steps, first_seq, foresee)]
        records = []
        for start, gap, part in steps.between_gaps():
            self._bridge(gap, part.spacing[0])
            records.append(self._records(part, first_seq + start, foresee))
        return records

    def _past(self, next_seq: int) -> Iterator[Records]:
        """Records for the steps of its window that have dates, as a new model would make them."""
        values, seconds, _ = window = self.window()
        assert seconds is not None
        rows = np.flatnonzero(~np.isnan(seconds + np.fmax.reduce(values, axis=1, initial=np.nan)))
        if len(rows) < 2:
            return
        seconds, gaps = seconds[rows], np.diff(rows, prepend=rows[0] - 1) - 1
        spacing = np.full(len(rows), np.median(np.diff(seconds)))
        times = np.rint(seconds * 1e6).astype("M8[us]").astype("M8[ns]")
        steps = Steps(rows, times, values[rows], gaps, spacing, seconds, held=window.rows(rows).held)
        model, most = KeyModel(self._key, self._rule), self._most_relearnt
        for start in range(0, len(rows), most):
            seq = max(next_seq - len(rows), 1) + start
            yield from model.learn(steps.cut(start, start + most), self.channels, self.inputs, seq)

    @property
    def _most_relearnt(self) -> int:
        return max(_RELEARNT_AT_ONCE // (self._rule.settings.horizon * max(len(self.channels), 1)), 1)

    def history(self) -> Floats:
        """The steps that the learner remembers, as (steps, channels and inputs)."""
        history, width = self.learner.history(), len(self.channels)
        if not len(history):
            return np.empty((0, width + len(self.inputs)))
        return np.delete(history, slice(width, width + self.spare), axis=1)

    def window(self) -> History:
        """`history`, with each step's date, or NaN, and which values were held."""
        values = self.history()
        if not len(values):
            return History(values, np.empty(0), np.empty(values.shape, bool))
        marked, width = storage.stored_window(storage.decode(self.learner.to_bytes())), len(self.channels)
        marks = marked[:, values.shape[1] + self.spare :]
        return History(
            values, marks[:, 0], np.delete(marks[:, 1:] > 0, slice(width, width + self.spare), axis=1)
        )

    def start_again(self, history: Iterable[tuple[int, History]], step: float = np.nan) -> None:
        """Forget all, and learn these parts, each after its gap as in `Steps`."""
        self.learner, width = self._rule.family(self._settings), len(self.channels)
        most = self._most_relearnt
        for gap, part in history:
            self._bridge(gap, step)
            for start in range(0, len(part.values), most):
                self._feed(self.learner.learn, *part.rows(slice(start, start + most)))
        if self.channels and not len(self.learner.history()):  # `arrange` needs it to have its columns
            self.learner.rearrange([None] * (width + self.spare), [None] * len(self.inputs))

    def _bridge(self, gap: int, step: float) -> None:
        if gap >= 0:
            self.learner.skip(gap)
        elif len(self.history()) < self._rule.settings.window_length:  # so that relearning forgets nothing
            self.start_again([(0, self.window().without_closures(-gap * step, step))])

    def arrange(self, channels: Names, inputs: Names) -> None:
        added = len(channels) - len(self.channels)
        grows = inputs == self.inputs and channels[: len(self.channels)] == self.channels
        if grows and added <= self.spare:
            self.spare -= added
        elif self.channels:
            had = dict(zip(self._columns(), count()))
            free = MAX_CHANNELS - len(channels) - len(inputs)
            self.spare = min(len(channels) // 3, free) if grows and len(channels) > _WIDE else 0
            self.learner.rearrange([*map(had.get, channels), *[None] * self.spare], [*map(had.get, inputs)])
        unseen = dict(zip(self.channels, self.unseen, strict=False))
        self.unseen = [unseen.get(name, 0) for name in channels] if unseen else []
        self.channels, self.inputs = channels, inputs
        self._follow_rule()

    def _follow_rule(self) -> None:
        """Learn the window again if the channels or the step now call for other bounds or seasons."""
        if (settings := self._rule.settings_for(self.channels, self._step)) != self._settings:
            self.learner, self._settings = self._rule.family(settings, self.learner.to_bytes()), settings

    def explain(self) -> Explanation:
        with self._naming:
            explanation = self.learner.explain(self._columns() or None)
            channels = explanation.channels[: len(self.channels) or None]
            return dataclasses.replace(explanation, channels=channels)

    def _columns(self) -> Names:
        return self.channels + ("",) * self.spare + self.inputs

    def _feed(
        self, call: Callable[..., Result], values: Floats, seconds: Floats | None, held: Flags | None
    ) -> Result:
        """`call` is the learner's `learn` or `update_many`."""
        width, related = len(self.channels), None
        if self.inputs:
            values, related = values[:, :width], values[:, width:]
            held = None if held is None else held[:, :width]
        if self.spare:
            padding = (0, 0), (0, self.spare)
            values = np.pad(values, padding, constant_values=np.nan)
            held = None if held is None else np.pad(held, padding)
        return call(values, related, seconds, filled=held)

    def _skim(self, steps: Steps) -> int:
        """Learn all steps but the last without their forecasts, if nothing needs those. Returns how many."""
        if self.stages or self.alerts or steps.values.size * self._settings.horizon < _WORTH_SKIMMING:
            return 0
        if skimmed := len(steps.values) - 1:
            past = steps.cut(0, skimmed)
            self._feed(self.learner.learn, past.learnt, past.seconds, past.held)
            if len(self.channels) > 1:
                self._stale(past.values[:, : len(self.channels)])
        return skimmed

    def _records(self, steps: Steps, first_seq: int, foresee: Foresee | None) -> Records:
        if self.skims and not foresee and (skimmed := self._skim(steps)):
            steps, first_seq = steps.cut(skimmed, skimmed + 1), first_seq + skimmed
        times, values, last_seen, filled = steps.times, steps.values, steps.last_seen, steps.filled
        forecast, channels = (
            self._feed(self.learner.update_many, steps.learnt, steps.seconds, steps.held),
            self.channels,
        )
        forecast = forecast.cut(slice(None), slice(len(channels))) if self.spare else forecast
        forecast.origin = None  # or a record that waits for a sink would keep its key's model in memory
        observed = values[:, : len(channels)] if self.inputs else values
        if len(channels) > 1 and (stale := self._stale(observed)) is not None:
            forecast.blank(stale)
        records = Records(
            self._key,
            steps.positions,
            first_seq,
            times,
            steps.spacing,
            self._rule.settings.level,
            channels,
            observed,
            forecast,
            times if last_seen is None else last_seen,
            np.zeros(len(times), bool) if filled is None else filled,
            steps.targets if steps.scheduled is None else _target_times(steps, forecast),
            inputs=Inputs(self.inputs, values[:, len(channels) :]) if self.inputs and self.stages else None,
        )
        if foresee:
            foresee(self.learner, records)
        for stage in self.stages.values():
            records = stage.process(records)
        if records.inputs:
            force_setattr(records, "inputs", None)
        if self.alerts:
            self.alerts.judge(records)
        if self.keeps_last:
            self.last = records if len(times) < _FEW_RECORDS else newest(records, 0)
        return records

    def _stale(self, observed: Floats) -> Flags | None:
        """Count these steps in `unseen`. Returns where a channel has been missing too long, if one has."""
        if not (missing := np.isnan(observed)).any():
            self.unseen = []
            return None
        rows = np.arange(1, len(observed) + 1)[:, None]
        unseen = rows - np.maximum.accumulate(np.where(missing, -np.array(self.unseen or 0), rows))
        self.unseen = unseen[-1].tolist()
        return stale if (stale := unseen > STALE_STEPS).any() else None


def _target_times(steps: Steps, forecast: Forecast) -> Times | None:
    """The model's, for scheduled steps whose targets are not a step apart."""
    assert steps.seconds is not None
    seconds = forecast.seconds
    intervals, step = np.diff(seconds, prepend=steps.seconds[:, None]), steps.spacing[:, None]
    even = np.abs(intervals - step) < np.minimum(step / 2, _LEAST_CLOCK_CHANGE)
    known = forecast.ready & (intervals > 0).all(axis=1) & (np.abs(seconds[:, -1]) < _LAST_SECOND)
    if not (rows := steps.scheduled & known & ~even.all(axis=1)).any():
        return steps.targets
    times = np.full(seconds.shape, NO_TIME).view("M8[ns]") if steps.targets is None else steps.targets.copy()
    times[rows] = np.rint(seconds[rows] * 1000).astype("M8[ms]")
    return times


def learn_all(updates: Sequence[tuple[KeyModel, Update]]) -> list[Records]:
    """On every core if there is enough to do, with the same records in the same order either way."""
    work = 0
    for _, update in updates:
        work += update.steps.values.size
    if work < max(2 * _LEAST_PER_THREAD, _LEAST_PER_KEY * len(updates)) or cores() == 1:
        records = []
        for model, update in updates:
            records += model.learn(*astuple(update))
        return records

    by_key: dict[KeyModel, list[int]] = {}
    for index, (model, _) in enumerate(updates):
        by_key.setdefault(model, []).append(index)
    waiting = iter(list(by_key.values()))
    results: list[list[Records]] = [[] for _ in updates]

    def take_keys() -> None:
        for indices in waiting:
            for index in indices:
                model, update = updates[index]
                results[index] = model.learn(*astuple(update))

    threads = [
        _pool().submit(take_keys) for _ in range(min(cores(), len(by_key), work // _LEAST_PER_THREAD) - 1)
    ]
    try:
        take_keys()
    finally:
        for thread in threads:
            thread.result()
    return [records for result in results for records in result]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "keys")
