"""Forecasts that await their outcome, so that each is scored only on ticks that came later.

Steps are scored in groups of eight, once the last of the group is known. Near groups enter every forecast.
Far ones enter a sample, since their errors overlap anyway. It is spaced by the golden ratio, so it follows no
season. Beyond 48 steps only a few groups are scored at all, and those between them take their weights and
widths from both sides. So memory grows with the logarithm of the horizon.
"""

import math
from typing import NamedTuple

import numpy as np

from ...numerics.arrays import Floats, Ints, Record, Records, records
from ...numerics.compile import inlined
from ...numerics.simd import WIDTH, Lanes
from ...numerics.vectors import GOLDEN
from ..window.history import (
    History,
    past,
    past_observed,
)

KNOTS = 8  # quantiles that are tracked: four above the median, and then four below
_PENDING = 16  # forecasts that a group holds, about
_DENSE, _RATIO = 6, 1.7  # groups that are all scored; and at most how much further ahead each later one is


class Pending(NamedTuple):
    groups: Records  # those that are scored
    places: Ints  # for every group of the horizon, the first of those that is not before it
    ticks: Ints  # (the queues of all groups,) when each entry was made
    entries: Records  # (channels, the same and a spare)
    outcome: Floats  # (3, WIDTH) of the entry in hand: the changes; 1 where observed; and where not filled


class Steps(NamedTuple):
    """The group of a channel's steps that is being forecast, and its record in each stage."""

    channel: int
    first: int  # steps before it
    fresh: int  # its entry, or -1 for the spare one if it is not to be scored
    mix: Record
    scale: Record
    quantiles: Record
    changes: Floats  # (slots · WIDTH,) room for each candidate's forecast, as a change from the last value


def new_pending(channels: int, horizon: int, slots: int) -> Pending:
    count = -(-horizon // WIDTH)
    sparse = np.geomspace(_DENSE, count, 1 + math.ceil(math.log(max(count / _DENSE, 1), _RATIO)))
    scored = np.unique([*range(1, min(count, _DENSE) + 1), *np.minimum(sparse.round().astype(int), count)])
    delays = np.minimum(scored * WIDTH, horizon)
    sizes = np.minimum(delays, _PENDING + 2)
    groups = records(
        len(delays),
        start=int,  # steps before its first; and those up to its last
        delay=int,
        span=int,  # groups that it stands for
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
    groups["start"], groups["span"] = (scored - 1) * WIDTH, np.diff(scored, prepend=0)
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
        unit=float,  # of the candidates' distances from the plain mix, which single precision may not reach
        distances=(np.float32, slots * WIDTH),
    )
    places, ticks = np.searchsorted(scored, np.arange(1, count + 1)), np.zeros(sizes.sum(), np.int64)
    places.flags.writeable = False
    return Pending(groups, places, ticks, entries.reshape(channels, -1), np.zeros((3, WIDTH)))


def steps_ahead(groups: Records) -> Floats:
    """(groups, WIDTH) each step's number."""
    return np.asarray(groups["start"][:, None] + np.arange(1.0, WIDTH + 1))


@inlined
def bridge(before: Floats, after: Floats, at: int, share: Lanes) -> Lanes:
    """A line from the last step of one group's lanes `before[at:]` to the first of another's."""
    return before[at + WIDTH - 1] + share * (after[at] - before[at + WIDTH - 1])


@inlined
def turn(pending: Pending, tick: int) -> int:
    """Move to the next tick, and say for each group what is due and where its new forecast goes.

    Returns how many steps ahead those forecasts reach.
    """
    reach = 0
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
            reach = group.delay
    return reach


@inlined
def _wrap(group: Record, place: int) -> int:
    return int(place if place < group.size else place - group.size)


@inlined
def look_up(pending: Pending, history: History, c: int, g: int, anchor: float) -> None:
    """Fill `pending.outcome` with what followed the entry that is due."""
    values, observed = past(history, c), past_observed(history, c)
    steps, filled = (
        pending.groups[g].delay - pending.groups[g].start,
        history.filled[c, history.clock[0].head :],
    )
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
