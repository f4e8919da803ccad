"""Moves arrays between numpy and Arrow. Arrow's own converters import pandas, which takes half a second."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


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
