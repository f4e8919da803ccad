"""Finds the table in a delimited file before DuckDB parses it: its separator, its header and its first row.

DuckDB's sniffer, once told to tolerate bad rows, takes a title above the header for the table.
"""

import codecs
import csv
import io
import re
import shutil
from collections import Counter
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from stream_engine.errors import UsageError

from ..names import is_bookkeeping, is_clock, may_be_clock
from .numbers import CURRENCIES, MISSING, split

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}
_HEAD_CHARACTERS = 128_000  # under the csv module's limit for one cell
_CHUNK_CHARACTERS = 1 << 20
_MOST_WORDY = 1000
_WORDY = re.compile(r'\n(?![0-9])(?!"[0-9])((?:[^\n,;\t|]*+[,;\t|](?![ "-]*+[0-9]))++[^\n,;\t|]*+)(?=\n)')

_SEPARATORS = "\t;|,"  # ties go to the earlier, since a comma may be a decimal mark
HEAD_ROWS = 200
_VALUE = re.compile(  # a number or a numeric date
    rf"([A-Z]{{1,2}}[$])?[{CURRENCIES}(+\-−.\s]*\d([\d \xa0\u202f.:/'+\-TZeE]|,\d)*([{CURRENCIES}%)]|°[CF]?)?"
)
_DATED = re.compile(r"\d+[-/.]\d+[-/.]\d|\d+:\d\d")

Row = list[str]


class Text(NamedTuple):
    """What one pass over a file's bytes showed."""

    path: Path  # of the file, or of its copy in UTF-8
    head: str
    lines: int
    quoted: bool
    wordy: set[str]  # some lines of several cells, none of which starts with a digit


def open_bytes(raw: Any, path: Path) -> Any:
    """An Arrow stream over a file or its path, decompressed as the name says."""
    return pa.input_stream(raw, compression=COMPRESSIONS.get(path.suffix.lower()))


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name == "utf-8"


