"""Records as objects for `msgspec.json`, which writes NaN and infinity as null."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import repeat
from typing import Any

from msgspec import Struct, defstruct

from stream_engine.engine.ports import Format
from stream_engine.engine.records import Records, source_order

from .flat import MODEL_NAMES, column_names, python_columns, time_text


class Channel(Struct, gc=False):
    observed: float
    value: list[float]
    lower: list[float]
    upper: list[float]
    skill: float
    surprise: float
    model: str


class Record(Struct, gc=False):
    key: str
    seq: int
    time: str | float | None
    step: float
    level: float
    ready: bool
    channels: dict[str, Channel]


def objects(batch: Sequence[Records], format: Format) -> list[Any]:
    """The batch in the order of its ticks. Each object has its key as `.key`."""
    if format == "flat":
        return _flat(batch)
    grouped = [record for records in batch for record in _nested(records)]
    return [grouped[index] for index in source_order([records.positions for records in batch]).tolist()]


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
def _row_type(horizon: int) -> type[Struct]:
    return defstruct("Row", column_names(horizon), gc=False)


def _nested(records: Records) -> Iterator[Record]:
    names = records.channels
    by_tick = zip(*(_channel(records, index) for index in range(len(names))), strict=True)
    return map(
        Record,
        repeat(records.key),
        records.seqs,
        time_text(records.times).tolist(),
        records.steps.tolist(),
        repeat(records.level),
        records.forecast.ready.tolist(),
        map(dict, map(zip, repeat(names), by_tick)),
    )


def _channel(records: Records, index: int) -> Iterator[Channel]:
    fc = records.forecast
    fields = (records.observed, fc.value, fc.lower, fc.upper, fc.skill, fc.surprise)
    models = MODEL_NAMES[fc.model_index[:, index]].tolist()
    return map(Channel, *(field[..., index].tolist() for field in fields), models)
