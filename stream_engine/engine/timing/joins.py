"""`--join`: makes the ticks of several keys the ticks of one, with a channel for each."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from ..batch import Ticks


def join(batch: list[Ticks], joins: Mapping[str, str]) -> Iterator[Ticks]:
    """`joins` gives each member's joined key. Other keys pass through."""
    members: dict[str, list[Ticks]] = defaultdict(list)
    for ticks in batch:
        if ticks.key in joins:
            members[joins[ticks.key]].append(_renamed(ticks))
        else:
            yield ticks
    for key, parts in members.items():
        yield from _interleave(key, sorted(parts, key=lambda ticks: ticks.positions[0]))


def joined_name(member: str, name: str) -> str:
    return member if name == "value" else f"{member}.{name}"


def _renamed(ticks: Ticks) -> Ticks:
    def prefixed(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(joined_name(ticks.key, name) for name in names)

    return replace(ticks, channels=prefixed(ticks.channels), inputs=prefixed(ticks.inputs))


def _interleave(key: str, parts: list[Ticks]) -> Iterator[Ticks]:
    """In the order of the batch, cut wherever a name first appears or the kind of time changes."""
    channels = {name: part.positions[0] for part in reversed(parts) for name in part.channels}
    inputs = {name: part.positions[0] for part in reversed(parts) for name in part.inputs}
    names = list(dict.fromkeys(name for part in parts for name in part.channels + part.inputs))
    columns = {name: column for column, name in enumerate(names)}
    positions = np.concatenate([part.positions for part in parts])
    order = np.argsort(positions, kind="stable")
    values, start = np.full((len(positions), len(names)), np.nan), 0
    for part in parts:
        values[start : start + len(part.values), [columns[name] for name in part.channels + part.inputs]] = (
            part.values
        )
        start += len(part.values)
    bits = np.concatenate([part.times.view(np.int64) for part in parts])[order]
    origin = np.repeat(np.arange(len(parts)), [len(part.values) for part in parts])[order]
    kinds = np.array([2 * (part.times.dtype.kind == "M") + part.own_times for part in parts])[origin]
    positions, values = positions[order], values[order]

    firsts = np.searchsorted(positions, [*channels.values(), *inputs.values()])
    cuts = sorted({0, len(positions), *firsts.tolist(), *(np.flatnonzero(np.diff(kinds)) + 1).tolist()})
    for start, stop in pairwise(cuts):
        own, related = (
            tuple(n for n in names if role.get(n, np.inf) <= positions[start]) for role in (channels, inputs)
        )
        like, taken = parts[origin[start]], [columns[name] for name in own + related]
        times = bits[start:stop].view(like.times.dtype)
        yield Ticks(
            key, positions[start:stop], times, values[start:stop, taken], own, related, like.own_times
        )
