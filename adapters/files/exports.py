"""Reads a history as whole series, under the names that Home Assistant, InfluxDB or Prometheus gave them.

A replay names a file's series by what tells them apart, so a name depends on what else was exported.
Here each has its full name, which a `--rename` can rely on.
"""

import csv
import math
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import dropwhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from stream_engine.engine.batch import Remarks, Times
from stream_engine.engine.ports import Reading
from stream_engine.errors import UsageError
from stream_engine.numerics.arrays import Floats

from .. import names
from ..messages.dialects import series_key
from ..messages.payloads import Refused, moment, number, parse_document
from ..tables.database import scratch_folder
from ..tables.layout import cells_of, open_text
from .json_document import MAX_DOCUMENT_BYTES
from .paths import is_archive, unpack
from .readers import explained, read_file

FIELDS = "fields."  # before the name of a field, in Telegraf's messages and in line protocol

_STATISTICS = ("mean", "state", "change", "delta", "sum")  # the first that an entity has is its value
_READINGS = ("state", "sum")  # a meter's, at the end of the period by whose start they are dated
_BOOKKEEPING = {"", "result", "table"}  # Flux's columns, beside those that start with _
_ANNOTATIONS = ("#group", "#datatype", "#default")
_ENERGY = ["entity_id", "type", "unit"]
_MOST_TITLES = 20  # lines above a header
_COMMA = re.compile(r"^(-?\d+),(?=\d+$)")
_HEAD_CHARACTERS = 1 << 16
_FEW_LABELS = 100

Row = list[str]


class Column(NamedTuple):
    """The values of one column of one series."""

    series: str
    name: str
    times: Times
    values: Floats


def read_export(path: Path, default_name: str, reading: Reading, remarks: Remarks) -> list[Column]:
    """Any other file is read as a replay reads it, as is one whose key the user has named."""
    with ExitStack() as resources:
        with explained(repr(str(path)), reading):
            plain = unpack(path, scratch_folder(resources)) if is_archive(path) else path
            head = "" if reading.keys else _head(plain, reading)
            if columns := _read_own_layout(plain, head, reading, remarks):
                return columns
        header = re.findall(r"\w+", head[:200] if head[:1] == "{" else head.partition("\n")[0])
        if "statistic_id" in header and head[0] not in "[{":
            start = next((name for name in header if name.startswith("start")), None)
            values = tuple(name for name in _STATISTICS if name in header)
            reading = replace(reading, keys=("statistic_id",), time=reading.time or start)
            columns = _replayed(path, default_name, reading, remarks)
            return _statistics(c for c in columns if c.name in (reading.values or values))
        if head.lstrip()[:1] == "[" and all(f'"{name}"' in head for name in ("entity_id", "last_changed")):
            reading = replace(reading, keys=("entity_id",), values=reading.values or ("state",))
        elif header[:3] == ["entity_id", "state", "last_changed"]:
            reading = replace(reading, keys=("entity_id",), time=reading.time or "last_changed")
        columns = _replayed(path, default_name, reading, remarks)
        return [c._replace(name=FIELDS + c.name) for c in columns] if "statement_id" in header else columns


def _head(path: Path, reading: Reading) -> str:
    with suppress(UnicodeError), open_text(path, reading.encoding) as text:  # it may be Parquet
        return text.read(_HEAD_CHARACTERS).lstrip()
    return ""


def _replayed(path: Path, default_name: str, reading: Reading, remarks: Remarks) -> list[Column]:
    parts: dict[tuple[str, str, str], list[tuple[Times, Floats]]] = defaultdict(list)
    with closing(read_file(path, default_name, reading)) as batches:
        for batch in batches:
            batch.remarks.notes.clear()  # they name keys and options that are not the run's
            remarks.add(batch.remarks)
            for ticks in batch.ticks:
                for name, values in zip(ticks.channels + ticks.inputs, ticks.values.T, strict=True):
                    parts[ticks.key, name, ticks.times.dtype.kind].append((ticks.times, values))
    columns = (
        Column(series, name, *map(np.concatenate, zip(*found, strict=True)))
        for (series, name, _), found in parts.items()
    )
    return [column for column in columns if not np.isnan(column.values).all()]


def _statistics(columns: Iterable[Column]) -> list[Column]:
    """One column for each of Home Assistant's entities."""
    chosen: dict[str, Column] = {}
    for column in sorted(columns, key=lambda c: (*_STATISTICS, c.name).index(c.name)):
        if column.name in _READINGS and len(starts := np.unique(column.times)) > 1:
            column = column._replace(times=column.times + np.diff(starts).min() - 1)
        chosen.setdefault(column.series, column)
    return list(chosen.values())


class _Points:
    """Gathers single values into columns."""

    def __init__(self, remarks: Remarks) -> None:
        self._remarks = remarks
        self._found: dict[tuple[str, str], tuple[array[int], array[float]]] = {}

    def add(self, series: str, when: object, cells: Iterable[tuple[str, object]]) -> None:
        if not isinstance(time := moment(when), int):
            self._remarks.fault("row skipped: no readable time", when)
            return
        for name, cell in cells:
            if (value := number(cell)) is not None and math.isfinite(value):
                if (found := self._found.get((series, name))) is None:
                    found = self._found[series, name] = array("q"), array("d")
                found[0].append(time)
                found[1].append(value)
            elif cell and (series, name) in self._found:
                self._remarks.fault("unreadable cell taken as missing", cell)

    def columns(self) -> list[Column]:
        return [
            Column(series, name, np.array(times).view("M8[ns]"), np.array(values))
            for (series, name), (times, values) in self._found.items()
        ]


