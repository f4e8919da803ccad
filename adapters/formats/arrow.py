"""Records and arrays to and from Arrow, whose own converters import pandas, which takes half a second."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_engine.engine.batch import Times
from stream_engine.engine.records import Records

from .fields import Time
from .flat import Labels, columns, extras_in, kind_of, layout

_TYPES: dict[object, pa.DataType] = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


def schema(horizon: int, names: Sequence[str], *, dated: bool) -> pa.Schema:
    types = {**_TYPES, Time: pa.timestamp("ns", "UTC") if dated else pa.float64()}
    places = layout(horizon, extras_in(tuple(names)))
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


def to_numpy(numbers: pa.Array) -> NDArray[Any]:
    """A read-only view of numbers among which there is no null."""
    return np.asarray(numbers.to_tensor())


def from_numpy(array: NDArray[Any], kind: pa.DataType | None = None, *, nulls: bool = False) -> pa.Array:
    """With `nulls`, NaN and NaT become null."""
    kind = kind or pa.from_numpy_dtype(array.dtype)
    array = np.ascontiguousarray(array)
    data = np.packbits(array, bitorder="little") if array.dtype == bool else array.view(np.uint8)
    valid = None
    if nulls and array.dtype.kind in "fM" and (missing := np.isnan(array)).any():
        valid = pa.py_buffer(np.packbits(~missing, bitorder="little"))
    return pa.Array.from_buffers(kind, len(array), [valid, pa.py_buffer(data)])


def from_texts(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    ends = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(ends), pa.py_buffer(b"".join(encoded)))
