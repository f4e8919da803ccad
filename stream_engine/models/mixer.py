"""The online mix of the candidates, with its own weights for each step ahead.

A weight follows the candidate's recent absolute error. The mix itself is trusted only as far as it has
beaten the last value, which is what keeps a forecast of a random walk honest.
"""

from typing import NamedTuple

import numpy as np

from ..numerics.arrays import Floats, Record, Records, records
from ..numerics.jit import inlined, kernel
from ..numerics.lanes import WIDTH, Lanes, exceeds, load, repeat, root, store, total
from ..numerics.vectors import TINY
from .forecast import NAIVE, SLOTS

_MEMORY = 256  # ticks
_FEWEST_ERRORS = 64  # that a far step averages, however thinly it is sampled
_TRUST_MEMORY = 4  # times as long
_FULL_TRUST = 0.04  # the gain over the last value at which the mix is used whole


class Mixer(NamedTuple):
    groups: Records  # (channels, groups of steps)
    channels: Records  # (channels,)
    skill: Floats  # (channels,)


def new_mixer(channels: int, groups: Records, horizon: int) -> Mixer:
    lanes, each = (float, WIDTH), (float, SLOTS * WIDTH)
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
    summary = records(channels, share=(float, SLOTS), active=int, top=int, stale=bool)
    summary["active"], summary["stale"] = 1 << NAIVE, True
    return Mixer(steps, summary, np.zeros(channels))


@inlined
def takes_part(active: int, candidate: int) -> bool:
    return bool(active >> candidate & 1)


@inlined
def enlist(mixer: Mixer, c: int, active: int) -> None:
    """Set which candidates take part. One that joins starts with the record of the mix."""
    channel = mixer.channels[c]
    if active == channel.active:
        return
    for k in range(SLOTS):
        if takes_part(active & ~channel.active, k):
            for g in range(mixer.groups.shape[1]):
                store(mixer.groups[c, g].loss, k * WIDTH, load(mixer.groups[c, g].error, 0))
    channel.active, channel.stale = active, True


@inlined
def score(group: Record, entry: Record, change: Lanes, known: Lanes) -> Lanes:
    """Charge each candidate for its forecast of `change`. Returns the rate at which errors are averaged."""
    scored = load(group.scored, 0) + known
    store(group.scored, 0, scored)
    rate = known / min(max(scored, 1.0), group.memory)
    for k in range(SLOTS):
        if takes_part(entry.active, k):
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
    for k in range(SLOTS):
        channel.share[k] = 0.0
    steps = error = naive = 0.0
    for g in range(mixer.groups.shape[1]):
        group = mixer.groups[c, g]
        _weigh(group, channel.active)
        # Errors of overlapping forecasts are alike, so a young record at a long step is mostly luck.
        evidence = min(load(group.scored, 0) + 1.0, 2 * _TRUST_MEMORY * group.memory)
        overlap = load(group.ahead, 0) * group.share / evidence
        gain = 1.0 - load(group.mixed, 0) / load(group.naive, 0) - 0.7 * overlap - 0.1 * root(overlap)
        used = min(load(group.ahead, 0), 1.0)
        trust = min(max(gain * (1 / _FULL_TRUST), 0.0), used)
        store(group.trust, 0, trust)
        for k in range(SLOTS):
            if takes_part(channel.active, k):
                channel.share[k] += total(trust * load(group.weight, k * WIDTH))
        channel.share[NAIVE] += total(used - trust)
        steps += total(used)
        error += total(used * load(group.error, 0))
        naive += total(used * load(group.loss, NAIVE * WIDTH))
    mixer.skill[c], channel.top, channel.stale = 1 - error / naive, NAIVE, False
    for k in range(SLOTS):
        channel.share[k] *= 1 / steps
        channel.top = k if channel.share[k] > channel.share[channel.top] else channel.top


@inlined
def _weigh(group: Record, active: int) -> None:
    """weight ∝ (least loss / loss)¹⁶: near-equals are averaged, and one 25% worse is all but dropped."""
    least, whole = load(group.loss, NAIVE * WIDTH), repeat(0.0)
    for k in range(SLOTS):
        if takes_part(active, k):
            least = min(least, load(group.loss, k * WIDTH))
    for k in range(SLOTS):
        if takes_part(active, k):
            weight = least / load(group.loss, k * WIDTH)
            weight = weight * exceeds(weight, 0.05)
            for _ in range(4):
                weight = weight * weight
            store(group.weight, k * WIDTH, weight)
            whole = whole + weight
    for k in range(SLOTS):
        if takes_part(active, k):
            store(group.weight, k * WIDTH, load(group.weight, k * WIDTH) * (1.0 / whole))


@inlined
def mix(group: Record, paths: Floats, first: int, reach: tuple[float, float], entry: Record) -> None:
    """Fill the entry with each candidate's change from its anchor, held within `reach`, and their mix."""
    mixed = repeat(0.0)
    for k in range(SLOTS):
        if takes_part(entry.active, k):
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
