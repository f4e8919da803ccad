"""Rounds of the perturbed leader on raw ticks: centre, normalise, play, observe, and ask the oracle."""

import math
from typing import NamedTuple

from . import eigen, lanczos
from .arrays import Floats, Records
from .compile import entry, kernel
from .filtering import LARGEST
from .vectors import TINY, dot, fill, scale


class Tracker(NamedTuple):
    leader: eigen.Leader  # its total is in units of the bound
    krylov: lanczos.Krylov  # of no steps, if the oracle is the power method
    mean: Floats  # (size,)
    weights: Floats  # (size,) how many values each mean rests on, with forgetting
    deviation: Floats  # (size,)
    status: Records  # (1,) keep, centre, iterations; bound, rounds, earned


@kernel
def _centre(tracker: Tracker, tick: Floats) -> bool:
    """Fill in the deviations, which are zero where a value is missing. Returns whether any is present."""
    status, found = tracker.status[0], False
    for i in range(len(tick)):
        tracker.deviation[i] = 0.0
        if abs(tick[i]) <= LARGEST:
            found = True
            if status.centre:
                tracker.weights[i] = status.keep * tracker.weights[i] + 1
                tracker.mean[i] += (tick[i] - tracker.mean[i]) / tracker.weights[i]
            tracker.deviation[i] = tick[i] - tracker.mean[i]
    return found


@kernel
def _learn(tracker: Tracker) -> None:
    """One round. The regret bound needs |x| ≤ 1, so x is measured against the largest |x|² remembered."""
    status, leader, x = tracker.status[0], tracker.leader, tracker.deviation
    if status.centre:
        # Welford's correction: a mean that includes this tick lies too close to it.
        for i in range(len(x)):
            if tracker.weights[i] > 1:
                x[i] *= math.sqrt(tracker.weights[i] / (tracker.weights[i] - 1))
    bound = max(status.keep * status.bound, dot(x, x), TINY)
    keep = status.keep * status.bound / bound
    scale(x, 1 / math.sqrt(bound))
    status.bound, status.rounds = bound, status.keep * status.rounds + 1
    status.earned *= keep
    for k in range(len(leader.vectors)):
        status.earned += dot(x, leader.vectors[k]) ** 2
    eigen.observe(leader, x, keep)
    _ask_oracle(tracker)


@kernel
def _ask_oracle(tracker: Tracker) -> None:
    if len(tracker.krylov.diagonal):
        lanczos.follow(tracker.leader, tracker.krylov)
    else:
        eigen.follow(tracker.leader, tracker.status[0].iterations)


@entry
def begin(tracker: Tracker) -> None:
    """The first play is the leader of the perturbation alone."""
    _ask_oracle(tracker)


@entry
def run(tracker: Tracker, ticks: Floats, scores: Floats) -> None:
    """Learn (ticks, size). `scores` gets each tick's coordinates along the vectors played before it."""
    for t in range(len(ticks)):
        if _centre(tracker, ticks[t]):
            for k in range(scores.shape[1]):
                scores[t, k] = dot(tracker.deviation, tracker.leader.vectors[k])
            _learn(tracker)
        else:
            fill(scores[t], math.nan)
