"""Streams a planned table as batches, in the order of its rows."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from stream_engine.engine.batch import NO_TIME, Batch, Positions, Ticks
from stream_engine.engine.ports import Reading

from ..formats.arrow import from_numpy, to_numpy
from ..times import WallClock
from .database import literals
from .numbers import is_filled_sql
from .plan import Plan
from .table import Table

_BLANK = -1
_FAULTS = {
    1: "row skipped: more cells than the table has columns",
    2: "row skipped: no readable time",
    3: "row skipped: no key",
    4: "row skipped: no readable number",
    5: "unreadable cell taken as missing",
}
_KEPT = (0, 5)


def read_batches(table: Table, plan: Plan, default_key: str, reading: Reading) -> Iterator[Batch]:
    zones = enumerate([plan.zones.usual, *plan.zones.by_cell.values()], 1)
    walls = {code: WallClock(zone, backwards=plan.order == "newest first") for code, zone in zones if zone}
    query = table.database.sql(_query(table, plan))
    done = 0
    for rows in query.to_arrow_reader(max(1, reading.batch_values // len(plan.channels))):
        done += rows.num_rows
        batch = _batch(rows, plan, default_key, walls)
        batch.progress = done / max(table.length, done)
        yield batch


def _query(table: Table, plan: Plan) -> str:
    columns = {f"v{index}": column for index, column in enumerate(plan.channels + plan.inputs)}
    numbers = ", ".join(f"{column.number(plan.decimal)} AS {v}" for v, column in columns.items())
    unreadable = " OR ".join(
        f"CASE WHEN {v} IS NULL THEN {is_filled_sql(column.text)} ELSE false END"
        for v, column in columns.items()
    )
    time = plan.time.spelling.sql if plan.time else f"({NO_TIME})::BIGINT"
    parts = " || '/' || ".join(f"coalesce({column.text}, '')" for column in plan.keys)
    key = f"nullif(nfc_normalize({parts}), '{'/' * (len(plan.keys) - 1)}')" if plan.keys else "true"
    fault = f"""CASE
        WHEN CASE WHEN v0 IS NULL THEN trim({table.cells}) = '' END THEN {_BLANK}
        WHEN trim(extra) <> '' THEN 1
        WHEN time IS NULL THEN 2
        WHEN key IS NULL THEN 3
        WHEN {unreadable} THEN if(coalesce({", ".join([*columns][: len(plan.channels)])}) IS NULL, 4, 5)
        ELSE 0 END"""
    return f"""
        SELECT key, coalesce(time, 0) AS time, {_zone_sql(plan)}::SMALLINT AS zone, fault,
               CASE WHEN fault > 0 THEN left({table.cells}, 100) END AS example,
               {", ".join(f"coalesce({v}, 'NaN')" for v in columns)}
        FROM (SELECT *, {fault} AS fault
              FROM (SELECT *, {key} AS key, {time} AS time, {numbers} FROM rows))"""


def _zone_sql(plan: Plan) -> str:
    """0 for a time that needs no zone, 1 for the usual one, and from 2 on those that rows give."""
    usual, column, by_cell = plan.zones
    if not (plan.time and (usual or column)):
        return "0"
    own = f"1 + coalesce(list_position({literals(list(by_cell))}, {column.text}), 0)" if column else "1"
    return f"if({plan.time.spelling.local}, {own}, 0)"


def _batch(rows: pa.RecordBatch, plan: Plan, default_key: str, walls: dict[int, WallClock]) -> Batch:
    batch = Batch()
    faults = to_numpy(rows["fault"])
    if faults.any():
        for code, reason in _FAULTS.items():
            if len(where := np.flatnonzero(faults == code)):
                batch.remarks.fault(reason, rows["example"][where[0]].as_py(), len(where))
        rows = rows.filter(from_numpy(np.isin(faults, _KEPT)))
    if not rows.num_rows:
        return batch

    values = np.column_stack([to_numpy(column) for column in rows.columns[5:]])
    values[~np.isfinite(values)] = np.nan
    clock, zones = to_numpy(rows["time"]), to_numpy(rows["zone"])
    kind = float if plan.time and not plan.time.spelling.dated else "M8[ns]"
    channels, inputs = (tuple(column.name for column in group) for group in (plan.channels, plan.inputs))
    for key, where in _by_key(rows["key"]) if plan.keys else [(default_key, np.arange(rows.num_rows))]:
        times = clock[where]
        for code in sorted(walls.keys() & set(np.unique(zones[where]).tolist())) if walls else ():
            shifted = zones[where] == code
            times[shifted] = walls[code].to_utc(key, times[shifted], batch.remarks)
        ticks = Ticks(key, where, times.view(kind), values[where], channels, inputs, plan.time is not None)
        batch.ticks.append(ticks)
    return batch


def _by_key(keys: pa.Array) -> Iterator[tuple[str, Positions]]:
    """Each key with its rows, in the order of first appearance."""
    encoded = keys.dictionary_encode()
    codes = to_numpy(encoded.indices)
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return zip(encoded.dictionary.to_pylist(), groups, strict=True)
