"""The bars of a fixed `--every`: [start, end), and stamped at the end."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Self

import numpy as np
from msgspec.structs import astuple

from ...models.times import offsets_of
from ...numerics.arrays import Flags, Floats, Ints
from ..batch import NO_TIME, Batch, Positions, Times
from ..derived import term_name
from ..durations import DAY, MONTH, SECOND
from ..expressions import Formula, Tree, evaluate
from ..plan import AGGREGATES, FILLS, BarRule
from . import edges, timeline
from .aggregates import (
    CLOSES,
    FIRST,
    GAP,
    HOLD,
    INCREASE,
    LENGTH,
    NEVER,
    POSITION,
    QUEUE,
    SEEN,
    SUM,
    VARIANCE,
    WEEKEND,
    Closed,
    new_closed,
    new_columns,
)
from .edges import in_nanoseconds
from .sessions import Session
from .steps import OVERLAP, Steps, restore_fields, save_fields

_FAULTS = (
    "tick after its bar had closed, added to the open one",
    "tick skipped: its bar had closed, and a newer tick had come",
    "tick skipped: dated far ahead of the ticks around it",
    "tick dated ahead of the ticks after it, added to the open bar",
    "clock set back; its bars carry on from the earlier time",
    "tick skipped: it has no time from 1824 to 2116, which bars need; see --time",
    OVERLAP,
    "tick skipped: it was sent again",
)
_AGGREGATES = (*AGGREGATES, "first", "realised-variance")  # in the order of their numbers
_TOTALS = (SUM, INCREASE, VARIANCE)
_SETTINGS = ("grace", "patience", "origin", "uneven", "dated", "per_day", "opens", "hours")
_TAILS, _NEARLY = 8, 0.02  # bars that show when ticks usually stop; a share of one that is no loss
_LAST_POSITION = 2**40  # of bars that no tick closed: after those of the batch's ticks


class Bars:
    """One key's open bar."""

    def __init__(self, rule: BarRule, beat: int, zone: str | None) -> None:
        self.rule = rule
        self.source = 0  # that of the latest tick, whose `now` closes the bars
        self.due: int | None = None  # the `now` at which they next may
        self._state = timeline.new_bars(rule.step, rule.filled, rule.stale is None, beat)
        self.formulas: Mapping[str, Formula] = {}  # by column
        self.terms: Sequence[str] = ()  # their columns, which follow the key's own
        self._names: Sequence[str] = ()  # of all
        self._columns = new_columns(0)
        self._tails: list[int] = []  # from the last tick to the end, in the latest bars with totals
        self._align(zone, dated=True)

    def _align(self, zone: str | None, *, dated: bool) -> None:
        session = self.rule.session
        self._zone, self._dated = session.zone if session else zone, dated
        self._offsets = offsets_of(self._zone if dated else None)
        self._origin, self._uneven = edges.alignment(self.rule.step, self._offsets)
        if session:
            self._state["opens"], self._state["hours"] = session.opens, session.length
            self._state["per_day"], self._uneven = session.bars(self.rule.step), True
        self._state["origin"], self._state["uneven"], self._state["dated"] = self._origin, self._uneven, dated

    def save(self) -> dict[str, Any]:
        fields = {"state": save_fields(self._state), "columns": save_fields(self._columns)}
        return fields | {
            "names": self._names,
            "formulas": self.formulas,
            "dated": self._dated,
            "zone": self._zone,
            "source": self.source,
            "tails": self._tails,
            "span": self.rule.span,
            "default": self.rule.default,
            "session": self.rule.session and astuple(self.rule.session),
        }

    @classmethod
    def restore(cls, saved: dict[str, Any], beat: int) -> Self:
        """The bars as they were stored. `follow` gives them this run's settings."""
        step, session = saved["state"]["step"][0], saved["session"] and Session(*saved["session"])
        rule = BarRule(step, span=saved["span"], default=saved["default"], session=session)
        bars = cls(rule, beat, None)
        bars._names, bars._columns = saved["names"], new_columns(len(saved["names"]))
        bars.formulas = {name: Formula(*_as_tuples(parts)) for name, parts in saved["formulas"].items()}
        bars.terms = [*_terms(bars.formulas)]
        restore_fields(bars._state, saved["state"], but=_SETTINGS)
        restore_fields(bars._columns, saved["columns"])
        bars._align(saved["zone"], dated=saved["dated"])
        bars.source, bars._tails = saved["source"], saved.get("tails", [])
        bars._note_due()
        return bars

    def follow(self, rule: BarRule, zone: str | None) -> None:
        """Change to a rule of that step and session. In a new zone, the open bar ends at the nearest edge."""
        self._align(zone, dated=self._dated)
        self.rule, self._state["filled"], self._state["habitual"] = rule, rule.filled, rule.stale is None
        self.arrange(self._names[: self._width], self.formulas)

    def arrange(self, names: Sequence[str], formulas: Mapping[str, Formula]) -> None:
        """Set the columns. Those that were there, and are made as before, keep their part of the open bar."""
        formulas = {name: formulas[name] for name in names if name in formulas}
        terms, had = _terms(formulas), {name: c for c, name in enumerate(self._names)}
        aggregates = terms | {name: formula.aggregates[0] for name, formula in formulas.items()}
        columns = new_columns(len(names := (*names, *terms)))
        for c, name in enumerate(names):
            own = name.partition("\0")[0]
            if name in had and formulas.get(own) == self.formulas.get(own):
                columns[c] = self._columns[had[name]]
            aggregate = aggregates.get(name) or self.rule.aggregate(name)
            fill = self.rule.fill or ("zero" if _AGGREGATES.index(aggregate) in _TOTALS else "hold")
            if aggregate == "mean" and fill != "hold":  # a value that is not held has no duration
                aggregate = "tick-mean"
            columns["aggregate"][c], columns["fill"][c] = _AGGREGATES.index(aggregate), FILLS.index(fill)
        self._names, self._columns, self.formulas, self.terms = names, columns, formulas, [*terms]

    @property
    def _width(self) -> int:
        return len(self._names) - len(self.terms)

    @property
    def kinds(self) -> list[int]:
        """For each column, the kind of total that it is, or 0 for a level."""
        return [aggregate * (aggregate in _TOTALS) for aggregate in self._columns["aggregate"].tolist()][
            : self._width
        ]

    @property
    def changes(self) -> list[bool]:
        """Which columns are made of the changes between ticks, and so are like no tick."""
        return [kind not in (0, SUM) for kind in self.kinds]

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
        self, key: str, batch: Batch, rows: Steps | None, own_times: bool, most: int, horizon: int
    ) -> Iterator[Steps]:
        """Take a batch's ticks or, with no `rows`, its time and its end. Gives `most` bars at a time."""
        # The wall clock has its say after all of the batch's ticks, which may come in several parts.
        end = timeline.MORE
        if rows:
            times, values = in_nanoseconds(rows.times), rows.values
            if self._dated != (rows.times.dtype.kind == "M"):
                self._align(self._zone, dated=not self._dated)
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
            positions = np.append(rows.positions if rows else 0, _LAST_POSITION)
            unfinished = self._unfinished(closed, end == timeline.END) if any(self.kinds) else NEVER
            if unfinished != NEVER:
                batch.remarks.note(
                    "unfinished", f"Key {key!r} ends in mid-bar, so its last total is not learnt."
                )
            yield from self._spell_out(closed, positions, most, horizon, unfinished)

    def _unfinished(self, closed: Closed, ended: bool) -> int:
        """The bar in which the source has ended, if its ticks stop clearly earlier than others' did."""
        runs = closed.runs[: closed.used[0]][-_TAILS - 1 :]
        *tails, last = self._tails + (self._ends(runs[:, FIRST]) - runs[:, SEEN]).tolist()
        self._tails, tails = [*tails, last][-_TAILS:], tails[-_TAILS:]
        ended &= runs[-1, SEEN] == self._state["newest"][0]
        if ended and tails and last > 2 * max(tails) - np.median(tails) + _NEARLY * self.rule.step:
            return int(runs[-1, FIRST])
        return NEVER

    def relink(self, batch: Batch) -> None:
        """Take a batch's news that its source is down or up."""
        timeline.relink(self._state, self._columns, batch.source, not batch.down, batch.now or 0)
        self._note_due()

    def _targets(self, bars: Ints, stamps: Ints, weekends: Ints, horizon: int) -> Times | None:
        """As in `Records.target_times`."""
        if not (horizon and self._dated and (self._uneven or weekends.any())):
            return None
        ahead, weekends = np.arange(1, horizon + 1), weekends[:, None]
        days_off = 2 * (((bars[:, None] - weekends - 2) % 7 + ahead) // 5) * (weekends > 0)
        ends = self._stamps(bars[:, None] + ahead + days_off, weekends)
        even = (np.diff(ends, prepend=stamps[:, None]) == self.rule.step).all(axis=1)
        ends[even[:, None] | (ends >= edges.LATEST)] = NO_TIME
        return None if even.all() else self._times(ends)

    def times_learnt(self, count: int) -> Times:
        """The stamps of the latest bars, oldest first, if none was left out."""
        return self._times(self._ends(self._last_issued - np.arange(count)[::-1]))

    @property
    def _last_issued(self) -> int:
        issued = int(self._state["issued"][0])
        return issued if issued != NEVER else int(self._state["open"][0]) - 1

    def unwind(self, stamps: Times, history: Floats) -> tuple[Times, Floats, int]:
        """Ticks that would make these bars again: those learnt, which are given, and then the open one.

        Also gives the time up to which bars have had records. The bars are of no use afterwards.
        """
        published = int(self._ends(np.array([self._last_issued]))[0])
        inside = 1000 if self.rule.session else self.rule.step // 2  # a session's last bar may be short
        bars, values = [self._bars_of(in_nanoseconds(stamps) - inside)], [history]
        nothing = np.empty(0, np.int64), np.empty((0, len(self._names)))
        self._state["waiting"] = 0
        closed, _ = self._run(*nothing, True, NEVER, timeline.END)
        if closed.used[0]:
            (bar,) = self._spell_out(closed, np.zeros(1, np.intp), 1)
            bars, values = [*bars, closed.runs[:1, FIRST]], [history, bar.values]
        return self._times(self._starts(np.concatenate(bars))), np.vstack(values), published

    def resample(self, times: Times, values: Floats, interval: int, published: int | None) -> Iterator[Steps]:
        """Make a history of ticks `interval` apart into bars, of which the last may stay open.

        One that ends by the time `published` does not, as its stamp has had a record. That time is given
        if the ticks were bars, whose totals are then added up.
        """
        if not len(times):
            return
        self._align(self._zone, dated=times.dtype.kind == "M")
        nanoseconds = in_nanoseconds(times)
        values = np.pad(values, ((0, 0), (0, len(self.terms))), constant_values=np.nan)
        for name, formula in self.formulas.items():  # only bars of one plain aggregate make longer ones
            if published is None or formula.tree[0] != "term":
                values[:, self._names.index(name)] = np.nan
        bars = self._bars_of(nanoseconds)
        starts = self._starts(bars)
        whole = (starts > nanoseconds[0] - interval) | (bars == bars[-1])  # not short of its start
        taken = whole & (starts <= nanoseconds) & ~np.isnan(values).all(axis=1)  # and in the session
        if not taken.any():
            return
        over = published is not None and self._ends(bars[taken][-1:])[0] <= published
        end = timeline.PAUSE if over else timeline.MORE
        aggregates = self._columns["aggregate"].copy()
        if published is not None:
            self._columns["aggregate"][np.flatnonzero(self.changes)] = SUM
        closed, _ = self._run(nanoseconds[taken], values[taken], False, NEVER, end)
        self._columns["aggregate"] = aggregates
        self._state["arrival"], self._state["arrival_interval"] = NEVER, 0
        if closed.used[0]:
            yield from self._spell_out(closed, np.zeros(len(times) + 1, np.intp), len(times))

    def _run(self, times: Ints, values: Floats, own_times: bool, now: int, end: int) -> tuple[Closed, Ints]:
        closed = new_closed(2 * (len(times) + QUEUE) + 3, values.shape[1])
        faults, values = np.zeros(len(_FAULTS), np.int64), np.require(values, np.float64, ["C", "W"])
        timeline.advance(
            self._state, self._offsets, self._columns, times, values, own_times, now, end, closed, faults
        )
        self._note_due()
        return closed, faults

    def _starts(self, bars: Ints) -> Ints:
        return self._converted(bars, edges.STARTS) if self._uneven else bars * self.rule.step + self._origin

    def _ends(self, bars: Ints) -> Ints:
        return self._converted(bars, edges.ENDS) if self._uneven else self._starts(bars + 1)

    def _stamps(self, bars: Ints, weekends: Ints) -> Ints:
        """A trading day is stamped at its last second, or Friday's close would be dated Saturday."""
        ends = self._ends(bars)
        return ends - SECOND * (weekends > 0) if self.rule.step == DAY else ends

    def _bars_of(self, times: Ints) -> Ints:
        return self._converted(times, edges.BARS)

    def _converted(self, numbers: Ints, into: int) -> Ints:
        numbers = numbers.copy()
        edges.convert(self._state, self._offsets, numbers.reshape(-1), into)
        return numbers

    def _note_due(self) -> None:
        due = self._state["due"].item()
        self.due = None if due == NEVER else due

    def _times(self, nanoseconds: Ints) -> Times:
        return nanoseconds.view("datetime64[ns]") if self._dated else nanoseconds / SECOND

    def _worked_out(self, values: Floats) -> Floats:
        terms = iter(np.ascontiguousarray(values[:, self._width :].T))
        for name, (aggregates, tree) in self.formulas.items():
            column = values[:, self._names.index(name)]
            column[:] = evaluate(tree, dict(enumerate([column.copy(), *islice(terms, len(aggregates) - 1)])))
        return values[:, : self._width].copy()

    def _guessed(self, values: Floats) -> Flags:
        """Where an empty bar's value would be a guess: one that is held, or a share of a meter's gap."""
        columns = self._columns
        return np.asarray((columns["fill"] == HOLD) | ((columns["aggregate"] == INCREASE) & (values > 0)))

    def _spell_out(
        self, closed: Closed, positions: Positions, most: int, horizon: int = 0, unfinished: int = NEVER
    ) -> Iterator[Steps]:
        runs, step = closed.runs[: closed.used[0]], self.rule.step
        ends = runs[:, LENGTH].cumsum()
        for start in range(0, ends[-1], most):
            index = np.arange(start, min(start + most, ends[-1]))
            which = ends.searchsorted(index, "right")
            run, (first, fill, lasting, ticks) = runs[which], closed.values[which].swapaxes(0, 1)
            within = index - ends[which] + run[:, LENGTH]
            empty = (within[:, None] > 0) | (ticks == 0)
            values = np.where(within[:, None] > 0, fill, first)
            values[within[:, None] >= lasting] = np.nan
            gaps, any_empty = run[:, GAP] * (within == 0), empty.any()
            bars, weekends = run[:, FIRST] + within, run[:, WEEKEND]
            stamps, held = self._stamps(bars, weekends), empty & self._guessed(values) if any_empty else None
            if self.formulas:
                values, held = self._worked_out(values), None if held is None else held[:, : self._width]
            yield Steps(
                positions[run[:, POSITION]],
                self._times(stamps),
                values,
                gaps if gaps.any() else None,
                np.full(len(index), step / SECOND if step % MONTH else np.nan),
                stamps / SECOND if self._dated else None,
                run[:, CLOSES] > 0 if run[:, CLOSES].any() else None,
                self._times(run[:, SEEN].copy()),
                empty.all(axis=1) if any_empty else None,
                held,
                self._targets(bars, stamps, weekends, horizon),
                (bars == unfinished)[:, None] & np.array(self.kinds, bool)
                if unfinished == bars[-1]
                else None,
            )


def _terms(formulas: Mapping[str, Formula]) -> dict[str, str]:
    """The aggregate of each term that has a column to itself."""
    return {
        term_name(name, index): aggregate
        for name, formula in formulas.items()
        for index, aggregate in enumerate(formula.aggregates[1:], 1)
    }


def _as_tuples(stored: list[Any]) -> Tree:
    return tuple(_as_tuples(part) if type(part) is list else part for part in stored)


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
        return now < self._now.get(source, edges.LATEST) - timeline.SLACK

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
