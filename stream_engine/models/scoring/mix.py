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

from ...numerics.arrays import Floats, Record, Records, records
from ...numerics.compile import inlined, kernel
from ...numerics.simd import WIDTH, Lanes, exp2, load, log2, repeat, root, set_bits, store, total, within
from ...numerics.vectors import TINY

NAIVE = 0  # the slot of the last value, against which the rest are judged

_MEMORY = 256  # ticks
_FEWEST_ERRORS = 64  # that a far step averages, however thinly it is sampled
_TRUST_MEMORY = 4  # times as long
_SHARPNESS = 16.0
_UNTRIED = 0.4  # in log₂ of the error, for each group of steps at which a candidate has yet to be scored
_HEDGE = 0.35  # the share that a long record of the mix keeps, since two good forecasts err apart
_FAVOUR = 1.5  # in log₂ of the error
_BIAS, _LUCK = 0.7, 0.1  # a and b above
_FULL_TRUST = 0.04  # the gain over the last value at which the mix is used whole
_NEAR = 16  # steps that stand on their own record. By twice this, a step has only its neighbours'
_RAMP = np.arange(1.0, WIDTH + 1) / WIDTH
# The prior's share falls from all to none as its error passes the mix's by this much. It has the benefit of
# the doubt while the record is short, and must earn its share where the last value has never been beaten.
_PRIOR_RANGE, _DOUBT, _PRIOR_CREDIT, _PRIOR_DEBT = 0.06, 0.3, 0.02, 0.04


class Mixer(NamedTuple):
    groups: Records  # (channels, groups of steps)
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
        pull=float,  # and how far the group moves from those before it
        memory=float,  # in scored forecasts
        share=float,
        present=(float, slots),  # the share of the record in which each candidate took part
        loss=each,  # each candidate's recent error
        rank=each,  # and that over the least, in log₂
        weight=each,
    ).reshape(channels, -1)
    ahead = np.arange(1, len(groups) * WIDTH + 1).reshape(-1, WIDTH)
    steps["ahead"], steps["share"] = ahead * (ahead <= horizon), groups["share"]
    steps["memory"] = np.maximum(_MEMORY * groups["share"], _FEWEST_ERRORS)
    for name in ("loss", "error", "mixed", "plain", "refined", "naive"):
        steps[name] = TINY
    summary = records(channels, share=(float, slots), carry=(float, slots), active=int, top=int, stale=bool)
    summary["active"], summary["stale"] = 1 << NAIVE, True
    return Mixer(steps, summary, np.zeros(channels), imposed)


@inlined
def takes_part(active: int, candidate: int) -> bool:
    return bool(active >> candidate & 1)


@inlined
def enlist(mixer: Mixer, c: int, active: int) -> None:
    """Set which candidates take part. One that joins starts with the record of the mix."""
    channel = mixer.channels[c]
    if active == channel.active:
        return
    for k in set_bits(active & ~channel.active):
        for g in range(mixer.groups.shape[1]):
            store(mixer.groups[c, g].loss, k * WIDTH, load(mixer.groups[c, g].error, 0))
            mixer.groups[c, g].present[k] = 0.0
    channel.active, channel.stale = active, True


@inlined
def score(group: Record, active: int, entry: Record, change: Lanes, known: Lanes) -> Lanes:
    """Charge each candidate for its forecast of `change`. Returns the rate at which errors are averaged."""
    scored = load(group.scored, 0) + known
    store(group.scored, 0, scored)
    # A young record leans toward its newer errors, since every candidate improves with its first data.
    youth = 0.5 * (scored + 1.0)
    rate, error = known / within(youth, 1.0, group.memory), abs(change - load(entry.issued, 0))
    least, greatest = entry.least, entry.greatest
    pace = min(total(rate) / (total(known) + TINY), 1.0)
    for k in set_bits(entry.active):
        proposed = within(load(entry.changes, k * WIDTH), least, greatest)
        _average(group.loss, k * WIDTH, abs(change - proposed), rate)
        group.present[k] += pace * (1 - group.present[k])
    for k in set_bits(active & ~entry.active):
        _average(group.loss, k * WIDTH, error, rate)
    _average(group.error, 0, error, rate)
    slow = known / within(youth, 1.0, _TRUST_MEMORY * group.memory)
    _average(group.mixed, 0, abs(change - load(entry.mixed, 0)), slow)
    _average(group.plain, 0, abs(change - load(entry.plain, 0)), slow)
    _average(group.refined, 0, abs(change - load(entry.refined, 0)), slow)
    _average(group.naive, 0, abs(change), slow)
    return rate


