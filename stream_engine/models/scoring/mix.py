"""The online mix of the candidates, with its own weights for each step ahead.

It is an inverse-error combination (Bates and Granger), sharpened, and shrunk toward the last value:

    weight_k ∝ (min_j L_j / L_k)¹⁶                     L_k: candidate k's recent mean absolute error
    gain     = 1 − L_mix / L_naive − a·h/n − b·√(h/n)    h: the step; n: the forecasts scored
    forecast = last + clip(gain / 0.04, 0, 1) · Σ weight_k · (candidate_k − last)

The power 16 averages near-equals, and all but drops a candidate that is 25% worse. Forecasts h steps ahead
overlap, so n of them are worth about n/h independent ones. On so few, the best of several candidates seems
to beat the last value even on a random walk: a·h/n allows for that bias, and b·√(h/n) for the gain's
standard error. a and b are about the least that keep a walk's error within 0.2% of the last value's.
"""

from typing import NamedTuple

import numpy as np

from ...numerics.arrays import Floats, Record, Records, records
from ...numerics.compile import inlined, kernel
from ...numerics.simd import WIDTH, Lanes, exceeds, load, repeat, root, set_bits, store, total
from ...numerics.vectors import TINY

NAIVE = 0  # the slot of the last value, against which the rest are judged

_MEMORY = 256  # ticks
_FEWEST_ERRORS = 64  # that a far step averages, however thinly it is sampled
_TRUST_MEMORY = 4  # times as long
_BIAS, _LUCK = 0.7, 0.1  # a and b above
_FULL_TRUST = 0.04  # the gain over the last value at which the mix is used whole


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
        mixed=lanes,  # longer sums of the errors of the whole mix, and of the last value
        naive=lanes,
        trust=lanes,
        memory=float,  # in scored forecasts
        share=float,
        loss=each,  # each candidate's recent error
        weight=each,
    ).reshape(channels, -1)
    ahead = np.arange(1, len(groups) * WIDTH + 1).reshape(-1, WIDTH)
    steps["ahead"], steps["share"] = ahead * (ahead <= horizon), groups["share"]
    steps["memory"] = np.maximum(_MEMORY * groups["share"], _FEWEST_ERRORS)
    steps["loss"] = steps["error"] = steps["mixed"] = steps["naive"] = TINY
    summary = records(channels, share=(float, slots), active=int, top=int, stale=bool)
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
    channel.active, channel.stale = active, True


@inlined
def score(group: Record, entry: Record, change: Lanes, known: Lanes) -> Lanes:
    """Charge each candidate for its forecast of `change`. Returns the rate at which errors are averaged."""
    scored = load(group.scored, 0) + known
    store(group.scored, 0, scored)
    rate = known / min(max(scored, 1.0), group.memory)
    for k in set_bits(entry.active):
        _average(group.loss, k * WIDTH, abs(change - load(entry.changes, k * WIDTH)), rate)
    _average(group.error, 0, abs(change - load(entry.issued, 0)), rate)
    slow = known / min(max(scored, 1.0), _TRUST_MEMORY * group.memory)
    _average(group.mixed, 0, abs(change - load(entry.mixed, 0)), slow)
    _average(group.naive, 0, abs(change), slow)
    return rate


@inlined
def _average(means: Floats, at: int, errors: Lanes, rate: Lanes) -> None:
    store(means, at, (1.0 - rate) * load(means, at) + rate * (errors + TINY))


@kernel
def reweigh(mixer: Mixer, c: int) -> None:
    """Bring the weights, the trust, each candidate's overall share and the skill up to date."""
    channel = mixer.channels[c]
    for k in range(len(channel.share)):
        channel.share[k] = 0.0
    steps = error = naive = 0.0
    for g in range(mixer.groups.shape[1]):
        group = mixer.groups[c, g]
        _weigh(group, channel.active)
        evidence = min(load(group.scored, 0) + 1.0, 2 * _TRUST_MEMORY * group.memory)
        overlap = load(group.ahead, 0) * group.share / evidence
        gain = 1.0 - load(group.mixed, 0) / load(group.naive, 0) - _BIAS * overlap - _LUCK * root(overlap)
        used = min(load(group.ahead, 0), 1.0)
        trust = min(max(gain * (1 / _FULL_TRUST), 0.0), used)
        if mixer.imposed and takes_part(channel.active, mixer.imposed):
            trust = used
            for k in range(len(channel.share)):
                store(group.weight, k * WIDTH, repeat(1.0 if k == mixer.imposed else 0.0))
        store(group.trust, 0, trust)
        for k in set_bits(channel.active):
            channel.share[k] += total(trust * load(group.weight, k * WIDTH))
        channel.share[NAIVE] += total(used - trust)
        steps += total(used)
        error += total(used * load(group.error, 0))
        naive += total(used * load(group.loss, NAIVE * WIDTH))
    mixer.skill[c], channel.top, channel.stale = 1 - error / naive, NAIVE, False
    for k in range(len(channel.share)):
        channel.share[k] *= 1 / steps
        channel.top = k if channel.share[k] > channel.share[channel.top] else channel.top


@inlined
def _weigh(group: Record, active: int) -> None:
    least, whole = load(group.loss, NAIVE * WIDTH), repeat(0.0)
    for k in set_bits(active):
        least = min(least, load(group.loss, k * WIDTH))
    for k in set_bits(active):
        weight = least / load(group.loss, k * WIDTH)
        weight = weight * exceeds(weight, 0.05)
        for _ in range(4):
            weight = weight * weight
        store(group.weight, k * WIDTH, weight)
        whole = whole + weight
    for k in set_bits(active):
        store(group.weight, k * WIDTH, load(group.weight, k * WIDTH) * (1.0 / whole))


@inlined
def mix(group: Record, paths: Floats, first: int, reach: tuple[float, float], entry: Record) -> None:
    """Fill the entry with each candidate's change from its anchor, held within `reach`, and their mix."""
    mixed = repeat(0.0)
    for k in set_bits(entry.active):
        change = min(max(load(paths[k], first) - entry.anchor, reach[0]), reach[1])
        store(entry.changes, k * WIDTH, change)
        mixed = mixed + load(group.weight, k * WIDTH) * change
    store(entry.mixed, 0, mixed)
    store(entry.issued, 0, load(group.trust, 0) * mixed)


@inlined
def is_earning(mixer: Mixer, c: int, candidate: int) -> bool:
    """Whether a candidate has a real share of the weight, or has lately done better than the mix."""
    group = mixer.groups[c, 0]
    better = total(load(group.loss, candidate * WIDTH)) < total(load(group.error, 0))
    return bool(mixer.channels[c].share[candidate] > 0.2 or better)
