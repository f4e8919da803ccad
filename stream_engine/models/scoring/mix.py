"""The online mix of the candidates, with its own weights for each step ahead.

It is an inverse-error combination (Bates and Granger), sharpened, and shrunk toward the last value:

    weight_k ∝ (min_j L_j / L_k)¹⁶                     L_k: candidate k's recent mean absolute error
    gain     = 1 − L_mix / L_naive − a·h/n − b·√(h/n)    h: the step; n: the forecasts scored
    forecast = last + clip(gain / 0.04, 0, 1) · Σ weight_k · (candidate_k − last)

The power 16 averages near-equals, and all but drops a candidate that is 25% worse. Forecasts h steps ahead
overlap, so n of them are worth about n/h independent ones. On so few, the best of several candidates seems
to beat the last value even on a random walk: a·h/n allows for that bias, and b·√(h/n) for the gain's
standard error. a and b are about the least that keep a walk's error within 0.2% of the last value's.

A step that has been scored little or never carries on from those before it, and far steps, which are scored
on a sample, are smoothed likewise. The prior's forecast replaces this one as far as its record allows.
"""

from typing import NamedTuple

import numpy as np

from ...numerics.arrays import Floats, Record, Records, records, zeros
from ...numerics.compile import inlined, kernel
from ...numerics.simd import (
    WIDTH,
    Lanes,
    exp2,
    load,
    log2,
    repeat,
    root,
    set_bits,
    store,
    total,
    within,
)
from ...numerics.vectors import TINY, clip
from .pending import bridge, miss_of, steps_ahead

NAIVE = 0  # the slot of the last value, against which the rest are judged

_MEMORY = 256  # ticks
_FEWEST_ERRORS = 64  # that a far step averages, however thinly it is sampled
_TRUST_MEMORY = 4  # times as long
_CLEAN = 0.08  # of the last value's error
_CYCLES = 3
_SHARPNESS = 16.0
_UNTRIED = 0.4  # in log₂ of the error, for each group of steps at which a candidate has yet to be scored
_NEWCOMER = 0.15  # the share of the record that makes up half of what a newcomer is judged by
_UNSCORED, _SEASONED = 4.0, 48  # in log₂ of the error; and the record of the others at which that is in full
_HEDGE = 0.42  # the share that a long record of the mix keeps, since two good forecasts err apart
_LATELY, _FORGOTTEN = 1 / 8, 1 / 128  # rates: for each tick, and for each such memory
_LATER = np.arange(1.0, WIDTH + 1)  # the weights of those steps
_BEATEN = 1.6, 2.2, 2.8  # times the least error: from which an overturn ends, begins, and is whole
_FAVOUR = 1.5  # in log₂ of the error
_BIAS, _LUCK = 0.7, 0.1  # a and b above
_FULL_TRUST = 0.04  # the gain over the last value at which the mix is used whole
_LARGE_GAIN = 0.1
_NEAR = 16  # steps that stand on their own record. By twice this, a step has only its neighbours'
# The prior's share falls from all to none as its error passes the mix's by this much. It has the benefit of
# the doubt while the record is short, and must earn its share where the last value has never been beaten.
_PRIOR_RANGE, _DOUBT, _PRIOR_CREDIT, _PRIOR_DEBT = 0.06, 0.3, 0.02, 0.04


class Mixer(NamedTuple):
    groups: Records  # (channels, groups of steps)
    between: Records  # (1,) for a group that is not scored
    channels: Records  # (channels,)
    skill: Floats  # (channels,)
    imposed: int  # the slot whose forecasts are issued as they are, and only scored; or NAIVE for none


