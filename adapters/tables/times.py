"""Finds how a column spells its times, as SQL that gives nanoseconds since 1970 or a plain number."""

import re
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import duckdb
import numpy as np

from stream_engine.engine.durations import DAY
from stream_engine.errors import UsageError

from ..times import epoch_unit
from .database import literal, literals
from .numbers import looks_numeric, number_sql
from .table import Table

TIME_OF_DAY = re.compile(r"\d{1,2}:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?")
DIGITS_OF_A_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d\d){0,3}")
DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d|\d{4}-\d\d$|\d{8}[ :T]\d|(?i:.*\b[a-z]{3,9}[ ,-]+\d{1,4}\b)")
DAYS, NUMBER = "days", "number"  # as --time-format

_ZONE = r"\dZ$|:\d\d(\.\d+)? ?([+-]\d[\d:]*|[A-Z][\w/]{2,})$"
_HOURS = ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M%p", "%I:%M:%S%p", "%I:%M:%S.%f%p"]
_CLOCKS = ["", *(f" {hours}" for hours in _HOURS), " %H:%M:%S%z", " %H:%M:%S.%f%z"]
_DATES = ["%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%Y-%b-%d", "%Y年%m月%d日", "%Y-%m", "%m/%Y", "%b %Y", "%B %Y"]
_DATES += ["%b %d %Y", "%B %d %Y", "%d%b%Y"]
_DATES += [
    date + year for date in ("%d.%m.", "%d-%b-", "%d/%b/", "%d %b ", "%d %B ") for year in ("%Y", "%y")
]
# What is rewritten first, so that the formats above are enough: (pattern, replacement).
_TIDYING = [
    (r"^(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", ""),
    (r"(:\d\d),(\d)", r"\1.\2"),
    (r", ", " "),
    (r"(\d)(?:[T_]| - )(\d\d:)", r"\1 \2"),
    (r"([ T]\d\d?)\.(\d\d)\.(\d\d)$", r"\1:\2:\3"),
    (r"(\d)[ T](?:\w{1,3}\.? )?(\d\d?)[.h](\d\d)$", r"\1 \2:\3"),
    (r" (GMT|UTC)$|Z$", "+00"),
    (r" (?:GMT|UTC)?([+-]\d\d:?\d\d|[AaPp][Mm])$", r"\1"),
]
# An interval's start and end.
_INTERVAL = r"^[\[(]?(.+?)(?: \(\w+\))?(?: - | ?[–—~] ?| to | bis )(.+?)(?: \(\w+\))?[\])]?$"
_ISO_INTERVAL = r"^(\d{4}-\d\d[^/]*)/(\d.*|P.*)$"
_TIGHT_INTERVAL = r"^(.*?\d[:.]\d\d)-(.*\d[:.]\d\d)$"
_RIVALS = [(f"%d{s}%m{s}{year}", f"%m{s}%d{s}{year}") for s in "/-" for year in ("%Y", "%y")]
_COMPACT = ["%Y%m%d", "%Y%m%d%H%M%S", "%Y%m%d%H%M", "%Y%m%d:%H%M", "%Y%m%d %H%M%S", "%Y%m%d %H%M%S%g"]
_COMPACT += ["%Y%m%dT%H%M%S", "%Y%m%dT%H%M%SZ", "%Y%m%d %H:%M", "%Y%m%d %H:%M:%S", "%Y%m%d %H:%M:%S.%f"]
_COMPACT += ["%Y%m%d%H", "%Y%m%d%H:%M", "%Y%m%d %H", "%Y%m%dT%H", "%Y%m%d%H%M%S%g"]
_ANY_DAYS = (18_264, 73_051)  # 1950 to 2100
_RECENT_DAYS = (36_526, 51_136)  # 2000 to 2040


class TimeFormat(NamedTuple):
    """How a column writes its times, as SQL that reads them."""

    sql: str
    dated: bool  # otherwise the clock is a plain number
    local: str | None = None  # SQL that is true where a date names no zone; a count since 1970 is in UTC


