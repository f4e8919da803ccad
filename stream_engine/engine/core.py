"""The engine: batches of ticks in, records out. Synchronous and deterministic; it never reads the time."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from operator import itemgetter

import numpy as np
from msgspec.structs import replace

from ..models.explanation import Explanation
from .alerts.events import Event, Placed
from .alerts.key_alerts import KeyAlerts
from .alerts.rules import Silent, for_key
from .alerts.silence import Silences
from .batch import Batch, Remarks, Ticks, Uptime
from .durations import DAY
from .future import FutureInputs
from .keys.cache import KeyCache, Load
from .keys.model import KeyModel, Update, learn_all
from .keys.series import FORECASTS_AT_ONCE, Series, note_columns
from .learner import own_family
from .limits import Capacity
from .plan import Plan, spellings
from .records import Records, count
from .timing.bars import Timers
from .timing.joins import join

# The objects around one key's records, counted as forecasts. Sinks restore the order of ticks within one
# list, so a file's batch of 10,000 keys must fit in one.
_UPDATE_WEIGHT = 50
_BRIEF_FORECASTS = 1000  # ticks x channels x horizon
_WATCHING_WEIGHT = 200  # more for each value under alerts, since a limit may begin a model of its bars
_ARRIVALS_AT_ONCE = 32  # keys that come into memory before those that it has no room for are packed away


class Engine:
    """Many keys. Each one's forecasts depend only on its own events, any lender's, and the plan.

    One thread at a time drives it, and calls nothing else while a `process` is unfinished. Only
    `explain` and `refits` are for any thread at any moment.
    """

    def __init__(self, plan: Plan, load: Load | None = None, capacity: Capacity | None = None) -> None:
        """`load` gives what `changes` last gave for a key, or None. With it, idle keys leave memory.

        `capacity` bounds what is held in memory in place of the plan's, and changes no forecast.
        """
        self._capacity = capacity or plan.capacity
        self.plan = plan
        self._load = load
        self._coded = any(rule.codes for rule in plan.rules)
        self._events: list[Event] = []
        self._placed: list[Placed] = []  # those of the batch in hand
        self._muted = False
        self.skims = False  # of a key's records in one batch, all but the last may be left out
        self.skimmed = 0  # how many have been
        self._sessions = any(rule.session for rule in plan.rules)
        # Stages and known inputs have kernels and replays of their own, which may start at any tick.
        self._predictable = not plan.options.future and all(
            rule.family is own_family and not rule.stages for rule in plan.rules
        )
        self._horizon, self._watching = plan.horizon, _WATCHING_WEIGHT * bool(plan.alerts)
        self._begin()

    def _begin(self) -> None:
        self.keys = KeyCache(self.plan, self._load, self._capacity)
        self._timers = Timers()
        self._silences = Silences(self._placed)
        self._future = FutureInputs(future, self.keys) if (future := self.plan.options.future) else None
        self.unfinished: dict[int, set[str]] = defaultdict(set)  # keys that await the end, by finite source

    def process(self, batch: Batch) -> Iterator[list[Records]]:
        """The batch's records, in lists of bounded size. What was refused is added to its remarks."""
        if batch.restart and not self._load:  # a state of its own is not thrown away
            self._begin()
        if batch.stored:
            self.wake(
                [key for key, data in batch.stored.items() if self.keys.adopt(key, data)], batch.remarks
            )
            self.watch(batch.stored)
        updates: list[tuple[KeyModel, Update]] = []
        records: list[Records] = []
        size, resident = 0, self.keys.resident
        crowd = len(resident) + _ARRIVALS_AT_ONCE
        for placed in self.place(batch):
            if placed:
                series, update = placed
                updates.append((series.model, update))
                self.keys.reserve(series)
                if update.first_seq == 1:
                    note_columns(self.plan, series.key, update, batch.remarks)
                    if "totals" in series.model.stages and np.isnan(update.steps.times[0]):
                        batch.remarks.note(
                            "total", f"Key {series.key!r} has no times, so no totals; see --time."
                        )
                if (alerts := series.model.alerts) and alerts.untaught:
                    alerts.note_absent(series.key, update.channels, batch.remarks)
                size += update.steps.values.size * series.horizon + _UPDATE_WEIGHT
                if size > FORECASTS_AT_ONCE:
                    yield records + self._learn(updates)
                    updates, records, size = [], [], 0
            elif len(resident) > crowd or self.keys.full:
                records += self._learn(updates)
                self.keys.trim()
                updates, crowd = [], len(resident) + _ARRIVALS_AT_ONCE
        records += self._learn(updates)
        self.keys.trim()
        if self._placed:  # in the order of their ticks, like records
            self._events += [event for _, event in sorted(self._placed, key=itemgetter(0))]
            self._placed.clear()
        if records:
            yield records

    def is_brief(self, batch: Batch) -> bool:
        """Whether `process` has only a few steps to learn, with no key to load and no model to compile."""
        if not self._predictable or batch.end or batch.down or batch.up or batch.restart or batch.stored:
            return False
        size = 0
        for ticks in batch.ticks:
            size += ticks.values.size * (self._horizon + self._watching)
            if size > _BRIEF_FORECASTS or not self.keys.is_settled(ticks):
                return False
        return not self.wakes_for(batch)

    def learn(self, batch: Batch) -> None:
        """Take a batch of the past, whose records and events nobody wants."""
        self._muted = True  # so an alert whose condition still holds fires at the first record that follows
        deque(self.process(batch), maxlen=0)
        self._muted = False
        self.take_events()

    def _learn(self, updates: list[tuple[KeyModel, Update]]) -> list[Records]:
        skims, watched = self.skims or self._muted, []
        for model, _ in updates:
            model.skims = skims
            if alerts := model.alerts:
                alerts.muted = self._muted
                watched.append(alerts)
        records = learn_all(updates)
        if skims:
            self.skimmed += sum(len(update.steps.values) for _, update in updates) - count(records)
        for alerts in watched:
            if alerts.events:
                self._placed += alerts.events
                alerts.events.clear()
        return records

    def take_events(self) -> list[Event]:
        """Those of the batches that have been processed since this was last called."""
        events, self._events = self._events, []
        return events

    def place(self, batch: Batch) -> Iterator[tuple[Series, Update] | None]:
        """The half of `process` that finds keys, channels and clocks; a dry run needs no more.

        None marks a point at which no key is part of the way through its ticks.
        """
        keys, future = self.keys, self._future
        given = join(batch.ticks, self.plan.joins) if self.plan.joins else batch.ticks
        given = map(self._without_codes, given) if self._coded else given
        given = self._in_session(given, batch.remarks) if self._sessions else given
        for ticks in future.sift(given, batch, self.unfinished[batch.source]) if future else given:
            series = keys.take(ticks.key, batch.remarks)
            if not series or ticks.channels != series.channels or ticks.inputs != series.inputs:
                series = self._admit(ticks, series, batch.remarks)
            if series:
                width = series.width
                if (alerts := series.model.alerts) and alerts.silent:
                    updates = self._heard(series, alerts, ticks, batch)
                else:
                    updates = series.place(ticks, batch, keys.free_channels)
                for update in future.inform(series, updates, batch) if future else updates:
                    yield series, update
                keys.width += series.width - width
                if series.bars:
                    self._timers.set(series.key, batch.source, series.bars.due)
                    if batch.now is None:
                        self.unfinished[batch.source].add(series.key)
                yield None
        batch.resumable |= self._load is not None and not self._muted  # a history says so itself
        for key in self._closing(batch):
            if (series := keys.take(key, batch.remarks)) and series.bars:
                if batch.down or batch.up:
                    series.bars.relink(batch)
                if series.bars.source == batch.source:
                    updates = series.close_bars(batch)
                    for update in future.inform(series, updates, batch) if future else updates:
                        yield series, update
                self._timers.set(key, series.bars.source, series.bars.due)
                yield None
        if batch.uptime:
            yield from self._check_silences(batch, batch.uptime)

    def _heard(self, series: Series, alerts: KeyAlerts, ticks: Ticks, batch: Batch) -> Iterator[Update]:
        told = len(self._placed)
        for part in self._silences.hear(series, alerts.silent, alerts.silence, ticks, batch):
            yield from series.place(part, batch, self.keys.free_channels)
        if len(self._placed) > told:
            alerts.restate()

    def _check_silences(self, batch: Batch, uptime: Uptime) -> Iterator[None]:
        for key in self._silences.calling(batch.source, uptime):
            if (series := self.keys.take(key, batch.remarks)) and (alerts := series.model.alerts):
                self._silences.check(series, alerts.silent, alerts.silence, batch.source, uptime)
                alerts.restate()
                yield None

    def _without_codes(self, ticks: Ticks) -> Ticks:
        """A code also matches as a float32, in which a file or a device may have held it."""
        values = ticks.values
        for column, code in self.plan.rule(ticks.key).codes:
            with np.errstate(over="ignore"):
                found = (values == code) | (values == float(np.float32(code)))
            if found.any():
                found &= [column in spellings(name) for name in ticks.channels + ticks.inputs]
                values = np.where(found, np.nan, values)
        return replace(ticks, values=values)

    def _in_session(self, given: Iterable[Ticks], remarks: Remarks) -> Iterator[Ticks]:
        daily = (self.plan.spacing or 0) > 0.9 * DAY
        for ticks in given:
            session = self.plan.rule(ticks.key).session
            if len((ticks := session.admit(ticks, daily, remarks) if session else ticks).times):
                yield ticks

    def _admit(self, ticks: Ticks, series: Series | None, remarks: Remarks) -> Series | None:
        """For the ticks of a new key, or those with other fields than their key has."""
        reason = (
            None if series else self.keys.refusal(ticks.key) if ticks.channels else "no number to forecast"
        )
        reason = reason or self.keys.oversize(ticks, series)
        if reason:
            remarks.fault(f"tick skipped: {reason}", ticks.key, len(ticks.values))
        return None if reason else series or self.keys.add(ticks.key)

    def _closing(self, batch: Batch) -> list[str]:
        """The keys whose bars the batch affects with no tick of theirs."""
        if batch.end or batch.down or batch.up:
            finished = self.unfinished.pop(batch.source, ()) if batch.end else ()
            return sorted({*self._timers.keys(), *finished})
        due = []
        for key in self._timers.ringing(batch.source, batch.now) if batch.now else ():
            series = self.keys.resident.get(key)
            if series and (bars := series.bars) and batch.now and bars.idle(batch.now):
                self._timers.set(key, batch.source, bars.due)
            else:
                due.append(key)
        return due

    def wakes_for(self, beat: Batch) -> bool:
        """Whether a bar or a silence may be due at its time. If not, leaving the beat out changes nothing."""
        if beat.uptime and self._silences.wakes_for(beat.source, beat.uptime):
            return True
        return beat.now is not None and self._timers.due(beat.source, beat.now)

    def explain(self, key: str) -> Explanation | None:
        """What a key in memory has learnt."""
        series = self.keys.resident.get(key)
        return series.model.explain() if series else None

    @property
    def refits(self) -> int:
        """Made by this engine."""
        keys = self.keys
        return keys.refits + sum(series.model.learner.refits for series in list(keys.resident.values()))

    def changes(self) -> Iterator[tuple[str, bytes]]:
        """A checkpoint: each key that has changed since `stored`, in the form that `saved` reads."""
        return self.keys.changes()

    def stored(self, *, evict: bool = True) -> None:
        """`load` now gives all of `changes`. With `evict`, keys that were not among them leave memory."""
        self.keys.stored(evict)

    @property
    def crowded(self) -> bool:
        """Whether so many keys wait to leave memory that a checkpoint is due."""
        return self.keys.crowded

    def watch(self, keys: Iterable[str]) -> None:
        """After a restart, and before any batch: time the silence of stored keys."""
        for key in keys:
            if alerts := [a for a in for_key(self.plan.alerts, key) if isinstance(a.condition, Silent)]:
                if series := self.keys.resident.get(key):
                    if series.channels and series.model.alerts:
                        self._silences.watch(key, alerts, series.model.alerts.silence)
                elif (was := self.keys.peek(key)) and was.channels:
                    self._silences.watch(key, alerts, was.silence or None)

    def wake(self, keys: Iterable[str], remarks: Remarks) -> None:
        """After a restart, and before any batch: bring back the keys whose `Summary` says `awake`."""
        for key in keys:
            if (series := self.keys.take(key, remarks)) and series.bars:
                self._timers.set(key, series.bars.source, series.bars.due)
            if series and self._future:
                self._future.enlist(series)
            self.keys.trim()