def new_mixer(channels: int, groups: Records, horizon: int, slots: int, imposed: int) -> Mixer:
    lanes, each = (float, WIDTH), (float, slots * WIDTH)
    steps = records(
        channels * len(groups),
        ahead=lanes,  # each step's number, or 0 beyond the horizon
        scored=lanes,
        error=lanes,  # recent, of what was issued
        mixed=lanes,  # longer means of the errors of a pending forecast's parts, and of the last value
        plain=lanes,
        refined=lanes,
        naive=lanes,
        trust=lanes,
        guard=lanes,  # the prior's share
        pool=lanes,  # for `smooth`: each step's share of the group's record; how far it stands alone;
        alone=lanes,
        ramp=lanes,  # how far each step is along the line from the groups before;
        pull=float,  # and how far the group moves from those before it
        share=float,
        span=float,
        present=(float, slots),  # the share of the record in which each candidate took part
        loss=each,  # each candidate's recent error
        rank=each,  # and that over the least, in log₂
        weight=each,
    ).reshape(channels, -1)
    ahead, steps["span"] = steps_ahead(groups), groups["span"]
    steps["ramp"] = np.where(groups["span"][:, None] > 1, 1, np.arange(1, WIDTH + 1) / WIDTH)
    steps["ahead"], steps["share"] = ahead * (ahead <= horizon), groups["share"]
    for name in ("loss", "error", "mixed", "plain", "refined", "naive"):
        steps[name] = TINY
    summary = records(
        channels,
        share=(float, slots),
        carry=(float, slots),
        lately=(float, slots),  # each one's error over the first steps, in the last few forecasts;
        mix_lately=float,  # and the mix's
        favourites=(float, slots),  # the weights furthest ahead, by the record alone
        overturn=float,  # from 0 to 1, as those with weight far ahead have lately been beaten nearby
        beaten=bool,
        episodes=float,  # recent times that they have
        active=int,  # a bit for each candidate that takes part
        top=int,
        stale=bool,
        patience=float,
    )
    summary["lately"] = summary["mix_lately"] = TINY
    summary["active"], summary["stale"], summary["patience"] = 1 << NAIVE, True, 1
    return Mixer(
        steps, zeros((int(groups["span"].max() > 1),), steps.dtype), summary, np.zeros(channels), imposed
    )


@inlined
def takes_part(active: int, candidate: int) -> bool:
    return bool(active >> candidate & 1)


@kernel
def enlist(mixer: Mixer, c: int, active: int) -> None:
    """Set which candidates take part. One that joins starts with the record of the mix."""
    channel = mixer.channels[c]
    for k in set_bits(active & ~channel.active):
        for g in range(mixer.groups.shape[1]):
            store(mixer.groups[c, g].loss, k * WIDTH, load(mixer.groups[c, g].error, 0))
            mixer.groups[c, g].present[k] = 0.0
        channel.lately[k] = channel.mix_lately
    channel.active, channel.stale = active, True


@inlined
def _memory(share: float) -> float:
    """In scored forecasts, if that share of all are."""
    return max(_MEMORY * share, float(_FEWEST_ERRORS))


@inlined
def score(
    group: Record, channel: Record, entry: Record, draft: Record, change: Lanes, known: Lanes, share: float
) -> Lanes:
    """Charge each candidate for its forecast of `change`. Returns the rate for the mean error."""
    scored = load(group.scored, 0) + known
    store(group.scored, 0, scored)
    # A young record leans toward its newer errors, since every candidate improves with its first data.
    youth = 0.5 * (scored + 1.0)
    rate, error = (
        known / within(youth, 1.0, _memory(share) * channel.patience),
        abs(change - load(draft.issued, 0)),
    )
    pace = min(total(rate) / (total(known) + TINY), 1.0)
    for k in set_bits(entry.active):
        miss = miss_of(entry, k, change)
        _average(group.loss, k * WIDTH, abs(miss), rate)
        group.present[k] += pace * (1 - group.present[k])
    for k in set_bits(channel.active & ~entry.active):
        _average(group.loss, k * WIDTH, error, rate)
    _average(group.error, 0, error, rate)
    slow = known / within(youth, 1.0, max(_TRUST_MEMORY, channel.patience) * _memory(share))
    _average(group.mixed, 0, abs(change - load(draft.mixed, 0)), slow)
    _average(group.plain, 0, abs(change - load(entry.plain, 0)), slow)
    _average(group.refined, 0, abs(change - load(draft.refined, 0)), slow)
    _average(group.naive, 0, abs(change), slow)
    # A break shows as errors far above their mean, so that must not be quick to follow them.
    return rate * min(channel.patience, 1.0)


