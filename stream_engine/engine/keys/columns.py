"""A key's channels and inputs, which may join, leave or change roles while it lives."""

import numpy as np

from ...models.settings import MAX_CHANNELS
from ...numerics.arrays import Floats
from ..batch import Remarks, Ticks
from ..plan import Plan, spellings
from ..wording import quoted

Names = tuple[str, ...]


def admit(channels: Names, inputs: Names, ticks: Ticks, room: int, remarks: Remarks) -> tuple[Names, Names]:
    """The key's channels and inputs from these ticks on. `room` new ones may join."""
    known = {*channels, *inputs}
    new = [name for name in ticks.channels + ticks.inputs if name not in known]
    fit = max(min(room, MAX_CHANNELS - len(known)), 0)
    if new[fit:]:
        limit = "raise --max-channels" if fit == room else f"a key has at most {MAX_CHANNELS:,} channels"
        remarks.fault(f"field left out: {limit}", (ticks.key, new[fit]), len(ticks.values))
    names, helpers = [*channels, *inputs, *new[:fit]], {*inputs, *ticks.inputs} - {*ticks.channels}
    if helpers.issuperset(names):  # something must be forecast
        helpers = set(inputs)
    return tuple(n for n in names if n not in helpers), tuple(n for n in names if n in helpers)


def align(ticks: Ticks, names: Names) -> Floats:
    """The ticks' values in the columns `names`."""
    columns = {name: column for column, name in enumerate(names)}
    values = np.full((len(ticks.values), len(columns)), np.nan)
    for name, given in zip(ticks.channels + ticks.inputs, ticks.values.T, strict=True):
        if name in columns:
            values[:, columns[name]] = given
    return values


def describe(channels: Names, inputs: Names) -> str:
    return f"channels {quoted(channels)}" + (f" and inputs {quoted(inputs)}" if inputs else "")


def note_absent(plan: Plan, key: str, names: Names, remarks: Remarks) -> None:
    """Name what `--join` and `--agg` ask for and the key's first bar lacks, as it may be misspelt."""
    members = [member for member, joined in plan.joins.items() if joined == key]
    if silent := [m for m in members if not any(f"{name}.".startswith(f"{m}.") for name in names)]:
        remarks.note("join", f"Join {key!r} has had no tick of {quoted(silent)} yet.")
    elif (bars := plan.rule(key).bars) and bars.aggregates:
        known = {spelling for name in names for spelling in spellings(name)}
        if unknown := [name for name in bars.aggregates if name not in known]:
            remarks.note("agg", f"--agg names {quoted(unknown)}, but key {key!r} has {quoted(names)}.")
