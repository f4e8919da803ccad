"""Finds the zone that a file states for its times: in their header, in a column, or above the table."""

import re
from collections.abc import Iterator
from datetime import timedelta, timezone, tzinfo
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo, available_timezones

from stream_engine.engine.durations import SECOND

from .. import names
from .clock import TimeColumn
from .database import literal
from .table import Column, Table

_LABEL = re.compile(r"(local|station)?(timezone|tz|zeitzone)(name|id|cd|code)?")
_OFFSET_LABEL = re.compile(r"((utc|gmt|tz|timezone)offset|offset(from|to)?(utc|gmt))(in)?([smh][a-z]*)?")
_OFFSET = re.compile(r"(?:^|\b(?:UTC|GMT) ?)([+\-−]) ?(\d\d?)(?::?([0-5]\d))?(?![\d.])", re.IGNORECASE)
_ABOUT_TIMES = re.compile(r"\b(times|timestamps|time ?zone|time is|time in)\b", re.IGNORECASE)
_PAIRS = {
    "CET/CEST": "CET",
    "MEZ/MESZ": "CET",
    "EET/EEST": "EET",
    "WET/WEST": "WET",
    "GMT/BST": "Europe/London",
}
_PAIRS |= {f"{z}ST/{z}DT": f"{z}ST{hours}{z}DT" for z, hours in zip("ECMP", range(5, 9), strict=True)}
_PAIRS |= {"CET": "CET", "EET": "EET", "WET": "WET"}  # as the zone database has them, with summer time
# Hours from UTC. BST, CST and IST are missing, since each is the name of several zones.
_FIXED = {
    "UTC": 0,
    "GMT": 0,
    "MEZ": 1,
    "MESZ": 2,
    "CEST": 2,
    "EEST": 3,
    "MSK": 3,
    "SGT": 8,
    "HKT": 8,
    "JST": 9,
}
_FIXED |= {"KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "EDT": -4, "EST": -5, "CDT": -5}
_FIXED |= {"MDT": -6, "MST": -7, "PDT": -7, "PST": -8, "HST": -10}
_MOST_OFFSETS = 100


def stated_zone(table: Table, time: TimeColumn) -> tzinfo | None:
    """The times' own header comes first. Then an offset, since a zone beside it may only give the place."""
    above = sorted(_above(table), key=lambda statement: not _OFFSET_LABEL.fullmatch(statement[0]))
    beside = [
        (names.bare(c.name), c.filled[0]) for c in table.columns if states_zone(c) and len({*c.filled}) == 1
    ]
    zones = [_in_text(column.name) for column in time.columns] + [_zone(*pair) for pair in beside + above]
    zone = next((zone for zone in zones if zone), None)
    if zone is None and (unknown := [text for label, text in beside + above if label]):
        text = f"The zone {unknown[0][:40]!r} is unknown or ambiguous, so UTC is taken; add --timezone."
        table.remarks.note("zone", text)
    elif zone and zone.utcoffset(None) != timedelta():
        table.remarks.note("zone", f"The file gives its times in {zone}; --timezone overrides that.")
    return zone


def with_offsets_of_rows(table: Table, time: TimeColumn) -> TimeColumn | None:
    """The time in UTC, if a column gives each row's offset, as in EST and EDT, or +01:00 and +02:00."""
    if any(_in_text(column.name) for column in time.columns):
        return None
    for column in filter(states_zone, table.columns):
        (cells,) = table.one([f"approx_top_k(nullif({column.text}, ''), {_MOST_OFFSETS})"])
        zones = {cell: _zone(names.bare(column.name), cell) for cell in cells}
        if "CEST" in zones:
            zones["CET"] = timezone(timedelta(hours=1))
        offsets = {cell: zone.utcoffset(None) for cell, zone in zones.items() if zone}
        shifts = {cell: round(by.total_seconds()) * SECOND for cell, by in offsets.items() if by is not None}
        if len(shifts) > 1:
            cases = " ".join(f"WHEN {literal(cell)} THEN {shift}" for cell, shift in shifts.items())
            sql = f"({time.spelling.sql} - if({time.spelling.local}, CASE {column.text} {cases} END, 0))"
            return TimeColumn([*time.columns, column], time.spelling._replace(sql=sql, local=None))
    return None


def _is_label(name: str) -> bool:
    return bool(_LABEL.fullmatch(name) or _OFFSET_LABEL.fullmatch(name))


def states_zone(column: Column) -> bool:
    """Numbers under `Tz` are a torque."""
    name = names.bare(column.name)
    return bool(column.filled) and _is_label(name) and not (name == "tz" and column.numeric)


def _above(table: Table) -> Iterator[tuple[str, str]]:
    """Each label with the cell below or after it; and, with no label, each sentence about times."""
    rows = [[cell for cell in row if cell] for row in table.layout.above] if table.layout else []
    for row, below in pairwise([*rows, []]):
        cells = [part.strip() for cell in row for part in re.split(r"(?<!\d)[:=]", cell, maxsplit=1)]
        cells = [cell for cell in cells if cell]
        for place, cell in enumerate(cells):
            if _is_label(label := "".join(names.words(cell))):
                after = cells[place + 1 : place + 2]
                under = below[place : place + 1] if len(below) == len(cells) else []
                readable = [text for text in (*after, *under) if _zone(label, text)]
                yield from ((label, text) for text in (readable or after or under)[:1])
        if about := _ABOUT_TIMES.search(line := " ".join(row)):
            yield "", line[about.start() :]


def _zone(label: str, text: str) -> tzinfo | None:
    """A bare number is in the unit that its label names, or else in the one that its size suggests."""
    if not label or not re.fullmatch(r"[+-]?(0|[1-9]\d{0,4})(\.\d+)?", text):
        return _in_text(text)
    number = float(text)
    unit = next((u for u, name in ((1, "sec"), (60, "min"), (3600, "hour")) if name in label), None)
    if unit is None and re.fullmatch(r"[+-]1\d(00|30|45)", text):
        return _in_text(text)
    seconds = number * (unit or (3600 if abs(number) <= 14 else 60 if abs(number) <= 14 * 60 else 1))
    return _fixed(seconds)


def _in_text(text: str) -> tzinfo | None:
    for name in re.findall(r"[A-Z][A-Za-z]+(?:/[A-Z][\w+-]+)+", text):
        if (name := _PAIRS.get(name, name)) in _zone_names():
            return ZoneInfo(name)
    if offset := _OFFSET.search(text.replace("_", " ")):
        sign, hours, minutes = offset.groups()
        return _fixed((1 if sign == "+" else -1) * (3600 * int(hours) + 60 * int(minutes or 0)))
    for word in re.findall(r"[A-Za-z]+", text):
        if (word := "UTC" if word == "utc" else word) in _FIXED:
            return _fixed(3600 * _FIXED[word])
        if word in _PAIRS:
            return ZoneInfo(word)
    return None


def _fixed(seconds: float) -> tzinfo | None:
    return timezone(timedelta(seconds=seconds)) if abs(seconds) <= 14 * 3600 and seconds % 900 == 0 else None


_zone_names = cache(available_timezones)