@inlined
def score_lately(channel: Record, entry: Record, change: Lanes, known: Lanes, share: float) -> None:
    """Follow the first group's errors closely. They show a change long before a far group's can."""
    rate, missed, least, weighted = min(_LATELY / share, 1.0), change - load(entry.plain, 0), np.inf, 0.0
    known = known * load(_LATER, 0)
    rate *= total(known) > 0
    for k in set_bits(entry.active):
        miss = miss_of(entry, k, change)
        channel.lately[k] += rate * (total(known * abs(miss)) + TINY - channel.lately[k])
        least, weighted = min(least, channel.lately[k]), weighted + channel.favourites[k] * channel.lately[k]
    channel.mix_lately += rate * (total(known * abs(missed)) + TINY - channel.mix_lately)
    excess = weighted / least
    beaten = excess > (_BEATEN[0] if channel.beaten else _BEATEN[1])
    channel.episodes = channel.episodes * (1 - rate * _FORGOTTEN) + (beaten and not channel.beaten) + TINY
    # Where that is a habit, as it is of solar power at night, it shows nothing.
    channel.beaten, rare = beaten, clip(2.5 - channel.episodes, 0.0, 1.0)
    channel.overturn = beaten * rare * clip((excess - _BEATEN[0]) / (_BEATEN[2] - _BEATEN[0]), 0.0, 1.0)


@inlined
def _average(means: Floats, at: int, errors: Lanes, rate: Lanes) -> None:
    store(means, at, (1.0 - rate) * load(means, at) + rate * (errors + TINY))


@inlined
def smooth(group: Record, lanes: Lanes, carry: float) -> tuple[Lanes, float]:
    """A statistic of a group's steps, drawn toward a line from the groups before; and that line's end."""
    end = carry + group.pull * (total(load(group.pool, 0) * lanes) - carry)
    line = (end if group.ahead[0] == 1 else carry) * (1.0 - load(group.ramp, 0)) + end * load(group.ramp, 0)
    return line + load(group.alone, 0) * (lanes - line), end


