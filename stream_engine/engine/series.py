"""One key: its columns, its clock, and the forecaster that learns it."""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from ..models.explanation import Explanation
from ..models.settings import MAX_CHANNELS
from . import saved
from .batch import Remarks, Ticks
from .clock import Clock, Timing
from .plan import Plan, Rule
from .records import Records


class Steps(NamedTuple):
    """Ticks laid out in their key's columns and placed on its clock."""

    ticks: Ticks
    timing: Timing
    first_seq: int


class Series:
    awake = False

    def __init__(self, key: str, rule: Rule, model: bytes | None = None) -> None:
        self.key = key
        self.channels: tuple[str, ...] = ()
        self.inputs: tuple[str, ...] = ()
        self.clock: Clock | None = None
        self.seq = 0
        self._rule = rule
        self._level = rule.settings.level
        self._forecaster = rule.family(rule.settings, model)
        self._learnt_width: tuple[int, int] | None = None

    @classmethod
    def from_bytes(cls, key: str, plan: Plan, data: bytes, remarks: Remarks, *, stored: bool) -> Self:
        was = saved.decode(data)
        series = cls(key, plan.rule(key), was.model)
        series.channels, series.inputs, series.seq = was.channels, was.inputs, was.seq
        series._learnt_width = len(was.channels), len(was.inputs)
        series.clock = Clock.restore(was.clock) if was.clock else None
        if series._forecaster.rebuilt:
            remarks.note("rebuilt", f"Key {key!r}: its settings changed; rebuilt from its stored window.")
        return series

    def to_bytes(self) -> bytes:
        step, clock = (self.clock.step, self.clock.save()) if self.clock else (None, None)
        model = self._forecaster.to_bytes()
        return saved.encode(
            saved.SavedKey(saved.FORMAT, self.seq, self.channels, self.inputs, step, False, model, [], clock)
        )

    def explain(self) -> Explanation:
        return self._forecaster.explain(self.channels + self.inputs)

    @property
    def refits(self) -> int:
        return self._forecaster.refits

    @property
    def width(self) -> int:
        return len(self.channels) + len(self.inputs)

    def place(self, ticks: Ticks, room: int, remarks: Remarks) -> Steps:
        """Decide what each tick means for this key, without forecasting. `room` new fields may join."""
        if (ticks.channels, ticks.inputs) != (self.channels, self.inputs):
            self._admit(ticks, room, remarks)
            ticks = self._align(ticks)
        steps = Steps(ticks, self._time(ticks, remarks), self.seq + 1)
        self.seq += len(ticks.values)
        return steps

    def forecast(self, steps: Steps) -> list[Records]:
        """Learn what `place` gave, in the order it gave them. Touches no other key's state."""
        ticks, (gaps, spacing, _), first_seq = steps
        channels, inputs = width = len(ticks.channels), len(ticks.inputs)
        if (had := self._learnt_width) and had != width:
            self._forecaster.rearrange(
                [*range(had[0]), *[None] * (channels - had[0])],
                [*range(had[0], sum(had)), *[None] * (inputs - had[1])],
            )
        self._learnt_width = width

        records = []
        for start, end in pairwise([0, *(gaps[1:].nonzero()[0] + 1).tolist(), len(gaps)]):
            if gaps[start]:
                self._forecaster.skip(int(gaps[start]))
            observed, related = ticks.values[start:end, :channels], ticks.values[start:end, channels:]
            records.append(
                Records(
                    key=ticks.key,
                    positions=ticks.positions[start:end],
                    first_seq=first_seq + start,
                    times=ticks.times[start:end],
                    steps=spacing[start:end],
                    level=self._level,
                    channels=ticks.channels,
                    observed=observed,
                    forecast=self._forecaster.update_many(observed, related if inputs else None),
                )
            )
        return records

    def _align(self, ticks: Ticks) -> Ticks:
        columns = {name: column for column, name in enumerate(self.channels + self.inputs)}
        values = np.full((len(ticks.values), len(columns)), np.nan)
        for name, given in zip(ticks.channels + ticks.inputs, ticks.values.T, strict=True):
            if name in columns:
                values[:, columns[name]] = given
        return replace(ticks, values=values, channels=self.channels, inputs=self.inputs)

    def _admit(self, ticks: Ticks, room: int, remarks: Remarks) -> None:
        known = {*self.channels, *self.inputs}
        new = [name for name in ticks.channels + ticks.inputs if name not in known]
        fit = min(room, MAX_CHANNELS - self.width)
        self.channels += tuple(name for name in new[:fit] if name not in ticks.inputs)
        self.inputs += tuple(name for name in new[:fit] if name in ticks.inputs)
        if new[fit:]:
            limit = "raise --max-channels" if fit == room else f"a key has at most {MAX_CHANNELS:,} channels"
            remarks.fault(f"field left out: {limit}", (ticks.key, new[fit]), len(ticks.values))

    def _time(self, ticks: Ticks, remarks: Remarks) -> Timing:
        count = len(ticks.times)
        if not (ticks.own_times and self._rule.clocked):
            return Timing(np.zeros(count, np.int64), np.full(count, np.nan), 0)
        if self.clock is None or self.clock.dtype != ticks.times.dtype:
            self.clock = Clock(ticks.times)
        before = self.clock.step
        timing = self.clock.advance(ticks.times)
        if timing.late:
            remarks.fault("tick older than the one before it, learnt as it came", ticks.key, timing.late)
        if self.clock.step != before:
            remarks.note("clock", f"Key {ticks.key!r}: {self.describe_clock()}.")
        return timing

    def describe_clock(self) -> str:
        if self.clock is None or self.clock.step is None:
            return "each tick is one step"
        unit = " s" if self.clock.dtype.kind == "M" else ""
        return f"ticks are {self.clock.step:.10g}{unit} apart, and dropouts count as missing steps"
