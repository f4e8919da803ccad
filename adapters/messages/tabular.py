"""Finds the tables in a JSON document, whichever way they are laid out, and gives each row as a tick.

| layout           | example                                              |
| ---------------- | ---------------------------------------------------- |
| parallel arrays  | {"time": [T, T], "x": [1, 2]}                        |
| rows with names  | {"columns": ["time", "x"], "data": [[T, 1], [T, 2]]} |
| rows without     | {"x": [[T, 1], [T, 2]]}                              |
| records          | {"data": [{"time": T, "x": 1}, {"time": T, "x": 2}]} |
| indexed by time  | {"x": {T: 1, T: 2}}, {T: {"x": 1}} or {T: 1}         |
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice, takewhile
from typing import Any

import numpy as np

from stream_engine.engine.limits import MAX_NAME_LENGTH, MAX_NESTING
from stream_engine.engine.ports import Reading

from .. import names
from .dialects import series_key
from .payloads import CONTAINERS, Fields, flat, moment, number
from .roles import as_id, id_fields, ids_in
from .table_times import (
    ROW_TIMES,
    SAMPLE,
    Path,
    Table,
    holds_dates,
    is_date,
    is_sorted,
    ticks_of,
    time_column,
    unevenness,
)

_INDEX = re.compile(rb'\{\s*"[-(\d]')
_INDEX_NAME = re.compile(r"-?\d[-\d:./ +TZ]*|\(.*\)")
_SOME_DATE = re.compile(r"\d\d?([-/.])\d\d?\1(19|20)\d\d\b")
_LEVEL = re.compile(r"'([^']*)'|(-?\d+)")  # of a tuple as Python prints it
# An array of arrays, of dates, or under `time` or `timestamp`.
_COLUMN = re.compile(
    rb'\[(?:\s*(?:\[|"\d|-?\d{9})|(?:(?<=ime":\[)|(?<=ime": \[)|(?<=amp":\[)|(?<=amp": \[)))'
)
_HEADERS = ("columns", "column_names", "headers", "fields")
_OFFSETS = ("utcoffsetseconds", "gmtoffset")
# Numbers that describe an answer or its place, and measure nothing.
_ABOUT = {
    "type",
    "count",
    "total",
    "page",
    "pages",
    "limit",
    "offset",
    "code",
    "cod",
    "cnt",
    "status",
    "size",
}
_ABOUT |= {"took", "lat", "lon", "latitude", "longitude", "elevation", "version", "interval", "step"}
_ABOUT |= {"meta", "metadata"}


def may_hold_tables(payload: bytes) -> bool:
    """A quick look for any but an array of records, which spares most messages the search."""
    return bool(_INDEX.search(payload) or _COLUMN.search(payload))


def has_measurement(fields: Fields, reading: Reading) -> bool:
    if reading.values:
        return any(names.find(name, list(fields)) for name in reading.values)
    return any(_measures(name) and number(cell) is not None for name, cell in fields.items())


def rows_of(content: Any, topic: str, reading: Reading, *, whole_file: bool = False) -> list[Fields]:
    """The rows of each table, oldest first; none if the content is ordinary ticks.

    A file that holds one tick would be of no use, so with `whole_file` less evidence will do.
    """
    if type(content) is list and content and type(content[0]) is dict and _is_dated(content[0]):
        return []
    tables = _Search(reading, whole_file).entry(content, ())
    _name_by_place([table for table in tables if table.key is None], topic)
    return [row for table in tables for row in ticks_of(table, reading)]


def _name_by_place(tables: list[Table], parent: str) -> None:
    """Tables that nothing else tells apart get keys from where their paths differ."""
    if len(tables) < 2:
        return
    labelled = list(map(_has_ids, tables))
    paths = [
        tuple(step for step in table.path if not (has_ids and step.isdecimal()))
        for table, has_ids in zip(tables, labelled, strict=True)
    ]
    start = _shared_steps(paths)
    end = _shared_steps([path[start:][::-1] for path in paths])
    for table, path, has_ids in zip(tables, paths, labelled, strict=True):
        if place := ".".join(path[start : len(path) - end])[:MAX_NAME_LENGTH]:
            if has_ids:
                table.ids = table.ids | {"stream_id": place}
            else:
                table.key = f"{parent[:MAX_NAME_LENGTH]}/{place}"


def _has_ids(table: Table) -> bool:
    first = table.rows[0]
    return bool(table.ids or "key" in first or ids_in(first, id_fields(first)))


def _shared_steps(paths: list[Path]) -> int:
    return len([*takewhile(lambda steps: len(set(steps)) == 1, zip(*paths, strict=False))])


class _Search:
    def __init__(self, reading: Reading, whole_file: bool) -> None:
        self._reading, self._whole_file = reading, whole_file

    def entry(self, item: Any, path: Path) -> list[Table]:
        """The tables in a message, or in an item of an array, unless that is a tick which carries them."""
        tables = self._inside(item, path)
        if not tables or type(item) is not dict:
            return tables
        outer = dict(_outside(item, "", path, {table.path for table in tables}))
        if self._is_tick(outer, tables):
            return []
        if key := _key(item):
            _name_by_place([table for table in tables if table.key is None], key)
        ids = {n: outer[n] for thing in id_fields(outer)[:4] for n in thing[:2] if as_id(n, outer[n])}
        if path and not ids and not any(map(_has_ids, tables)) and (label := _label(item)):
            ids = {"series_id": label}
        wanted = (*self._reading.keys, *self._reading.inputs)
        shared = {name: outer[found] for name in wanted if (found := _find_outer(name, outer))}
        stated = {_last_words(name): cell for name, cell in outer.items()}
        zone = next((stated[name] for name in (*_OFFSETS, "timezone", "tz") if name in stated), None)
        for table in tables:
            table.key, table.ids = table.key or key, table.ids or ids
            table.shared, table.zone = shared | table.shared, zone if table.zone is None else table.zone
        return tables

    def _is_tick(self, outer: Fields, tables: list[Table]) -> bool:
        """As an uplink with its gateways is, or a reading with a forecast."""
        if not (measures := has_measurement(outer, self._reading)) or self._reading.values:
            return measures
        if self._whole_file and any(len(table.rows) > 8 for table in tables):
            return False
        return _is_dated(outer) or not any(table.plain for table in tables)

    def _inside(self, item: Any, path: Path) -> list[Table]:
        if type(item) not in CONTAINERS or not item or len(path) > 2 * MAX_NESTING:
            return []
        if type(item) is list:
            return self._in_array(item, path)
        if table := self._with_header(item, path) or self._parallel(item, path) or self._indexed(item, path):
            return [table]
        if type(pair := item.get("value")) is list and [*map(type, pair[1:])] == [str] and is_date(pair[0]):
            return [Table(path, [{"time": pair[0], "value": pair[1]}], "time")]
        tables, columns = [], {}
        for name, child in item.items():
            if type(child) in CONTAINERS and not _is_about(name):
                found = self._inside(child, (*path, name))
                if [(t.path, t.time, {*t.rows[0]}) for t in found] == [((*path, name), "", {"", "value"})]:
                    columns[name] = found[0]
                else:
                    tables += found
        return tables + _side_by_side(columns, path)

    def _in_array(self, items: list[Any], path: Path) -> list[Table]:
        kinds = set(map(type, items))
        if kinds == {list} and CONTAINERS.isdisjoint(map(type, items[0])) and items[0]:
            return self._headerless(items, path)
        if CONTAINERS.isdisjoint(kinds):
            return []
        if kinds == {dict} and path and _is_dated(items[0]):
            return self._records(items, path)
        tables = [table for n, item in enumerate(items, 1) for table in self.entry(item, (*path, str(n)))]
        may_be_rows = kinds == {dict} and (path or not ROW_TIMES.isdisjoint(items[0]))
        return tables or (self._records(items, path) if may_be_rows else [])

    def _records(self, items: list[Any], path: Path) -> list[Table]:
        rows = list(map(flat, items))
        if len(rows) > 1:  # a history may name its series only once
            once = {n: rows[0][n] for thing in id_fields(rows[0]) for n in thing if n not in rows[1]}
            if once and not any(name in row for row in rows[1:] for name in once):
                rows = [row | dict(list(once.items())[:4]) for row in rows]
        time = self._time_among(rows)
        return [] if time is None else [Table(path, rows, time)]

    def _with_header(self, item: Fields, path: Path) -> Table | None:
        schema = item.get("schema")
        if type(schema) is dict and "fields" in schema and _all(item.get("data"), dict):
            rows = list(map(flat, item["data"]))
            return Table((*path, "data"), rows, self._time_among(rows), plain=True)
        for header in (item[name] for name in _HEADERS if type(item.get(name)) is list):
            titles = [str(c.get("name", c.get("text")) if type(c) is dict else c) for c in header]
            for name, cells in item.items():
                if name != "index" and _all(cells, list) and len(cells[0]) == len(titles):
                    rows = [dict(zip(titles, row, strict=False)) for row in cells]
                    for row, index in zip(rows, _list(item.get("index")), strict=False):
                        row.update(_index(index))
                    return Table((*path, name), rows, self._time_among(rows), plain=True)
        return None

    def _parallel(self, item: Fields, path: Path) -> Table | None:
        arrays = {name: cells for name, cells in item.items() if _is_column(cells)}
        time = time_column({name: cells[:SAMPLE] for name, cells in arrays.items()}, self._reading)
        if time is not None:
            length = len(arrays[time])
        elif self._whole_file and len(lengths := set(map(len, arrays.values()))) == 1 and not path:
            if (length := lengths.pop()) <= 8 or any(name != "name" for name in item.keys() - arrays.keys()):
                return None
        else:
            return None
        columns: dict[str, list[Any]] = {}
        for place, cells in sorted(_columns(item, length, ()), key=lambda found: len(found[0])):
            columns[".".join(place) if place[-1] in columns else place[-1]] = cells
        if columns.keys() == {"index", "data"}:  # one named column
            columns[str(item.get("name") or "value")] = columns.pop("data")
        if len(columns) < 1 + (time is not None):
            return None
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return Table(path, rows, time, plain=True)

    def _indexed(self, item: Fields, path: Path) -> Table | None:
        first = next(iter(item.values()))
        if self._has_dated_names(item):
            if type(first) is list and not _is_column(first):
                return None
            rows = [{"": time} | flat(cells) for time, cells in item.items()]
            return Table(path, rows, "")
        if _is_numbered(item) and type(first) is dict and not _is_numbered(first):
            by_index = item
        elif _all([*item.values()], dict) and all(map(_is_numbered, item.values())):
            if self._has_dated_names(first):
                return None
            by_index = {}
            for name, column in item.items():
                for index, cell in column.items():
                    by_index.setdefault(index, {})[name] = cell
        elif _is_numbered(item):
            by_index = item
        else:
            return None
        rows = [_levels(index) | flat(cells) for index, cells in by_index.items()]
        time = self._time_among(rows)
        if time is None and not (self._whole_file and not path and len(rows) > 8):
            return None  # numbered sensors or registers
        if time is not None and len({str(row.get(time)) for row in rows}) == 1 < len(rows):
            return None
        return Table(path, rows, time)

    def _has_dated_names(self, item: Fields) -> bool:
        """Dates in another spelling count too, so that the user is asked for it."""
        sample = [*islice(item, SAMPLE), next(reversed(item))]
        return holds_dates(sample, self._reading) or all(map(_SOME_DATE.match, sample))

    def _headerless(self, cells: list[list[Any]], path: Path) -> list[Table]:
        first, reading = cells[0], self._reading
        if len(cells) > 1 and all(type(c) is str and moment(c) is None for c in first):
            rows = [dict(zip(first, row, strict=False)) for row in cells[1:]]
            if (time := self._time_among(rows)) is not None:
                return [Table(path, rows, time, plain=True)]
        if any(name.isdecimal() for name in reading.values):  # the user has told the columns apart
            return []
        sample = list(zip(*cells[:SAMPLE], strict=False))
        dated = [n for n, column in enumerate(sample) if holds_dates(column, reading)]
        if not (dated := [n for n in dated if is_sorted(sample[n])] or dated) or len(first) < 2:
            return []
        clock = min(dated, key=lambda n: unevenness(sample[n]))
        kept = [n for n in range(len(first)) if n != clock and (n not in dated or len(first) == 2)]
        if (
            not reading.values
            and len(cells) > 3
            and _is_bar([sample[n] for n in kept[:4] if n < len(sample)])
        ):
            kept = kept[3:4]
        titles = {clock: ""} | {n: "value" if len(first) == 2 else str(n + 1) for n in kept}
        rows = [{titles[n]: cell for n, cell in enumerate(row) if n in titles} for row in cells]
        return [Table(path, rows, "")]

    def _time_among(self, rows: list[Fields]) -> str | None:
        return time_column(
            {name: [row.get(name) for row in rows[:SAMPLE]] for name in rows[0]}, self._reading
        )


def _side_by_side(columns: dict[str, Table], path: Path) -> list[Table]:
    """Series of single values under one parent are the columns of one table."""
    if len(columns) == 1 and columns.keys() & {"values", "datapoints", "data", "points", "dps"}:
        return list(columns.values())
    rows: dict[tuple[str, int], Fields] = {}
    for name, table in columns.items():
        repeats: dict[str, int] = {}
        for row in table.rows:
            time = str(row.get(""))
            repeats[time] = repeat = repeats.get(time, 0) + 1
            rows.setdefault((time, repeat), {"": row.get("")})[name] = row.get("value")
    return [Table(path, list(rows.values()), "")] if rows else []


def _key(item: Fields) -> str | None:
    """That of a series which a database names by its labels."""
    for labels in (item.get("metric"), item.get("labels")):
        if type(labels) is dict and labels:
            tags = {tag: label for tag, label in labels.items() if tag != "__name__"}
            return series_key(str(labels.get("__name__", "")), tags).removeprefix(",")
    if type(item.get("target")) is str:
        return str(item["target"])
    name = item.get("name", item.get("metric"))
    if type(name) is str and not item.keys().isdisjoint(("tags", "columns")):
        return series_key(name, item.get("tags"))
    return None


def _outside(item: Fields, prefix: str, path: Path, tables: set[Path]) -> Iterator[tuple[str, Any]]:
    """The single values around the tables, with dotted names."""
    for name, cell in item.items():
        if _INDEX_NAME.fullmatch(name):
            continue
        if type(cell) not in CONTAINERS:
            yield prefix + name, cell
        elif type(cell) is dict and len(prefix) + len(name) < 100 and (*path, name) not in tables:
            yield from _outside(cell, f"{prefix}{name}.", (*path, name), tables)


def _is_about(name: str) -> bool:
    return names.words(name) in (("meta",), ("metadata",), ("meta", "data"))


def _label(item: Fields) -> str | None:
    """What an item of an array calls itself."""
    found = (item.get(name) for name in ("name", "label", "id"))
    return next((str(label)[: MAX_NAME_LENGTH + 1] for label in found if type(label) in (str, int)), None)


def _last_words(name: str) -> str:
    return "".join(names.words(name.rpartition(".")[2]))


def _find_outer(wanted: str, outer: Fields) -> str | None:
    return names.find(wanted, list(outer)) or next((n for n in outer if n.endswith(f".{wanted}")), None)


def _columns(item: Any, length: int, place: Path) -> Iterator[tuple[Path, list[Any]]]:
    """The arrays of that length, at any depth."""
    if _is_column(item):
        if len(item) == length and len(place[-1]) <= MAX_NAME_LENGTH and (len(place) == 1 or length > 1):
            yield place, item
    elif _all(item, dict) and len(place) < MAX_NESTING:
        for n, child in enumerate(item, 1):
            found, label = list(_columns(child, length, place)), _label(child)
            if label is None and len(item) == 1:
                yield from found
            else:
                for inner, cells in found:
                    name = label or str(n)
                    yield (*place, name if len(found) == 1 else f"{name}.{inner[-1]}"), cells
    elif type(item) is dict and len(place) < MAX_NESTING:
        for name, child in item.items():
            if not _is_about(name):
                yield from _columns(child, length, (*place, name))


def _levels(index: str) -> Fields:
    return _index([text or count for text, count in _LEVEL.findall(index)]) if index[0] == "(" else {}


def _index(index: Any) -> Fields:
    """Of an index with several levels, the words name the series."""
    if type(index) is not list:
        return {"_index": index}
    labels = [str(level) for level in index if not is_date(level)]
    return {"_index": next(filter(is_date, index), None), "series_id": "/".join(labels)}


@lru_cache(maxsize=4096)
def _measures(name: str) -> bool:
    words = names.words(name)
    about = not _ABOUT.isdisjoint((*words[:1], *words[-1:])) or "".join(words) in _OFFSETS
    return not (about or names.is_bookkeeping(name) or names.may_be_clock(name))


def _is_dated(item: Fields) -> bool:
    return any(names.is_clock(n) and "." not in n and type(item[n]) not in CONTAINERS for n in item)


def _is_column(item: Any) -> bool:
    return (
        type(item) is list
        and bool(item)
        and type(item[0]) not in CONTAINERS
        and type(item[-1]) not in CONTAINERS
    )


def _is_numbered(item: Fields) -> bool:
    """Or indexed by tuples with a time in them."""
    return bool(item) and all(
        n.removeprefix("-").isdecimal() or (n[:1] == "(" and "Timestamp(" in n) for n in item
    )


def _all(items: Any, kind: type) -> bool:
    return type(items) is list and set(map(type, items)) == {kind}


def _list(item: Any) -> list[Any]:
    return item if type(item) is list else []


def _is_bar(columns: list[Sequence[Any]]) -> bool:
    """Whether they behave as open, high, low and close."""
    prices = np.array([[number(cell) for cell in column] for column in columns], float)
    return len(prices) == 4 and bool(
        (prices[1] == prices.max(0)).all()
        and (prices[2] == prices.min(0)).all()
        and (prices[1] > prices[2]).any()
    )
