"""The simplest candidates, each of which shows the contract in a few lines."""

from dataclasses import replace

import numpy as np

from ...numerics.arrays import Floats, Record, Records, records
from ...numerics.compile import allocating, inlined
from ...numerics.vectors import GOLDEN, copy, fill, median, padded
from ..window.filter import extrapolate
from ..window.history import History, past, past_observed, usable_ticks
from .contract import Candidate, Context, offer, wanted

_SAMPLE, _SPAN = 47, 512  # ticks that a median is taken of, and from how far back
_LONGEST_WAIT = 64


@inlined
def _propose_last(_: int, context: Context, c: int, slot: int) -> None:
    fill(context.proposals.paths[slot, : padded(wanted(context))], context.window.gates[c].last)
    offer(context, slot)


NAIVE = Candidate(
    name="naive",
    slots=("naive",),
    early=True,
    used=lambda shape: True,
    allocate=lambda shape, window: 0,
    start=None,
    observe=None,
    propose=_propose_last,
    shift=None,
    restart=None,
    explain=None,
)


@inlined
def _propose_filtered(_: int, context: Context, c: int, slot: int) -> None:
    extrapolate(context.window.filters[c], context.proposals.paths[slot, : wanted(context)])
    offer(context, slot)


# The level and damped slope of the filter, which the window keeps in any case.
KALMAN = replace(
    NAIVE,
    name="kalman",
    slots=("kalman",),
    used=lambda shape: shape.settings.model in ("auto", "kalman"),
    propose=_propose_filtered,
)


@inlined
def _propose_median(own: Records, context: Context, c: int, slot: int) -> None:
    history = context.window.history
    if history.clock[0].ticks >= own[c].due:
        _measure(own[c], history, c)
    fill(context.proposals.paths[slot, : padded(wanted(context))], own[c].level)
    offer(context, slot)


@allocating
def _measure(own: Record, history: History, c: int) -> None:
    values, observed = past(history, c), past_observed(history, c)
    span, sample, count = min(usable_ticks(history, c), _SPAN), np.empty(_SAMPLE), 0
    for k in range(min(span, _SAMPLE)):
        age = int(k * GOLDEN % 1 * span) if span > _SAMPLE else k
        if observed[age]:
            sample[count], count = values[age], count + 1
    own.level = median(sample[:count]) if count else values[0]
    own.due = history.clock[0].ticks + min(span // 4, _LONGEST_WAIT)


@inlined
def _measure_again(own: Records, context: Context, c: int, jump: float) -> None:
    if c < context.window.channels:
        own[c].due = 0


# The level to which bursts, counts and heavy-tailed noise come back.
MEDIAN = Candidate(
    name="median",
    slots=("median",),
    early=True,
    used=lambda shape: shape.settings.model == "auto",
    allocate=lambda shape, window: records(shape.channels, level=float, due=int),
    start=None,
    observe=None,
    propose=_propose_median,
    shift=_measure_again,
    restart=None,
    explain=None,
)


@inlined
def _propose_given(given: Floats, context: Context, c: int, slot: int) -> None:
    if not np.isnan(given[c, 0]):
        copy(context.proposals.paths[slot, : context.horizon], given[c])
        offer(context, slot)


# Another library's forecast, which is written to its state before each tick. NaN is none.
GUEST = replace(
    NAIVE,
    name="guest",
    slots=("river",),
    used=lambda shape: shape.guest,
    allocate=lambda shape, window: np.full((shape.channels, shape.settings.horizon), np.nan),
    propose=_propose_given,
)
