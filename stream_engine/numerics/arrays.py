"""Names for the array types that kernels take."""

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


def records(count: int, /, **fields: Any) -> Records:
    """Zeroed records with named fields. A field is a type, or (type, shape)."""
    return np.zeros(count, np.dtype(list(fields.items()), align=True))
