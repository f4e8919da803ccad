"""Flat records as Arrow tables, from which Parquet is written."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from stream_engine.engine.batch import Times
from stream_engine.engine.records import Records

from .buffers import from_numpy, from_texts
from .fields import Time
from .flat import Labels, columns, kind_of, layout

_TYPES: dict[object, pa.DataType] = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


def schema(horizon: int, names: Iterable[str], *, dated: bool) -> pa.Schema:
    types = {**_TYPES, Time: pa.timestamp("ns", "UTC") if dated else pa.float64()}
    places = layout(horizon)
    return pa.schema((name, types[kind_of(places[name][0])]) for name in names)


def is_dated(fields: pa.Schema) -> bool:
    return bool(pa.types.is_timestamp(fields.field("time").type))


def record_batch(batch: Sequence[Records], horizon: int, fields: pa.Schema) -> pa.RecordBatch:
    """Times of the other kind than the schema's are empty."""
    unknown = np.datetime64("NaT", "ns") if is_dated(fields) else np.float64("nan")

    def of_its_kind(times: Times) -> Times:
        return times if times.dtype == unknown.dtype else np.full(times.shape, unknown)

    arrays = [
        from_texts(column.texts).take(from_numpy(column.codes))
        if isinstance(column, Labels)
        else from_numpy(column, kind, nulls=True)
        for column, kind in zip(columns(batch, horizon, fields.names, of_its_kind), fields.types, strict=True)
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=fields)