@inlined
def _average(means: Floats, at: int, errors: Lanes, rate: Lanes) -> None:
    store(means, at, (1.0 - rate) * load(means, at) + rate * (errors + TINY))


@inlined
def smooth(group: Record, lanes: Lanes, carry: float) -> tuple[Lanes, float]:
    """A statistic of a group's steps, drawn toward a line from the groups before; and that line's end."""
    end = carry + group.pull * (total(load(group.pool, 0) * lanes) - carry)
    line = (end if group.ahead[0] == 1 else carry) * (1.0 - load(_RAMP, 0)) + end * load(_RAMP, 0)
    return line + load(group.alone, 0) * (lanes - line), end


@kernel
def reweigh(mixer: Mixer, c: int, local: int) -> None:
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
    steps = error = naive = trusted = 0.0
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
        group.pull = count / (count + 8 * WIDTH * (g > 0) + TINY) * (0.5 if g * WIDTH >= 2 * _NEAR else 1.0)
        _weigh(group, channel, favoured)

        overlap = ahead * group.share / min(scored + 1.0, 2 * _TRUST_MEMORY * group.memory)
        gain = 1.0 - load(group.mixed, 0) / load(group.naive, 0) - _BIAS * overlap - _LUCK * root(overlap)
        # A record too short to show any gain says nothing against that of the steps before.
        unproven = within(2 * _BIAS * overlap - 0.2, 0.0, 1.0) * trusted
        trust, trusted = smooth(group, max(within(gain * (1 / _FULL_TRUST), 0.0, 1.0), unproven), trusted)
        margin = _DOUBT * root(overlap) + _PRIOR_CREDIT * trust - _PRIOR_DEBT * (1.0 - trust)
        excess = load(group.refined, 0) / load(group.plain, 0) - 1.0
        most = 1.0 - _HEDGE * trust * scored / (scored + float(_FEWEST_ERRORS))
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
        for k in set_bits(channel.active):
            channel.share[k] += total(trust * load(group.weight, k * WIDTH))
        channel.share[NAIVE] += total(used - trust)
        steps += total(used)
        error += total(used * load(group.error, 0))
        naive += total(used * load(group.loss, NAIVE * WIDTH))
    mixer.skill[c], channel.top, channel.stale = 1 - error / naive, NAIVE, False
    for k in set_bits(channel.active):
        channel.share[k] *= 1 / steps
        channel.top = k if channel.share[k] > channel.share[channel.top] else channel.top


@inlined
def _weigh(group: Record, channel: Record, favoured: int) -> None:
    least, whole, gain = repeat(0.0), repeat(0.0), 1.0 / load(group.loss, NAIVE * WIDTH)
    for k in set_bits(channel.active):
        relative = log2(within(load(group.loss, k * WIDTH) * gain, 1e-30, 1e30))
        if group.ahead[0] > 1:  # a newcomer's far steps carry on from its near ones, until they are scored
            known = min(1.25 * group.present[k], 1.0)
            relative = (1 - known) * min(
                channel.carry[k] + _UNTRIED, max(channel.carry[k], 0.0)
            ) + known * relative
        rank, channel.carry[k] = smooth(group, relative, channel.carry[k])
        rank = rank - _FAVOUR * (favoured >> k & 1)
        store(group.rank, k * WIDTH, rank)
        least = min(least, rank)
    for k in set_bits(channel.active):
        rank = load(group.rank, k * WIDTH) - least
        weight = max(exp2(-_SHARPNESS * rank) - 1e-20, 0.0)
        store(group.rank, k * WIDTH, rank)
        store(group.weight, k * WIDTH, weight)
        whole = whole + weight
    whole = 1.0 / whole
    for k in set_bits(channel.active):
        store(group.weight, k * WIDTH, load(group.weight, k * WIDTH) * whole)


@inlined
def mix(group: Record, paths: Floats, first: int, reach: tuple[Lanes, Lanes], entry: Record) -> None:
    """Fill the entry with each candidate's change from its anchor, held within `reach`, and their mix."""
    mixed, anchor = repeat(0.0), entry.anchor
    for k in set_bits(entry.active):
        change = within(load(paths, k * paths.shape[1] + first) - anchor, reach[0], reach[1])
        store(entry.changes, k * WIDTH, change)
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
