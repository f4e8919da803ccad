"""The bars of a fixed `--every`: aligned to the epoch, [start, end), and stamped at the end."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...numerics.arrays import Floats, Ints
from ..batch import Batch, Positions, Times
from ..durations import SECOND
from ..plan import AGGREGATES, FILLS, BarRule
from . import dating
from .buckets import FIRST, GAP, LENGTH, NEVER, POSITION, Closed, new_closed, new_columns
from .fields import restore_fields, save_fields

_FAULTS = (
    "tick after its bar had closed, added to the open one",
    "tick skipped: its bar had closed, and a newer tick had come",
    "tick skipped: dated far ahead of the ticks around it",
    "tick dated ahead of its key's other channels, added to the open bar",
    "clock set back; its bars carry on from the earlier time",
    "tick skipped: it has no time from 1824 to 2116, which bars need; see --time",
)
_LAST_POSITION = 2**40  # of bars that no tick closed: after those of the batch's ticks


class Steps(NamedTuple):
    """Rows to learn, each of which makes one record."""

    positions: Positions
    times: Times
    values: Floats
    gaps: Ints | None  # the steps missing before each row, if any are
    spacing: Floats  # NaN while a tick is a step

    def cut(self, start: int, end: int) -> "Steps":
        return Steps._make(None if column is None else column[start:end] for column in self)


class Bars:
    """One key's open bar."""

    def __init__(self, rule: BarRule, beat: int) -> None:
        self.rule = rule
        self.source = 0  # that of the latest tick, whose `now` closes the bars
        self.due: int | None = None  # the `now` at which they next may
        self._dated = True
        self._state = dating.new_bars(rule.step, rule.filled, beat)
        self._names: Sequence[str] = ()
        self._columns = new_columns(0)

    def save(self) -> dict[str, Any]:
        fields = {"state": save_fields(self._state), "columns": save_fields(self._columns)}
        return fields | {
            "names": self._names,
            "dated": self._dated,
            "source": self.source,
            "span": self.rule.span,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self.arrange(saved["names"])
        restore_fields(self._state, saved["state"], but=("filled", "grace", "patience"))
        restore_fields(self._columns, saved["columns"], but=("aggregate", "fill"))
        self._dated, self.source = saved["dated"], saved["source"]
        self._note_due()

    def arrange(self, names: Sequence[str]) -> None:
        """Set the columns. Those that were there keep their part of the open bar."""
        columns, had = new_columns(len(names)), {name: c for c, name in enumerate(self._names)}
        for c, name in enumerate(names):
            if name in had:
                columns[c] = self._columns[had[name]]
            aggregate = self.rule.aggregate(name)
            columns["aggregate"][c] = AGGREGATES.index(aggregate)
            columns["fill"][c] = FILLS.index(self.rule.fill or ("zero" if aggregate == "sum" else "hold"))
        self._names, self._columns = names, columns

    def advance(
        self, key: str, batch: Batch, rows: Steps | None, own_times: bool, most: int
    ) -> Iterator[Steps]:
        """Take a batch's ticks or, with no `rows`, its time and its end. Gives `most` bars at a time."""
        times, values = np.empty(0, np.int64), np.empty((0, len(self._names)))
        if rows:
            times, values, self._dated = _nanoseconds(rows.times), rows.values, rows.times.dtype.kind == "M"
            self.source = batch.source
            self._columns["source"][~np.isnan(values).all(axis=0)] = batch.source
        closed, faults = new_closed(2 * len(times) + 3, values.shape[1]), np.zeros(len(_FAULTS), np.int64)
        # The wall clock has its say after all of the batch's ticks, which may come in several parts.
        now, end = NEVER if batch.now is None else batch.now, batch.end and not rows
        values = np.require(values, np.float64, ["C", "W"])
        dating.advance(self._state, self._columns, times, values, own_times, now, end, closed, faults)
        self._note_due()
        for reason, count in zip(_FAULTS, faults.tolist(), strict=True):
            if count:
                batch.remarks.fault(reason, key, count)
        if closed.used[0]:
            yield from self._spell_out(closed, np.append(rows.positions if rows else 0, _LAST_POSITION), most)

    def lose(self, source: int) -> None:
        dating.lose(self._state, self._columns, source)

    def _note_due(self) -> None:
        due = self._state["due"].item()
        self.due = None if due == NEVER else due

    def _spell_out(self, closed: Closed, positions: Positions, most: int) -> Iterator[Steps]:
        runs, step = closed.runs[: closed.used[0]], self.rule.step
        ends = np.cumsum(runs[:, LENGTH])
        for start in range(0, ends[-1], most):
            index = np.arange(start, min(start + most, ends[-1]))
            which = np.searchsorted(ends, index, "right")
            run, (first, fill, lasting) = runs[which], closed.values[which].swapaxes(0, 1)
            within = index - ends[which] + run[:, LENGTH]
            values = np.where(within[:, None] == 0, first, fill)
            values[within[:, None] >= lasting] = np.nan
            times, gaps = (run[:, FIRST] + within + 1) * step, run[:, GAP] * (within == 0)
            yield Steps(
                positions[run[:, POSITION]],
                times.view("datetime64[ns]") if self._dated else times / SECOND,
                values,
                gaps if gaps.any() else None,
                np.full(len(index), step / SECOND),
            )


def _nanoseconds(times: Times) -> Ints:
    if times.dtype.kind == "M":
        return times.astype(np.int64)
    return np.where(np.abs(times) < dating.LATEST / SECOND, np.rint(times * SECOND), NEVER).astype(np.int64)
