"""Records as Python objects with the fields of the JSON, for programs that embed the engine."""

from collections.abc import Iterator, Sequence
from itertools import repeat

from msgspec import Struct

from stream_engine.engine.records import Records, source_order

from .flat import MODEL_NAMES, time_text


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


def objects(batch: Sequence[Records]) -> list[Record]:
    """The batch in the order of its ticks."""
    grouped = [record for records in batch for record in _nested(records)]
    return [grouped[index] for index in source_order([records.positions for records in batch]).tolist()]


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