def find_spelling(table: Table, text: str, time_format: str | None, decimal: str) -> TimeFormat | None:
    """The spelling that reads the most sampled cells of the SQL expression `text`, if it reads half."""
    cells = [cell for cell in table.sampled(text) if cell]
    if (start := interval_start(text, cells)) != text:
        text, cells = start, [cell for cell in table.sampled(start) if cell]
    given, counted = text, None
    if time_format in (DAYS, NUMBER):
        plain = _plain(number_sql(text, decimal))
        stated = spreadsheet_days(plain) if time_format == DAYS else plain
        return stated if any(map(looks_numeric, cells)) else None
    if time_format:
        _check_format(table, time_format)
        stages = [[TimeFormat(_strptime(text, [time_format]), True)]]
        text = _tidied(text, cells)  # a pattern for the date alone is enough
        stages += [[TimeFormat(_date(text, time_format), True)]] * (not re.search("%-?[HI]", time_format))
    elif 2 * sum(map(looks_numeric, cells)) > len(cells):
        digits = [TimeFormat(sql, True) for sql in (_compact(text), _compact_with_short_year(text))]
        stages = [digits, [counted := _number(table, text, decimal)]]
    else:
        text = _tidied(text, cells)
        dates = [*_DATES, *(date for rivals in _RIVALS for date in rivals)]
        seconds = TimeFormat(f"epoch(try_cast({given} AS TIME))", False)
        spelt = [TimeFormat(sql, True) for sql in (_compact(given), *(_date(text, date) for date in dates))]
        timeless = 2 * sum(TIME_OF_DAY.fullmatch(cell) is not None for cell in cells) > len(cells)
        stages = [[seconds]] if timeless else [[TimeFormat(_iso(given), True)], spelt]

    best, most = None, (len(cells) - 1) // 2
    for stage in stages:
        for spelling, count in zip(
            stage, table.one([f"count({s.sql})" for s in stage], "sample"), strict=True
        ):
            if count > max(most, 0):
                best, most = spelling, count
        if most >= 0.9 * len(cells):
            break
    if best is None or best is counted or not best.dated:
        return best
    local = f"NOT regexp_matches({text}, {literal(_ZONE)})"
    return (best if time_format else _settle_day_and_month(table, text, best, cells))._replace(local=local)


def interval_start(text: str, cells: list[str]) -> str:
    """If the cells are intervals, SQL for where each starts; otherwise `text` itself."""

    def form(time: str) -> str:
        return re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "0", time))

    cells = [*dict.fromkeys(cells)][:200]
    for pattern in (_INTERVAL, _ISO_INTERVAL, _TIGHT_INTERVAL):
        spans = [match.groups() for cell in cells if (match := re.match(pattern, cell[:100]))]
        if pattern is _TIGHT_INTERVAL:  # 09:00-10:00 is an offset from UTC, unless the next starts at 10:00
            fits = [b[0].endswith(a[1]) or a[0].endswith(b[1]) for a, b in pairwise(spans)]
        else:
            fits = [pattern is _ISO_INTERVAL or form(start).endswith(form(end)) for start, end in spans]
        if 2 * sum(fits) >= max(1, len(cells)):
            return rf"regexp_replace({text}, {literal(pattern)}, '\1')"
    return text


def _tidied(text: str, cells: list[str]) -> str:
    lines = "\n".join(cells)
    for pattern, replacement in _TIDYING:
        if re.search(pattern, lines, re.MULTILINE):
            text = f"regexp_replace({text}, {literal(pattern)}, {literal(replacement)}, 'g')"
    return text


def _check_format(table: Table, time_format: str) -> None:
    try:
        table.one([_strptime("''", [time_format])], "sample")
    except duckdb.InvalidInputException:
        raise UsageError(
            f"--time-format {time_format!r} is not a strptime pattern such as %d/%m/%Y."
        ) from None


def _settle_day_and_month(table: Table, text: str, spelling: TimeFormat, cells: list[str]) -> TimeFormat:
    for formats in _RIVALS:
        day_first, month_first = (_date(text, date) for date in formats)
        if spelling.sql in (day_first, month_first):
            days, months, differ = table.one(
                [f"count({day_first})", f"count({month_first})", f"bool_or({day_first} <> {month_first})"]
            )
            if days == months and differ:
                example = max(cells, key=lambda cell: len(set(re.findall(r"\d+", cell)[:2])))
                raise UsageError(
                    f"dates such as {example!r} could be day-first or month-first; "
                    f"add --time-format {formats[0]} or --time-format {formats[1]}"
                )
            return TimeFormat(day_first if days > months else month_first, True)
    return spelling


def _iso(text: str) -> str:
    # TIMESTAMP_NS ignores an offset and anything else that follows; TIMESTAMPTZ has only microseconds.
    zoned = rf"try_cast(regexp_replace({text}, ' ([+-]\d\d:?\d\d)$', '\1') AS TIMESTAMPTZ)"
    nanoseconds = rf"rpad(regexp_extract({text}, '\.\d{{6}}(\d+)', 1), 3, '0')::BIGINT"
    return (
        rf"CASE WHEN regexp_full_match({text}, '\d{{4}}-[\d: T.-]{{3,6}}([ T][\d:.]+Z?)?')"
        f" THEN epoch_ns(try_cast({text} AS TIMESTAMP_NS))"
        rf" WHEN regexp_matches({text}, '^\d{{4}}-') THEN try(epoch_ns({zoned}) + {nanoseconds}) END"
    )


