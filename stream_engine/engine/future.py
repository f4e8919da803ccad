"""`--future`: inputs whose values are known ahead, such as a weather forecast.

A row with such an input and no value to forecast is no tick. It goes into its key's `Table` of that input,
which fills the input in where a step lacks it, and gives the forecaster the steps to come. A key that has
nothing but such rows is a *lender*: keys with no table of their own use its tables.

In a file, an empty row may be a gap or the future, and only what follows can tell. So each key's latest tick
is held back, with the empty rows after it, until its next tick comes or the file ends.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise, takewhile
from operator import eq
from typing import Any

import numpy as np
from msgspec.structs import replace

from ..models.settings import LARGEST
from ..numerics.arrays import Flags, Floats
from .batch import Batch, Names, Remarks, Ticks, cut, empty_rows, in_seconds
from .durations import SECOND
from .keys.cache import KeyCache
from .keys.known import MOST_TIMES, Table
from .keys.model import Update
from .keys.series import Series
from .plan import BarRule, spellings
from .records import Records

_MOST_LENDERS = 1000
_EARLIER = 2**32  # takes a position to before those of any batch
_TOO_MANY = f"row skipped: over {MOST_TIMES:,} in a row have no value to forecast"
_OF_VALUES: dict[str, Callable[[Floats], Any]] = {"sum": np.sum, "min": np.min, "max": np.max}

Part = tuple[Ticks, bool]  # and whether its rows are for the tables


class FutureInputs:
    """Takes the inputs' future out of the ticks, and gives it to the steps that they make."""

    def __init__(self, columns: Iterable[str], keys: KeyCache) -> None:
        self._columns = tuple(dict.fromkeys(name.casefold() for name in columns))
        self._keys = keys
        self._lenders: dict[str, Names] = {}  # with the names of their tables
        self._undated: dict[str, Floats] = {}  # the last rows of a file with no times, for the tick in hand

    def _column(self, name: str) -> str | None:
        """The one of `--future` that means this input."""
        return next((spelling for spelling in spellings(name) if spelling in self._columns), None)

    def enlist(self, series: Series) -> None:
        if not series.lends:
            self._lenders.pop(series.key, None)
        elif series.key in self._lenders or len(self._lenders) < _MOST_LENDERS:
            self._lenders[series.key] = tuple(series.known.tables)

    def sift(self, given: Iterable[Ticks], batch: Batch, unfinished: set[str]) -> Iterator[Ticks]:
        """The rows that are ticks, each once the tables are as they were when it came.

        `unfinished` has the keys whose rows wait for the end of the batch's source.
        """
        remarks, holding = batch.remarks, set()
        for ticks in _in_turn(list(given)):
            series, key = self._keys.take(ticks.key, remarks), ticks.key
            if not series:
                dated = any(map(self._column, ticks.inputs)) and not np.isnan(ticks.times).all()
                if not (ticks.channels or dated) or self._keys.refusal(key):
                    yield ticks  # to be refused
                    continue
                series = self._keys.add(key)
            if batch.from_file and (ticks.channels or series.channels or series.known.held):
                holding.add(key)
                yield from self._enter(key, _release(series, ticks, remarks), remarks)
            else:
                yield from self._finish(series, remarks)
                ahead = empty_rows(ticks) & ~np.isnan(ticks.times) & self._tells(ticks)
                yield from self._enter(key, _runs(ticks, ahead), remarks)
        unfinished |= holding
        for key in sorted(unfinished if batch.end else holding):
            if series := self._keys.take(key, remarks):
                if batch.end:
                    yield from self._finish(series, remarks)
                else:
                    series.known.held = [
                        replace(t, positions=t.positions - _EARLIER) for t in series.known.held
                    ]

    def _tells(self, ticks: Ticks) -> Flags:
        columns = [c for c, name in enumerate(ticks.inputs, len(ticks.channels)) if self._column(name)]
        return np.asarray(~np.isnan(ticks.values[:, columns]).all(axis=1))

    def _finish(self, series: Series, remarks: Remarks) -> Iterator[Ticks]:
        """No tick follows the rows that are held, so they are the future of the one before them."""
        held, series.known.held = series.known.held, []
        parts = [part for ticks in held for part in _runs(ticks, empty_rows(ticks))]
        if parts and not parts[0][1] and np.isnan(parts[0][0].times[0]):
            names = {name for ticks in held for name in ticks.inputs if self._column(name)}
            self._undated = {name: np.concatenate([_input(t, name) for t in held])[1:] for name in names}
        yield from self._enter(series.key, sorted(parts, key=lambda part: not part[1]), remarks)
        self._undated = {}

    def _enter(self, key: str, parts: Iterable[Part], remarks: Remarks) -> Iterator[Ticks]:
        for ticks, ahead in parts:
            series = self._keys.take(key, remarks)  # anew, as it may have left memory at a `yield`
            assert series is not None
            if ahead:
                for name in filter(self._column, ticks.inputs):
                    times, values = in_seconds(ticks.times), _input(ticks, name)
                    if (usable := (np.abs(values) <= LARGEST) & np.isfinite(times)).any():
                        series.known.add(name, times[usable], values[usable])
                self.enlist(series)
                continue
            if ticks.channels:
                self._lenders.pop(key, None)
            own = (*series.inputs, *ticks.inputs)
            taken = {*own, *series.channels, *ticks.channels}
            if new := [name for name in self._tables(series, own, remarks) if name not in taken]:
                values = np.pad(ticks.values, ((0, 0), (0, len(new))), constant_values=np.nan)
                ticks = replace(ticks, values=values, inputs=(*ticks.inputs, *new))
            yield ticks

    def _tables(self, series: Series, inputs: Names, remarks: Remarks) -> dict[str, Table]:
        """By input. Of several lenders, that whose key starts most like this one: a/weather for a/load."""
        tables, path = dict(series.known.tables), series.key.split("/")
        own = set(map(self._column, tables))
        for column in self._columns if self._lenders else ():
            offers = [
                (-sum(takewhile(bool, map(eq, key.split("/"), path))), key, name)
                for key, names in self._lenders.items()
                for name in names
                if column not in own and self._column(name) == column
            ]
            if offers:
                _, key, name = min(offers)
                if lender := self._keys.resident.get(key) or self._keys.take(key, remarks):
                    takers = [each for each in inputs if self._column(each) == column] or [name]
                    tables |= dict.fromkeys(takers, lender.known.tables[name])
        return tables

    def inform(self, series: Series, updates: Iterable[Update], batch: Batch) -> Iterator[Update]:
        """The steps with their inputs filled in. One that has a known future becomes an update by itself."""
        for update in updates:
            found = self._tables(series, update.inputs, batch.remarks)
            tables = {name: found[name] for name in update.inputs if name in found}
            if update.first_seq == 1 and not any(map(self._column, update.inputs)):
                batch.remarks.note(
                    "future",
                    f"Key {series.key!r} has no --future column yet. It can take one from a key that has "
                    "nothing to forecast: see --value and --ignore.",
                )
            if self._undated:
                yield replace(update, foresee=partial(foresee_rows, update.inputs, self._undated))
            elif tables:
                yield from _informed(update, tables, series.bars.rule if series.bars else None, batch)
            else:
                yield update


