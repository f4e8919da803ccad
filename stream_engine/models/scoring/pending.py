"""Forecasts that await their outcome, so that each is scored only on ticks that came later.

Steps are scored in groups of eight, once the last of the group is known. Near groups enter every
forecast. Far ones enter a sample, since their errors overlap anyway: that keeps memory in proportion to
the horizon rather than to its square. The sample is spaced by the golden ratio, so it follows no season.
"""

from typing import NamedTuple

import numpy as np

from ...numerics.arrays import Floats, Ints, Record, Records, records
from ...numerics.compile import inlined
from ...numerics.simd import WIDTH
from ...numerics.vectors import GOLDEN
from ..window.history import (
    History,
    past,
    past_observed,
)

KNOTS = 8  # quantiles that are tracked: four above the median, and then four below
_PENDING = 16  # forecasts that a group holds, about


class Pending(NamedTuple):
    groups: Records
    ticks: Ints  # (the queues of all groups,) when each entry was made
    entries: Records  # (channels, the same and a spare)
    outcome: Floats  # (3, WIDTH) of the entry in hand: the changes; 1 where observed; and where not filled


def new_pending(channels: int, horizon: int, slots: int) -> Pending:
    delays = np.minimum(np.arange(WIDTH, horizon + WIDTH, WIDTH), horizon)
    sizes = np.minimum(delays, _PENDING + 2)
    groups = records(
        len(delays),
        delay=int,
        share=float,  # of forecasts that are entered
        phase=float,
        first=int,  # its queue: where it starts, its room, its oldest entry, and how many there are
        size=int,
        oldest=int,
        count=int,
        due=int,  # the entry to score at this tick, or -1
        fresh=int,  # the entry to write, or -1
    )
    groups["delay"], groups["share"] = delays, np.minimum(_PENDING / delays, 1)
    groups["first"], groups["size"] = np.cumsum(sizes) - sizes, sizes
    lanes = float, WIDTH
    entries = records(
        channels * (sizes.sum() + 1),
        anchor=float,  # the last value at the time; forecasts are changes from it
        least=float,  # the changes that reach the channel's limits
        greatest=float,
        consulted=bool,  # the prior was
        active=int,  # a bit for each candidate that took part
        mixed=lanes,  # the whole mix; as far as it is trusted; as the prior has it; and what was issued
        plain=lanes,
        refined=lanes,
        issued=lanes,
        stretch=lanes,  # how much a gap had widened the distribution
        scale=lanes,
        skew=lanes,  # the two parts of the mean's departure from the median
        edge=lanes,
        offsets=(float, KNOTS * WIDTH),  # of the knots, from the median
        changes=(float, slots * WIDTH),
    )
    return Pending(
        groups, np.zeros(sizes.sum(), np.int64), entries.reshape(channels, -1), np.zeros((3, WIDTH))
    )


@inlined
def turn(pending: Pending, tick: int) -> None:
    """Move to the next tick, and say for each group what is due and where its new forecast goes."""
    for g in range(len(pending.groups)):
        group = pending.groups[g]
        group.due = group.fresh = -1
        if group.count and pending.ticks[group.first + group.oldest] + group.delay == tick:
            group.due = group.first + group.oldest
            group.oldest, group.count = _wrap(group, group.oldest + 1), group.count - 1
        group.phase += GOLDEN - (group.phase + GOLDEN >= 1)
        if group.phase < group.share and group.count < group.size:
            group.fresh = group.first + _wrap(group, group.oldest + group.count)
            pending.ticks[group.fresh], group.count = tick, group.count + 1


@inlined
def _wrap(group: Record, place: int) -> int:
    return int(place if place < group.size else place - group.size)


@inlined
def look_up(pending: Pending, history: History, c: int, g: int, anchor: float) -> None:
    """Fill `pending.outcome` with what followed the entry that is due."""
    values, observed = past(history, c), past_observed(history, c)
    steps, filled = pending.groups[g].delay - g * WIDTH, history.filled[c, history.clock[0].head :]
    for lane in range(WIDTH):
        age = np.uint64(max(steps - 1 - lane, 0))
        known = observed[age] & (lane < steps)
        pending.outcome[0, lane], pending.outcome[1, lane] = values[age] - anchor, known
        pending.outcome[2, lane] = known & (not filled[age])


@inlined
def shift(pending: Pending, c: int, before: int, now: int, jump: float) -> None:
    """Move the anchors of the forecasts made before a tick."""
    for g in range(len(pending.groups)):
        group = pending.groups[g]
        for place in range(group.first, group.first + group.size):
            # The place of the entry that is due may already have been promised to a new one.
            if (now - group.delay if place == group.due else pending.ticks[place]) < before:
                pending.entries[c, place].anchor += jump
