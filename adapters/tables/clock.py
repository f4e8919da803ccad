"""Chooses a table's time: one column, or several, such as a year and a month, or a date and an hour."""

import re
from itertools import pairwise
from typing import NamedTuple

from stream_engine.engine.durations import DAY, SECOND
from stream_engine.engine.ports import Reading
from stream_engine.errors import UsageError

from .. import names
from ..times import stated_unit
from .table import Column, Table
from .times import (
    DATE,
    DIGITS_OF_A_DATE,
    TIME_OF_DAY,
    TimeFormat,
    counts_days,
    find_spelling,
    in_unit,
    interval_start,
    spreadsheet_days,
)


class _Part(NamedTuple):
    names: str
    abbreviations: str  # which may as well be a measurement: `min`, `mm`, `HR`
    largest: int


_YEAR = _Part("year yyyy jahr ano año anio annee année anno jaar", "yr yy y", 2200)
_MONTH = _Part("month monat mes mês mois mese maand", "mo mon mth mnth mm mn m", 12)
_DAY = _Part("day dayofmonth tag dia día jour giorno dag", "dy dd da d", 31)
_DAY_OF_YEAR = _Part("doy dayofyear yday yearday jday julianday julian day", "jd ddd dy", 366)
_HOUR = _Part("hour hourending stunde hora heure ora uur", "hr hh he h", 24)
_MINUTE = _Part("minute minuto", "min mn mi mm m", 59)
_SECOND = _Part("second sekunde", "sec ss s", 60)
_TIME_OF_DAY = {"time", "hhmm", "hhmmss", "hrmn", "hourminute", "zeit", "uhrzeit", "tid", "klo", "aika"}
_DOTTED = re.compile(r"([01]?\d|2[0-4])[.h]([0-5]\d)(\.[0-5]\d)?(?: ?[-–] ?[\d.h]+)?")
_HOURS = re.compile(r"([01]\d|2[0-3])\s*[-–]\s*([01]\d|2[0-4])")


class Parts(NamedTuple):
    """A time that is put together from several columns."""

    columns: list[Column]
    sql: str  # nanoseconds


def from_parts(table: Table, free: list[Column]) -> tuple[list[Column], TimeFormat] | None:
    """A year, then a month and perhaps a day, or a day of the year; then the time of day."""
    if not (year := _find(_YEAR, free, [])):
        return None
    y = f"try_cast({year.text} AS DOUBLE)::INT"
    y = f"({y} + CASE WHEN {y} < 50 THEN 2000 WHEN {y} < 100 THEN 1900 ELSE 0 END)"
    month = _find(_MONTH, free, [year]) or next((c for c in free if _spells_months(c)), None)
    day = month and _find(_DAY, free, [year, month])
    if not day and (count := _find(_DAY_OF_YEAR, free, [year])):
        columns, date = [year, count], f"make_date({y}, 1, 1) + ({_number(count)}::INT - 1)"
        columns += [month] if month else []
    elif month and (day or len(_name(year)) > 1):
        m = _number(month) if month.numeric else f"month(try_strptime({month.text}, ['%b', '%B']))"
        columns = [year, month, day] if day else [year, month]
        date = f"make_date({y}, {m}::INT, {_number(day) if day else 1}::INT)"
    else:
        return None
    clock = time_of_day(free, columns) if day or count else None
    spelling = TimeFormat(f"try(epoch_ns({date}) + {clock.sql if clock else 0})", True, "true")
    (read,) = table.one([f"count({spelling.sql})"], "sample")
    return (columns + (clock.columns if clock else []), spelling) if 2 * read > len(year.filled) else None


def time_of_day(free: list[Column], date: list[Column]) -> Parts | None:
    """The columns that give the time since the midnight of `date`."""
    rest = [column for column in free if column not in date and column.filled]
    days = list(zip(*(column.sample for column in date), strict=True))
    for column in rest:
        # Beside dates that do not repeat, `time` may be how long something took.
        padded = any(cell[0] == "0" and cell[1:2].isdecimal() for cell in column.filled)
        if (len(set(days)) < len(days) or padded or not column.numeric) and (seconds := _in_one(column)):
            return Parts([column], f"round(({seconds}) * {SECOND})::BIGINT")
    columns: list[Column] = []
    for part in (_HOUR, _MINUTE, _SECOND):
        if not (found := _find(part, rest, date + columns)):
            break
        columns.append(found)
    if not columns or (len(set(days)) == len(days) > 1 and _is_measured(columns[0])):
        return None
    seconds = " + ".join(f"{_number(c)} * {unit}" for c, unit in zip(columns, (3600, 60, 1), strict=False))
    return Parts(columns, f"round(({seconds}) * {SECOND})::BIGINT")


def has_dotted_hours(column: Column) -> bool:
    """09.30, under a fitting name or in even steps. Hours that go 9.00, 9.50, 10.00 are fractions."""
    cells = [*dict.fromkeys(column.filled)]
    if not (_names_hours(column) or any(re.match(r"0\d\.", cell) for cell in cells[:200])):
        return False
    if not _nearly_all(_DOTTED, column) or {cell[-2:] for cell in cells} == {"00", "50"}:
        return False
    minutes = [60 * int(match[1]) + int(match[2]) for cell in cells if (match := _DOTTED.fullmatch(cell))]
    return _names_hours(column) or len({(b - a) % 1440 for a, b in pairwise(minutes)}) == 1


