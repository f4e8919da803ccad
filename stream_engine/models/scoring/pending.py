"""Forecasts that await their outcome, so that each is scored only on ticks that came later.

Steps are scored in groups of eight, once the last of the group is known. Near groups enter every forecast.
Far ones enter a sample, since their errors overlap anyway, and so do all once a noisy stream has settled. The
sample is spaced by the golden ratio, so it follows no season. Beyond 48 steps only a few groups are scored at
all, and those between them take their weights and widths from both sides. So memory grows with the logarithm
of the horizon.
"""

import math
from typing import NamedTuple

import numpy as np

from ...numerics.arrays import Floats, Ints, Record, Records, records
from ...numerics.compile import inlined
from ...numerics.simd import WIDTH, Lanes, load, set_bits, store, within
from ...numerics.vectors import GOLDEN, TINY
from ..window.history import (
    History,
    past,
    past_observed,
)

KNOTS = 8  # quantiles that are tracked: four above the median, and then four below
_PENDING, _PENDING_CALM = 16, 4  # forecasts that a group holds, about; and once the stream has settled
_SPARSEST = 0.25  # share of forecasts; a thinner sample would take longer to show a change
_DENSE, _RATIO = 6, 1.7  # groups that are all scored; and at most how much further ahead each later one is


class Pending(NamedTuple):
    groups: Records  # those that are scored
    places: Ints  # for every group of the horizon, the first of those that is not before it
    ticks: Ints  # (the queues of all groups,) when each entry was made
    entries: Records  # (channels, the same)
    draft: Records  # (1,) the group in hand, which is being forecast or scored
    outcome: Floats  # (3, WIDTH) of the entry in hand: the changes; 1 where observed; and where not filled


class Steps(NamedTuple):
    """The group of a channel's steps that is being forecast, and its record in each stage."""

    channel: int
    first: int  # steps before it
    lanes: int  # of its steps, those within the horizon
    fresh: int  # its entry, or -1 if it is not to be scored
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
        share=float,  # of forecasts that are entered: at first; in calm times; and now
        calm_share=float,
        sampled=float,
        phase=float,
        first=int,  # its queue: where it starts, its room, its oldest entry, and how many there are
        size=int,
        oldest=int,
        count=int,
        due=int,  # the entry to score at this tick, or -1
        fresh=int,  # the entry to write, or -1
    )
    groups["delay"], groups["share"] = delays, np.minimum(_PENDING / delays, 1)
    groups["calm_share"] = np.clip(_PENDING_CALM / np.maximum(delays, WIDTH), _SPARSEST, groups["share"])
    groups["start"], groups["span"] = (scored - 1) * WIDTH, np.diff(scored, prepend=0)
    groups["first"], groups["size"] = np.cumsum(sizes) - sizes, sizes
    lanes = float, WIDTH
    shared = {
        "anchor": float,  # the last value at the time; forecasts are changes from it
        "least": float,  # the changes that reach the channel's limits
        "greatest": float,
        "closely": bool,  # to be scored, for the prior
        "active": int,  # a bit for each candidate that took part
        "plain": lanes,  # the mix, as far as it is trusted
    }
    draft = records(
        1,
        **shared,
        mixed=lanes,  # the whole mix; as the prior has it; and what was issued
        refined=lanes,
        issued=lanes,
        stretch=lanes,  # how much a gap had widened the distribution
        scale=lanes,
        skew=lanes,  # the two parts of the mean's departure from the median
        edge=lanes,
        offsets=(float, KNOTS * WIDTH),  # of the knots, from the median
    )
    # The rest of a draft waits in single precision, and the candidates' distances from the plain mix in half.
    entries = records(
        channels * sizes.sum(),
        **shared,
        unit=float,
        rest=(np.float32, (7 + KNOTS) * WIDTH),
        distances=(np.uint16, slots * WIDTH),
    )
    places, ticks = np.searchsorted(scored, np.arange(1, count + 1)), np.zeros(sizes.sum(), np.int64)
    places.flags.writeable = False
    return Pending(groups, places, ticks, entries.reshape(channels, -1), draft, np.zeros((3, WIDTH)))