def open_text(path: Path, encoding: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(open_bytes(str(path), path), "utf-8-sig" if is_utf8(encoding) else encoding)


def recode(path: Path, encoding: str, copy: Path) -> Path:
    with open_text(path, encoding) as text, copy.open("w", encoding="utf-8") as recoded:
        shutil.copyfileobj(text, recoded)
    return copy


def scan(path: Path, encoding: str, copy: Path) -> Text:
    """Raises `UnicodeError` if any of the file is not in that encoding."""
    if not is_utf8(encoding):  # DuckDB has few encodings built in
        path = recode(path, encoding, copy)
    with open_text(path, "utf-8") as text:
        head = chunk = text.read(_HEAD_CHARACTERS)
        if head.count("\0") > len(head) / 4:
            raise UnicodeError  # UTF-16 with no byte-order mark
        lines, quoted, wordy = 0, False, set[str]()
        while chunk:
            chunk += text.readline(_CHUNK_CHARACTERS)
            if len(wordy) < _MOST_WORDY:
                wordy.update(_WORDY.findall("\n" + chunk))
            lines, quoted = lines + chunk.count("\n"), quoted or '"' in chunk
            chunk = text.read(_CHUNK_CHARACTERS)
    return Text(path, head, lines, quoted, wordy)


class NoRows(UsageError):
    """The file holds no table. Among several files, that is no reason to stop."""


class Layout(NamedTuple):
    """Where the table lies in a delimited file, and what its columns are called."""

    separator: str
    skip: int  # rows above the data
    names: list[str]
    header: Row  # as it is written; empty if there is none
    above: list[Row]  # titles, comments and details

    @property
    def has_header(self) -> bool:
        return bool(self.header)


def find_layout(head: str, decimal: str | None) -> Layout:
    tables = {separator: _without_units(_rows(head, separator)) for separator in _SEPARATORS}
    separator = max(tables, key=lambda mark: _digits_set_apart(tables[mark]))
    if separator == "," and _one_column_of_decimal_commas(tables[";"], decimal):
        separator = ";"
    rows = _to_end_of_first_table(tables[separator])
    widths = Counter(len(row) for row in rows if any(map(is_value, row)))
    if not widths:
        raise NoRows("it has no rows of numbers with commas, semicolons, tabs or spaces between them.")
    width = max(widths, key=lambda count: (widths[count], count > 1))
    body = [row for row in rows if len(row) == width]
    numeric = [
        column
        for column, cells in enumerate(zip(*body, strict=True))
        if sum(map(is_value, cells)) >= max(1, sum(map(_is_text, cells)))
    ] or list(range(width))

    data = [index for index, row in enumerate(rows) if _is_data(row, numeric)] or [len(rows)]
    written = list(rows)
    if (header := _header(rows, width, numeric, data)) is None and (
        short := _short_header(rows, data, width)
    ):
        header, rows[data[0] - 1] = data[0] - 1, short
    if header is None:
        return Layout(separator, data[0], [str(column + 1) for column in range(width)], [], rows[: data[0]])
    start = next((index for index in data if index > header), len(rows))
    titles, skip = _told_apart(rows[header], rows[max(0, header - 1) : start]), header + 1
    # Under a header of several rows, as from yfinance, pandas names the first column on a row of its own.
    if (last := rows[start - 1]) and len(last) == width > 1 and _is_text(last[0]) and not any(last[1:]):
        titles, skip = [last[0], *titles[1:]] if is_clock(last[0]) else titles, start
    return Layout(separator, skip, column_names(titles, width), written[header], rows[:header])


def _digits_set_apart(rows: list[Row]) -> int:
    """Counting cells would favour a comma that cuts 1,234,567 into three."""
    return sum(len(cell) for row in rows if len(row) > 1 for cell in row if is_value(cell))


def _rows(head: str, separator: str) -> list[Row]:
    lines = list(islice(io.StringIO(head, newline=None), HEAD_ROWS))
    read = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    try:
        rows = list(read(lines, strict=True))
    except csv.Error:  # a stray quote, which must not swallow the lines below it
        rows = [next(read([line])) for line in lines]
    return [[cell.strip() for cell in row] for row in rows]


def cells_of(line: str, separator: str) -> Row:
    return next(iter(_rows(line[:100_000], separator)), [])


def _without_units(rows: list[Row]) -> list[Row]:
    """900 W is a value among its like, while 10Y above plain numbers is a name."""
    quantities = {
        (r, c): found[0] for r, row in enumerate(rows) for c, x in enumerate(row) if (found := split(x))
    }
    counts = Counter(column for _, column in quantities)
    for (row, column), number in quantities.items():
        if counts[column] > 1:
            rows[row][column] = number
    return rows


def _to_end_of_first_table(rows: list[Row]) -> list[Row]:
    """A header with three dated rows is a table, and a longer one below must not set its width.

    Nor must the rows below the same names in another order say which columns hold numbers.
    """
    run = 0
    headers: dict[frozenset[str], int] = {}
    for index, row in enumerate(rows):
        if is_wordy(row):
            first = headers.setdefault(frozenset(map(str.casefold, row)), index)
            if row != rows[first] and any(
                is_value(cell) for between in rows[first:index] for cell in between
            ):
                return rows[:index]
        if run >= 3 and is_wordy(row) and len(row) != len(rows[index - 1] or rows[index - 2]):
            return rows[:index] if any(map(is_wordy, rows[:index])) else rows
        if run < 3 and any(row):
            run = run + 1 if len(row) > 1 and _DATED.match(row[0]) else 0
    return rows


def is_wordy(row: Row) -> bool:
    return len({cell for cell in row if _is_text(cell)}) > 1 and not any(map(is_value, row))


def is_value(cell: str) -> bool:
    return _VALUE.fullmatch(cell) is not None


def _is_text(cell: str) -> bool:
    return not is_value(cell) and cell.lower() not in MISSING


def _is_data(row: Row, numeric: list[int]) -> bool:
    cells = [row[column] for column in numeric if column < len(row)]
    return 2 * len(cells) > len(numeric) and any(map(is_value, cells)) and not any(map(_is_text, cells))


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
        if wide and (index < data[0] or (len(cells) > 1 and not any(map(is_value, cells)))):
            named = sum(not is_value(cell) for cell in filled)
            scores[index] = (
                named,
                any(is_clock(c.partition("_")[0]) or is_clock(c) for c in filled),
                not row[0].startswith("#"),
            )
    if not scores:
        return None
    best = max(scores.values())
    tied = [index for index, score in scores.items() if score == best]
    # A row just below its equal holds units, unless there is one column and the upper is a title.
    return tied[-2] if tied[-1] - 1 in tied and best[0] > 1 else tied[-1]


def _short_header(rows: list[Row], data: list[int], width: int) -> Row | None:
    """R gives no name to the first column, which holds the names of the rows."""
    header = rows[data[0] - 1] if 0 < data[0] < len(rows) else []
    body = [rows[index] for index in data if index < len(rows) and len(rows[index]) == width]
    if len(header) != width - 1 or not header or not body or not all(map(_is_text, header)):
        return None
    first, dated = [row[0] for row in body], [bool(_DATED.match(cell)) for cell in body[0][:2]]
    counting = all(map(str.isdecimal, first))
    if width == 2 and not counting:
        return None  # a title
    if len(set(first)) == len(first) and (counting or dated[0] or all(map(_is_text, first))):
        own = (may_be_clock(header[0]) or is_bookkeeping(header[0])) and (dated[0] or first[0] != "1")
        if not own or dated == [False, True]:
            return ["", *header]
    return [*header, ""] if is_clock(header[0]) else None


def _numbered_by_pandas(rows: list[Row]) -> bool:
    """Columns with no names are headed 0, 1, 2. With no index before them, only floats below can tell."""
    first, counting = rows[0], [str(column) for column in range(len(rows[0]))]
    floats = len(rows) > 9 and all("." in cell for row in rows[1:-1] for cell in row if cell)
    return len(first) > 1 and (first == ["", *counting[:-1]] or (first == counting and floats))


def _told_apart(header: Row, nearby: list[Row]) -> Row:
    """Close and Close, beside a row of AAPL and MSFT, become Close (AAPL) and Close (MSFT)."""
    for row in nearby:
        if len(row) == len(header) > len(set(header)) and not any(map(is_value, row)):
            pairs = list(zip(header, row, strict=True))
            if len(set(pairs)) == len(pairs):
                return [f"{name} ({group})" if header.count(name) > 1 else name for name, group in pairs]
    return header


def column_names(header: Row, width: int) -> list[str]:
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