def _in_turn(given: list[Ticks]) -> list[Ticks]:
    """Cut and ordered so that no row changes places with one that may be a lender's."""
    if all(ticks.channels for ticks in given):
        return given
    positions = np.concatenate([ticks.positions for ticks in given])
    lent = np.repeat([not ticks.channels for ticks in given], [len(ticks.positions) for ticks in given])
    order = positions.argsort(kind="stable")
    changes = positions[order][1:][np.diff(lent[order])]
    parts = [part for ticks in given for part in _runs(ticks, changes.searchsorted(ticks.positions, "right"))]
    return [ticks for ticks, _ in sorted(parts, key=lambda part: part[1])]


def _runs(ticks: Ticks, marks: Any) -> list[tuple[Ticks, Any]]:
    """Each run of rows with equal marks, and its mark."""
    cuts = [0, *(np.flatnonzero(np.diff(marks)) + 1).tolist(), len(marks)]
    return [(cut(ticks, slice(start, end)), marks[start]) for start, end in pairwise(cuts) if end]


def _input(ticks: Ticks, name: str) -> Floats:
    if name not in ticks.inputs:
        return np.full(len(ticks.values), np.nan)
    return ticks.values[:, len(ticks.channels) + ticks.inputs.index(name)]


def _release(series: Series, ticks: Ticks, remarks: Remarks) -> list[Part]:
    """Hold back a file's latest tick and what follows, and give the rows before it.

    Empty rows that are dated between the ticks around them, or not at all, are gaps, and so are ticks too.
    """
    known = series.known
    rows = [*known.held, ticks]
    real = ~np.concatenate(list(map(empty_rows, rows)))
    times, places = np.concatenate([in_seconds(part.times) for part in rows]), np.arange(len(real))
    before = np.maximum.accumulate(np.where(real, places, -1))
    after = np.minimum.accumulate(np.where(real, places, places[-1])[::-1])[::-1]
    earliest = np.where(before < 0, known.latest, times[before])
    outside = np.less if series.bars else np.less_equal  # a bar can have several ticks of one time
    ahead = ~real & (outside(times, earliest) | outside(times[after], times))
    kept = places - before <= MOST_TIMES
    if not kept.all():
        remarks.fault(_TOO_MANY, ticks.key, int((~kept).sum()))
    last, start = before[-1], 0
    known.held, parts = [], []
    if last >= 0:
        known.latest = float(times[last])
    for part in rows:
        own, start = places[start : start + len(part.times)], start + len(part.times)
        if (held := kept[own] & (own >= last)).any():
            known.held.append(cut(part, held))
        given = kept[own] & (own < last)
        parts += _runs(cut(part, given), ahead[own][given])
    return parts


