"""Records as JSON, in which NaN and infinity are null."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cache, lru_cache, partial
from itertools import chain, repeat
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import msgspec
import numpy as np
import orjson

from stream_engine.engine.alerts.events import Event
from stream_engine.engine.batch import Times
from stream_engine.engine.durations import SECOND
from stream_engine.engine.ports import Digits, Format, extra_names
from stream_engine.engine.records import PERIODS, Records
from stream_engine.models.forecast import Forecast, Layout

from .fields import (
    FIELDS,
    Channel,
    Field,
    Group,
    Record,
    Time,
    Total,
    in_order,
    keys_in_order,
    rounded,
    time_text,
)
from .flat import LONG, horizon_of, layout
from .lines import Speller, lines
from .rows import row_speller
from .templates import Items, Lines, Templates, slot, spelt

_SHARED = [field for field in FIELDS.values() if field.per == "key"]
_VARYING = [field for field in FIELDS.values() if field.per != "key"]  # a template's first arrays
_LISTED, _EXTRAS, _TOTALS = range(len(_VARYING), len(_VARYING) + 3)  # and its others
_CLOCKS = [field for field in _VARYING if field.kind is Time]
_FIRST = Record.__struct_fields__[: Record.__struct_fields__.index("channels") + 1]  # every release has these
_ALWAYS = [field.name for field in msgspec.structs.fields(Record) if field.required]
_OF_RECORD = [(name, field) for name, field in FIELDS.items() if field.per in ("key", "record")]
_FEW = 4  # records

_encode = msgspec.json.Encoder().encode
_shared = attrgetter("channels", *(field.path for field in _SHARED))


def texts(batch: Sequence[Records], format: Format, digits: Digits = "all") -> list[bytes]:
    """The batch in the order of its ticks."""
    if format == "nested" and _are_few(batch):
        ordered = sorted(batch, key=lambda one: one.positions.item())
        return [_spell_lone(rounded(one, digits)) for one in ordered]
    return [*chain.from_iterable(map(Lines.split, lines(batch, digits, _speller(format))))]


def blocks(batch: Sequence[Records], format: Format, digits: Digits) -> Iterable[bytes | memoryview]:
    """The same texts, each with a line break, and many to a block."""
    if _are_few(batch):
        return [b"\n".join([*texts(batch, format, digits), b""])]
    return (piece.text for piece in lines(batch, digits, _speller(format)))


def keyed_texts(
    batch: Sequence[Records], format: Format, digits: Digits = "all"
) -> Iterator[tuple[str, bytes]]:
    def keys_of_rows(records: Records) -> Iterator[list[str]]:
        steps = records.forecast.layout.horizon if format == "long" else 1
        return repeat([records.key] * (len(records.channels) * steps), len(records.times))

    if format == "nested" and len(batch) == 1 and _is_lone(batch[0]):
        return iter([(batch[0].key, _spell_lone(rounded(batch[0], digits)))])
    if format == "nested":
        return zip(keys_in_order(batch), texts(batch, format, digits), strict=True)
    keys = in_order([*chain.from_iterable(map(keys_of_rows, batch))], batch)
    rows = chain.from_iterable(map(Lines.split, lines(batch, digits, _speller(format))))
    return zip(chain.from_iterable(keys), rows, strict=True)


def event_text(event: Event) -> bytes:
    return _encode(event)


def is_record(found: object) -> bool:
    """Whether decoded JSON is a record, nested, flat or long, of this release or an earlier one."""
    if not isinstance(found, dict):
        return False
    return {*_FIRST} <= found.keys() <= {*Record.__struct_fields__} or horizon_of([*found]) is not None


def _speller(format: Format) -> Speller:
    return _nested if format == "nested" else partial(_rows, format == "long")


def _rows(long: bool, group: Group) -> Callable[[Group], Lines]:
    """Each row has the columns of its own key, whichever keys share its batch."""
    own, horizon = group.layout, LONG if long else group.horizon
    names = layout(horizon, extra_names(own.quantiles, own.moments, group.whole.totals is not None))
    return row_speller(horizon, [*names], group, csv=False)


def _are_few(batch: Sequence[Records]) -> bool:
    return len(batch) <= _FEW and all(map(_is_lone, batch))


def _is_lone(records: Records) -> bool:
    """Whether it is one record, with only the fields that all have."""
    own = records.forecast.layout
    plain = not (own.quantiles or own.moments) and records.totals is None and records.target_times is None
    return plain and len(records.times) == 1


def _spell_lone(records: Records) -> bytes:
    """The same text as `_nested` gives. Between ticks caches go cold, and then a call to numpy costs 3 µs."""
    record: dict[str, Any] = dict.fromkeys(_ALWAYS)
    record["channels"], times, places = {}, None, _places(records.forecast.layout)
    for name, field in _OF_RECORD:
        found = field.read(records)
        if field.per == "key":
            record[name] = found
        elif field.kind is not Time:
            record[name] = found[0] if name == "seq" else found.item()
        else:
            if found is not times:  # a tick's `last_seen` is its `time`
                times, text = found, _time_text(found)
            record[name] = text
    for column, report in enumerate(records.forecast.reports.tolist()[0]):
        record["channels"][records.channels[column]] = channel = {}
        for field, place in places:
            cell = field.read(records).item(column) if place is None else report[place]
            channel[field.name] = cell if field.labels is None else field.labels.item(int(cell))
    return orjson.dumps(record, option=orjson.OPT_UTC_Z)


def _time_text(times: Times) -> object:
    """Of one time, as orjson takes it."""
    if type(count := times.item()) is int and not count % SECOND:
        return datetime.fromtimestamp(count // SECOND, UTC)
    return time_text(times).item()


@cache
def _places(own: Layout) -> list[tuple[Field, int | slice | None]]:
    """Where a channel's report has each of its fields, as a report that holds its own indices shows."""
    indices = Forecast(np.arange(float(own.length))[None, None], own, 0, 0)

    def place(field: Field) -> int | slice | None:
        if not field.path.startswith("forecast."):
            return None
        found = field.read(SimpleNamespace(forecast=indices))
        return slice(int(found[0]), int(found[-1]) + 1) if field.per == "step" else int(found)

    return [(field, place(field)) for field in FIELDS.values() if field.per in ("channel", "step")]


