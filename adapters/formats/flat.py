"""Records as plain columns. Flat ones have a row for each record and channel, and columns for each step.

Long ones have a row for each step too. Their columns are the same for any horizon, which is given as `LONG`.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from stream_engine.engine.batch import Positions, Times
from stream_engine.engine.records import PERIODS, Records

from .fields import FIELDS, TOTAL_FIELDS, Column, Group, Time, extras, groups, starts

LONG = -1

# Every file of ours starts with these, and then these for each step. Other fields follow in the order of the
# table, so no column moves for a program that reads by position.
_FIRST = ("key", "seq", "time", "step", "level", "ready", "channel", "observed", "skill", "surprise", "model")
_FIRST_AHEAD = ("time", "value", "lower", "upper")
_FIRST_EXTRA = re.compile(r"(q\d[\d.e-]*|mean|std|total(?=_value))(?:_value)?(?:_1)?")
_LAST_NANOSECOND = 9.22337e18  # datetime64[ns] ends in 2262


class Labels(NamedTuple):
    """A column of text, in which few texts recur."""

    texts: Sequence[str]
    codes: Positions


@lru_cache(maxsize=64)
def layout(horizon: int, extras: tuple[str, ...] = ()) -> dict[str, tuple[str, int | None]]:
    """Each column's name, in order, with its field and any step ahead, from 0."""
    if horizon == LONG:
        single = {
            name if name.startswith("total_") or step is None else field: (field, step)
            for name, (field, step) in layout(1, extras).items()
            if name not in _FIRST and name != "time_1"
        }
        return {name: (name, None) for name in (*_FIRST, "ahead")} | {"target_time": ("time", 0)} | single
    steps = range(horizon)
    places: list[tuple[str, int | None]] = [(name, None) for name in _FIRST]
    places += [(name, step) for step in steps for name in _FIRST_AHEAD]
    for name, field in FIELDS.items():
        if name not in _FIRST + _FIRST_AHEAD:
            places += [(name, step) for step in steps] if field.per == "step" else [(name, None)]
    places += [(name, step) for name in extras if name != "total" for step in steps]
    places += [(name, period) for period in range(PERIODS) for name in TOTAL_FIELDS if "total" in extras]
    return {name if step is None else f"{name}_{step + 1}": (name, step) for name, step in places}


