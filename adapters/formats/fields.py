"""The fields of a record. `Record` and `Channel` are the one table of them, from which every format is made.

To add a field, give `Records` or `Forecast` its array, and add a line at the end of one of the two classes.
Those with a default are left out of a record that has none: see `extras`, `Total` and `Group.listed`.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import copy
from itertools import accumulate, chain, islice, repeat
from operator import attrgetter, itemgetter
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

import numpy as np
from msgspec import Struct
from msgspec.structs import fields, replace
from numpy.typing import NDArray

from stream_engine.engine.batch import Positions, Times
from stream_engine.engine.durations import SECOND
from stream_engine.engine.ports import Digits, extra_names
from stream_engine.engine.records import PERIODS, Records, Totals, concatenated, source_order
from stream_engine.models.candidates import METHODS
from stream_engine.models.forecast import Forecast

Column = NDArray[Any]
Time = str | float | None  # RFC 3339, the number of a plain clock, or unknown

_MOST_DIGITS = 10  # with `auto`, where there is no interval or it has no width
_FEW_TIMES = 16  # are formatted sooner than their repeats are found


class From(NamedTuple):
    """Where `Records` has a field. Its array's axes are the record, then any step, then any channel."""

    path: str
    labels: Sequence[str] = ()  # the texts that the array holds indices of
    shared: bool = False  # it is no array, but one value for all of a key's records


class Total(Struct, gc=False):
    """A channel's sum from `start` to `end`. Its arrays have an axis of periods in the place of steps."""

    start: Annotated[Time, From("totals.start")]
    end: Annotated[Time, From("totals.end")]
    value: Annotated[float, From("totals.value")]
    lower: Annotated[float, From("totals.lower")]
    upper: Annotated[float, From("totals.upper")]


class Channel(Struct, gc=False, omit_defaults=True):
    """One channel's part of a record: its value at this tick, and its forecast."""

    observed: Annotated[float, From("observed")]
    value: Annotated[list[float], From("forecast.value")]
    lower: Annotated[list[float], From("forecast.lower")]
    upper: Annotated[list[float], From("forecast.upper")]
    skill: Annotated[float, From("forecast.skill")]
    surprise: Annotated[float, From("forecast.surprise")]
    model: Annotated[str, From("forecast.model_index", labels=METHODS)]
    quantiles: dict[str, list[float]] | None = None
    mean: list[float] | None = None
    std: list[float] | None = None
    totals: list[Total] | None = None


class Record(Struct, gc=False, omit_defaults=True):
    """What is published for one tick or bar of one key."""

    key: Annotated[str, From("key", shared=True)]
    seq: Annotated[int, From("seqs")]
    time: Annotated[Time, From("times")]
    step: Annotated[float, From("steps")]
    level: Annotated[float, From("level", shared=True)]
    ready: Annotated[bool, From("forecast.ready")]
    channels: dict[str, Channel]
    last_seen: Annotated[Time, From("last_seen")]
    filled: Annotated[bool, From("filled")]
    times: list[Time] | None = None  # of the targets, where `step` cannot give them


class Field:
    """A line of the table, as the formats read it."""

    def __init__(self, name: str, holder: type, kind: Any, origin: From) -> None:
        ahead = get_origin(kind) is list
        self.name, self.path = name, origin.path
        self.kind = get_args(kind)[0] if ahead else kind  # of one value
        self.per: Literal["key", "record", "channel", "step"] = (
            "step" if ahead else "channel" if holder is Channel else "key" if origin.shared else "record"
        )
        self.labels = np.array(origin.labels, object) if origin.labels else None
        self.read = attrgetter(origin.path)


FIELDS = {
    name: Field(name, holder, *get_args(hint))
    for holder in (Record, Channel)
    for name, hint in get_type_hints(holder, include_extras=True).items()
    if get_origin(hint) is Annotated
}
TOTAL_FIELDS = {  # as columns name them
    f"total_{name}": Field(name, Total, *get_args(hint))
    for name, hint in get_type_hints(Total, include_extras=True).items()
}
_ALWAYS = {form: [field.name for field in fields(form) if field.required] for form in (Record, Channel)}


def extras(forecast: Forecast) -> dict[str, Column]:
    """Each quantile and moment that was asked for, by its column's name, in the shape of `value`."""
    layout = forecast.layout
    arrays = [*np.moveaxis(forecast.quantiles, -1, 0)] if layout.quantiles else []
    arrays += [forecast.mean, forecast.std] if layout.moments else []
    return dict(zip(extra_names(layout.quantiles, layout.moments), arrays, strict=True))


