"""Chooses a table's time column."""

import re
from itertools import pairwise, takewhile
from typing import NamedTuple

from stream_engine.engine.ports import Reading
from stream_engine.errors import UsageError

from .. import names
from .table import Column, Table
from .times import DATE, TIME_OF_DAY, Spelling, counts_days, find_spelling, from_parts, spreadsheet_days

_PARTS = ("year", "month", "day", "hour", "minute", "second")


class TimeColumn(NamedTuple):
    columns: list[Column]  # a date and a time of day may be two
    spelling: Spelling

    def describe(self) -> str:
        kind = "" if self.spelling.dated else " (a plain number)"
        return " + ".join(repr(column.name) for column in self.columns) + kind


def choose_time(
    table: Table, free: list[Column], chosen: Column | None, reading: Reading, decimal: str
) -> TimeColumn | None:
    """`chosen` is the user's column. Otherwise the best of `free`: dates before plain numbers."""
    candidates = [chosen] if chosen else [column for column in free if _could_be_clock(table, column)]
    candidates.sort(
        key=lambda c: (_mostly(TIME_OF_DAY, c), not names.is_clock(c.name), _could_be_id(table, c))
    )
    plain = None
    for column in candidates:
        time = _read(table, column, free, reading, decimal)
        if time is None:
            if chosen or names.is_clock(column.name):
                raise UsageError(
                    f"cannot read times such as {''.join(column.filled[:1])!r} in column {column.name!r}; "
                    "add --time-format with their strptime pattern, or --time none."
                )
        elif chosen or (time.spelling.dated and _is_plausible(table, column, time)):
            return time
        elif plain is None and (names.is_clock(column.name) or _in_order(table, time, 1.0)):
            plain = time if column is table.columns[0] or not table.headerless else None
    return _from_parts(table, free) or plain


def _from_parts(table: Table, free: list[Column]) -> TimeColumn | None:
    """Columns called Year, Month, Day and so on."""
    by_name = {"".join(names.words(column.name)): column for column in free if column.numeric}
    columns = [by_name[part] for part in takewhile(by_name.__contains__, _PARTS)]
    if len(columns) < 2:
        return None
    spelling = from_parts([column.text for column in columns])
    (read,) = table.one([f"count({spelling.sql})"], "sample")
    return TimeColumn(columns, spelling) if 2 * read > len(columns[0].filled) else None


def is_second_clock(table: Table, column: Column, decimal: str) -> bool:
    """Whether a numeric column holds dates, such as a bar's closing time."""
    if not (names.may_be_clock(column.name) or table.headerless) or len(column.filled[0]) < 8:
        return False
    spelling = find_spelling(table, column.text, None, decimal)
    return spelling is not None and spelling.dated and _in_order(table, TimeColumn([column], spelling), 0.9)


def _is_plausible(table: Table, column: Column, time: TimeColumn) -> bool:
    """Large numbers can pass for dates, so they also need a fitting name or a steady direction."""
    return not column.numeric or names.is_clock(column.name) or _in_order(table, time, 0.9)


def _could_be_id(table: Table, column: Column) -> bool:
    """An exchange's trade ids pass for seconds since 1970, but not for milliseconds."""
    return table.headerless and column.numeric and len(column.filled[0]) <= 10


def _could_be_clock(table: Table, column: Column) -> bool:
    if 2 * len(column.filled) < len(column.sample):
        return False
    if not column.numeric:
        return names.is_clock(column.name) or _mostly(DATE, column) or _mostly(TIME_OF_DAY, column)
    if not any(other.numeric for other in table.columns if other is not column):
        return False  # the only numbers are what is to be forecast
    if table.headerless:  # further right, only a count since 1970 is a clock
        return column is table.columns[0] or (column.filled[0].isdigit() and len(column.filled[0]) >= 10)
    return names.may_be_clock(column.name)


def _mostly(pattern: re.Pattern[str], column: Column) -> bool:
    cells = column.filled[:50]
    return 2 * sum(pattern.match(cell[:60]) is not None for cell in cells) > len(cells)


def _read(
    table: Table, column: Column, free: list[Column], reading: Reading, decimal: str
) -> TimeColumn | None:
    """A column of dates takes a column of times of day with it, and the other way round."""
    hours = column if _mostly(TIME_OF_DAY, column) else None
    hours = hours or next((c for c in free if _mostly(TIME_OF_DAY, c)), None)
    dates = column
    if hours is column:
        dates = next((c for c in free if _mostly(DATE, c) or (c.numeric and names.is_clock(c.name))), column)
    if hours and dates is not hours and ":" not in "".join(dates.filled[:9]):
        both = f"({dates.text} || ' ' || {hours.text})"
        if spelling := find_spelling(table, both, reading.time_format, decimal):
            return TimeColumn([dates, hours], spelling)
    spelling = find_spelling(table, column.text, reading.time_format, decimal)
    if spelling and column.numeric and not (spelling.dated or reading.time_format):
        named = not {"date", "datetime", "datum"}.isdisjoint(names.words(column.name))
        if (named or names.is_clock(column.name)) and counts_days(table, spelling, named=named):
            spelling = spreadsheet_days(spelling)
    return spelling and TimeColumn([column], spelling)


def _in_order(table: Table, time: TimeColumn, share: float) -> bool:
    """Whether the sample moves one way, as a clock does and a measurement does not."""
    times = [value for value in table.sampled(time.spelling.sql) if value is not None]
    moves = [after > before for before, after in pairwise(times) if after != before]
    return bool(moves) and max(sum(moves), len(moves) - sum(moves)) >= share * len(moves)
