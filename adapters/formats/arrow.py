"""Flat records as Arrow tables, from which Parquet is written."""

from collections.abc import Sequence

import pyarrow as pa

from stream_engine.engine.records import Records

from .buffers import from_numpy, from_texts
from .flat import Labels, Rows, column_names

TEXT_COLUMNS = ["key", "channel", "model"]
_TYPES = dict.fromkeys(TEXT_COLUMNS, pa.string()) | {"seq": pa.int64(), "ready": pa.bool_()}


def schema(horizon: int, *, dated: bool) -> pa.Schema:
    time = pa.timestamp("ns", "UTC") if dated else pa.float64()
    return pa.schema(
        (name, time if name.startswith("time") else _TYPES.get(name, pa.float64()))
        for name in column_names(horizon)
    )


def is_dated(layout: pa.Schema) -> bool:
    return bool(pa.types.is_timestamp(layout.field("time").type))


def record_batch(batch: Sequence[Records], horizon: int, layout: pa.Schema) -> pa.RecordBatch:
    rows = Rows(batch, horizon)
    arrays = [
        from_texts(column.texts).take(from_numpy(column.codes))
        if isinstance(column, Labels)
        else from_numpy(column, kind, nulls=True)
        for column, kind in zip(rows.columns(rows.times(dated=is_dated(layout))), layout.types, strict=True)
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=layout)
