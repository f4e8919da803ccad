"""The array types that kernels take, and how their state is allocated."""

import functools
import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Singles: TypeAlias = NDArray[np.float32]
Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]

# Compiled code reads the fields of a structured array as attributes, which numpy's types cannot say.
Records: TypeAlias = Any
Record: TypeAlias = Any


LINE = 64  # bytes; a vector that straddles two cache lines costs two loads


def zeros(shape: tuple[int, ...], dtype: Any = np.float64) -> NDArray[Any]:
    """Zeros that start on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % LINE)


def records(count: int, /, **fields: Any) -> Records:
    """Zeroed records with named fields. A field is a type, or (type, shape)."""
    return zeros((count,), _record_type(tuple(fields.items())))


@functools.cache
def _record_type(fields: tuple[tuple[str, Any], ...]) -> np.dtype[Any]:
    """Arrays come first, and large records fill whole cache lines, so that their lanes stay on them."""
    names, formats = zip(*sorted(fields, key=lambda field: not isinstance(field[1], tuple)), strict=True)
    size = np.dtype(list(zip(names, formats, strict=True)), align=True).itemsize
    return np.dtype(
        {"names": names, "formats": formats, "itemsize": size + (-size % LINE) * (size > 4 * LINE)},
        align=True,
    )
