"""Flat records as Arrow tables, from which CSV and Parquet are written."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from stream_engine.engine.batch import Times
from stream_engine.engine.records import Records

from .flat import Column, column_names, columns, time_text

TEXT_COLUMNS = ("key", "channel", "model")
_TYPES = dict.fromkeys(TEXT_COLUMNS, pa.string()) | {"seq": pa.int64(), "ready": pa.bool_()}


def schema(horizon: int, time: pa.DataType) -> pa.Schema:
    return pa.schema(
        (name, time if name.startswith("time") else _TYPES.get(name, pa.float64()))
        for name in column_names(horizon)
    )


def table(batch: Sequence[Records], layout: pa.Schema, spell: Callable[[Times], Column]) -> pa.Table:
    # `from_pandas` only means that NaN and NaT become nulls.
    pairs = zip(columns(batch, spell).values(), layout.types, strict=True)
    return pa.table([pa.array(column, kind, from_pandas=True) for column, kind in pairs], schema=layout)


def time_strings(times: Times) -> Column:
    """Either kind of time as text, since one CSV column may hold both."""
    if times.dtype.kind == "M":
        return time_text(times)
    return np.where(np.isnan(times), np.array(None), times.astype(str))