def _read_own_layout(path: Path, head: str, reading: Reading, remarks: Remarks) -> list[Column]:
    """Nothing, unless the file has one of the layouts that are no plain table."""
    points = _Points(remarks)
    if re.match(r'\{[^[]*"\w+[.:]\w+"\s*:\s*\[\s*\{[^}]*"start"', head):
        if path.stat().st_size <= MAX_DOCUMENT_BYTES:
            with suppress(Refused), open_text(path, reading.encoding) as text:
                _read_statistics(parse_document(text.read().encode()), points)
        return _statistics(points.columns())
    for line in head.splitlines()[:_MOST_TITLES]:
        separator = max(",;\t", key=line.count)
        header = [cell.strip() for cell in cells_of(line, separator)]
        if _is_header(header):
            break
    else:
        return []

    def rows() -> Iterator[Row]:
        with open_text(path, reading.encoding) as text:
            try:
                read = csv.reader(text, delimiter=separator, skipinitialspace=True)
                given = filter(any, ([cell.strip() for cell in row] for row in read))
                for row in dropwhile(lambda row: not (row[0] in _ANNOTATIONS or _is_header(row)), given):
                    # A spreadsheet that saves with semicolons has decimal commas.
                    yield [_COMMA.sub(r"\1.", cell) for cell in row] if separator == ";" else row
            except csv.Error as error:
                raise UsageError(f"it is not valid CSV ({error}); export it again.") from None

    if header[:3] == _ENERGY:
        _read_energy(rows(), points)
    else:
        first_row = next(_records(rows()), ({}, None))[0]
        if type(moment(first_row.get("_time"))) is int:  # another table's times may need --timezone
            _read_influx(rows(), _tags(rows()), points)
    return points.columns()


def _is_header(row: Row) -> bool:
    return row[:3] == _ENERGY or _influx_header(row) is not None


def _influx_header(row: Row) -> Row | None:
    """With the names of version 2 for the first columns of version 1, since a tag may be called `name`."""
    for own in (["name", "time"], ["name", "tags", "time"]):
        if row[: len(own)] == own:
            return ["_measurement", *(f"_{name}" for name in own[1:]), *row[len(own) :]]
    return row if "_time" in row else None


def _read_statistics(document: Any, points: _Points) -> None:
    """The answer of `recorder.get_statistics`, or of the websocket's `statistics_during_period`."""
    for name, found in document.items() if isinstance(document, dict) else ():
        for period in found if isinstance(found, list) else ():
            if isinstance(period, dict):
                points.add(name, period.get("start"), ((kind, period.get(kind)) for kind in _STATISTICS))
        if isinstance(found, dict):
            _read_statistics(found, points)


def _read_energy(rows: Iterator[Row], points: _Points) -> None:
    """The Energy dashboard's download: a row for each entity, and a column for each period."""
    starts, seen = next(rows)[3:], set()
    for row in rows:
        if (name := next(filter(None, row[:2]), "")) not in seen:  # what it calculates has only a type
            seen.add(name)
            for start, cell in zip(starts, row[3:], strict=False):
                points.add(name, start, [("change", cell)])


def _records(rows: Iterable[Row]) -> Iterator[tuple[dict[str, str], set[str] | None]]:
    """Each of InfluxDB's rows by column, and the columns that `#group` marks. Headers come again."""
    header: Row = []
    notes: dict[str, Row] = {}
    defaults: dict[str, str] = {}
    grouped = None
    for row in rows:
        if row[0].startswith("#"):
            notes[row[0]] = row
        elif notes or _influx_header(row):
            header = _influx_header(row) or row
            given = zip(row[1:], notes.get("#default", [])[1:], strict=False)
            defaults = {name: cell for name, cell in given if cell}
            marks = zip(row, notes.get("#group", ()), strict=False)
            grouped = {name for name, mark in marks if mark.lower() == "true"} if "#group" in notes else None
            notes = {}
        else:
            yield defaults | {name: cell for name, cell in zip(header, row, strict=False) if cell}, grouped


def _own(record: dict[str, str]) -> list[str]:
    """Its tags and fields."""
    return [name for name in record if name[:1] != "_" and name not in _BOOKKEEPING]


def _tags(rows: Iterable[Row]) -> set[str]:
    """The columns of labels, for an export that does not say which are tags. Other text is a field's."""
    labels: dict[str, set[str]] = defaultdict(set)
    leaning: Counter[str] = Counter()  # towards text, or else towards numbers
    count = 0
    for record, grouped in _records(rows):
        count += 1
        for name in _own(record) if grouped is None and "_tags" not in record else ():
            text = number(record[name]) is None and name != "state" and not name.endswith("_str")
            if text := text or "_value" in record or names.is_id(name):
                labels[name].add(record[name])
            leaning[name] += 1 if text else -1
    return {
        name
        for name, cells in labels.items()
        if leaning[name] > 0
        and len(cells) <= max(count / 10, min(_FEW_LABELS, count / 2))
        and not cells <= {"true", "false"}
    }


def _read_influx(rows: Iterable[Row], labels: set[str], points: _Points) -> None:
    """Series and fields are spelt as line protocol's are, so Telegraf's feed carries them on."""
    for record, grouped in _records(rows):
        own = _own(record)
        tags = {name: record[name] for name in own if name in (labels if grouped is None else grouped)}
        for pair in re.split(r"(?<!\\),", record["_tags"]) if "_tags" in record else ():
            name, _, label = re.sub(r"\\([ ,=])", r"\1", pair).partition("=")
            tags |= {name: label} if label else {}
        fields = [(name, record[name]) for name in own if name not in tags]
        fields = [(record.get("_field", "value"), record["_value"])] if "_value" in record else fields
        series = series_key(record.get("_measurement", ""), tags).removeprefix(",")
        points.add(series, record.get("_time"), ((FIELDS + n, c) for n, c in fields))
