"""The times of a table in a JSON document: which column has them, and its rows as ticks in their order."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any
from zoneinfo import ZoneInfoNotFoundError

import numpy as np
from msgspec import Struct

from stream_engine.engine.batch import Remarks
from stream_engine.engine.durations import SECOND
from stream_engine.engine.limits import MAX_NAME_LENGTH
from stream_engine.engine.ports import Reading
from stream_engine.numerics.arrays import Ints

from .. import names
from ..times import WallClock
from .payloads import CONTAINERS, TIME_OF_DAY, Fields, Local, moment, number

Path = tuple[str, ...]

ROW_TIMES = {"index", "when", "period", "start", "dt"}  # no message's time, but that of an array's rows
_TIME_WORDS = ROW_TIMES | {"times", "timestamps", "dates", "ds", "x", "changed"}
_YEAR_1980, _YEAR_2200 = 315_532_800_000, 7_258_118_400_000  # in milliseconds
SAMPLE = 50  # cells of a column


class Table(Struct):
    """A table that was found in a document, as rows."""

    path: Path
    rows: list[Fields]
    time: str | None  # the field that has it
    plain: bool = False  # parallel arrays, or rows with names: nothing else could be meant
    key: str | None = None
    ids: Fields = {}  # the fields around it that may name its series
    shared: Fields = {}  # and those that the options name
    zone: Any = None  # as the document states it: a name, or seconds ahead of UTC


def ticks_of(table: Table, reading: Reading) -> list[Fields]:
    rows, around = table.rows, table.shared | ({"key": table.key} if table.key else table.ids)
    shared = {
        name: cell[: MAX_NAME_LENGTH + 1] if type(cell) is str else cell for name, cell in around.items()
    }
    if table.time is None:
        return [shared | row for row in rows]

    name = reading.time if reading.time and names.find(reading.time, [table.time, "time"]) else "time"
    cells = [row.pop(table.time, None) for row in rows]
    hours = next((n for n, c in rows[0].items() if names.is_clock(n) and TIME_OF_DAY.fullmatch(str(c))), None)
    if hours and not reading.time_format:
        cells = [f"{str(day)[:10]}T{row.pop(hours, '')}" for day, row in zip(cells, rows, strict=True)]
    times = [moment(cell, reading.time_format) for cell in cells]
    if not reading.time_format:
        _spell_out(cells, times, table.zone, reading)
    order: Sequence[int] = range(len(rows))
    # Of times with no zone, only their order tells apart the two passes through an autumn night's hour.
    if None not in times and (type(times[0]) is not Local or (times[0] or 0) > (times[-1] or 0)):
        order = sorted(order, key=lambda n: times[n] or 0)
    for n, cell in enumerate(cells):  # in place, since a file may have millions
        rows[n] = {name: None} | shared | rows[n] | {name: cell}
    return [rows[n] for n in order]


def _spell_out(cells: list[Any], times: list[Any], zone: Any, reading: Reading) -> None:
    """In UTC, the times that would be misread one by one: counts before 1980, and those with no zone."""
    if _are_milliseconds(cells[:SAMPLE]) and min(_counts([cells[0], cells[-1]]), default=0) < _YEAR_1980:
        counts = {n: count for n, count in enumerate(map(number, cells)) if count is not None}
        places = [n for n, count in counts.items() if abs(count) < _YEAR_2200]
        utc = np.array([counts[n] for n in places], np.int64) * 10**6
    elif not reading.timezone and (places := [n for n, time in enumerate(times) if type(time) is Local]):
        zone = reading.session_zone if zone is None else zone
        utc = _in_utc(np.array([times[n] for n in places], np.int64), zone)
    else:
        return
    texts = np.datetime_as_string(utc.view("M8[ns]"), timezone="UTC").tolist()
    for n, time, text in zip(places, utc.tolist(), texts, strict=True):
        times[n], cells[n] = time, text


def _in_utc(local: Ints, zone: Any) -> Ints:
    if type(zone) is int and abs(zone) < 86_400:
        return local - zone * SECOND
    if type(zone) is str:
        with suppress(ZoneInfoNotFoundError, ValueError, OSError):
            return WallClock(zone, backwards=bool(local[0] > local[-1])).to_utc("", local, Remarks())
    return local


def time_column(samples: dict[str, list[Any]], reading: Reading) -> str | None:
    """Dates, unless they are numbers under a name that does not hint at it; failing that, a plain clock."""
    if reading.time and (chosen := names.find(reading.time, list(samples))):
        return chosen
    ranks = {}
    for name, cells in samples.items():
        clock = names.is_clock(name)
        hinted = names.may_be_clock(name) or not _TIME_WORDS.isdisjoint(names.words(name)[-1:])
        evident = number(cells[0]) is None or (_are_milliseconds(cells) and max(_counts(cells)) >= _YEAR_1980)
        if (hinted or evident) and holds_dates(cells, reading):
            ranks[name] = (0, not clock, cells.count(None), -len(set(cells)), not hinted)
        elif clock and all(number(cell) is not None for cell in cells) and is_sorted(cells):
            ranks[name] = (1, False, 0, 0, False)
    return min(ranks, key=ranks.__getitem__, default=None)


def is_date(cell: Any) -> bool:
    return isinstance(moment(cell), int)


def holds_dates(cells: Sequence[Any], reading: Reading) -> bool:
    filled = [cell for cell in cells if cell is not None]
    if not filled or not CONTAINERS.isdisjoint(map(type, filled)):
        return False
    if all(isinstance(moment(cell, reading.time_format), int) for cell in filled):
        return True
    return _are_milliseconds(filled)


def _are_milliseconds(cells: Sequence[Any]) -> bool:
    """Whether they count whole seconds since 1970, in order. Before 1980, only whole hours are believed."""
    counts = _counts(cells)
    if len(counts) < len(cells) or len(set(counts)) < 3 or not is_sorted(cells):
        return False
    return all(
        abs(count) < _YEAR_2200 and count % (1000 if count >= _YEAR_1980 else 3_600_000) == 0
        for count in counts
    )


def _counts(cells: Sequence[Any]) -> list[float]:
    return [count for count in map(number, cells) if count is not None]


def is_sorted(cells: Sequence[Any]) -> bool:
    """Either way, and not all the same."""
    times = _counts(cells) or [time for time in map(moment, cells) if time is not None]
    return times in (sorted(times), sorted(times, reverse=True)) and (len(times) < 2 or times[0] != times[-1])


def unevenness(cells: Sequence[Any]) -> tuple[bool, int, bool]:
    """A large counter can pass for dates, but a clock's steps are more alike."""
    counts = _counts(cells)
    return bool(counts), len({b - a for a, b in pairwise(counts)}), type(cells[0]) is not int
