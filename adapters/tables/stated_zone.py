"""Finds the zone that a file states for its times: in their header, in a column, or above the table."""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, timedelta, timezone, tzinfo
from functools import cache
from itertools import pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from stream_engine.engine.ports import Reading

from .. import names
from .clock import TimeColumn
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
# The other half of the year settles what these mean.
_BESIDE = [("CET", "CEST", 1), ("EET", "EEST", 2), ("CST", "CDT", -6), ("BST", "GMT", 1)]
_MOST_ZONES = 1000


class Zones(NamedTuple):
    """The zones of the times that name none. None is UTC."""

    usual: str | tzinfo | None = None
    column: Column | None = None  # that gives each row's, if they differ
    by_cell: Mapping[str, tzinfo] = {}


def stated_zones(table: Table, time: TimeColumn, reading: Reading) -> Zones:
    """The times' own header comes first. Then an offset, since a zone beside it may only give the place."""
    headed = [zone for column in time.columns if (zone := _in_text(column.name))]
    above = sorted(_above(table), key=lambda statement: not _OFFSET_LABEL.fullmatch(statement[0]))
    beside, varied = [], Zones()
    columns = [] if headed else filter(states_zone, table.columns)
    for column in sorted(columns, key=lambda c: not _OFFSET_LABEL.fullmatch(names.bare(c.name))):
        zones = _of_rows(table, time, column)
        known = {cell: zone for cell, zone in zones.items() if zone}
        if len(zones) > 1 and known:
            varied = Zones(None, column, known)
            beside += [(names.bare(column.name), cell) for cell in zones if cell not in known]
            break
        beside += [(names.bare(column.name), cell) for cell in zones]
        if known:
            break
    zone = next(filter(None, headed + [_zone(*pair) for pair in beside + above]), None)
    if zone is None and not varied.column and (assumed := reading.session_zone):
        if any(table.sampled(time.spelling.local or "false")):
            text = f"The times name no zone, so they are read in the session's, {assumed}"
            table.remarks.note("zone", f"{text}; --timezone overrides that.")
        return Zones(assumed)
    if zone is None and (unknown := [text for label, text in beside + above if label]):
        text = f"The zone {unknown[0][:40]!r} is unknown or ambiguous, so UTC is taken; add --timezone."
        table.remarks.note("zone", text)
    elif varied.column:
        table.remarks.note(
            "zone", f"{varied.column.name!r} gives each row's zone; --timezone overrides that."
        )
    elif zone and zone.utcoffset(None) != timedelta():
        table.remarks.note("zone", f"The file gives its times in {zone}; --timezone overrides that.")
    return varied._replace(usual=None if zone == UTC else zone)


def _of_rows(table: Table, time: TimeColumn, column: Column) -> dict[str, tzinfo | None]:
    """By cell, in the whole file. A row with no time, such as one of types under the header, has no say."""
    timed = f"{column.text} <> '' AND {time.spelling.sql} IS NOT NULL"
    (cells,) = table.one([f"approx_top_k({column.text}, {_MOST_ZONES}) FILTER ({timed})"])
    zones = {cell: _zone(names.bare(column.name), cell) for cell in sorted(cells or ())}
    return zones | {
        cell: _fixed(3600 * hours) for cell, other, hours in _BESIDE if {cell, other} <= zones.keys()
    }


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
