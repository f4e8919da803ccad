"""One key: its columns and its clock, which turn ticks into the steps that its student learns."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from ...numerics.arrays import Floats, Ints
from ..batch import Batch, Remarks, Ticks
from ..durations import SECOND, duration_text
from ..plan import Plan, Rule
from ..timing.bars import Bars, Steps
from ..timing.clock import Clock
from . import columns, saved
from .columns import Names
from .student import Student

FORECASTS_AT_ONCE = 1_000_000  # steps x channels x horizon; one tick can close any number of bars


class Lesson(NamedTuple):
    """The arguments of `Student.learn`."""

    steps: Steps
    channels: Names
    inputs: Names
    first_seq: int


class Series:
    def __init__(self, key: str, rule: Rule, beat: int | None, model: bytes | None = None) -> None:
        self.key = key
        self.channels: Names = ()
        self.inputs: Names = ()
        self.seq = 0
        self.horizon = rule.settings.horizon
        self.clock: Clock | None = None
        self.bars = Bars(rule.bars, beat or 0) if rule.bars else None
        self.student = Student(key, rule, model)
        self._clocked = rule.clocked

    @property
    def width(self) -> int:
        return len(self.channels) + len(self.inputs)

    @property
    def awake(self) -> bool:
        """Whether the wall clock will close a bar."""
        return self.bars is not None and self.bars.due is not None

    @property
    def step(self) -> float | None:
        return self.bars.rule.step / SECOND if self.bars else self.clock.step if self.clock else None

    def place(self, ticks: Ticks, batch: Batch, room: int) -> Iterator[Lesson]:
        """Decide what each tick means for this key, without forecasting. `room` new fields may join."""
        values = ticks.values
        if ticks.channels != self.channels or ticks.inputs != self.inputs:
            self._arrange(
                *columns.admit(self.channels, self.inputs, ticks, room, batch.remarks), batch.remarks
            )
            values = columns.align(ticks, self.channels + self.inputs)
        if self.bars:
            yield from self.close_bars(
                batch, Steps(ticks.positions, ticks.times, values, None, values), ticks.own_times
            )
        else:
            gaps, spacing = self._time(ticks, batch.remarks)
            steps = Steps(ticks.positions, ticks.times, values, gaps, spacing)
            if len(values) <= (most := self._most_steps):
                yield self._lesson(steps)
                return
            for start in range(0, len(values), most):  # many narrow ticks of a wide key
                yield self._lesson(steps.cut(start, start + most))

    @property
    def _most_steps(self) -> int:
        return max(FORECASTS_AT_ONCE // (self.horizon * len(self.channels)), 1)

    def close_bars(self, batch: Batch, rows: Steps | None = None, own_times: bool = True) -> Iterator[Lesson]:
        if self.bars:
            yield from map(
                self._lesson, self.bars.advance(self.key, batch, rows, own_times, self._most_steps)
            )

    def describe_clock(self) -> str:
        if self.bars:
            return f"bars of {duration_text(self.bars.rule.step)}"
        if self.clock is None or self.clock.step is None:
            return "each tick is one step"
        unit = " s" if self.clock.dtype.kind == "M" else ""
        return f"ticks are {self.clock.step:.10g}{unit} apart, and dropouts count as missing steps"

    def _lesson(self, steps: Steps) -> Lesson:
        self.seq += len(steps.values)
        return Lesson(steps, self.channels, self.inputs, self.seq + 1 - len(steps.values))

    def _arrange(self, channels: Names, inputs: Names, remarks: Remarks) -> None:
        if (channels, inputs) == (self.channels, self.inputs):
            return
        if self.seq > 1:
            was, now = columns.describe(self.channels, self.inputs), columns.describe(channels, inputs)
            remarks.note(
                "channels", f"Key {self.key!r} had {was}, and now has {now}; rebuilt from its stored window."
            )
        self.channels, self.inputs = channels, inputs
        if self.bars:
            self.bars.arrange(channels + inputs)

    def _time(self, ticks: Ticks, remarks: Remarks) -> tuple[Ints | None, Floats]:
        if not (ticks.own_times and self._clocked):
            return None, np.full(len(ticks.times), np.nan)
        if self.clock is None or self.clock.dtype != ticks.times.dtype:
            self.clock = Clock(ticks.times)
        timing = self.clock.advance(ticks.times)
        if timing.late:
            remarks.fault("tick older than the one before it, learnt as it came", ticks.key, timing.late)
        if timing.restepped:
            remarks.note("clock", f"Key {ticks.key!r}: {self.describe_clock()}.")
        return timing.gaps, timing.steps

    def to_bytes(self) -> bytes:
        student = self.student
        return saved.encode(
            saved.SavedKey(
                *(saved.FORMAT, self.seq, self.channels, self.inputs, self.step, self.awake),
                model=student.learner.to_bytes(),
                learnt=(student.channels, student.inputs),
                unseen=student.unseen,
                spare=student.spare,
                clock=self.clock.save() if self.clock else None,
                bars=self.bars.save() if self.bars else None,
            )
        )

    @classmethod
    def from_bytes(cls, key: str, plan: Plan, data: bytes, remarks: Remarks) -> Self:
        """The stored key, brought into line with the plan."""
        was, rule = saved.decode(data), plan.rule(key)
        step = was.bars["state"]["step"][0] if was.bars else None
        span = rule.bars.span if rule.bars and was.bars and rule.bars.span == was.bars["span"] else None
        if rule.bars and span and step and (horizon := -(-span // step)) <= plan.horizon:
            # The step was chosen for this horizon, perhaps from a file's ticks, and the history is in it.
            settings = replace(rule.settings, horizon=horizon)
            rule = replace(rule, settings=settings, bars=replace(rule.bars, step=step))
        series = cls(key, rule, plan.beat, was.model)
        series.channels, series.inputs, series.seq = was.channels, was.inputs, was.seq
        (series.student.channels, series.student.inputs), series.student.unseen = was.learnt, was.unseen
        series.student.spare = was.spare
        series.clock = Clock.restore(was.clock) if was.clock and rule.clocked and not rule.bars else None
        if series.bars and was.bars and step == series.bars.rule.step:
            series.bars.restore(was.bars)
        elif series.bars:
            series.bars.arrange(was.channels + was.inputs)

        if series.student.learner.rebuilt:
            remarks.note("rebuilt", f"Key {key!r}: its settings changed; rebuilt from its stored window.")
        if series.step != was.step:
            before = "ticks" if was.step is None else f"steps of {was.step:.10g}"
            remarks.note(
                "restepped", f"Key {key!r} learnt its history in {before}; now {series.describe_clock()}."
            )
        if plan.columns is not None and key not in plan.joins.values():
            kept = [
                tuple(n for n in names if n.casefold() in plan.columns)
                for names in (was.channels, was.inputs)
            ]
            if kept[0]:
                series._arrange(kept[0], kept[1], remarks)
        return series
