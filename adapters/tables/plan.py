"""Gives each column of a table its role: key, time, channel, input, or none."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from stream_engine.engine.ports import Reading
from stream_engine.errors import UsageError, quoted
from stream_engine.models.settings import MAX_CHANNELS
from stream_engine.numerics.arrays import Floats

from .. import names
from .clock import TimeColumn, choose_time, has_dotted_hours, is_second_clock
from .keys import Order, find_keys, row_order
from .numbers import decimal_mark, is_filled_sql
from .stated_zone import Zones, stated_zones, states_zone
from .table import Column, Table

_ORDERS = ([0, 1, 2, 3], [1, 2, 3, 0])  # of open, high, low and close; Investing.com puts the close first


class Plan(NamedTuple):
    """The role of each of a table's columns, and how to read its numbers and times."""

    keys: list[Column]
    time: TimeColumn | None
    zones: Zones
    channels: list[Column]
    inputs: list[Column]
    decimal: str
    order: Order


def make_plan(table: Table, reading: Reading) -> Plan:
    by_name = {column.name: column for column in table.columns}
    reading = reading.settled(lambda name: names.find(name, list(by_name)))

    def chosen(option: str, wanted: Iterable[str | None]) -> list[Column]:
        named = (name for name in wanted if name is not None)
        meant = (name for name in named if name != names.NONE or names.find(name, list(by_name)))
        return [*dict.fromkeys(by_name[names.require(option, name, list(by_name))] for name in meant)]

    for pattern in reading.ignored:
        if not {"*", "?"} & set(pattern) and not any(names.is_ignored(name, [pattern]) for name in by_name):
            names.require("--ignore", pattern, list(by_name))
    kept = [name for name in by_name if not names.is_ignored(name, reading.ignored)]
    keys = chosen("--key", reading.keys or [names.find("key", kept)])
    clock = next(iter(chosen("--time", [reading.time])), None)
    channels, inputs = chosen("--value", reading.values), chosen(reading.input_option, reading.inputs)
    free = [by_name[name] for name in kept if by_name[name] not in (*keys, clock, *channels, *inputs)]

    decimal = reading.decimal or _decimal_mark(table, channels or free, [*channels, *inputs])
    time = choose_time(table, free, clock, reading, decimal) if clock or not reading.time else None
    if reading.needs_times and not time:
        raise UsageError(
            "bars (--every, or a --horizon such as 2h) need times; name their column with --time."
        )
    zones = Zones()
    if time and time.spelling.local:
        zones = Zones(reading.timezone) if reading.timezone else stated_zones(table, time, reading)
    free = [column for column in free if not (time and column in time.columns) and not states_zone(column)]
    times = table.sampled(time.spelling.sql if time else "NULL")

    if keys or not reading.keys:
        found = find_keys(table, keys, free, time, times)
        free = [column for column in free if column not in found]
        if found:
            table.remarks.note("keys", about_keys(found, taken=not keys))
        keys = keys or found

    for column in (*free, *channels, *inputs) if keys else ():
        column.take_units_by_key(table, keys)
    operands = chosen("--input", reading.operands)
    for column in (*channels, *inputs, *operands):
        column.take_codes()
    numbers = _with_numbers(table, free, [*channels, *inputs], keys, decimal)
    numbers += _with_numbers(table, [], [c for c in operands if c not in numbers], keys, decimal)
    for column in (*channels, *inputs, *operands):
        if column not in numbers:
            raise UsageError(f"column {column.name!r} holds no numbers{_such_as(column)}; choose another.")
    ignored = [name for name in by_name if name not in kept]
    channels = channels or _default_channels(table, [c for c in free if c in numbers], ignored, decimal)
    inputs += [column for column in operands if column not in channels]
    if len(channels) + len(inputs) > MAX_CHANNELS:
        raise UsageError(
            f"it has {len(channels) + len(inputs)} numeric columns, and a key takes at most {MAX_CHANNELS}; "
            "choose some with --value."
        )
    order = row_order(_sampled_keys(table, keys), times)
    return Plan(keys, time, zones, channels, inputs, decimal, order)


def _decimal_mark(table: Table, columns: list[Column], chosen: list[Column]) -> str:
    voters = dict.fromkeys(c for c in (*columns, *chosen) if c.numeric or c in chosen or c.has_numbers)
    cells = (column.figures for column in voters if not has_dotted_hours(column))
    dotted = any(re.match(r"\d\d?\.\d\d?\.\d\d", column.sample[-1]) for column in table.columns)
    return decimal_mark(cells, table.layout and table.layout.separator, dotted)


