"""Times that are spread over several columns: a year, a month and so on, or a date and a bare hour."""

import re
from itertools import pairwise
from typing import NamedTuple

from stream_engine.engine.durations import SECOND

from .. import names
from .table import Column, Table
from .times import TIME_OF_DAY, Spelling, interval_start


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
    columns: list[Column]
    sql: str  # nanoseconds


def from_parts(table: Table, free: list[Column]) -> tuple[list[Column], Spelling] | None:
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
    spelling = Spelling(f"try(epoch_ns({date}) + {clock.sql if clock else 0})", True, "true")
    (read,) = table.one([f"count({spelling.sql})"], "sample")
    return (columns + (clock.columns if clock else []), spelling) if 2 * read > len(year.filled) else None


def time_of_day(free: list[Column], date: list[Column]) -> Parts | None:
    """The columns that give the time since the midnight of `date`."""
    rest = [column for column in free if column not in date and column.filled]
    days = list(zip(*(column.sample for column in date), strict=True))
    for column in rest:
        # Beside dates that do not repeat, `time` may be how long something took.
        padded = any(re.match(r"0\d", cell) for cell in column.filled)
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
