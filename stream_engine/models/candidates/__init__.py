"""The table of candidates. To add one, write a file that keeps `contract.py`, and give it a line here."""

from collections import namedtuple
from itertools import accumulate
from typing import Any

from ...numerics.compile import fan_out
from ..window import Window
from . import analog, baselines, departures, linear, profiles, rhythm, rrc, similar, smoothing, trend, yearly
from .contract import Shape

TABLE = (
    baselines.NAIVE,  # first, since the mix is judged against it
    baselines.KALMAN,
    baselines.MEDIAN,
    linear.LINEAR,
    analog.ANALOG,
    rrc.OWN_RRC,
    rrc.RRC,
    trend.TREND,
    smoothing.SMOOTHING,
    profiles.PROFILES,
    similar.SIMILAR,
    departures.DEPARTURES,
    yearly.YEARLY,
    rhythm.RHYTHM,
    baselines.GUEST,
)

States = namedtuple("States", [candidate.name for candidate in TABLE])  # type: ignore[misc]
*_FIRST, SLOTS = accumulate((len(candidate.slots) for candidate in TABLE), initial=0)
FIRST_SLOT = {candidate.name: slot for candidate, slot in zip(TABLE, _FIRST, strict=True)}
EARLY = sum(candidate.early << bit for bit, candidate in enumerate(TABLE))
SLOT_NAMES = tuple(f"{each.name}.{slot}" for each in TABLE for slot in range(len(each.slots)))
METHODS = tuple(dict.fromkeys(name for each in TABLE for name in (*each.slots, *each.named_after)))


def allocate(shape: Shape, window: Window) -> tuple[Any, int]:
    """Each candidate's state, and a bit for each that the stream runs."""
    used = [candidate.used(shape) for candidate in TABLE]
    unused = shape._replace(channels=0, inputs=0)
    states = [
        each.allocate(shape if runs else unused, window) for each, runs in zip(TABLE, used, strict=True)
    ]
    return States(*states), sum(runs << bit for bit, runs in enumerate(used))


def name_slots(model: str) -> list[str]:
    return [model if model in each.named_after else name for each in TABLE for name in each.slots]


def _call_each(hook: str, with_slot: bool = False) -> Any:
    """A kernel `(states, used, arguments)` that calls this hook of each candidate in use."""
    names, calls = list(FIRST_SLOT), []
    for index, candidate in enumerate(TABLE):
        states = [index, *([names.index(candidate.builds_on)] if candidate.builds_on else [])]
        if function := getattr(candidate, hook):
            calls.append((index, function, states, [FIRST_SLOT[candidate.name]] * with_slot))
    return fan_out(calls)


start, shift, restart = _call_each("start"), _call_each("shift"), _call_each("restart")
observe, propose = _call_each("observe", with_slot=True), _call_each("propose", with_slot=True)