def about_keys(found: list[Column], *, taken: bool) -> str:
    columns = quoted(column.name for column in found)
    if taken:
        return f"The rows are several series, told apart by {columns}; --key none learns them as one."
    return f"A key's times repeat, and its rows differ in {columns}; repeat --key to learn them apart."


def _sampled_keys(table: Table, keys: list[Column]) -> list[tuple[str, ...]]:
    return [tuple(key.sample[row] for key in keys) for row in range(len(table.columns[0].sample))]


def _with_numbers(
    table: Table, free: list[Column], chosen: list[Column], keys: list[Column], decimal: str
) -> list[Column]:
    """A sample can miss a column that starts late, or one with words for some keys and numbers for others."""
    doubtful = [column for column in (*free, *chosen) if not column.numeric]
    late = [column for column in doubtful if column in chosen or not column.filled]
    found = table.one([f"count_if(isfinite({c.number(decimal)}))" for c in late]) if late else ()
    numeric = [column for column, count in zip(late, found, strict=True) if count]

    measured = any(column.numeric and not names.is_bookkeeping(column.name) for column in free)
    mixed = [c for c in doubtful if keys and not chosen and c not in late and (c.has_numbers or not measured)]
    if mixed:
        counts = (f"count({c.number(decimal)}) / count_if({is_filled_sql(c.text)})" for c in mixed)
        shares = ", ".join(f"coalesce({share} BETWEEN 0.5 AND 2, false)" for share in counts)
        by_key = f"SELECT {shares} FROM {'sample' if measured else 'rows'} GROUP BY "
        found = table.one(["bool_or(COLUMNS(*))"], f"({by_key} {', '.join(key.raw for key in keys)})")
        numeric += [column for column, some in zip(mixed, found, strict=True) if some]
    return [column for column in (*free, *chosen) if column.numeric or column in numeric]


def _default_channels(table: Table, numeric: list[Column], ignored: list[str], decimal: str) -> list[Column]:
    measured = [
        column
        for column in numeric
        if not names.is_bookkeeping(column.name)
        and not (len(numeric) > 1 and _counts_rows(table, column))
        and not (column.filled and len(numeric) > 1 and is_second_clock(table, column, decimal))
    ]
    if not measured:
        last = next((column for column in reversed(table.columns) if column.filled), table.columns[0])
        raise UsageError(
            f"no measurements found{_such_as(last)}; "
            "name a column with --value, or save plain numbers with one kind of separator."
        )
    kept = names.without_rest_of_bar([column.name for column in measured] + ignored)
    if len(kept) == len(measured) + len(ignored) and (close := close_of_bar(table, measured, decimal)):
        return [close]
    return [column for column in measured if column.name in kept] or measured


def _such_as(column: Column) -> str:
    return f", only cells such as {column.filled[0][:40]!r}" if column.filled else ""


def _counts_rows(table: Table, column: Column) -> bool:
    """A disk fills and a meter climbs as steadily, so the name or the place must fit too."""
    numbers = [int(cell) for cell in column.filled if cell.isdecimal() and len(cell) < 19]
    if not len(numbers) == len(column.sample) > 2:
        return False
    steps = np.diff(numbers)
    if set(steps.tolist()) in ({1}, {-1}):
        leads = column is table.columns[0] and min(numbers) <= 1 and len(numbers) >= 10
        return leads or table.headerless or names.may_count_rows(column.name)
    return names.may_count_rows(column.name) and bool((steps == 1).mean() >= 0.9)  # it restarts, or skips


def close_of_bar(table: Table, columns: list[Column], decimal: str) -> Column | None:
    """The close, if the first four columns behave as a bar."""
    if len(columns) < 4:
        return None
    cells = np.array([table.sampled(column.number(decimal)) for column in columns[:4]], dtype=float)
    cells = cells[:, np.isfinite(cells).all(axis=0)]
    return next((columns[order[3]] for order in _ORDERS if _is_bar(*cells[order])), None)


def _is_bar(opening: Floats, high: Floats, low: Floats, close: Floats) -> bool:
    top, bottom = np.maximum(opening, close), np.minimum(opening, close)
    if (high < top).any() or (low > bottom).any() or (close >= opening).all() or (close <= opening).all():
        return False
    # A bar opens about where its neighbour closed, which two sensors between two others would not.
    jump = min(np.abs(opening[1:] - close[:-1]).sum(), np.abs(opening[:-1] - close[1:]).sum())
    return bool(jump < 0.9 * np.abs(close - opening).sum())