@kernel
def reweigh(mixer: Mixer, c: int, local: int, period: int) -> None:
    """Bring the weights, the trust, each candidate's overall share and the skill up to date.

    `local` has the slots that follow the local clock, while that changes. If they have been earning, the
    others are about to be an hour out, which their records cannot show yet.
    """
    channel, earned = mixer.channels[c], 0.0
    for k in set_bits(local):
        earned += channel.share[k]
    favoured = local if earned > 0.3 else 0
    for k in range(len(channel.share)):
        channel.share[k] = channel.carry[k] = 0.0
    steps = error = naive = trusted = walks = 0.0
    guarded = 1.0
    for g in range(mixer.groups.shape[1]):
        group = mixer.groups[c, g]
        ahead, scored = load(group.ahead, 0), load(group.scored, 0)
        count, used = total(scored), min(ahead, 1.0)
        store(group.pool, 0, scored * (1 / max(count, 1.0)))
        store(
            group.alone,
            0,
            within(2.0 - ahead * (1 / _NEAR), 0.0, 1.0) * min(1.05 * scored / (scored + 2.0), 1.0),
        )
        group.pull = (
            count
            / (count + 8 * WIDTH * (g > 0) + TINY)
            * (0.5 if g * WIDTH >= 2 * _NEAR and group.span == 1 else 1.0)
        )
        _weigh(group, channel, favoured)

        overlap = ahead * group.share / min(scored + 1.0, 2 * _TRUST_MEMORY * _memory(group.share))
        seeming = 1.0 - load(group.mixed, 0) / load(group.naive, 0)
        gain = seeming - _BIAS * overlap - _LUCK * root(overlap)
        # A record too short to show any gain, or to prove a large one, says nothing against the steps before.
        unproven = (
            within(max(2 * _BIAS * overlap - 0.2, seeming * (1 / _LARGE_GAIN) - 0.5), 0.0, 1.0) * trusted
        )
        trust, trusted = smooth(group, max(within(gain * (1 / _FULL_TRUST), 0.0, 1.0), unproven), trusted)
        margin = _DOUBT * root(overlap) + _PRIOR_CREDIT * trust - _PRIOR_DEBT * (1.0 - trust)
        excess = load(group.refined, 0) / load(group.plain, 0) - 1.0
        # If even the near steps have never beaten the last value, a drift is more likely luck.
        if g == 0:
            walks = (
                (1 - total(trust * used) / total(used)) * group.scored[0] / (group.scored[0] + _FEWEST_ERRORS)
            )
        most = 1.0 - _HEDGE * max(trust * scored / (scored + float(_FEWEST_ERRORS)), walks)
        guard, guarded = smooth(
            group, within(0.5 + (margin - excess) * (1 / _PRIOR_RANGE), 0.0, most), guarded
        )
        if mixer.imposed and takes_part(channel.active, mixer.imposed):
            trust = used
            for k in range(len(channel.share)):
                store(group.weight, k * WIDTH, repeat(1.0 if k == mixer.imposed else 0.0))
        trust = trust * used
        store(group.trust, 0, trust)
        store(group.guard, 0, guard)
        if g == mixer.groups.shape[1] - 1:
            for k in set_bits(channel.active):
                channel.favourites[k] = group.trust[0] * group.weight[k * WIDTH]
            channel.favourites[NAIVE] += 1 - group.trust[0]
        if channel.overturn and g and not mixer.imposed:
            _overturn(group, channel)
        trust, used = trust * group.span, used * group.span
        for k in set_bits(channel.active):
            channel.share[k] += total(trust * load(group.weight, k * WIDTH))
        channel.share[NAIVE] += total(used - trust)
        steps += total(used)
        error += total(used * load(group.error, 0))
        naive += total(used * load(group.loss, NAIVE * WIDTH))
    mixer.skill[c], channel.top, channel.stale = 1 - error / naive, NAIVE, False
    # Where there is next to no noise, a short record tells the candidates apart, and follows a change sooner.
    # Otherwise it has to span a few cycles: at night, all candidates look alike.
    channel.patience = clip(error / (_CLEAN * naive), 0.5, 1.0) * max(_CYCLES * period / _MEMORY, 1.0)
    for k in set_bits(channel.active):
        channel.share[k] *= 1 / steps
        channel.top = k if channel.share[k] > channel.share[channel.top] else channel.top


@inlined
def _weigh(group: Record, channel: Record, favoured: int) -> None:
    gain = 1.0 / load(group.loss, NAIVE * WIDTH)
    mixed = log2(within(load(group.error, 0) * gain, 1e-30, 1e30))
    for k in set_bits(channel.active):
        relative = log2(within(load(group.loss, k * WIDTH) * gain, 1e-30, 1e30))
        if (
            group.present[k] < 0.95
        ):  # the rest of a newcomer's record is the mix's, which would dilute its own
            relative = mixed + (relative - mixed) * ((0.95 + _NEWCOMER) / (group.present[k] + _NEWCOMER))
        if group.ahead[0] == 1 and group.present[k] == 0:  # until it is scored, it may be anywhere
            relative = relative + _UNSCORED * min(group.scored[0] / _SEASONED, 1.0)
        if group.ahead[0] > 1:  # a newcomer's far steps carry on from its near ones, until they are scored
            known = min(1.25 * group.present[k], 1.0)
            relative = (1 - known) * min(
                channel.carry[k] + _UNTRIED, max(channel.carry[k], 0.0)
            ) + known * relative
        rank, channel.carry[k] = smooth(group, relative, channel.carry[k])
        rank = rank - _FAVOUR * (favoured >> k & 1)
        store(group.rank, k * WIDTH, rank)
    _set_weights(group, channel.active)


