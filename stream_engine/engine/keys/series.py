"""One key: its columns, which may change while it lives, and its clock, which turns ticks into steps."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np
from msgspec import UNSET
from msgspec.structs import astuple, replace

from ...errors import quoted
from ...models.settings import MAX_CHANNELS
from ...numerics.arrays import Floats
from ..batch import Batch, Names, Remarks, Ticks, Times, in_seconds
from ..durations import DAY, MONTH, SECOND, duration_text
from ..plan import Plan, Rule, choose_step, spellings
from ..records import Records
from ..timing.bars import Bars
from ..timing.clock import JITTER, Clock
from ..timing.steps import OVERLAP, History, Revision, Steps
from . import saved
from .deriver import Deriver
from .known import Known
from .model import KeyModel, Update

FORECASTS_AT_ONCE = 1_000_000  # steps x channels x horizon; one tick can close any number of bars
_NONE: Mapping[str, Any] = {}
_LONG_GAP = 16  # the fewest steps that `Forecaster.skip` cuts a gap down to


class Series:
    """A key's columns, its clock or bars, and its model. `place` says what the model is to learn."""

    channels: Names
    inputs: Names

    def __init__(self, key: str, rule: Rule, plan: Plan, stored: saved.SavedKey | None = None) -> None:
        self.key = key
        self.seq = 0
        self.horizon = rule.settings.horizon
        self._name_columns((), ())
        self.session = rule.session
        self.clock: Clock | None = None
        self._zone = rule.settings.timezone
        self.bars = Bars(rule.bars, plan.beat or 0, self._zone) if rule.bars else None
        self.model = KeyModel(key, rule, stored, plan.alerts)
        self._clocked = rule.clocked
        self.known = Known.restore(key, stored.known) if stored and stored.known else Known()
        self._plan, self._deriver = plan, None
        if plan.selections:
            hold = ((rule.bars and rule.bars.stale) or DAY) / SECOND
            self._deriver = Deriver(
                plan.members(key), bool(rule.bars), hold, (stored and stored.derived) or None
            )

    @property
    def awake(self) -> bool:
        """Whether the wall clock will close a bar, or other keys may need this one."""
        return (self.bars is not None and self.bars.due is not None) or self.lends

    @property
    def lends(self) -> bool:
        """Whether it has nothing but the future of inputs, which is then for other keys."""
        return not (self.channels or self.known.held) and bool(self.known.tables)

    @property
    def step(self) -> float | None:
        return self.bars.rule.step / SECOND if self.bars else self.clock.step if self.clock else None

    @property
    def spacing(self) -> float | None:
        """The usual time between its ticks, if that is known."""
        return self.bars.interval / SECOND if self.bars else self.step

    def place(self, ticks: Ticks, batch: Batch, free: int) -> Iterator[Update]:
        """Decide what each tick means for this key, without forecasting. `free` new fields may join."""
        formulas, terms = _NONE, _NONE
        if self._deriver:
            ticks, formulas, terms = self._deriver.apply(
                ticks, self._plan.selection(batch.source), batch.remarks
            )
            if not (ticks.channels or self.channels):
                return
        values = ticks.values
        if ticks.channels != self.channels or ticks.inputs != self.inputs:
            self._arrange(*_admit(self.channels, self.inputs, ticks, free, batch.remarks), batch.remarks)
            values = _align(ticks, self.channels + self.inputs)
        if self.bars:
            if formulas and not formulas.items() <= self.bars.formulas.items():
                self.bars.arrange(self.channels + self.inputs, {**self.bars.formulas, **formulas})
            if self.bars.terms:
                absent = np.full(len(values), np.nan)
                values = np.column_stack([values, *(terms.get(name, absent) for name in self.bars.terms)])
            yield from self.close_bars(
                batch, Steps(ticks.positions, ticks.times, values, None, values), ticks.own_times
            )
            return
        for steps, revision in self._time(ticks, values, batch):
            if len(steps.values) <= (most := self._most_steps):
                yield self._update(steps, revision)
                continue
            for start in range(0, len(steps.values), most):  # many narrow ticks of a wide key
                yield self._update(steps.cut(start, start + most), None if start else revision)

    def close_bars(self, batch: Batch, rows: Steps | None = None, own_times: bool = True) -> Iterator[Update]:
        if self.bars:
            for steps in self.bars.advance(self.key, batch, rows, own_times, self._most_steps, self.horizon):
                yield self._update(steps)

    def describe_clock(self) -> str:
        if self.bars:
            return f"bars of {duration_text(self.bars.rule.step)}" + " in a session" * bool(
                self.bars.rule.session
            )
        if self.clock is None or self.clock.step is None:
            return "each tick is one step"
        unit = " s" if self.clock.dtype.kind == "M" else ""
        return f"ticks are {self.clock.step:.10g}{unit} apart, and dropouts count as missing steps"

    def _update(self, steps: Steps, revision: Revision | None = None) -> Update:
        self.seq += len(steps.values)
        return Update(steps, self.channels, self.inputs, self.seq + 1 - len(steps.values), revision)

    def _arrange(self, channels: Names, inputs: Names, remarks: Remarks) -> None:
        if (channels, inputs) == (self.channels, self.inputs):
            return
        if self.seq > 1:
            was, now = _describe(self.channels, self.inputs), _describe(channels, inputs)
            remarks.note(
                "channels", f"Key {self.key!r} had {was}, and now has {now}; rebuilt from its stored window."
            )
        self._name_columns(channels, inputs)
        if self.bars:
            self.bars.arrange(channels + inputs, self.bars.formulas)

    def _name_columns(self, channels: Names, inputs: Names) -> None:
        self.channels, self.inputs, self.width = channels, inputs, len(channels) + len(inputs)
        self._most_steps = max(FORECASTS_AT_ONCE // (self.horizon * (len(channels) or 1)), 1)  # in an update

    def _time(self, ticks: Ticks, values: Floats, batch: Batch) -> list[tuple[Steps, Revision | None]]:
        if not (ticks.own_times and self._clocked):
            unknown = np.full(len(values), np.nan)
            dates = unknown if ticks.times.dtype.kind == "M" else None  # records with dates have one layout
            return [(Steps(ticks.positions, ticks.times, values, None, unknown, dates), None)]
        if self.clock is None or self.clock.dtype != ticks.times.dtype:
            self.clock = Clock(ticks.times, zone=self._zone)
        parts: list[tuple[Steps, Revision | None]] = []
        positions, times, remarks = ticks.positions, ticks.times, batch.remarks
        if (known := self.clock.overlap(times, batch.now)) is not None:
            remarks.fault(OVERLAP, ticks.key, int(known.sum()))
            positions, times, values = positions[~known], times[~known], values[~known]
        while len(times):
            gaps, spacing, seconds, scheduled, late, restepped, revision = astuple(self.clock.advance(times))
            if late:
                remarks.fault("tick older than the one before it, learnt as it came", ticks.key, late)
            if restepped:
                fate = f"; {_fate(revision.stride > 1)}" if revision and revision.stride != 1 else ""
                remarks.note("clock", f"Key {ticks.key!r}: {self.describe_clock()}{fate}.")
            steps, taken = Steps(positions, times, values, gaps, spacing, seconds, scheduled), len(spacing)
            if self.session and seconds is not None:  # it knows the times ahead better than the model does
                targets = self.session.targets(times[:taken], spacing, self.horizon)
                scheduled = None if scheduled is None else scheduled & ~self.session.divides(spacing)
                steps = replace(steps, scheduled=scheduled, targets=targets)
            if revision is None:
                return [*parts, (steps, None)]
            parts += [(steps.cut(0, taken - 1), None)] if taken > 1 else []
            parts.append((steps.cut(taken - 1, taken), revision))
            positions, times, values = positions[taken:], times[taken:], values[taken:]
        return parts

    def to_bytes(self) -> bytes:
        model = self.model
        if isinstance(model.last, Records):
            model.last = saved.encode_record(model.last)
        alerts, silence = model.alerts.save() if model.alerts else ([], None)
        return saved.encode(
            saved.SavedKey(
                *(saved.FORMAT, self.seq, self.channels, self.inputs, self.step, self.awake),
                model=model.learner.to_bytes(),
                learnt=(model.channels, model.inputs),
                unseen=model.unseen,
                spare=model.spare,
                clock=self.clock.save() if self.clock else None,
                bars=self.bars.save() if self.bars and self.channels else None,
                stages={name: stage.to_bytes() for name, stage in model.stages.items()} or UNSET,
                known=self.known.save() or UNSET,
                derived=self._deriver.save() if self._deriver else UNSET,
                last=model.last or UNSET,
                alerts=alerts or UNSET,
                silence=silence or UNSET,
            )
        )

    @classmethod
    def from_bytes(cls, key: str, plan: Plan, data: bytes, remarks: Remarks) -> Self:
        """The stored key, brought into line with the plan."""
        was = saved.decode(data)
        clock = Clock.restore(was.clock, plan.rule(key).settings.timezone) if was.clock else None
        bars = Bars.restore(was.bars, plan.beat or 0) if was.bars else None
        rule = _rule_for_history(plan, key, clock, bars)
        series = cls(key, rule, plan, was)
        series._name_columns(was.channels, was.inputs)
        series.seq = was.seq
        if series.model.learner.rebuilt:
            why = "its settings or the release changed"
            remarks.note("rebuilt", f"Key {key!r}: {why}; rebuilt from its stored window.")
        if was.channels and (resampled := series._carry_on(clock, bars)) is not None:
            before = "ticks" if was.step is None else f"steps of {was.step:.10g}"
            now = f"now {series.describe_clock()}, so {_fate(resampled)}"
            remarks.note("restepped", f"Key {key!r} learnt its history in {before}; {now}.")
        elif was.format == 1:
            series._date_history()
        if rule.bars and (planned := plan.rule(key).bars) and rule.bars.step != planned.step:
            steps = f"{rule.settings.horizon:,} steps of {duration_text(rule.bars.step)}"
            remarks.note("step", f"Key {key!r} has a horizon of {steps}, which suit its stored history.")
        if plan.columns is not None and key not in plan.joins.values():
            kept = [
                tuple(n for n in names if n.casefold() in plan.columns)
                for names in (was.channels, was.inputs)
            ]
            if kept[0]:
                series._arrange(kept[0], kept[1], remarks)
        return series

    def _date_history(self) -> None:
        """Count back the dates of a history that was stored with none, as far as a gap may have been cut."""
        timing, history = self.bars or self.clock, self.model.window()
        if timing and self.step and (times := timing.times_learnt(len(history.values))).dtype.kind == "M":
            seconds, missing = in_seconds(times), np.isnan(history.values).all(axis=1).cumsum()
            long_gaps = np.flatnonzero(missing[_LONG_GAP:] - missing[:-_LONG_GAP] == _LONG_GAP)
            seconds[: long_gaps[-1] + _LONG_GAP + 1 if len(long_gaps) else 0] = np.nan
            self.model.start_again([(0, history._replace(seconds=seconds))])

    def _carry_on(self, clock: Clock | None, old: Bars | None) -> bool | None:
        """Take up a stored clock or bars. If a step now means something else, says if history was kept."""
        new, model, names = self.bars, self.model, self.channels + self.inputs
        if new:
            new.arrange(names, self._plan.formulas(self.key, old.formulas if old else {}))
        elif not old:
            self.clock = clock if self._clocked else None
            return None
        if new and old and _meaning(new) == _meaning(old):
            old.follow(new.rule, self._zone)
            old.arrange(names, new.formulas)
            self.bars = old
            return None

        if (model.channels, model.inputs) != (self.channels, self.inputs):
            model.arrange(self.channels, self.inputs)
        history = model.window()
        parts: Iterable[tuple[int, History]] = []
        if old and not new:
            stride = round(old.interval / old.rule.step) or 1
            if abs(old.interval - stride * old.rule.step) < JITTER * old.interval:  # a bar had a tick at most
                times, values, _ = old.unwind(*_dated(history, old))
                values[:, old.changes] = np.nan
                begun = times <= old.newest
                times = times[begun] + (old.newest - times[begun][-1:])
                ticks = History(values[begun], in_seconds(times) if times.dtype.kind == "M" else None, None)
                parts = [(0, ticks.rows(np.arange(len(times))[::-stride][::-1]))]
                step = stride * old.rule.step / SECOND if old.rule.step % MONTH else None
                self.clock = Clock(old.newest, step, self._zone) if self._clocked else None
        elif new:
            parts = (
                (gap, History(part.values, part.seconds, part.held))
                for steps in _resampled(history, clock, old, new)
                for _, gap, part in steps.between_gaps()
            )
        model.start_again(parts, self.step or np.nan)
        return len(model.history()) > 0


def _meaning(bars: Bars) -> object:
    return bars.rule.step, bars.rule.session, bars.kinds


def _rule_for_history(plan: Plan, key: str, clock: Clock | None, bars: Bars | None) -> Rule:
    """Where the step is ours to choose, choose one in which the key's history can be used."""
    rule = chosen = plan.rule(key)
    if rule.bars and (span := rule.bars.span):
        if bars and bars.rule.span == span:
            chosen = rule.with_step(bars.rule.step, bars.rule.default)
        elif clock and clock.step and plan.spacing is None:
            chosen = rule.with_step(*choose_step(span, round(clock.step * SECOND)))
    return chosen if chosen.settings.horizon <= plan.horizon else rule


def _resampled(history: History, clock: Clock | None, old: Bars | None, new: Bars) -> Iterable[Steps]:
    """The history as `new` bars. That takes evenly spaced ticks, or bars that fit into the new ones."""
    step = new.rule.step
    if old and (step % old.rule.step == 0 or (step % MONTH == 0 and DAY % old.rule.step == 0)):
        times, values, published = old.unwind(*_dated(history, old))
        values[:, np.not_equal(old.kinds, new.kinds)] = np.nan  # a total is not a level
        return new.resample(times, values, old.rule.step, published)
    if clock and clock.step and (interval := round(clock.step * SECOND)) <= step:
        return new.resample(*_dated(history, clock), interval, None)
    return ()


def _dated(history: History, timing: Clock | Bars) -> tuple[Times, Floats]:
    """The steps that have dates, and their values. If none has, all are counted back from the latest."""
    if history.seconds is None or not (known := ~np.isnan(history.seconds)).any():
        return timing.times_learnt(len(history.values)), history.values
    return np.rint(history.seconds[known] * 1e6).astype("M8[us]").astype("M8[ns]"), history.values[known]


def _fate(kept: bool) -> str:
    return "its history is resampled" if kept else "it starts again, as its history cannot be resampled"


def _admit(channels: Names, inputs: Names, ticks: Ticks, free: int, remarks: Remarks) -> tuple[Names, Names]:
    """The key's channels and inputs from these ticks on. `free` new ones may join."""
    known = {*channels, *inputs}
    new = [name for name in ticks.channels + ticks.inputs if name not in known]
    fit = max(min(free, MAX_CHANNELS - len(known)), 0)
    if new[fit:]:
        limit = "raise --max-channels" if fit == free else f"a key has at most {MAX_CHANNELS:,} channels"
        remarks.fault(f"field left out: {limit}", (ticks.key, new[fit]), len(ticks.values))
    names, helpers = [*channels, *inputs, *new[:fit]], {*inputs, *ticks.inputs} - {*ticks.channels}
    if helpers.issuperset(names):  # something must be forecast
        helpers = set(inputs)
    return tuple(n for n in names if n not in helpers), tuple(n for n in names if n in helpers)


def _align(ticks: Ticks, names: Names) -> Floats:
    """The ticks' values in the columns `names`."""
    columns = {name: column for column, name in enumerate(names)}
    values = np.full((len(ticks.values), len(columns)), np.nan)
    for name, given in zip(ticks.channels + ticks.inputs, ticks.values.T, strict=True):
        if name in columns:
            values[:, columns[name]] = given
    return values


def _describe(channels: Names, inputs: Names) -> str:
    return f"channels {quoted(channels)}" + (f" and inputs {quoted(inputs)}" if inputs else "")


def note_columns(plan: Plan, key: str, first: Update, remarks: Remarks) -> None:
    """Name what the options make of a key's first step, and what it lacks, as that may be misspelt."""
    members, names = plan.members(key), first.channels + first.inputs
    if plan.selections:
        remarks.note("made", f"With derived columns, there are {_describe(first.channels, first.inputs)}.")
    operands = tuple(
        name for selection in plan.selections for made in selection.defined for name in made.operands
    )
    if silent := [m for m in members if not any(f"{name}.".startswith(f"{m}.") for name in names + operands)]:
        remarks.note("join", f"Join {key!r} has had no tick of {quoted(silent)} yet.")
        return
    rule = plan.rule(key)
    named = {"agg": rule.bars.aggregates if rule.bars else {}, "min": rule.floors, "max": rule.ceilings}
    for option, given in (named | {"missing": dict(rule.codes)}).items():
        known = names + operands if option == "missing" else names
        if unknown := [name for name in given if not any(name in spellings(each) for each in known)]:
            remarks.note(option, f"--{option} names {quoted(unknown)}, but key {key!r} has {quoted(names)}.")
