"""Records as JSON, in which NaN and infinity are null."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain, repeat
from operator import mod
from typing import Any

import msgspec
import numpy as np
import orjson

from stream_engine.engine.ports import Format
from stream_engine.engine.records import Records, concatenated, source_order
from stream_engine.models.forecast import CANDIDATES

from .flat import Column, column_names, python_columns, time_text

_RECORD = b'{"key":%b,"seq":%%d,"time":%%b,"step":%%b,"level":%b,"ready":%%b,"channels":{%b}}'
_CHANNEL = b':{"observed":%b,"value":[%b"lower":[%b"upper":[%b"skill":%b,"surprise":%b,"model":"%b"}'
_MODELS = np.array([name.encode() for name in CANDIDATES], object)
_NUMBERS_AT_ONCE = 16_384  # whose text stays in the processor's cache

_encode = msgspec.json.Encoder().encode


def texts(batch: Sequence[Records], format: Format) -> list[bytes]:
    """The batch in the order of its ticks."""
    return list(map(_encode, _flat(batch))) if format == "flat" else _nested(batch)


def keyed_texts(batch: Sequence[Records], format: Format) -> Iterator[tuple[str, bytes]]:
    if format == "flat":
        return ((row.key, _encode(row)) for row in _flat(batch))
    keys = list(chain.from_iterable(repeat(records.key, len(records.times)) for records in batch))
    return zip(_in_order(keys, batch), _nested(batch), strict=True)


def _flat(batch: Sequence[Records]) -> list[Any]:
    """Each row has the steps of its own key's horizon, whichever keys share its batch."""
    horizons = {records.key: records.forecast.value.shape[1] for records in batch}
    longest = max(horizons.values())
    columns = python_columns(batch, longest)
    if min(horizons.values()) == longest:
        return list(map(_row_type(longest), *columns))
    types = {key: _row_type(horizon) for key, horizon in horizons.items()}
    return [
        (kind := types[row[0]])(*row[: len(kind.__struct_fields__)]) for row in zip(*columns, strict=True)
    ]


@cache
def _row_type(horizon: int) -> type[msgspec.Struct]:
    return msgspec.defstruct("Row", column_names(horizon), gc=False)


def _nested(batch: Sequence[Records]) -> list[bytes]:
    """Keys whose arrays have one shape are spelt together, since a key may have only a record or two."""
    groups: dict[object, list[list[int]]] = defaultdict(lambda: [[]])
    sizes: dict[object, int] = defaultdict(int)
    for index, records in enumerate(batch):
        value = records.forecast.value
        kind = value.shape[1:], records.times.dtype.kind
        if sizes[kind] > _NUMBERS_AT_ONCE:
            groups[kind].append([])
            sizes[kind] = 0
        groups[kind][-1].append(index)
        sizes[kind] += value.size
    spelt: list[list[bytes]] = [[]] * len(batch)
    for group in chain.from_iterable(groups.values()):
        lines, start = _spell([batch[index] for index in group]), 0
        for index in group:
            spelt[index] = lines[start : (start := start + len(batch[index].times))]
    return _in_order(list(chain.from_iterable(spelt)), batch)


def _in_order(rows: list[Any], batch: Sequence[Records]) -> list[Any]:
    if len(batch) < 2:
        return rows
    return list(map(rows.__getitem__, source_order([records.positions for records in batch]).tolist()))


def _spell(group: list[Records]) -> list[bytes]:
    whole = concatenated(group) if len(group) > 1 else group[0]
    forecast = whole.forecast
    cells = [
        _numbers(whole.observed),
        *map(_arrays, (forecast.value, forecast.lower, forecast.upper)),
        *map(_numbers, (forecast.skill, forecast.surprise)),
        _MODELS[forecast.model_index.ravel()].tolist(),
    ]
    fields = zip(
        chain.from_iterable(records.seqs for records in group),
        orjson.dumps(time_text(whole.times).tolist())[1:-1].split(b","),
        _numbers(whole.steps),
        _numbers(forecast.ready),
        *list(map(iter, cells)) * len(group[0].channels),  # each channel takes the next of every list
        strict=True,
    )
    templates = (repeat(_template(r.key, r.level, r.channels), len(r.times)) for r in group)
    return list(map(mod, chain.from_iterable(templates), fields))


def _numbers(array: Column) -> list[bytes]:
    return orjson.dumps(array.ravel(), option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].split(b",")


def _arrays(ahead: Column) -> list[bytes]:
    """For each tick and channel, its steps as `1.5,2.5],`. Splitting at one byte is much the quickest."""
    rows = np.ascontiguousarray(ahead.swapaxes(1, 2)).reshape(-1, ahead.shape[1])
    _, _, *arrays, last = orjson.dumps(rows, option=orjson.OPT_SERIALIZE_NUMPY).split(b"[")
    return [*arrays, last[:-1] + b","]


@lru_cache(maxsize=16_384)
def _template(key: str, level: float, channels: tuple[str, ...]) -> bytes:
    key_text, *names = (_encode(name).replace(b"%", b"%%") for name in (key, *channels))
    return _RECORD % (key_text, _encode(level), b",".join(name + _CHANNEL for name in names))