def rounded(records: Records, digits: Digits) -> Records:
    """A copy whose numbers are short as text.

    With `auto`, each forecast is rounded to between a hundredth and a thousandth of its interval's width, so
    a price of 104,321.5 and a humidity of 48.27 both keep what is known of them.
    """
    if digits == "all":
        return records
    forecast, observed = records.forecast.cut(slice(None), slice(None)), records.observed
    width = forecast.upper - forecast.lower
    for steps in (forecast.value, forecast.lower, forecast.upper, *extras(forecast).values()):
        steps[:] = shortened(steps, digits, width)
    for score in (forecast.skill, forecast.surprise):
        score[:] = shortened(score, digits, np.ones(1))
    if totals := records.totals:
        sums = {name: getattr(totals, name) for name in ("value", "lower", "upper")}
        span = totals.upper - totals.lower
        totals = totals._replace(**{name: shortened(array, digits, span) for name, array in sums.items()})
    return replace(
        records, forecast=forecast, observed=shortened(observed, digits, width[:, 0]), totals=totals
    )


def shortened(values: Column, digits: Digits, width: Column) -> Column:
    """`width` is that of each value's interval."""
    if digits == "all":
        return values
    with np.errstate(all="ignore"):
        leading = np.floor(np.log10(np.abs(values)))
        if isinstance(digits, int):
            decimals = digits - 1 - leading
        else:
            decimals = np.fmin(2 - np.floor(np.log10(width)), _MOST_DIGITS - 1 - leading)
        # Only a power of ten that is whole is exact, so only then is the result the nearest double.
        power = 10 ** np.abs(decimals)
        short = np.where(decimals < 0, np.rint(values / power) * power, np.rint(values * power) / power)
        return np.where(np.isfinite(short), short + 0.0, values)


class Group:
    """Records whose arrays have one shape. They are spelt together, since a key may have only one or two."""

    def __init__(self, parts: Sequence[Records], digits: Digits = "all") -> None:
        self.parts = parts
        self.lengths = [len(records.times) for records in parts]
        self.whole = rounded(concatenated(parts), digits)
        _, self.horizon, self.width = self.whole.forecast.value.shape
        self.layout = self.whole.forecast.layout
        # For each record: its row in the group, the index of its part, its place in the batch, and its seq.
        self.rows = np.arange(len(self.whole.times))
        if len(parts) == 1:
            self.owners, self.positions = np.zeros(len(self.rows), np.intp), parts[0].positions
            self.seqs = self.rows + parts[0].first_seq
            return
        self.owners = np.arange(len(parts)).repeat(self.lengths)
        self.positions = np.concatenate([records.positions for records in parts])
        offsets = np.array([records.first_seq for records in parts]) - starts(self.lengths)
        self.seqs = offsets[self.owners] + self.rows

    def piece(self, rows: Positions) -> "Group":
        """Only these records, in this order. `parts` and `lengths` stay those of the whole group."""
        if rows.tobytes() == self.rows.tobytes():
            return self
        piece = copy(self)
        piece.whole, piece.rows = _taken(self.whole, rows), rows
        piece.owners, piece.positions, piece.seqs = self.owners[rows], self.positions[rows], self.seqs[rows]
        return piece

    def array(self, field: Field) -> Column:
        """A field that is not shared."""
        return self.seqs if field.name == "seq" else field.read(self.whole)

    def plain(self, field: Field) -> Column:
        """With labels as text, and with the steps as the last axis."""
        array = self.array(field) if field.labels is None else field.labels[self.array(field)]
        return array.swapaxes(1, 2) if field.per == "step" else array

    def extras(self) -> Column | None:
        """(records, channels, extras, steps), if any were asked for."""
        if not (self.layout.quantiles or self.layout.moments):
            return None
        return np.stack([array.swapaxes(1, 2) for array in extras(self.whole.forecast).values()], axis=2)

    def totals(self) -> list[Column]:
        """Each of `TOTAL_FIELDS` as (records, channels, periods), if there are any."""
        if self.whole.totals is None:
            return []
        return [
            self.array(field)[:, None].repeat(self.width, axis=1)
            if field.kind is Time
            else self.array(field).swapaxes(1, 2)
            for field in TOTAL_FIELDS.values()
        ]

    def listed(self) -> tuple[Positions, Times]:
        """The rows of the records that must list their targets' times, and those times."""
        if (times := self.whole.target_times) is None:
            return self.rows[:0], np.empty((0, self.horizon), "M8[ns]")
        rows = np.flatnonzero(~np.isnat(times[:, 0]))
        return rows, times[rows]


