"""The online mix of the candidates, with its own weights for each step ahead.

A weight follows the candidate's recent absolute error. The mix itself is trusted only as far as it has
beaten the last value, which is what keeps a forecast of a random walk honest.
"""

import math
from typing import NamedTuple

import numpy as np

from ..numerics.arrays import Floats, Record, Records, records
from ..numerics.jit import inlined, kernel
from ..numerics.vectors import TINY, clip
from .forecast import NAIVE, SLOTS

MEMORY = 256
_TRUST_MEMORY = 1024
_FULL_TRUST = 0.04  # the gain over the last value at which the mix is used whole


class Mixer(NamedTuple):
    steps: Records  # (channels, scored steps)
    channels: Records  # (channels,)


def new_mixer(channels: int, probes: int) -> Mixer:
    each = float, SLOTS
    steps = records(
        channels * probes,
        loss=each,
        weight=each,
        error=float,
        mixed=float,
        naive=float,
        trust=float,
        scored=int,
    )
    steps["weight"][:, NAIVE] = 1
    return Mixer(
        steps.reshape(channels, probes),
        records(channels, share=each, active=(np.uint8, SLOTS), top=int, stale=bool),
    )


@inlined
def score(step: Record, entry: Record, change: float) -> float:
    """Charge each candidate for its forecast of `change`. Returns the rate at which errors are averaged."""
    step.scored += 1
    rate = 1 / step.scored if step.scored < MEMORY else 1 / MEMORY
    for k in range(SLOTS):
        step.loss[k] += rate * (abs(change - entry.changes[k]) + TINY - step.loss[k])
    step.error += rate * (abs(change - entry.issued) + TINY - step.error)
    keep = 1 - 1 / _TRUST_MEMORY
    step.mixed = keep * step.mixed + abs(change - entry.mixed) + TINY
    step.naive = keep * step.naive + abs(change) + TINY
    return float(rate)


@kernel
def reweigh(mixer: Mixer, c: int, probes: Records) -> None:
    channel = mixer.channels[c]
    channel.stale = False
    for k in range(SLOTS):
        channel.share[k] = 0.0
    for p in range(len(probes)):
        step = mixer.steps[c, p]
        _weigh(step, channel)
        # Errors of overlapping forecasts are alike, so a young record at a long step is mostly luck.
        overlap = probes[p].step / min(step.scored + 1, 2 * _TRUST_MEMORY)
        luck = 0.7 * overlap + 0.1 * math.sqrt(overlap)
        step.trust = clip((1 - step.mixed / step.naive - luck) / _FULL_TRUST, 0.0, 1.0)
        part = probes[p].covers / probes[len(probes) - 1].step
        for k in range(SLOTS):
            channel.share[k] += part * step.trust * step.weight[k]
        channel.share[NAIVE] += part * (1 - step.trust)
    channel.top = NAIVE
    for k in range(SLOTS):
        if channel.share[k] > channel.share[channel.top]:
            channel.top = k


@inlined
def _weigh(step: Record, channel: Record) -> None:
    """weight ∝ (least loss / loss)¹⁶: near-equals are averaged, and one 25% worse is all but dropped."""
    if step.scored == 0:
        return
    least = step.loss[NAIVE]
    for k in range(SLOTS):
        least = min(least, step.loss[k] if channel.active[k] else np.inf)
    total = 0.0
    for k in range(SLOTS):
        ratio = least / step.loss[k]
        step.weight[k] = ratio**16 if channel.active[k] and ratio > 0.05 else 0.0
        total += step.weight[k]
    for k in range(SLOTS):
        step.weight[k] *= 1 / total


@inlined
def mix(
    step: Record, channel: Record, paths: Floats, ahead: int, reach: tuple[float, float], entry: Record
) -> None:
    """Fill the entry with each candidate's change from its anchor, held within `reach`, and their mix."""
    mixed = 0.0
    for k in range(SLOTS):
        entry.changes[k] = clip(paths[k, ahead] - entry.anchor, reach[0], reach[1])
        mixed += step.weight[k] * entry.changes[k]
    for k in range(SLOTS):
        # A resting candidate is charged what the mix is, so it wakes with a fair record.
        entry.changes[k] = entry.changes[k] if channel.active[k] else mixed
    entry.mixed, entry.issued = mixed, step.trust * mixed


@inlined
def skill(mixer: Mixer, c: int, probes: Records) -> float:
    error = naive = TINY
    for p in range(len(probes)):
        error += probes[p].covers * mixer.steps[c, p].error
        naive += probes[p].covers * mixer.steps[c, p].loss[NAIVE]
    return 1 - error / naive


@inlined
def is_earning(mixer: Mixer, c: int, candidate: int) -> bool:
    """Whether a candidate has a real share of the weight, or has lately done better than the mix."""
    farthest = mixer.steps[c, mixer.steps.shape[1] - 1]
    return bool(mixer.channels[c].share[candidate] > 0.2 or farthest.loss[candidate] < farthest.error)
