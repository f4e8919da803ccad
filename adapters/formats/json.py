"""Records as JSON, in which NaN and infinity are null."""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import accumulate, chain, pairwise, starmap
from operator import attrgetter, mul
from typing import Any

import msgspec
import numpy as np
import orjson
from numpy.typing import NDArray

from stream_engine.engine.alerts.events import Event
from stream_engine.engine.ports import Digits, Format, extra_names
from stream_engine.engine.records import PERIODS, Records
from stream_engine.models.forecast import Layout
from stream_engine.numerics.arrays import Ints
from stream_engine.numerics.compile import entry

from .fields import (
    FIELDS,
    Channel,
    Group,
    Record,
    Time,
    Total,
    groups,
    in_order,
    keys_in_order,
    rounded,
    time_text,
)
from .flat import LONG, horizon_of, layout, python_rows

NUMBERS_AT_ONCE = 16_384  # whose text stays in the processor's cache
_SHARED = [field for field in FIELDS.values() if field.per == "key"]
_VARYING = [
    field for field in FIELDS.values() if field.per != "key"
]  # byte k of a template stands for the kth
_FIRST = Record.__struct_fields__[: Record.__struct_fields__.index("channels") + 1]  # every release has these
_ALWAYS = [field.name for field in msgspec.structs.fields(Record) if field.required]
_FEW = 4  # records

_encode = msgspec.json.Encoder().encode
_shared = attrgetter("channels", *(field.path for field in _SHARED))

_COMMA, _BRACKET = b",]"


def texts(batch: Sequence[Records], format: Format, digits: Digits = "all") -> list[bytes]:
    """The batch in the order of its ticks."""
    return _nested(batch, digits) if format == "nested" else [*map(_encode, _rows(batch, format, digits))]


def keyed_texts(
    batch: Sequence[Records], format: Format, digits: Digits = "all"
) -> Iterator[tuple[str, bytes]]:
    if format != "nested":
        return ((row.key, _encode(row)) for row in _rows(batch, format, digits))
    return zip(keys_in_order(batch), _nested(batch, digits), strict=True)


def event_text(event: Event) -> bytes:
    return _encode(event)


def is_record(found: object) -> bool:
    """Whether decoded JSON is a record, nested, flat or long, of this release or an earlier one."""
    if not isinstance(found, dict):
        return False
    return {*_FIRST} <= found.keys() <= {*Record.__struct_fields__} or horizon_of([*found]) is not None


def _rows(batch: Sequence[Records], format: Format, digits: Digits) -> Iterator[Any]:
    """Each row has the columns of its own key, whichever keys share its batch."""
    layouts = {records.key: (records.forecast.layout, records.totals is not None) for records in batch}
    types = {own: _row_type(*own, format == "long") for own in dict.fromkeys(layouts.values())}
    names = list(dict.fromkeys(name for form in types.values() for name in form.__struct_encode_fields__))
    horizon = LONG if format == "long" else max(own.horizon for own, _ in types)
    rows = python_rows(batch, horizon, names, digits)
    if len(types) == 1:
        return starmap(types[layouts[batch[0].key]], rows)
    place = {name: index for index, name in enumerate(names)}
    kept = {own: [place[name] for name in form.__struct_encode_fields__] for own, form in types.items()}
    return (types[own := layouts[row[0]]](*map(row.__getitem__, kept[own])) for row in rows)


@cache
def _row_type(own: Layout, totals: bool, long: bool) -> type[msgspec.Struct]:
    columns = layout(LONG if long else own.horizon, extra_names(own.quantiles, own.moments, totals))
    names = {name if name.isidentifier() else f"_{place}": name for place, name in enumerate(columns)}
    return msgspec.defstruct("Row", list(names), rename=names, gc=False)


def _nested(batch: Sequence[Records], digits: Digits) -> list[bytes]:
    if len(batch) <= _FEW and all(map(_is_lone, batch)):
        return [
            _spell_lone(rounded(one, digits)) for one in sorted(batch, key=lambda one: one.positions.item())
        ]
    alike = groups(batch, digits, NUMBERS_AT_ONCE)
    lines = list(chain.from_iterable(map(_spell, alike)))
    return in_order(lines, [records for group in alike for records in group.parts])