def _taken(records: Records, rows: Positions) -> Records:
    forecast, totals = records.forecast, records.totals
    return replace(
        records,
        forecast=Forecast(forecast.reports.take(rows, 0), forecast.layout, slice(None), slice(None)),
        totals=totals and Totals(*(array[rows] for array in totals)),
        **{
            name: array[rows]
            for name in Records.__struct_fields__
            if isinstance(array := getattr(records, name), np.ndarray)
        },
    )


def groups(batch: Sequence[Records], digits: Digits = "all") -> list[Group]:
    found: dict[object, list[Records]] = defaultdict(list)
    for records in batch:
        kind = len(records.channels), records.forecast.layout, records.times.dtype, records.totals is None
        found[kind].append(records)
    return [Group(parts, digits) for parts in found.values()]


def starts(lengths: Sequence[int]) -> Column:
    return np.array([*accumulate(lengths[:-1], initial=0)])


def in_order(rows: list[Any], parts: Sequence[Records]) -> list[Any]:
    """`rows` has an item for each record of `parts`. Gives them in the order of their ticks."""
    if len(parts) < 2:
        return rows
    return list(map(rows.__getitem__, source_order([records.positions for records in parts]).tolist()))


def keys_in_order(batch: Sequence[Records]) -> list[str]:
    """That of each record."""
    return in_order(list(chain.from_iterable(repeat(one.key, len(one.times)) for one in batch)), batch)


def time_text(times: Times) -> Column:
    """Times as Python objects for text formats: RFC 3339, the number of a plain clock, or None."""
    if times.dtype.kind != "M":
        return np.where(np.isnan(times), np.array(None), times)
    if times.size <= _FEW_TIMES:
        return _spelt(times.ravel()).reshape(times.shape)
    # Times repeat from one key or forecast to the next, and formatting is the costly part.
    distinct, where = np.unique(times.view(np.int64), return_inverse=True)
    return _spelt(distinct.view(times.dtype))[where.reshape(times.shape)]


def _spelt(times: Times) -> Column:
    if times.size > _FEW_TIMES and not (times.view(np.int64) % SECOND).any():  # nor is any NaT
        return np.datetime_as_string(times, "s", "UTC").astype(object)
    texts = np.datetime_as_string(times).tolist()
    return np.array([None if text == "NaT" else text.rstrip("0").rstrip(".") + "Z" for text in texts], object)


def objects(batch: Sequence[Records]) -> list[Record]:
    """The batch in the order of its ticks, for programs that embed the engine."""
    alike = groups(batch)
    made = [record for group in alike for record in _objects(group)]
    return in_order(made, [records for group in alike for records in group.parts])


def _objects(group: Group) -> list[Record]:
    def each(values: list[Any]) -> list[Any]:
        return [
            one for value, count in zip(values, group.lengths, strict=True) for one in repeat(value, count)
        ]

    def cells(name: str) -> Any:
        if name == "channels":
            channels = map(Channel, *map(cells, _ALWAYS[Channel]), *_extra_cells(group))
            names = each([records.channels for records in group.parts])
            return map(dict, map(zip, names, zip(*[channels] * group.width, strict=True)))
        if (field := FIELDS[name]).per == "key":
            return each(list(map(field.read, group.parts)))
        return (
            _with_text(group.plain(field), field)
            .reshape((-1, group.horizon) if field.per == "step" else -1)
            .tolist()
        )

    records = list(map(Record, *map(cells, _ALWAYS[Record])))
    rows, listed = group.listed()
    for row, times in zip(rows.tolist(), time_text(listed).tolist(), strict=True):
        records[row].times = times
    if columns := group.totals():
        texts = map(_with_text, columns, TOTAL_FIELDS.values())
        totals = map(Total, *(column.ravel().tolist() for column in texts))
        for record in records:
            for channel in record.channels.values():
                channel.totals = list(islice(totals, PERIODS))
    return records


def _with_text(array: Column, field: Field) -> Column:
    return time_text(array) if field.kind is Time else array


def _extra_cells(group: Group) -> list[Iterable[Any]]:
    """Each channel's `quantiles`, and then its `mean` and `std`, as far as they were asked for."""
    if (array := group.extras()) is None:
        return []
    keys, rows = [*map(str, group.layout.quantiles)], array.reshape(-1, *array.shape[2:]).tolist()
    quantiles = (dict(zip(keys, row, strict=False)) or None for row in rows)
    return [quantiles, *(map(itemgetter(place), rows) for place in range(len(keys), array.shape[2]))]