@lru_cache(maxsize=64)
def extras_in(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(found[1] for found in map(_FIRST_EXTRA.fullmatch, names) if found)


def kind_of(field: str) -> Any:
    known = FIELDS.get(field) or TOTAL_FIELDS.get(field)
    return known.kind if known else {"channel": str, "ahead": int}.get(field, float)


def horizon_of(names: Sequence[str]) -> int | None:
    """None unless these are the columns of our records. They may lack fields that have been added since."""
    horizon = LONG if "ahead" in names else sum(name.startswith("value_") for name in names)
    known, first = layout(horizon, extras_in(tuple(names))), len(_FIRST) + abs(horizon) * len(_FIRST_AHEAD)
    ours = horizon and list(names[:first]) == list(known)[:first] and known.keys() >= set(names)
    return horizon if ours else None


def columns(
    batch: Sequence[Records],
    horizon: int,
    names: Sequence[str],
    convert: Callable[[Times], Column],
) -> list[Column | Labels]:
    """The batch in the order of its ticks. Steps past a key's horizon, and extras that it lacks, are empty.

    `convert` gives times of either kind as the format holds them.
    """
    alike, wanted = groups(batch), extras_in(tuple(names))
    parts = [records for group in alike for records in group.parts]
    reach = max(group.horizon for group in alike) if horizon == LONG else horizon
    blocks = [block_of(group, reach, wanted, convert) for group in alike]
    lengths, widths = [len(part.times) for part in parts], [len(part.channels) for part in parts]
    sizes = np.multiply(lengths, widths)
    owner = np.arange(len(parts)).repeat(sizes)
    channel = starts(widths)[owner] + (np.arange(len(owner)) - (sizes.cumsum() - sizes)[owner]) % np.take(
        widths, owner
    )
    arrays = blocks[0]
    if len(blocks) > 1:
        arrays = {name: np.concatenate([block[name] for block in blocks], axis=-1) for name in arrays}
    if len(parts) > 1:
        positions = np.concatenate([part.positions for part in parts]).repeat(np.repeat(widths, lengths))
        order = np.argsort(positions, kind="stable")
        owner, channel = owner[order], channel[order]
        arrays = {name: array.take(order, axis=-1) for name, array in arrays.items()}
    if horizon == LONG:
        horizons = np.array([part.forecast.layout.horizon for part in parts])[owner]
        rows, ahead = np.nonzero(np.arange(reach) < horizons[:, None])
        owner, channel = owner[rows], channel[rows]
        arrays = {
            name: array[..., rows] if array.ndim == 1 or name in TOTAL_FIELDS else array[None, ahead, rows]
            for name, array in arrays.items()
        } | {"ahead": ahead + 1}

    def column(name: str, step: int | None) -> Column | Labels:
        if step is not None:
            return arrays["targets" if name == "time" else name][step]  # type: ignore[no-any-return]
        if name == "ahead":
            return arrays[name]
        if name == "channel":
            return Labels([name for part in parts for name in part.channels], channel)
        if (field := FIELDS[name]).per == "key":
            values = list(map(field.read, parts))
            return Labels(values, owner) if field.kind is str else np.array(values)[owner]
        return arrays[name] if field.labels is None else Labels(field.labels.tolist(), arrays[name])

    places = layout(horizon, wanted)
    return [column(*places[name]) for name in names]


def block_of(
    group: Group, horizon: int, wanted: Sequence[str], convert: Callable[[Times], Column]
) -> dict[str, Column]:
    """A group's fields, as (rows) or (horizon, rows), and the times of its `targets`."""
    reach = min(group.horizon, horizon)  # a recovered journal may have had a longer one

    def by_step(array: Column | None) -> Column:
        ahead = np.empty((horizon, *group.whole.observed.shape))
        ahead[:reach], ahead[reach:] = np.nan if array is None else array[:, :reach].swapaxes(0, 1), np.nan
        return ahead.reshape(horizon, -1)

    own = extras(group.whole.forecast) if wanted else {}
    block = {name: by_step(own.get(name)) for name in wanted if name != "total"}
    if "total" in wanted:
        block |= _totals(group, convert)
    for name, field in FIELDS.items():
        if field.per == "step":
            block[name] = by_step(group.array(field))
        elif field.per == "channel":
            block[name] = group.array(field).ravel()
        elif field.per == "record" and field.kind is not Time:
            block[name] = group.array(field).repeat(group.width)
    # All times are converted together, as most of them recur.
    timed = [field for field in FIELDS.values() if field.kind is Time]
    times = convert(np.vstack([*map(group.array, timed), targets(group.whole, horizon, reach)]))
    times = times.repeat(group.width, axis=1) if group.width > 1 else times
    return (
        block | {field.name: times[row] for row, field in enumerate(timed)} | {"targets": times[len(timed) :]}
    )


def _totals(group: Group, convert: Callable[[Times], Column]) -> dict[str, Column]:
    """Each of `TOTAL_FIELDS` as (periods, rows)."""
    whole, block = group.whole, {}
    for name, field in TOTAL_FIELDS.items():
        if field.kind is Time:
            none = np.full((len(whole.times), PERIODS), None, whole.times.dtype)
            block[name] = convert((group.array(field) if whole.totals else none).T).repeat(
                group.width, axis=1
            )
        elif whole.totals:
            block[name] = group.array(field).swapaxes(0, 1).reshape(PERIODS, -1)
        else:
            block[name] = np.full((PERIODS, whole.observed.size), np.nan)
    return block


def targets(records: Records, horizon: int, reach: int) -> Times:
    """(horizon, records): the times that the forecasts are for."""
    ahead = np.arange(1, horizon + 1)[:, None] * records.steps
    ahead[reach:] = np.nan
    if records.times.dtype.kind != "M":
        return np.asarray(records.times + ahead)
    ahead = np.rint(ahead * 1e9)
    ahead[records.times.view(np.int64).clip(0) + ahead > _LAST_NANOSECOND] = np.nan
    targets = np.asarray(records.times + ahead.astype("m8[ns]"))
    if (listed := records.target_times) is not None:
        np.copyto(targets[:reach], listed.T[:reach], where=~np.isnat(listed[:, 0]))
    return targets