def _is_lone(records: Records) -> bool:
    """Whether it is one record, with only the fields that all have."""
    own = records.forecast.layout
    plain = not (own.quantiles or own.moments) and records.totals is None and records.target_times is None
    return plain and len(records.times) == 1


def _spell_lone(records: Records) -> bytes:
    """The same text as `_spell` gives, without the arrays that pay only for many records."""
    record: dict[str, Any] = dict.fromkeys(_ALWAYS)
    channels: list[dict[str, Any]] = [{} for _ in records.channels]
    record["channels"], times = dict(zip(records.channels, channels, strict=True)), None
    for name, field in FIELDS.items():
        found = field.read(records)
        if field.per == "key":
            record[name] = found
        elif field.kind is Time:
            if found is not times:  # a tick's `last_seen` is its `time`
                times, text = found, time_text(found).item()
            record[name] = text
        elif field.per == "record":
            record[name] = found[0] if name == "seq" else found.item()
        else:
            cells = (found if field.labels is None else field.labels[found])[0].T.tolist()
            for channel, cell in zip(channels, cells, strict=True):
                channel[name] = cell
    return orjson.dumps(record)


def _spell(group: Group) -> list[bytes]:
    columns = [group.plain(field).ravel() for field in _VARYING]
    counts = [group.horizon if field.per == "step" else 1 for field in _VARYING]
    if (extras := group.extras()) is not None:
        columns.append(extras.ravel())
        counts.append(group.horizon)
    totals = [column.ravel() for column in group.totals()]
    columns, counts = columns + totals, counts + [1] * len(totals)
    arrays = [
        orjson.dumps(column.tolist() if column.dtype.hasobject else column, option=orjson.OPT_SERIALIZE_NUMPY)
        for column in columns
    ]
    channel = _channel(group.layout, bool(totals))
    lines = fill([_template(channel, *_shared(part)) for part in group.parts], group.lengths, arrays, counts)
    for row, times in group.times():
        lines[row] = b'%b,"times":%b}' % (lines[row][:-1], _encode(times))
    return lines


@lru_cache(maxsize=16_384)
def _template(channel: bytes, channels: tuple[str, ...], *shared: object) -> bytes:
    given = {field.name: _encode(value) for field, value in zip(_SHARED, shared, strict=True)}
    given["channels"] = _object(dict.fromkeys(channels, channel))
    return _struct(Record, _PLACES | given)


@cache
def _channel(own: Layout, totals: bool) -> bytes:
    """All extras come from one array, in turn. The arrays of any totals follow it."""
    extra = b"[%c]" % len(_VARYING)
    given = {"quantiles": _object(dict.fromkeys(map(str, own.quantiles), extra))} if own.quantiles else {}
    if totals:
        places = enumerate(Total.__struct_fields__, len(_VARYING) + bool(own.quantiles or own.moments))
        given["totals"] = b"[%b]" % b",".join([_object({name: b"%c" % k for k, name in places})] * PERIODS)
    return _struct(Channel, _PLACES | given | dict.fromkeys(("mean", "std") * own.moments, extra))


def _struct(form: type[msgspec.Struct], values: dict[str, bytes]) -> bytes:
    return _object({name: values[name] for name in form.__struct_fields__ if name in values})


def _object(values: dict[str, bytes]) -> bytes:
    return b"{%b}" % b",".join(_encode(name) + b":" + value for name, value in values.items())


_PLACES = {field.name: (b"[%c]" if field.per == "step" else b"%c") % k for k, field in enumerate(_VARYING)}


def fill(
    templates: Sequence[bytes], repeats: Sequence[int], arrays: Sequence[bytes], counts: Sequence[int]
) -> list[bytes]:
    """Each template, as often as `repeats` says. Its byte k stands for the next `counts[k]` items of array k.

    JSON escapes such low bytes, so no text in a template is taken for one. Items hold no comma or bracket.

    No Python object is made for a record's numbers or lists. By benchmarks/formats.py, that writes a batch
    1.8 to 2.9 times as fast as msgspec encodes `Record` objects.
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