def steps_ahead(groups: Records) -> Floats:
    """(groups, WIDTH) each step's number."""
    return np.asarray(groups["start"][:, None] + np.arange(1.0, WIDTH + 1))


@inlined
def bridge(before: Floats, after: Floats, at: int, share: Lanes) -> Lanes:
    """A line from the last step of one group's lanes `before[at:]` to the first of another's."""
    return before[at + WIDTH - 1] + share * (after[at] - before[at + WIDTH - 1])


@inlined
def turn(pending: Pending, tick: int, calm: bool) -> int:
    """Move to the next tick, and say for each group what is due and where its new forecast goes.

    Returns how many steps ahead those forecasts reach. The first group is always needed, to bridge a gap.
    """
    reach = int(pending.groups[0].delay)
    for g in range(len(pending.groups)):
        group = pending.groups[g]
        group.due = group.fresh = -1
        if group.count and pending.ticks[group.first + group.oldest] + group.delay == tick:
            group.due = group.first + group.oldest
            group.oldest, group.count = _wrap(group, group.oldest + 1), group.count - 1
        group.phase += GOLDEN - (group.phase + GOLDEN >= 1)
        group.sampled = group.calm_share if calm else group.share
        if group.phase < group.sampled and group.count < group.size:
            group.fresh = group.first + _wrap(group, group.oldest + group.count)
            pending.ticks[group.fresh], group.count = tick, group.count + 1
            reach = group.delay
    return reach


@inlined
def _wrap(group: Record, place: int) -> int:
    return int(place if place < group.size else place - group.size)


@inlined
def keep(draft: Record, changes: Floats, unit: float, entry: Record) -> None:
    """`unit` brings the forecasts within single precision's reach."""
    _copy_shared(entry, draft)
    entry.unit, plain, gain = unit, load(draft.plain, 0), 1 / unit
    for k, lanes in enumerate(
        (
            load(draft.mixed, 0) - plain,
            load(draft.refined, 0) - plain,
            load(draft.issued, 0) - plain,
            load(draft.scale, 0),
            load(draft.skew, 0),
            load(draft.edge, 0),
            load(draft.stretch, 0) * unit,
        )
    ):
        store(entry.rest, (KNOTS + k) * WIDTH, _in_reach(lanes * gain))
    for at in range(0, KNOTS * WIDTH, WIDTH):
        store(entry.rest, at, _in_reach(load(draft.offsets, at) * gain))
    for k in set_bits(draft.active):
        distance = within(load(changes, k * WIDTH), draft.least, draft.greatest) - plain
        store(entry.distances, k * WIDTH, _in_reach(distance * gain))


@inlined
def recall(entry: Record, draft: Record) -> None:
    """The inverse of `keep`, but for the candidates' forecasts."""
    _copy_shared(draft, entry)
    plain, rest, unit = load(entry.plain, 0), entry.rest[KNOTS * WIDTH :], entry.unit
    store(draft.mixed, 0, plain + unit * load(rest, 0))
    store(draft.refined, 0, plain + unit * load(rest, WIDTH))
    store(draft.issued, 0, plain + unit * load(rest, 2 * WIDTH))
    store(draft.scale, 0, unit * load(rest, 3 * WIDTH) + TINY)
    store(draft.skew, 0, unit * load(rest, 4 * WIDTH))
    store(draft.edge, 0, unit * load(rest, 5 * WIDTH))
    store(draft.stretch, 0, load(rest, 6 * WIDTH))
    for at in range(0, KNOTS * WIDTH, WIDTH):
        store(draft.offsets, at, unit * load(entry.rest, at))


@inlined
def _copy_shared(target: Record, source: Record) -> None:
    target.anchor, target.least, target.greatest = source.anchor, source.least, source.greatest
    target.closely, target.active = source.closely, source.active
    store(target.plain, 0, load(source.plain, 0))


@inlined
def _in_reach(lanes: Lanes) -> Lanes:
    return within(lanes, -1e30, 1e30)


@inlined
def miss_of(entry: Record, k: int, change: Lanes) -> Lanes:
    """A candidate's. Slot 0 has the last value, whose miss is exact."""
    return change - load(entry.plain, 0) - entry.unit * load(entry.distances, k * WIDTH) if k else change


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
