"""Records as JSON, in which NaN and infinity are null."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain, repeat
from typing import Any

import msgspec
import orjson

from stream_engine.engine.ports import Format
from stream_engine.engine.records import Records, concatenated, source_order

from .flat import MODEL_NAMES, column_names, python_columns, time_text
from .templates import fill

# The numbered bytes stand for the columns that `_spell` lists.
_RECORD = b'{"key":%b,"seq":\0,"time":\1,"step":\2,"level":%b,"ready":\3,"channels":{%b}}'
_CHANNEL = b':{"observed":\4,"value":[\5],"lower":[\6],"upper":[\7],"skill":\10,"surprise":\11,"model":\12}'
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
    whole = concatenated(group)
    forecast, steps = whole.forecast, whole.forecast.value.shape[1]
    columns = [
        list(chain.from_iterable(records.seqs for records in group)),
        time_text(whole.times).tolist(),
        *(array.ravel() for array in (whole.steps, forecast.ready, whole.observed)),
        *(ahead.swapaxes(1, 2).ravel() for ahead in (forecast.value, forecast.lower, forecast.upper)),
        forecast.skill.ravel(),
        forecast.surprise.ravel(),
        MODEL_NAMES[forecast.model_index.ravel()].tolist(),
    ]
    return fill(
        [_template(records.key, records.level, records.channels) for records in group],
        [len(records.times) for records in group],
        [orjson.dumps(column, option=orjson.OPT_SERIALIZE_NUMPY) for column in columns],
        [1, 1, 1, 1, 1, steps, steps, steps, 1, 1, 1],
    )


@lru_cache(maxsize=16_384)
def _template(key: str, level: float, channels: tuple[str, ...]) -> bytes:
    return _RECORD % (_encode(key), _encode(level), b",".join(_encode(name) + _CHANNEL for name in channels))
