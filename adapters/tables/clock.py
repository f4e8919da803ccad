"""Chooses a table's time column."""

import re
from itertools import pairwise
from typing import NamedTuple

from stream_engine.engine.durations import DAY
from stream_engine.engine.ports import Reading
from stream_engine.errors import UsageError

from .. import names
from .date_parts import from_parts, has_dotted_hours, time_of_day
from .table import Column, Table
from .times import (
    DATE,
    DIGITS_OF_A_DATE,
    TIME_OF_DAY,
    Spelling,
    counts_days,
    find_spelling,
    interval_start,
    spreadsheet_days,
)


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
    candidates.sort(key=lambda c: (_holds_hours(c), not names.is_clock(c.name), _could_be_id(table, c)))
    parts = None if chosen else from_parts(table, free)
    plain = None
    for column in (column for column in candidates if not parts or column not in parts[0]):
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
    return TimeColumn(*parts) if parts else plain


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
    spells_dates = not names.is_id(column.name) and all(map(DIGITS_OF_A_DATE.fullmatch, column.filled))
    return spells_dates or names.may_be_clock(column.name)


def _holds_hours(column: Column) -> bool:
    return _mostly(TIME_OF_DAY, column) or has_dotted_hours(column)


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
    if _holds_hours(column):
        others = (c for c in free if not _holds_hours(c))
        dates = next(
            (c for c in others if _mostly(DATE, c) or (c.numeric and names.is_clock(c.name))), column
        )
    if hours and dates is not hours and ":" not in "".join(dates.filled[:9]):
        both = f"({dates.text} || ' ' || {interval_start(hours.text, hours.filled)})"
        if spelling := find_spelling(table, both, reading.time_format, decimal):
            return TimeColumn([dates, hours], spelling)
    column = column if hours else dates
    spelling = find_spelling(table, column.text, reading.time_format, decimal)
    if spelling and column.numeric and not (spelling.dated or reading.time_format):
        named = not {"date", "datetime", "datum"}.isdisjoint(names.words(column.name))
        if (named or names.is_clock(column.name)) and counts_days(table, spelling, named=named):
            spelling = spreadsheet_days(spelling)
    clock = time_of_day(free, [column]) if spelling and spelling.local else None
    if spelling and clock and table.one([f"bool_and({spelling.sql} % {DAY} = 0)"], "sample")[0]:
        return TimeColumn([column, *clock.columns], spelling._replace(sql=f"({spelling.sql} + {clock.sql})"))
    return spelling and TimeColumn([column], spelling)


def _in_order(table: Table, time: TimeColumn, share: float) -> bool:
    """Whether the sample moves one way, as a clock does and a measurement does not."""
    times = [value for value in table.sampled(time.spelling.sql) if value is not None]
    moves = [after > before for before, after in pairwise(times) if after != before]
    return bool(moves) and max(sum(moves), len(moves) - sum(moves)) >= share * len(moves)
