"""Flat and long rows as text, for CSV and for JSON."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from .fields import FIELDS, TOTAL_FIELDS, Column, Group
from .flat import LONG, block_of, extras_in, layout
from .templates import Items, Lines, Templates, slot, spelt

_OF_THE_SERIES = (*(name for name, field in FIELDS.items() if field.per == "key"), "channel")
_FORMULA_STARTS = tuple("=+-@＝＋－＠")
_ESCAPES = str.maketrans({"\n": r"\n", "\r": r"\r", "\t": r"\t", '"': '""'})

_encode = msgspec.json.Encoder().encode


def text_cell(name: str) -> msgspec.Raw:
    """For CSV, on one line. A leading apostrophe makes a spreadsheet show the text instead of running it."""
    mark = "'" if name.lstrip().startswith(_FORMULA_STARTS) else ""
    return msgspec.Raw(f'"{mark}{name.translate(_ESCAPES)}"'.encode())


class _Row(NamedTuple):
    """A row's template. Its head ends with the last cell that is the same all through a series."""

    head: tuple[bytes | str, ...]  # text, or the name of such a cell
    tail: bytes
    arrays: tuple[tuple[str, tuple[int, ...]], ...]  # the field of each, and the steps of it that a row has


@lru_cache(maxsize=64)
def _row(horizon: int, names: tuple[str, ...], csv: bool) -> _Row:
    places = layout(horizon, extras_in(names))
    arrays: dict[object, tuple[int, str, list[int]]] = {}
    pieces: list[bytes | str] = []
    for name in names:
        field, step = places[name]
        pieces.append((b"," if pieces else b"" if csv else b"{") + (b"" if csv else _encode(name) + b":"))
        if field in _OF_THE_SERIES:
            pieces.append(field)
            continue
        field = "targets" if field == "time" and step is not None else field
        array, _, steps = arrays.setdefault(
            name if field in TOTAL_FIELDS else field, (len(arrays), field, [])
        )
        steps += [] if step is None else [step]
        pieces.append(slot(array))
    end = max(place for place, piece in enumerate(pieces, 1) if isinstance(piece, str))
    tail = b"".join(piece for piece in pieces[end:] if isinstance(piece, bytes)) + (b"" if csv else b"}")
    return _Row(
        tuple(pieces[:end]), tail, tuple((field, tuple(steps)) for _, field, steps in arrays.values())
    )


@lru_cache(maxsize=16_384)
def _head(pieces: tuple[bytes | str, ...], csv: bool, *values: object) -> bytes:
    cells = {
        name: _encode(text_cell(value) if csv and isinstance(value, str) else value)
        for name, value in zip(_OF_THE_SERIES, values, strict=True)
    }
    return b"".join(cells[piece] if isinstance(piece, str) else piece for piece in pieces)


def row_speller(horizon: int, names: Sequence[str], group: Group, *, csv: bool) -> Callable[[Group], Lines]:
    """What is unknown is null in JSON, and empty in CSV."""
    row, wanted = _row(horizon, tuple(names), csv), extras_in(tuple(names))
    reach, repeats = (group.horizon, group.horizon) if horizon == LONG else (horizon, 1)
    shared = [FIELDS[name].read for name in _OF_THE_SERIES[:-1]]
    heads = [
        _head(row.head, csv, *(read(part) for read in shared), channel)
        for part in group.parts
        for channel in part.channels
    ]
    templates = Templates([*heads, row.tail])

    def items(block: dict[str, Column], field: str, steps: tuple[int, ...]) -> Items:
        array, uses = block[field], 1
        if field == "ahead" or (horizon == LONG and steps and field not in TOTAL_FIELDS):
            array = array.T
        else:
            array, uses = array[list(steps)].T if steps else array, repeats
        if field in FIELDS and (labels := FIELDS[field].labels) is not None:
            array = labels[array]
        text = spelt(array)
        return Items(bytes(text).replace(b"null", b"") if csv and _has_gaps(array) else text, uses=uses)

    def spell(piece: Group) -> Lines:
        block = block_of(piece, reach, wanted, lambda times: times)
        series = (piece.owners[:, None] * piece.width + np.arange(piece.width)).ravel()
        block["ahead"] = np.broadcast_to(np.arange(1, reach + 1)[:, None], (reach, len(series)))
        chosen = np.full((len(series) * repeats, 2), len(heads))
        chosen[:, 0] = series.repeat(repeats)
        return templates.fill(chosen, [items(block, *array) for array in row.arrays])

    return spell


def _has_gaps(array: Column) -> bool:
    return array.dtype.kind in "fM" and not np.isfinite(array).all()
