"""Fills templates from JSON arrays, so that no Python object is made for each number or list of a record.

It earns its cost: with 12 steps, a batch is spelt 1.5 to 3 times as fast as by encoding `Record` objects with
msgspec, and even so spelling a record takes longer than making its forecast.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from operator import mul
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_engine.numerics.arrays import Ints
from stream_engine.numerics.compile import entry

_COMMA, _BRACKET = b",]"


def fill(
    templates: Sequence[bytes], repeats: Sequence[int], arrays: Sequence[bytes], counts: Sequence[int]
) -> list[bytes]:
    """Each template, as often as `repeats` says. Its byte k stands for the next `counts[k]` items of array k.

    JSON escapes such low bytes, so no text in a template is taken for one. Items hold no comma or bracket.
    """
    lengths, items = list(map(len, templates)), b"".join(arrays)
    out = np.empty(len(items) + sum(map(mul, lengths, repeats)), np.uint8)
    starts = list(accumulate(map(len, arrays[:-1]), initial=1))
    ends = np.zeros(sum(repeats) + 1, np.int64)
    _fill(
        np.frombuffer(b"".join(templates), np.uint8),
        np.array([lengths, repeats], np.int64),
        np.frombuffer(items, np.uint8),
        np.array([starts, counts], np.int64),
        out,
        ends,
    )
    text = out[: ends[-1]].tobytes()
    return [text[start:end] for start, end in pairwise(ends.tolist())]


@entry
def _fill(
    templates: NDArray[Any], sizes: Ints, items: NDArray[Any], arrays: Ints, out: NDArray[Any], ends: Ints
) -> None:
    one, at, row, first = np.uint64(1), np.uint64(0), 0, 0
    for template in range(sizes.shape[1]):
        for _ in range(sizes[1, template]):
            for byte in templates[first : first + sizes[0, template]]:
                if byte >= arrays.shape[1]:
                    out[at] = byte
                    at += one
                    continue
                place, left = np.uint64(arrays[0, byte]), arrays[1, byte]
                while left:
                    out[at] = copied = items[place]
                    left -= (copied == _COMMA) | (copied == _BRACKET)
                    at, place = at + one, place + one
                arrays[0, byte], at = place, at - one
            row += 1
            ends[row] = at
        first += sizes[0, template]
