"""Finds the channels and inputs that lead a channel: those whose past steps explain its readout's errors.

Only they enter its joint readout, so unrelated channels cost it neither time nor accuracy.
"""

import math

import numpy as np

from ....numerics.arrays import Floats, Ints
from ....numerics.compile import allocating, inlined, kernel
from ....numerics.vectors import clip, dot, mean_abs, scale
from ...scoring.edge import MOST_LEADERS
from ...window.history import (
    History,
    past,
    past_observed,
    usable_ticks,
)
from .readout import LEADER_STEPS, OWN, Readout, gather, restart

FIRST_REVIEW = 96
LONGEST_LEAD = 64
_SPAN = 768
_LOOKED_AT = 16  # channels in one review, the nearest columns first
# Between unrelated series the evidence is χ² with LEADER_STEPS degrees of freedom.
_SIGNIFICANT = LEADER_STEPS + 4.5 * math.sqrt(2 * LEADER_STEPS)
_FEWEST_MOVES = 16  # with fewer, one coincidence would pass that test
_LOYALTY = 1.3  # a change of leader costs a rebuild


def count_slots(channels: int, inputs: int) -> int:
    return min(channels + inputs - 1, max(2, min(inputs, MOST_LEADERS)))


@allocating
def review(readout: Readout, own: Readout, history: History, c: int) -> None:
    """Choose the leaders of channel `c` again, and restart its joint readout if they changed."""
    fit, chosen, ticks = readout.fit[c], readout.leaders[c], history.clock[0].ticks
    width, span = len(history.values), min(usable_ticks(history, c) - 1, _SPAN)
    fit.review = ticks + min(max(span, 64) if span < _SPAN else ticks, 2048)
    if span < 32:
        return
    errors, steps = np.zeros(span), np.zeros(span + LONGEST_LEAD)
    _one_step_errors(own, history, c, errors)
    evidence, leads, strengths = np.zeros(width), np.zeros((width, 2), np.int64), np.zeros(LONGEST_LEAD)
    for other in range(width):
        if other == c or not _is_candidate(readout, c, other, width):
            continue
        if other < len(readout.fit) and _count_moves(past(history, other)[:span]) < _FEWEST_MOVES:
            continue
        _correlate(errors, past(history, other)[1:], steps, strengths)
        evidence[other], leads[other, 0], leads[other, 1] = _strongest_stretch(strengths)
        for slot in range(fit.leaders):
            held = _LOYALTY * strengths[chosen[slot, 1] : chosen[slot, 1] + LEADER_STEPS].sum()
            if chosen[slot, 0] == other and held >= evidence[other]:
                evidence[other], leads[other, 0] = held, chosen[slot, 1]
        if other >= len(readout.fit) and evidence[other] <= _SIGNIFICANT:
            # An input was given because it matters, so it gets a free slot without proof.
            evidence[other], leads[other, 0], leads[other, 1] = _SIGNIFICANT + evidence[other] / 1000, 0, 0
    fit.reviews += 1
    if _choose(readout, c, evidence, leads):
        restart(readout, own, history, c)


@inlined
def _is_candidate(readout: Readout, c: int, other: int, width: int) -> bool:
    """Inputs and present leaders are always looked at. In a wide stream, the rest take turns."""
    turns = (width + _LOOKED_AT - 1) // _LOOKED_AT
    found = (
        other >= len(readout.fit)
        or (other - c + _LOOKED_AT // 2) % width // _LOOKED_AT == readout.fit[c].reviews % turns
    )
    for slot in range(readout.fit[c].leaders):
        found |= readout.leaders[c, slot, 0] == other
    return bool(found)


@kernel
def _count_moves(values: Floats) -> int:
    moves = 0
    for age in range(len(values) - 1):
        moves += values[age] != values[age + 1]
    return moves


@allocating
def _one_step_errors(readout: Readout, history: History, c: int, errors: Floats) -> None:
    values, observed = past(history, c), past_observed(history, c)
    coefficients = np.zeros(OWN)
    for k in range(OWN):
        coefficients[k] = readout.coefficients[c, k, 0]
    for age in range(len(errors)):
        if observed[age]:
            gather(readout, history, c, age + 1, readout.features)
            errors[age] = values[age] - values[age + 1] - dot(coefficients, readout.features)
    _normalise(errors)


@kernel
def _correlate(errors: Floats, values: Floats, steps: Floats, strengths: Floats) -> None:
    """For each lag, the squared z-score of the errors' correlation with a channel's steps, with its sign."""
    for age in range(len(steps)):
        steps[age] = values[age] - values[age + 1]
    _normalise(steps)
    for lag in range(len(strengths)):
        correlation = dot(errors, steps[lag:])
        strengths[lag] = len(steps) * correlation * abs(correlation)


@kernel
def _normalise(series: Floats) -> None:
    """Centre, tame the tails, and scale to unit length."""
    mean, limit = series.sum() / len(series), 5 * mean_abs(series)
    for i in range(len(series)):
        series[i] = clip(series[i] - mean, -limit, limit)
    length = math.sqrt(dot(series, series))
    scale(series, 1 / length if length > 0 else 0.0)


@kernel
def _strongest_stretch(strengths: Floats) -> tuple[float, int, int]:
    """The evidence in the best run of lags; its first lag (later steps need newer ones); and the lead.

    It takes the signs off `strengths`.
    """
    peak = 0
    for lag in range(len(strengths)):
        if abs(strengths[lag]) > abs(strengths[peak]):
            peak = lag
    # An effect that lingers begins at its newest lag. If a value acts, and not a change, the steps into it
    # and out of it both show, with opposite signs.
    onset = peak
    while onset and strengths[onset - 1] * strengths[peak] > 0.4 * strengths[peak] ** 2:
        onset -= 1
    if peak + 1 < len(strengths) and strengths[peak + 1] * strengths[peak] < -0.4 * strengths[peak] ** 2:
        onset = peak + 1
    for lag in range(len(strengths)):
        strengths[lag] = abs(strengths[lag])
    lead = max(0, min(peak + 3, len(strengths)) - LEADER_STEPS)
    return strengths[lead : lead + LEADER_STEPS].sum(), lead, onset + 1


@kernel
def _choose(readout: Readout, c: int, evidence: Floats, leads: Ints) -> bool:
    """Fill the slots with the strongest significant channels, in channel order. Says if they changed."""
    fit, chosen = readout.fit[c], readout.leaders[c]
    for _ in range(len(chosen)):
        best = 0
        for other in range(len(evidence)):
            if evidence[other] > evidence[best]:
                best = other
        if evidence[best] >= _SIGNIFICANT:
            evidence[best] = -1.0
    count, changed = 0, False
    for other in range(len(evidence)):
        if evidence[other] < 0:
            changed |= (
                count >= fit.leaders or chosen[count, 0] != other or chosen[count, 1] != leads[other, 0]
            )
            chosen[count, 0], chosen[count, 1], chosen[count, 2] = other, leads[other, 0], leads[other, 1]
            count += 1
    changed |= count != fit.leaders
    fit.leaders = count
    return bool(changed)