def _in_one(column: Column) -> str | None:
    """Seconds since midnight, from 09:30, 09.30, 930, 93000 or 09 - 10."""
    start = interval_start(column.text, column.filled)
    if has_dotted_hours(column) or all(map(TIME_OF_DAY.match, column.filled[:9])):
        colons = rf"regexp_replace({start}, '^(\d+)[.h](\d\d)', '\1:\2')"
        colons = rf"regexp_replace({colons}, '^(\d+:\d\d)\.', '\1:')"
        return f"epoch(coalesce(try_strptime({colons}, '%I:%M %p')::TIME, try_cast({colons} AS TIME)))"
    if names.divides_time(column.name) and _nearly_all(_HOURS, column):
        return rf"try_cast(regexp_extract({column.text}, '^\d+') AS DOUBLE) * 3600"
    if not _names_hours(column) or not _nearly_all(re.compile(r"\d{1,6}"), column):
        return None
    digits = [cell for cell in column.filled if cell.isdecimal()]
    width = 6 if max(map(len, digits)) > 4 else 4 if max(map(len, digits)) > 2 else 2
    if width == 2 and _name(column) not in _TIME_OF_DAY:
        return None  # a column of minutes may follow
    form = re.compile(r"([01]\d|2[0-4])([0-5]\d)*")
    if not all(form.fullmatch(cell.zfill(width)) for cell in digits):
        return None
    n = f"(try_cast({column.text} AS INT) * {10 ** (6 - width)})"
    return f"{n} // 10000 * 3600.0 + {n} // 100 % 100 * 60 + {n} % 100"


def _find(part: _Part, free: list[Column], taken: list[Column]) -> Column | None:
    """An abbreviation counts only next to another part, and with whole numbers below it."""
    for column in free:
        name = _name(column)
        if column in taken or not column.numeric or name not in f"{part.names} {part.abbreviations}".split():
            continue
        numbers = [float(cell) for cell in column.filled if re.fullmatch(r"\d+(\.\d*)?", cell)]
        if 2 * len(numbers) <= len(column.filled) or max(numbers) >= part.largest + 1:
            continue
        near = not taken or any(abs(column.index - other.index) <= 1 + (part is _MONTH) for other in taken)
        whole = part is _SECOND or all(number.is_integer() for number in numbers)
        if name in part.names.split() or (near and whole):
            return column
    return None


def _name(column: Column) -> str:
    """Without a unit, a zone, or the number that tells it from another column of the same name."""
    return re.sub(r"(\d+|utc|gmt|lst|local)$", "", names.bare(column.name))


def _names_hours(column: Column) -> bool:
    return _name(column) in _TIME_OF_DAY or _name(column) in _HOUR.names.split()


def _is_measured(column: Column) -> bool:
    return _name(column) not in _HOUR.names.split() and len(set(column.filled)) > 1


def _spells_months(column: Column) -> bool:
    return _name(column) in _MONTH.names.split() and _nearly_all(re.compile(r"[A-Za-z]{3,9}"), column)


def _nearly_all(pattern: re.Pattern[str], column: Column) -> bool:
    return sum(pattern.fullmatch(cell) is not None for cell in column.filled) > 0.8 * len(column.filled)


def _number(column: Column) -> str:
    return f"try_cast({column.text} AS DOUBLE)"


class TimeColumn(NamedTuple):
    """The columns that give a table's time, and how to read them."""

    columns: list[Column]  # a date and a time of day may be two
    spelling: TimeFormat

    def describe(self) -> str:
        kind = "" if self.spelling.dated else " (a plain number)"
        return " + ".join(repr(column.name) for column in self.columns) + kind


def choose_time(
    table: Table, free: list[Column], chosen: Column | None, reading: Reading, decimal: str
) -> TimeColumn | None:
    """`chosen` is the user's column. Otherwise the best of `free`: dates before plain numbers."""
    if stated := stated_unit(reading.time_format):
        return _counted(table, free, chosen, reading, decimal, *stated)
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


def _counted(
    table: Table,
    free: list[Column],
    chosen: Column | None,
    reading: Reading,
    decimal: str,
    unit: int,
    since_midnight: bool,
) -> TimeColumn:
    """Which midnight that is, a column of dates says, or else the file's name. With neither, it is plain."""
    dates = [column for column in free if since_midnight and _holds_dates(column)]
    counts = [c for c in free if c.numeric and c not in dates]
    likely = [c for c in counts if _could_be_clock(table, c)] + [
        c for c in counts if names.divides_time(c.name)
    ]
    column, midnight = (
        chosen or next(iter(likely), None),
        None if reading.day is None else f"({reading.day})::BIGINT",
    )
    day = find_spelling(table, dates[0].text, None, decimal) if dates else None
    day = spreadsheet_days(day) if day and not day.dated else day
    midnight = (day.sql if day else midnight) if since_midnight else None
    if not (column and (spelling := in_unit(table, column.text, decimal, unit, midnight))):
        raise UsageError(
            f"--time-format {reading.time_format} needs a column of numbers; name it with --time."
        )
    return TimeColumn([*dates[: bool(day)], column], spelling)


def _holds_dates(column: Column) -> bool:
    digits = bool(column.filled) and all(map(DIGITS_OF_A_DATE.fullmatch, column.filled))
    return digits or _mostly(DATE, column) or names.bare(column.name) in ("date", "datum")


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