def _nested(group: Group) -> Callable[[Group], Lines]:
    channel = _channel(group.layout, group.whole.totals is not None)
    openings = [_template(channel, *_shared(part)) for part in group.parts]
    templates = Templates([*openings, b"}", b',"times":[%b]}' % slot(_LISTED)])

    def spell(piece: Group) -> Lines:
        (rows, times), extras = piece.listed(), piece.extras()
        clocks = {own.tobytes(): own for own in map(piece.array, _CLOCKS)}  # `last_seen` is mostly `time`
        texts = {bits: spelt(own) for bits, own in clocks.items()}
        arrays = [
            Items(texts[piece.array(field).tobytes()])
            if field.kind is Time
            else Items(spelt(piece.plain(field)), piece.horizon if field.per == "step" else 1)
            for field in _VARYING
        ]
        arrays.append(Items(spelt(times) if len(rows) else b"", piece.horizon))
        arrays.append(Items(b"" if extras is None else spelt(extras), piece.horizon))
        arrays += [Items(spelt(column)) for column in piece.totals()]
        chosen = np.full((len(piece.rows), 2), len(openings))
        chosen[:, 0], chosen[rows, 1] = piece.owners, len(openings) + 1
        return templates.fill(chosen, arrays)

    return spell


@lru_cache(maxsize=16_384)
def _template(channel: bytes, channels: tuple[str, ...], *shared: object) -> bytes:
    """A record without its last brace."""
    given = {field.name: _encode(value) for field, value in zip(_SHARED, shared, strict=True)}
    given["channels"] = _object(dict.fromkeys(channels, channel))
    return _struct(Record, _PLACES | given)[:-1]


@cache
def _channel(own: Layout, totals: bool) -> bytes:
    """All extras come from one array, in turn. The arrays of any totals follow it."""
    extra = b"[%b]" % slot(_EXTRAS)
    given = {"quantiles": _object(dict.fromkeys(map(str, own.quantiles), extra))} if own.quantiles else {}
    if totals:
        places = enumerate(Total.__struct_fields__, _TOTALS)
        given["totals"] = b"[%b]" % b",".join([_object({name: slot(k) for k, name in places})] * PERIODS)
    return _struct(Channel, _PLACES | given | dict.fromkeys(("mean", "std") * own.moments, extra))


def _struct(form: type[msgspec.Struct], values: dict[str, bytes]) -> bytes:
    return _object({name: values[name] for name in form.__struct_fields__ if name in values})


def _object(values: dict[str, bytes]) -> bytes:
    return b"{%b}" % b",".join(_encode(name) + b":" + value for name, value in values.items())


_PLACES = {
    field.name: (b"[%b]" if field.per == "step" else b"%b") % slot(k) for k, field in enumerate(_VARYING)
}
