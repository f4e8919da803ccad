"""Streams a planned table as batches."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from stream_engine.engine.batch import Batch, Positions, Ticks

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


def read_batches(table: Table, plan: Plan, default_key: str, batch_values: int) -> Iterator[Batch]:
    size = max(1, batch_values // len(plan.channels))
    done = 0
    for rows in table.database.sql(_query(table, plan)).to_arrow_reader(size):
        done += rows.num_rows
        batch = _batch(rows, plan, default_key)
        batch.progress = done / max(plan.rows, done)
        yield batch


def _query(table: Table, plan: Plan) -> str:
    columns = plan.channels + plan.inputs
    values = [f"v{index}" for index in range(len(columns))]
    numbers = ", ".join(
        f"{column.number(plan.decimal)} AS {v}" for column, v in zip(columns, values, strict=True)
    )
    unreadable = " OR ".join(
        f"CASE WHEN {v} IS NULL THEN {is_filled_sql(column.text)} ELSE false END"
        for column, v in zip(columns, values, strict=True)
    )
    time = plan.time.spelling.sql if plan.time else "NULL::BIGINT"
    key = f"nullif(nfc_normalize({plan.key.text}), '')" if plan.key else "NULL"
    fault = f"""CASE
        WHEN CASE WHEN v0 IS NULL THEN trim({table.cells}) = '' END THEN {_BLANK}
        WHEN trim(extra) <> '' THEN 1
        WHEN {plan.time is not None} AND time IS NULL THEN 2
        WHEN {plan.key is not None} AND key IS NULL THEN 3
        WHEN {unreadable} THEN if(coalesce({", ".join(values[: len(plan.channels)])}) IS NULL, 4, 5)
        ELSE 0 END"""
    place, order = "", ""
    if plan.order != "oldest first":
        place = ", row_number() OVER () AS place"
        order = "ORDER BY time, place" + (" DESC" if plan.order == "newest first" else "")
    return f"""
        SELECT key, time, fault, CASE WHEN fault > 0 THEN left({table.cells}, 100) END AS example,
               {", ".join(values)}
        FROM (SELECT *, {fault} AS fault
              FROM (SELECT *, {key} AS key, {time} AS time, {numbers} {place} FROM rows))
        {order}"""


def _batch(rows: pa.RecordBatch, plan: Plan, default_key: str) -> Batch:
    batch = Batch()
    faults = rows["fault"].to_numpy()
    if faults.any():
        for code, reason in _FAULTS.items():
            if len(where := np.flatnonzero(faults == code)):
                batch.remarks.fault(reason, rows["example"][where[0]].as_py(), len(where))
        rows = rows.filter(pa.array(np.isin(faults, _KEPT)))
    if not rows.num_rows:
        return batch

    values = np.column_stack([column.to_numpy(zero_copy_only=False) for column in rows.columns[4:]])
    values[~np.isfinite(values)] = np.nan
    times = rows["time"] if plan.time and not plan.time.spelling.dated else rows["time"].cast("timestamp[ns]")
    times = times.to_numpy(zero_copy_only=False)
    channels, inputs = (tuple(column.name for column in group) for group in (plan.channels, plan.inputs))
    groups = _by_key(rows["key"]) if plan.key else [(default_key, np.arange(rows.num_rows))]
    for key, where in groups:
        batch.ticks.append(Ticks(key, where, times[where], values[where], channels, inputs, bool(plan.time)))
    return batch


def _by_key(keys: pa.Array) -> Iterator[tuple[str, Positions]]:
    """Each key with its rows, in the order of first appearance."""
    encoded = keys.dictionary_encode()
    codes = encoded.indices.to_numpy()
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return zip(encoded.dictionary.to_pylist(), groups, strict=True)