def _date(text: str, date: str) -> str:
    """Weather files end a day at 24:00, which strptime refuses."""
    day = _strptime(f"replace({text}, ' 24:00', ' 00:00')", [date + clock for clock in _CLOCKS])
    return f"({day} + if(contains({text}, ' 24:00'), {DAY}, 0))"


def _compact(text: str) -> str:
    form = literal(r"(19|20)\d{6}(\d\d(:\d\d)?|\d{4}|\d{6}|\d{9}|[ :T].*)?")
    midnight = f"{_strptime(f'left({text}, 8)', ['%Y%m%d'])} + {DAY}"
    return (
        rf"CASE WHEN regexp_full_match({text}, '(19|20)\d{{6}}24(00)*') THEN {midnight}"
        f" WHEN regexp_full_match({text}, {form}) THEN {_strptime(text, _COMPACT)} END"
    )


def _compact_with_short_year(text: str) -> str:
    """As seconds since 1970, these would be after 2036."""
    moment = _strptime(text, ["%y%m%d%H%M%S", "%y%m%d%H%M"])
    return rf"CASE WHEN regexp_full_match({text}, '(2[1-9]|3\d)\d{{8}}(\d\d)?') THEN {moment} END"


def _strptime(text: str, formats: list[str]) -> str:
    moment = f"try_strptime({text}, {literals(formats)})"
    if "%y" in formats[0]:  # strptime takes 65 for 2065
        moment = f"{moment} - to_years(if(year({moment}) >= 2050, 100, 0))"
    # %Y also matches "24", but the year 24 overflows nanoseconds and so gives NULL.
    return f"try(epoch_ns({moment}))"


def spreadsheet_days(number: TimeFormat) -> TimeFormat:
    """A spreadsheet's date, saved without its format, counts days from 1899-12-30."""
    # To the second, since a day's fraction is saved with few digits.
    return TimeFormat(f"try(round(({number.sql} - 25569) * 86400)::BIGINT * 1000000000)", True, "true")


def counts_days(table: Table, number: TimeFormat, *, named: bool) -> bool:
    """Seconds since midnight are as large. Unless the column is `named` a date, its fractions must tell."""
    days = np.array([day for day in table.sampled(number.sql) if day is not None])
    if named:
        return bool(_ANY_DAYS[0] < np.median(days) < _ANY_DAYS[1])
    if days.min() < _RECENT_DAYS[0] or days.max() > _RECENT_DAYS[1]:
        return False

    def on_grid(seconds: float, slack: float) -> bool:
        return bool((np.abs((days * 86400 + seconds / 2) % seconds - seconds / 2) < slack).all())

    fits = on_grid(60, 0.5) or on_grid(1, 0.05)
    if fits and on_grid(86.4, 1e-3):  # a thousandth of a day: fractions as short as that fit any clock
        raise UsageError(
            f"times such as {days[0]:.10g} could be a spreadsheet's dates or a plain clock; "
            f"add --time-format {DAYS} or --time-format {NUMBER}"
        )
    return fits


def _plain(number: str) -> TimeFormat:
    return TimeFormat(f"CASE WHEN isfinite({number}) THEN {number} END", False)


def in_unit(table: Table, text: str, decimal: str, unit: int, midnight: str | None) -> TimeFormat | None:
    """Counts of that many nanoseconds. `midnight` is SQL for the local date that they start from, if any."""
    number = number_sql(text, decimal)
    if not (counts := [count for count in table.sampled(number) if count is not None]):
        return None
    if midnight:
        return TimeFormat(f"try({midnight} + round({number} * {unit})::BIGINT)", True, "true")
    return (
        _number(table, text, decimal)
        if epoch_unit(median(counts)) == unit
        else _plain(f"({number} * {unit} / 1e9)")
    )


def _number(table: Table, text: str, decimal: str) -> TimeFormat:
    number = number_sql(text, decimal)
    unit = epoch_unit(median([value for value in table.sampled(number) if value is not None] or [0]))
    if unit is None:
        return _plain(number)
    # Whole numbers are the usual case, and much cheaper than decimals; a DOUBLE would round either.
    exact = f"try_cast(replace({text}, '{decimal}', '.') AS DECIMAL(28, 9))"
    whole = f"try_cast({text} AS BIGINT)"
    return TimeFormat(
        rf"try(if(regexp_full_match({text}, '\d+'), {whole} * {unit}, ({exact} * {unit})::BIGINT))", True
    )
