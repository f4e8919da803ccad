"""Gives each column of a table its role: key, time, channel, input, or none."""

import re
from typing import NamedTuple

import numpy as np

from stream_engine.engine.ports import Reading
from stream_engine.errors import UsageError
from stream_engine.models.settings import MAX_CHANNELS

from .. import names
from ..sampling import Order, refuse_mixed_series, row_order, several_series
from .bars import close_of_bar
from .clock import TimeColumn, choose_time, is_second_clock
from .numbers import decimal_mark
from .table import SAMPLE_ROWS, Column, Table


class Plan(NamedTuple):
    key: Column | None
    time: TimeColumn | None
    channels: list[Column]
    inputs: list[Column]
    decimal: str
    order: Order


def make_plan(table: Table, reading: Reading) -> Plan:
    by_name = {column.name: column for column in table.columns}

    def chosen(option: str, wanted: str | None) -> Column | None:
        if wanted is None or (wanted == names.NONE and not names.find(wanted, list(by_name))):
            return None
        return by_name[names.require(option, wanted, list(by_name))]

    key = chosen("--key", reading.key or names.find("key", list(by_name)))
    clock = chosen("--time", reading.time)
    channels = [column for name in reading.values if (column := chosen("--value", name))]
    inputs = [column for name in reading.inputs if (column := chosen("--input", name))]
    free = [column for column in table.columns if column not in (key, clock, *channels, *inputs)]

    numeric = (column.filled for column in (*(channels or free), *inputs) if column.numeric)
    dotted = any(re.match(r"\d\d?\.\d\d?\.\d\d", c.sample[-1]) for c in table.columns)
    decimal = reading.decimal or decimal_mark(numeric, table.layout and table.layout.separator, dotted)
    time = choose_time(table, free, clock, reading, decimal) if clock or not reading.time else None
    if reading.needs_times and not time:
        raise UsageError(
            "bars (--every, or a --horizon such as 2h) need times; name their column with --time."
        )
    free = [column for column in free if not time or column not in time.columns]

    numbers, labels = _survey(table, free, [*channels, *inputs], decimal)
    for column in (*channels, *inputs):
        if column not in numbers:
            raise UsageError(f"column {column.name!r} holds no numbers{_such_as(column)}; choose another.")
    times = table.sampled(time.spelling.sql if time else "NULL")
    if not reading.key and not key:
        refuse_mixed_series(labels, times)
        _refuse_long_blocks(table, [column for column in free if _is_label(column)], time)
    channels = channels or _default_channels(table, [column for column in free if column in numbers], decimal)
    if len(channels) + len(inputs) > MAX_CHANNELS:
        raise UsageError(
            f"it has {len(channels) + len(inputs)} numeric columns, and a key takes at most {MAX_CHANNELS}; "
            "choose some with --value."
        )
    order = row_order(key.sample if key else [None] * len(times), times)
    return Plan(key, time, channels, inputs, decimal, order)


def _survey(
    table: Table, free: list[Column], chosen: list[Column], decimal: str
) -> tuple[list[Column], dict[str, list[str]]]:
    """One pass for what a sample can miss: a column that starts late, and a second symbol further down."""
    late = [c for c in (*free, *chosen) if not c.numeric and (c in chosen or not c.filled)]
    named = [column for column in free if names.names_a_series(column.name) and _is_label(column)]
    questions = [f"count_if(isfinite({column.number(decimal)}))" for column in late]
    questions += [f"approx_top_k({column.text}, 2)" for column in named]
    found = table.one(questions) if questions else ()
    started = [column for column, count in zip(late, found, strict=False) if count]
    labels = {c.name: c.sample for c in free if _is_label(c) or names.names_a_series(c.name)}
    for column, commonest in zip(named, found[len(late) :], strict=True):
        further = commonest if table.length > len(column.sample) + 100 else []
        labels[column.name] = column.sample + 2 * further
    return [column for column in (*free, *chosen) if column.numeric or column in started], labels


def _refuse_long_blocks(table: Table, labels: list[Column], time: TimeColumn | None) -> None:
    """A file sorted by series may show only the first in its sample. Then the others repeat its times."""
    for column in labels:
        if time and table.length > SAMPLE_ROWS and len(set(column.sample)) == 1 and column.filled:
            (commonest,) = table.one([f"approx_top_k({column.text}, 3)"])
            if len(commonest) > 1:
                pairs = f"(SELECT DISTINCT {time.spelling.sql} AS time, {column.text} FROM rows)"
                if table.one(["count(time) > 1.3 * count(DISTINCT time)"], pairs)[0]:
                    raise several_series(column.name, commonest)


def _is_label(column: Column) -> bool:
    """Numbers under `sensor` may be its readings; under `sensor_id` they cannot."""
    return not column.numeric or names.is_id(column.name)


def _default_channels(table: Table, numeric: list[Column], decimal: str) -> list[Column]:
    headerless = table.headerless
    measured = [
        column
        for column in numeric
        if not names.is_bookkeeping(column.name)
        and not (headerless and len(numeric) > 1 and _numbers_the_rows(column))
        and not (column.filled and len(numeric) > 1 and is_second_clock(table, column, decimal))
    ]
    if not measured:
        last = next((column for column in reversed(table.columns) if column.filled), table.columns[0])
        raise UsageError(
            f"no measurements found{_such_as(last)}; "
            "name a column with --value, or save plain numbers with one kind of separator."
        )
    kept = names.without_rest_of_bar([column.name for column in measured])
    if len(kept) == len(measured) and (close := close_of_bar(table, measured, decimal)):
        return [close]
    return [column for column in measured if column.name in kept]


def _such_as(column: Column) -> str:
    return f", only cells such as {column.filled[0][:40]!r}" if column.filled else ""


def _numbers_the_rows(column: Column) -> bool:
    numbers = [int(cell) for cell in column.filled if cell.isdecimal() and len(cell) < 19]
    return len(numbers) == len(column.sample) > 2 and set(np.diff(numbers).tolist()) in ({1}, {-1})
