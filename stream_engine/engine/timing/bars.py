"""The bars of a fixed `--every`: aligned to the epoch, [start, end), and stamped at the end."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from ...numerics.arrays import Floats, Ints
from ..batch import Batch, Positions, Times
from ..durations import SECOND
from ..plan import AGGREGATES, FILLS, BarRule
from . import timeline
from .aggregates import (
    FIRST,
    GAP,
    HOLD,
    LENGTH,
    NEVER,
    POSITION,
    QUEUE,
    SEEN,
    SUM,
    Closed,
    new_closed,
    new_columns,
)
from .steps import Steps, restore_fields, save_fields

_FAULTS = (
    "tick after its bar had closed, added to the open one",
    "tick skipped: its bar had closed, and a newer tick had come",
    "tick skipped: dated far ahead of the ticks around it",
    "tick dated ahead of the ticks after it, added to the open bar",
    "clock set back; its bars carry on from the earlier time",
    "tick skipped: it has no time from 1824 to 2116, which bars need; see --time",
    "tick skipped: no newer than the history that its key learnt from a file",
)
_LAST_POSITION = 2**40  # of bars that no tick closed: after those of the batch's ticks


class Bars:
    """One key's open bar."""

    def __init__(self, rule: BarRule, beat: int) -> None:
        self.rule = rule
        self.source = 0  # that of the latest tick, whose `now` closes the bars
        self.due: int | None = None  # the `now` at which they next may
        self._dated = True
        self._state = timeline.new_bars(rule.step, rule.filled, rule.stale is None, beat)
        self._names: Sequence[str] = ()
        self._columns = new_columns(0)

    def save(self) -> dict[str, Any]:
        fields = {"state": save_fields(self._state), "columns": save_fields(self._columns)}
        return fields | {
            "names": self._names,
            "dated": self._dated,
            "source": self.source,
            "span": self.rule.span,
            "default": self.rule.default,
        }

    @classmethod
    def restore(cls, saved: dict[str, Any], beat: int) -> Self:
        """The bars as they were stored. `follow` gives them this run's settings."""
        bars = cls(BarRule(saved["state"]["step"][0], span=saved["span"], default=saved["default"]), beat)
        bars._names, bars._columns = saved["names"], new_columns(len(saved["names"]))
        restore_fields(bars._state, saved["state"], but=("grace", "patience"))
        restore_fields(bars._columns, saved["columns"])
        bars._dated, bars.source = saved["dated"], saved["source"]
        bars._note_due()
        return bars

    def follow(self, rule: BarRule) -> None:
        """Change to a rule with the same step."""
        self.rule, self._state["filled"], self._state["habitual"] = rule, rule.filled, rule.stale is None
        self.arrange(self._names)

    def arrange(self, names: Sequence[str]) -> None:
        """Set the columns. Those that were there keep their part of the open bar."""
        columns, had = new_columns(len(names)), {name: c for c, name in enumerate(self._names)}
        for c, name in enumerate(names):
            if name in had:
                columns[c] = self._columns[had[name]]
            aggregate = self.rule.aggregate(name)
            fill = self.rule.fill or ("zero" if aggregate == "sum" else "hold")
            if aggregate == "mean" and fill != "hold":  # a value that is not held has no duration
                aggregate = "tick-mean"
            columns["aggregate"][c], columns["fill"][c] = AGGREGATES.index(aggregate), FILLS.index(fill)
        self._names, self._columns = names, columns

    @property
    def sums(self) -> list[bool]:
        """Which columns are sums."""
        return [aggregate == SUM for aggregate in self._columns["aggregate"].tolist()]

    @property
    def interval(self) -> int:
        """The usual one between ticks, or 0 if that is unknown."""
        return int(np.median(self._state["intervals"]))

    @property
    def newest(self) -> Times:
        """The date of the latest tick, alone in an array."""
        return self._times(self._state["newest"].copy())

    def idle(self, now: int) -> bool:
        """Whether the wall clock has nothing to do yet, and has not stepped back."""
        return self.due is not None and self._state["now"].item() - timeline.SLACK <= now < self.due

    def advance(
        self, key: str, batch: Batch, rows: Steps | None, own_times: bool, most: int
    ) -> Iterator[Steps]:
        """Take a batch's ticks or, with no `rows`, its time and its end. Gives `most` bars at a time."""
        # The wall clock has its say after all of the batch's ticks, which may come in several parts.
        end = timeline.MORE
        if rows:
            times, values, self._dated = _nanoseconds(rows.times), rows.values, rows.times.dtype.kind == "M"
            if batch.source != self.source:  # two sources' batches are not in the order of their `now`
                self.source, self._state["now"] = batch.source, NEVER
            self._columns["source"][~np.isnan(values).all(axis=0)] = batch.source
        else:
            times, values = np.empty(0, np.int64), np.empty((0, len(self._names)))
            if batch.end:
                end = timeline.PAUSE if batch.resumable else timeline.END
        closed, faults = self._run(times, values, own_times, NEVER if batch.now is None else batch.now, end)
        for reason, count in zip(_FAULTS, faults.tolist(), strict=True):
            if count:
                batch.remarks.fault(reason, key, count)
        if closed.used[0]:
            yield from self._spell_out(closed, np.append(rows.positions if rows else 0, _LAST_POSITION), most)

    def relink(self, batch: Batch) -> None:
        """Take a batch's news that its source is down or up."""
        timeline.relink(self._state, self._columns, batch.source, not batch.down, batch.now or 0)
        self._note_due()

    def unwind(self, history: Floats) -> tuple[Times, Floats, int]:
        """Ticks that would make these bars again: those learnt, which are given, and then the open one.

        Also gives the time up to which bars have had records. The bars are of no use afterwards.
        """
        step, issued = self.rule.step, int(self._state["issued"][0])
        last = issued if issued != NEVER else int(self._state["open"][0]) - 1
        times, values = [(last - np.arange(len(history))[::-1]) * step], [history]
        nothing = np.empty(0, np.int64), np.empty((0, len(self._names)))
        self._state["waiting"] = 0
        closed, _ = self._run(*nothing, True, NEVER, timeline.END)
        if closed.used[0]:
            (bar,) = self._spell_out(closed, np.zeros(1, np.intp), 1)
            times, values = [*times, closed.runs[:1, FIRST] * step], [history, bar.values]
        return self._times(np.concatenate(times)), np.vstack(values), (last + 1) * step

    def resample(self, times: Times, values: Floats, interval: int, published: int | None) -> Iterator[Steps]:
        """Make a history of ticks `interval` apart into bars, of which the last may stay open.

        One that ends by the time `published` does not, as its stamp has had a record.
        """
        if not len(times):
            return
        self._dated, step = times.dtype.kind == "M", self.rule.step
        nanoseconds = _nanoseconds(times)
        first = -(-(int(nanoseconds[0]) - interval + 1) // step)  # the bar that is not short of its start
        taken = (nanoseconds // step >= min(first, nanoseconds[-1] // step)) & ~np.isnan(values).all(axis=1)
        if not taken.any():
            return
        over = published is not None and (nanoseconds[taken][-1] // step + 1) * step <= published
        end = timeline.PAUSE if over else timeline.MORE
        closed, _ = self._run(nanoseconds[taken], values[taken], False, NEVER, end)
        self._state["arrival"], self._state["arrival_interval"] = NEVER, 0
        if closed.used[0]:
            yield from self._spell_out(closed, np.zeros(len(times) + 1, np.intp), len(times))

    def _run(self, times: Ints, values: Floats, own_times: bool, now: int, end: int) -> tuple[Closed, Ints]:
        closed = new_closed(2 * (len(times) + QUEUE) + 3, values.shape[1])
        faults, values = np.zeros(len(_FAULTS), np.int64), np.require(values, np.float64, ["C", "W"])
        timeline.advance(self._state, self._columns, times, values, own_times, now, end, closed, faults)
        self._note_due()
        return closed, faults

    def _note_due(self) -> None:
        due = self._state["due"].item()
        self.due = None if due == NEVER else due

    def _times(self, nanoseconds: Ints) -> Times:
        return nanoseconds.view("datetime64[ns]") if self._dated else nanoseconds / SECOND

    def _spell_out(self, closed: Closed, positions: Positions, most: int) -> Iterator[Steps]:
        runs, step = closed.runs[: closed.used[0]], self.rule.step
        ends = runs[:, LENGTH].cumsum()
        for start in range(0, ends[-1], most):
            index = np.arange(start, min(start + most, ends[-1]))
            which = ends.searchsorted(index, "right")
            run, (first, fill, lasting, ticks) = runs[which], closed.values[which].swapaxes(0, 1)
            within = index - ends[which] + run[:, LENGTH]
            empty = (within[:, None] > 0) | (ticks == 0)
            values = np.where(empty, fill, first)
            values[within[:, None] >= lasting] = np.nan
            gaps, any_empty = run[:, GAP] * (within == 0), empty.any()
            yield Steps(
                positions[run[:, POSITION]],
                self._times((run[:, FIRST] + within + 1) * step),
                values,
                gaps if gaps.any() else None,
                np.full(len(index), step / SECOND),
                self._times(run[:, SEEN].copy()),
                empty.all(axis=1) if any_empty else None,
                empty & (self._columns["fill"] == HOLD) if any_empty else None,
            )


def _nanoseconds(times: Times) -> Ints:
    if times.dtype.kind == "M":
        return times.astype(np.int64)
    return np.where(np.abs(times) < timeline.LATEST / SECOND, np.rint(times * SECOND), NEVER).astype(np.int64)


class Timers:
    """Finds the keys whose bars are due, without looking at the others.

    A timer may ring early, never late: moving one back for every tick would cost more.
    """

    def __init__(self) -> None:
        self._set: dict[str, tuple[int, int]] = {}  # key: its source, and when
        self._heaps: dict[int, list[tuple[int, str]]] = defaultdict(list)
        self._now: dict[int, int] = {}  # by source

    def __len__(self) -> int:
        return len(self._set)

    def keys(self) -> list[str]:
        return list(self._set)

    def set(self, key: str, source: int, due: int | None) -> None:
        was = self._set.get(key)
        if due is None:
            self._set.pop(key, None)
        elif was is None or was[0] != source or due < was[1]:
            self._set[key] = source, due
            heapq.heappush(self._heaps[source], (due, key))

    def due(self, source: int, now: int) -> bool:
        """Whether any may ring."""
        heap = self._heaps[source]
        return bool(heap) and (heap[0][0] <= now or self._stepped_back(source, now))

    def _stepped_back(self, source: int, now: int) -> bool:
        return now < self._now.get(source, timeline.LATEST) - timeline.SLACK

    def ringing(self, source: int, now: int) -> list[str]:
        """These keys' timers are no longer set. All ring if the wall clock may have stepped back."""
        heap, keys = self._heaps[source], []
        stepped_back = self._stepped_back(source, now)
        self._now[source] = now
        while heap and (stepped_back or heap[0][0] <= now):
            due, key = heapq.heappop(heap)
            if self._set.get(key) == (source, due):
                del self._set[key]
                keys.append(key)
        return sorted(keys)
