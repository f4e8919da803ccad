"""Finds from a table's first rows the columns that tell its series apart, and the order of its rows."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from .. import names
from .clock import TimeColumn
from .table import SAMPLE_ROWS, Column, Table

Order = Literal["oldest first", "newest first", "unordered"]
Moment = int | float | None

_SPREAD_ROWS = 10 * SAMPLE_ROWS
_WHOLE = re.compile(r"\d+([.,]0+)?|\d\.\d*[eE]\+\d+")
_DISTINCT = 0.99  # of the rows have a key and time of their own; a few are always there twice


def row_order(keys: Sequence[object], times: Sequence[Moment]) -> Order:
    """A few steps back are late ticks or a clock that was reset, and leave the file as it is."""
    last: dict[object, int | float] = {}
    moves: Counter[bool] = Counter()
    for key, time in zip(keys, times, strict=True):
        if time is not None:
            if last.get(key, time) != time:
                moves[time > last[key]] += 1
            last[key] = time
    if moves[False] > 3 * moves[True]:
        return "newest first"
    return "unordered" if moves[False] >= 10 and 3 * moves[False] > moves[True] else "oldest first"


def restarts(cells: Sequence[str], times: Sequence[Moment]) -> bool:
    """Whether the rows come in one block a label, and time goes one way in each and back between them."""
    rows = [(cell, time) for cell, time in zip(cells, times, strict=False) if time is not None]
    within = Counter(b > a for (x, a), (y, b) in pairwise(rows) if x == y and a != b)
    between = [b > a for (x, a), (y, b) in pairwise(rows) if x != y]
    blocks = len(between) + 1 == len({cell for cell, _ in rows})
    return blocks and len(within) == 1 and bool(between) and within.keys().isdisjoint(between)


class _Rows(NamedTuple):
    times: Sequence[Moment]
    cells: dict[Column, Sequence[str]]

    def keys(self, columns: list[Column]) -> int:
        return len(set(zip(*(self.cells[column] for column in columns), strict=True))) or 1

    def ticks(self, columns: list[Column]) -> int:
        """How many pairs of a key and a time there are. Rows with no time are all different."""
        pairs = zip(self.times, *(self.cells[column] for column in columns), strict=True)
        return len({place if pair[0] is None else pair for place, pair in enumerate(pairs)})

    def repeat(self, columns: list[Column]) -> bool:
        return 3 * self.ticks(columns) <= 2 * len(self.times)


def find_keys(
    table: Table, given: list[Column], free: list[Column], time: TimeColumn | None, times: Sequence[Moment]
) -> list[Column]:
    """Those of `free` that, with the `given` ones, name a series. `times` are the sample's."""
    candidates = [
        column
        for column in free
        if _may_be_label(column, table.columns, timed=time is not None, headerless=table.headerless)
    ]
    rows = _Rows(times, {column: column.sample for column in (*given, *candidates)})
    found = _choose(rows, given, candidates)
    if table.length > SAMPLE_ROWS and candidates:
        # A file sorted by series may show only the first in its sample, and one sorted by time only a day.
        steady = [c for c in candidates if len(set(c.sample)) == 1 and (time or _is_named(c))]
        few_times = time is not None and len(set(times)) < 10
        if found or few_times or (not given and _any_varies(table, steady)):
            found = _choose(_spread(table, [*given, *candidates], time), given, candidates) or found
    return sorted(found if given or found else _in_blocks(candidates, times), key=table.columns.index)


def keys_in_sample(columns: list[Column], times: Sequence[Moment]) -> list[Column]:
    """As `find_keys`, for rows that are not in a database."""
    timed = any(time is not None for time in times)
    candidates = [c for c in columns if _may_be_label(c, columns, timed=timed, headerless=False)]
    found = _choose(_Rows(times, {column: column.sample for column in candidates}), [], candidates)
    return sorted(found or _in_blocks(candidates, times), key=columns.index)


def _in_blocks(candidates: list[Column], times: Sequence[Moment]) -> list[Column]:
    return [c for c in candidates if not c.numeric and restarts(c.sample, times)][:1]


def _is_named(column: Column) -> bool:
    """Numbers under `sensor` may be its readings; under `sensor_id` they cannot."""
    return names.names_a_series(column.name) and (not column.numeric or names.is_id(column.name))


def _may_be_label(column: Column, columns: list[Column], *, timed: bool, headerless: bool) -> bool:
    if _is_named(column) or not timed or not column.filled or names.divides_time(column.name):
        return _is_named(column)
    if not column.numeric or names.is_id(column.name):
        return True
    if sum(map(bool, map(_WHOLE.fullmatch, column.filled))) < 0.9 * len(column.filled):
        return False
    measured_later = any(other.numeric for other in columns[columns.index(column) + 1 :])
    return names.names_a_series(column.name) or (measured_later and not headerless)


def _any_varies(table: Table, columns: list[Column]) -> bool:
    return bool(columns) and any(table.one([f"min({c.raw}) <> max({c.raw})" for c in columns]))


def _spread(table: Table, columns: list[Column], time: TimeColumn | None) -> _Rows:
    """All the rows of some times, from anywhere in the file."""
    moment = f"hash({', '.join(column.raw for column in time.columns)})" if time else "NULL"
    cells = ", ".join(f"coalesce({column.text}, '')" for column in columns)
    order = "1" if time else "hash(row_number() OVER ())"
    filled = f"{time.columns[0].raw} IS NOT NULL" if time else "true"
    query = f"SELECT {moment}, {cells} FROM rows WHERE {filled} ORDER BY {order} LIMIT {_SPREAD_ROWS}"
    times, *labels = zip(*table.database.execute(query).fetchall(), strict=True)
    return _Rows(times, dict(zip(columns, labels, strict=True)))


def _choose(rows: _Rows, given: list[Column], candidates: list[Column]) -> list[Column]:
    """The columns named as series are, then as few others as give each row a key and time of its own."""
    keys = list(given)
    for column in [] if given else filter(_is_named, candidates):
        labels = set(rows.cells[column]) - {""}
        splits = len(labels) > 1 and rows.keys([*keys, column]) > rows.keys(keys)
        if splits and (rows.keys([column]) < len(rows.times) or rows.repeat(keys)):
            keys.append(column)
    named = keys[len(given) :]
    if not rows.repeat(keys):
        return named
    while (ticks := rows.ticks(keys)) < _DISTINCT * len(rows.times):
        fitting = [c for c in candidates if c not in keys and _is_panel(rows, [*keys, c])]
        best = max(
            fitting, key=lambda c: (rows.ticks([*keys, c]), names.names_a_series(c.name)), default=None
        )
        if best is None or rows.ticks([*keys, best]) == ticks:
            return named
        keys.append(best)
    return keys[len(given) :]


def _is_panel(rows: _Rows, keys: list[Column]) -> bool:
    """Any readings tell rows apart. A label comes back, and a bare number must do so at most times."""
    last, count = keys[-1], rows.keys(keys)
    if not last.numeric or names.is_id(last.name):
        return 2 * count <= len(rows.times)
    times = rows.ticks([])
    if names.names_a_series(last.name):
        return 4 * rows.ticks(keys) >= times * count
    return times > 2 and rows.ticks(keys) >= 0.7 * times * count