@kernel
def _overturn(group: Record, channel: Record) -> None:
    """Rank the candidates by their latest errors nearby, as far as those have overturned the record."""
    for k in set_bits(channel.active):
        rank = load(group.rank, k * WIDTH)
        lately = log2(within(repeat(channel.lately[k] / channel.mix_lately), 1e-30, 1e30))
        store(group.rank, k * WIDTH, rank + channel.overturn * (lately - rank))
    _set_weights(group, channel.active)


@inlined
def _set_weights(group: Record, active: int) -> None:
    best, whole = load(group.rank, NAIVE * WIDTH), repeat(0.0)
    for k in set_bits(active):
        best = min(best, load(group.rank, k * WIDTH))
    for k in set_bits(active):
        rank = load(group.rank, k * WIDTH) - best
        weight = max(exp2(-_SHARPNESS * rank) - 1e-20, 0.0)
        store(group.rank, k * WIDTH, rank)
        store(group.weight, k * WIDTH, weight)
        whole = whole + weight
    whole = 1.0 / whole
    for k in set_bits(active):
        store(group.weight, k * WIDTH, load(group.weight, k * WIDTH) * whole)


@kernel
def bridge_groups(mixer: Mixer, c: int, g: int, share: Lanes) -> None:
    """Fill `between`, for steps that lie that share of the way to group g from the one before."""
    group, before, after, active = (
        mixer.between[0],
        mixer.groups[c, g - 1],
        mixer.groups[c, g],
        mixer.channels[c].active,
    )
    for k in set_bits(active):
        store(group.rank, k * WIDTH, bridge(before.rank, after.rank, k * WIDTH, share))
    _set_weights(group, active)
    for k in set_bits(active if mixer.imposed else 0):
        store(group.weight, k * WIDTH, repeat(after.weight[k * WIDTH]))
    store(group.loss, NAIVE * WIDTH, bridge(before.loss, after.loss, NAIVE * WIDTH, share))
    store(group.scored, 0, bridge(before.scored, after.scored, 0, share))
    store(group.trust, 0, bridge(before.trust, after.trust, 0, share))
    store(group.guard, 0, bridge(before.guard, after.guard, 0, share))


@inlined
def mix(
    group: Record, paths: Floats, first: int, reach: tuple[Lanes, Lanes], changes: Floats, entry: Record
) -> None:
    """Write each candidate's change from the entry's anchor, held within `reach`, and enter their mix."""
    mixed, anchor = repeat(0.0), entry.anchor
    for k in set_bits(entry.active):
        change = within(load(paths, k * paths.shape[1] + first) - anchor, reach[0], reach[1])
        store(changes, k * WIDTH, change)
        mixed = mixed + load(group.weight, k * WIDTH) * change
    # Limits apply only now: most of the weight beyond one puts the median on it.
    mixed = within(mixed, entry.least, entry.greatest)
    store(entry.mixed, 0, mixed)
    store(entry.plain, 0, load(group.trust, 0) * mixed)


@inlined
def is_earning(mixer: Mixer, c: int, candidate: int) -> bool:
    """Whether a candidate has a real share of the weight, or has lately done better than the mix."""
    group = mixer.groups[c, 0]
    better = total(load(group.loss, candidate * WIDTH)) < total(load(group.error, 0))
    return bool(mixer.channels[c].share[candidate] > 0.2 or better)
