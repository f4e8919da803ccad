"""Makes lines of text by filling templates from arrays, with no Python object for a number or a record.

orjson spells each array whole, and a kernel deals its items out. By benchmarks/formats.py, that writes a
batch two to three times as fast as msgspec encodes `Record` objects.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from stream_engine.engine.durations import SECOND
from stream_engine.numerics.arrays import Ints, Records
from stream_engine.numerics.compile import entry, inlined

from .fields import Column, starts, time_text

_MARK, _COMMA = b"\xff,"  # no UTF-8 text has the first
_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NAIVE_UTC | orjson.OPT_UTC_Z

# Text is copied eight bytes at a time. As a packed record, a word may start at any byte.
_WORD = np.dtype([("bits", "<u8")])
_SPARE = bytes(_WORD.itemsize)
_ONES, _LOW_BITS = np.uint64(0x0101010101010101), np.uint64(0x7F7F7F7F7F7F7F7F)


class Lines(NamedTuple):
    """Texts end to end, each with a line break after it unless it is empty."""

    text: bytes | memoryview
    ends: Ints  # starts with 0

    @classmethod
    def of(cls, texts: Sequence[bytes]) -> "Lines":
        ends = np.cumsum([0, *(len(text) + bool(text) for text in texts)])
        return cls(b"\n".join([*filter(None, texts), b""]), ends)

    def split(self) -> list[bytes]:
        """Without those breaks."""
        text = bytes(self.text)
        return [text[start : end and end - 1] for start, end in pairwise(self.ends.tolist())]


class Items(NamedTuple):
    """An array as text, with commas between its items and none in them."""

    text: bytes | memoryview
    run: int = 1  # a slot takes this many items
    uses: int = 1  # and this many slots in turn take the same ones


def spelt(array: Column) -> memoryview:
    """As in JSON, in which what is unknown or infinite is null, but with no brackets."""
    if array.dtype.kind == "M" and np.count_nonzero(array.view(np.int64) % SECOND):  # a fraction, or NaT
        array = time_text(array)
    flat = array.ravel()
    return memoryview(orjson.dumps(flat.tolist() if flat.dtype.hasobject else flat, option=_OPTIONS))[1:-1]


def slot(array: int) -> bytes:
    """Stands in a template for the next items of that array."""
    return bytes([_MARK, array])


class Templates:
    """Texts with slots in them."""

    def __init__(self, texts: Sequence[bytes]) -> None:
        self._lengths = np.array([*map(len, texts)])
        self._starts = starts([len(text) + 2 for text in texts])  # each ends with the slot of no array
        self._words = _words(slot(_MARK).join([*texts, _SPARE]))

    def fill(self, chosen: Ints, arrays: Sequence[Items]) -> Lines:
        """A line for each row of `chosen`, which lists the templates that make it up."""
        sizes = [len(items.text) + 1 for items in arrays]
        places = zip(accumulate(sizes, initial=0), arrays, strict=False)
        cursors = np.array([(start, items.run, items.uses, 0) for start, items in places])
        room = sum(size * items.uses for size, items in zip(sizes, arrays, strict=True))
        out = np.empty(room + int(self._lengths.take(chosen).sum()) + len(chosen) + len(_SPARE), np.uint8)
        ends = np.zeros(len(chosen) + 1, np.int64)
        items = _words(b",".join([*(items.text for items in arrays), _SPARE]))
        _fill(self._words, self._starts.take(chosen), items, cursors, _words(out), ends)
        return Lines(out.data[: ends[-1]], ends)


def _words(text: bytes | NDArray[np.uint8]) -> Records:
    return np.ndarray(len(text) - _WORD.itemsize + 1, _WORD, text, strides=1)


@entry
def _fill(templates: Records, chosen: Ints, items: Records, cursors: Ints, out: Records, ends: Ints) -> None:
    at = 0
    for line in range(len(chosen)):
        for source in chosen[line]:
            while True:
                length = _copy(out, at, templates, source, _MARK, 1)
                array = np.int64(templates[source + length + 1].bits & np.uint64(0xFF))
                at, source = at + length, source + length + 2
                if array == _MARK:
                    break
                place, run, uses, used = cursors[array]
                length = _copy(out, at, items, place, _COMMA, run)
                at, cursors[array, 3] = at + length, used + 1
                if used + 1 == uses:
                    cursors[array, 0], cursors[array, 3] = place + length + 1, 0
        out[at].bits = ord("\n")
        ends[line + 1] = at = at + 1


@inlined
def _copy(out: Records, at: int, text: Records, start: int, stop: int, count: int) -> int:
    """The length of what comes before the `count`th byte `stop`. A little more than that is copied."""
    length = 0
    while True:
        out[np.uint64(at + length)].bits = word = text[np.uint64(start + length)].bits
        found = _matches(word, stop)
        if _total(found) >= count:
            break
        count, length = count - _total(found), length + 8
    for _ in range(count - 1):
        found &= found - np.uint64(1)
    return length + _total((found - np.uint64(1)) & ~found & _ONES)


@inlined
def _matches(word: Any, byte: int) -> Any:
    """1 in each byte that is equal to this one, and 0 in the others."""
    differences = word ^ (_ONES * np.uint64(byte))
    return ~(((differences & _LOW_BITS) + _LOW_BITS) | differences) >> np.uint64(7) & _ONES


@inlined
def _total(word: Any) -> int:
    """The sum of its bytes."""
    return np.int64(word * _ONES >> np.uint64(56))  # type: ignore[return-value]
