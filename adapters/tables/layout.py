"""Finds the table in the first lines of a delimited file: its separator, its header and its first row.

DuckDB's sniffer, once told to tolerate bad rows, takes a title above the header for the table.
"""

import csv
import io
import re
from collections import Counter
from functools import partial
from itertools import islice
from typing import NamedTuple

from stream_engine.errors import UsageError

from ..names import is_clock
from .numbers import CURRENCIES, MISSING

_SEPARATORS = "\t;|,"  # ties go to the earlier, since a comma may be a decimal mark
_ROWS = 200
_VALUE = re.compile(  # a number or a numeric date
    rf"([A-Z]{{1,2}}[$])?[{CURRENCIES}(+\-−.\s]*\d([\d \xa0\u202f.:/'+\-TZeE]|,\d)*([{CURRENCIES}%)]|°[CF]?)?"
)

Row = list[str]


class NoRows(UsageError):
    """The file holds no table. Among several files, that is no reason to stop."""


class Layout(NamedTuple):
    separator: str
    skip: int  # rows above the data
    names: list[str]
    has_header: bool


def find_layout(head: str, decimal: str | None) -> Layout:
    tables = {separator: _rows(head, separator) for separator in _SEPARATORS}
    separator = max(tables, key=lambda mark: _digits_set_apart(tables[mark]))
    if separator == "," and _one_column_of_decimal_commas(tables[";"], decimal):
        separator = ";"
    rows = tables[separator]
    widths = Counter(len(row) for row in rows if any(map(_is_value, row)))
    if not widths:
        raise NoRows("it has no rows of numbers with commas, semicolons, tabs or spaces between them.")
    width = max(widths, key=lambda count: (widths[count], count > 1))
    body = [row for row in rows if len(row) == width]
    numeric = [
        column
        for column, cells in enumerate(zip(*body, strict=True))
        if sum(map(_is_value, cells)) >= max(1, sum(map(_is_text, cells)))
    ] or list(range(width))

    data = [index for index, row in enumerate(rows) if _is_data(row, numeric)] or [len(rows)]
    header = _header(rows, width, numeric, data)
    if header is None:
        return Layout(separator, data[0], [str(column + 1) for column in range(width)], False)
    start = next((index for index in data if index > header), len(rows))
    titles, skip = _told_apart(rows[header], rows[max(0, header - 1) : start]), header + 1
    # Under a header of several rows, as from yfinance, pandas names the first column on a row of its own.
    if (last := rows[start - 1]) and len(last) == width > 1 and _is_text(last[0]) and not any(last[1:]):
        titles, skip = [last[0], *titles[1:]] if is_clock(last[0]) else titles, start
    return Layout(separator, skip, _names(titles, width), True)


def _digits_set_apart(rows: list[Row]) -> int:
    """Counting cells would favour a comma that cuts 1,234,567 into three."""
    return sum(len(cell) for row in rows if len(row) > 1 for cell in row if _is_value(cell))


def _rows(head: str, separator: str) -> list[Row]:
    lines = list(islice(io.StringIO(head, newline=None), _ROWS))
    read = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    try:
        rows = list(read(lines, strict=True))
    except csv.Error:  # a stray quote, which must not swallow the lines below it
        rows = [next(read([line])) for line in lines]
    return [[cell.strip() for cell in row] for row in rows]


def _is_value(cell: str) -> bool:
    return _VALUE.fullmatch(cell) is not None


def _is_text(cell: str) -> bool:
    return not _is_value(cell) and cell.lower() not in MISSING


def _is_data(row: Row, numeric: list[int]) -> bool:
    cells = [row[column] for column in numeric if column < len(row)]
    return 2 * len(cells) > len(numeric) and any(map(_is_value, cells)) and not any(map(_is_text, cells))


def _header(rows: list[Row], width: int, numeric: list[int], data: list[int]) -> int | None:
    """The row with the most names above the body: not a title, a row of groups or a row of units."""
    if _numbered_by_pandas(rows):
        return 0
    body = next((index for index in data if index + 1 in data and index + 2 in data), data[-1])
    scores = {}
    for index, row in enumerate(rows[:body]):
        cells = [row[column] for column in numeric if column < len(row)]
        filled = set(row[:width]) - {""}
        wide = len(cells) == len(numeric) and 2 * len(filled) >= len(cells) and any(map(_is_text, cells))
        # Below a row of data, only a row without numbers can be a header; any other is a bad row.
        if wide and (index < data[0] or (len(cells) > 1 and not any(map(_is_value, cells)))):
            named = sum(not _is_value(cell) for cell in filled)
            scores[index] = named, any(map(is_clock, filled)), not row[0].startswith("#")
    if not scores:
        return None
    best = max(scores.values())
    tied = [index for index, score in scores.items() if score == best]
    # A row just below its equal holds units, unless there is one column and the upper is a title.
    return tied[-2] if tied[-1] - 1 in tied and best[0] > 1 else tied[-1]


def _numbered_by_pandas(rows: list[Row]) -> bool:
    """Columns with no names are headed 0, 1, 2. With no index before them, only floats below can tell."""
    first, counting = rows[0], [str(column) for column in range(len(rows[0]))]
    floats = len(rows) > 9 and all("." in cell for row in rows[1:-1] for cell in row if cell)
    return len(first) > 1 and (first == ["", *counting[:-1]] or (first == counting and floats))


def _told_apart(header: Row, nearby: list[Row]) -> Row:
    """Close and Close, beside a row of AAPL and MSFT, become Close (AAPL) and Close (MSFT)."""
    for row in nearby:
        if len(row) == len(header) > len(set(header)) and not any(map(_is_value, row)):
            pairs = list(zip(header, row, strict=True))
            if len(set(pairs)) == len(pairs):
                return [f"{name} ({group})" if header.count(name) > 1 else name for name, group in pairs]
    return header


def _names(header: Row, width: int) -> list[str]:
    names: list[str] = []
    for column, cell in enumerate(header + [""] * (width - len(header))):
        # An unnamed first column is a row index, and keeps the empty name that says so.
        name = cell or (str(column + 1) if column else "")
        names.append(f"{name}_{column + 1}" if name in names else name)
    return names


def _one_column_of_decimal_commas(rows: list[Row], decimal: str | None) -> bool:
    lines = [";".join(row) for row in rows if row]
    if not all(re.fullmatch(r"-?[\d. \xa0\u202f]+(,\d+)?", line) for line in lines[1:]) or decimal == ".":
        return False
    return decimal == "," or ("," not in lines[0] and "." not in "".join(lines[1:]))