def _informed(
    update: Update, tables: Mapping[str, Table], bars: BarRule | None, batch: Batch
) -> Iterator[Update]:
    steps, times = update.steps, in_seconds(update.steps.times)
    values, lags = steps.values.copy(), _lags(times, steps.last_seen, bars)
    length = bars.step / SECOND if bars else steps.spacing
    for column, name in enumerate(update.inputs, len(update.channels)):
        if name in tables:
            given = _read(
                tables[name].extended(), times - length, times, lags, bars.aggregate(name) if bars else "last"
            )
            lacking = np.isnan(values[:, column]) | (False if steps.held is None else steps.held[:, column])
            np.copyto(values[:, column], given, where=lacking & ~np.isnan(given))
    steps, end = replace(steps, values=values), max(table.times[-1] for table in tables.values())
    # A file's tick was held back while the measurements of the next step came, and they are no forecast.
    ahead = end > times + 1.5 * length if batch.from_file else end >= times if bars else end > times
    rows = np.flatnonzero(ahead)
    foresee = partial(foresee_tables, update.inputs, tables, bars)
    for start, stop in pairwise(np.unique([0, *rows, *rows + 1, len(times)]).tolist()):
        yield replace(update, steps=steps).cut(start, stop, foresee if ahead[start] else None)


def _lags(ends: Floats, last_seen: Any, bars: BarRule | None) -> Floats:
    """How long before its end a bar's last tick comes. An input is read then, as a measured one would be."""
    if not bars:
        return np.zeros(len(ends))
    lags, step = ends - in_seconds(last_seen), bars.step / SECOND
    return np.where((lags >= 0) & (lags < 1.1 * step), lags, step - -lags % step)


def _read(table: Table, starts: Floats, ends: Floats, lags: Floats, aggregate: str) -> Floats:
    """An input's value in each of these steps."""
    if aggregate == "last":
        return table.at(ends - lags)
    if aggregate == "increase":  # of a meter, between the step's edges
        return np.maximum(table.at(ends) - table.at(starts), 0)
    values = table.at((starts + ends - lags) / 2)
    firsts, lasts = table.times.searchsorted(starts), table.times.searchsorted(ends)
    combine = _OF_VALUES.get(aggregate)
    for row in np.flatnonzero(lasts - firsts > (combine is None)).tolist():
        values[row] = (combine or np.mean)(table.values[firsts[row] : lasts[row]])
    return values


def foresee_tables(
    inputs: Names, tables: Mapping[str, Table], bars: BarRule | None, learner: Any, record: Records
) -> None:
    now = in_seconds(record.times)
    targets = now + record.steps * np.arange(1, record.forecast.layout.horizon + 1)
    if record.target_times is not None and not np.isnat(record.target_times[0, 0]):
        targets = in_seconds(record.target_times[0])
    starts, lags = np.append(now, targets[:-1]), _lags(now, record.last_seen, bars)
    rows = {
        name: table.values[table.times > now]  # with no step, each row is one
        if np.isnan(targets[0])
        else _read(table, starts, targets, lags, bars.aggregate(name) if bars else "last")
        for name, table in tables.items()
    }
    foresee_rows(inputs, rows, learner, record)

    def ahead(ends: Floats) -> Floats:
        values, step = np.full((len(ends), len(inputs)), np.nan), bars.step / SECOND if bars else 0
        for name, table in tables.items():
            aggregate = bars.aggregate(name) if bars else "last"
            values[:, inputs.index(name)] = _read(table, ends - step, ends, lags, aggregate)
        return values

    if record.inputs:
        record.inputs.ahead = ahead


def foresee_rows(inputs: Sequence[str], rows: Mapping[str, Floats], learner: Any, record: Records) -> None:
    """Put in a lone record the forecast that these values of the inputs give, one for each step ahead."""
    forecast = record.forecast
    future = np.full((forecast.layout.horizon, len(inputs)), np.nan)
    for column, name in enumerate(inputs):
        given = rows.get(name, future[:0, column])[: len(future)]
        future[: len(given), column] = given
    if np.isnan(future).all():
        return
    better = learner.forecast(inputs=future)
    for field in ("value", "lower", "upper", "quantiles", *("mean", "std") * forecast.layout.moments):
        own = getattr(forecast, field)[0]
        np.copyto(own, getattr(better, field)[:, : len(record.channels)], where=~np.isnan(own))
