"""Robust trends: the last value, carried on at the window's slope, a quarter's, and that of the last ticks.

The window is cut into blocks of whole cycles. Its slope is the mean of the middle slopes from each block's
mean to the next, so that neither a jump nor a season counts as a trend. The quarter gives way to any shorter
span whose slope is surer.
"""

import math

import numpy as np

from ...numerics.arrays import Records, records
from ...numerics.compile import allocating, inlined
from ...numerics.simd import WIDTH, load, store
from ...numerics.vectors import TINY, median
from ..window.history import History, past, usable_ticks
from .contract import Candidate, Context, offer, wanted

_BLOCKS = 12
_LOCAL = 4  # the local slope is from the mean of this many ticks to that of the next
_LOCAL_REACH = 48  # steps, over which the local slope fades to a quarter
_SHORTEST, _SURE = 12, 6.0  # ticks of a trend that has lately begun; and its standard errors
_LONGEST_WAIT = 64
_LANES = np.arange(1.0, WIDTH + 1)


@allocating
def _measure(history: History, c: int, span: int, period: int) -> tuple[float, float]:
    """The slope over the newest `span` ticks, and how many standard errors it is from zero."""
    length = max(span // _BLOCKS, 1)
    if 1 < period <= span // 3:
        length = max(length // period, 1) * period
    count, sums = span // length - 1, history.sums[c, history.clock[0].head :]
    if count < 2:
        return 0.0, 0.0
    slopes = np.empty(count)
    for k in range(count):
        slopes[k] = (sums[k * length] - 2 * sums[(k + 1) * length] + sums[(k + 2) * length]) / length**2
    centre, deviations = median(slopes), np.empty(count)
    for k in range(count):
        deviations[k] = abs(slopes[k] - centre)
    limit = 2.001 * np.sum(deviations) / count + 2 * median(deviations)  # at 2, counts would tie with it
    total = squares = 0.0
    kept = 0
    for k in range(count):
        if abs(slopes[k] - centre) <= limit:
            total, squares, kept = total + slopes[k], squares + (slopes[k] - centre) ** 2, kept + 1
    slope = total / kept
    return slope, slope / (math.sqrt(squares / kept / max(kept - 1, 1)) + 1e-3 * abs(slope) + TINY)


@inlined
def _propose(trends: Records, context: Context, c: int, slot: int) -> None:
    own, history, offers = trends[c], context.window.history, context.proposals.offers[0]
    ticks, values = history.clock[0].ticks, past(history, c)
    if ticks >= own.due or (context.mixer.channels[c].beaten and ticks % _SHORTEST == 0):
        span = min(usable_ticks(history, c), context.window.gates[c].seen)
        period, rhythm = context.window.seasons.channels[c].period, context.window.seasons.channels[c].rhythm
        own.slope, own.evidence = _measure(history, c, span, period)
        own.recent, own.recent_evidence = _measure(history, c, max(span // 4, min(span, 8)), period)
        shorter = span // 8
        while offers.thorough and shorter >= max(_SHORTEST, 2 * rhythm):
            slope, evidence = _measure(history, c, shorter, period)
            if abs(evidence) > max(_SURE, abs(own.recent_evidence)):
                own.recent, own.recent_evidence = slope, evidence
            shorter //= 2
        own.due = ticks + min(span // 32, _LONGEST_WAIT)
    sums = history.sums[c, history.clock[0].head :]
    local = (sums[0] - 2 * sums[_LOCAL] + sums[2 * _LOCAL]) / _LOCAL**2
    fading = 1 / (_LOCAL_REACH * (1 + 2 * offers.upheaval))  # a slope that has upset the record lasts longer
    for first in range(0, wanted(context), WIDTH):
        ahead = load(_LANES, 0) + float(first)
        store(context.proposals.paths[slot], first, values[0] + own.slope * ahead)
        store(context.proposals.paths[slot + 1], first, values[0] + own.recent * ahead)
        store(context.proposals.paths[slot + 2], first, values[0] + local * ahead / (1.0 + ahead * fading))
    offer(context, slot)
    offer(context, slot + 2)
    if offers.thorough:
        offer(context, slot + 1)
    offers.evidence, offers.recent_evidence = own.evidence, own.recent_evidence
    if not context.window.gates[c].gap:  # a gap is bridged by forecasts, which would widen their own reach
        sure = abs(own.recent_evidence) > _SURE
        own.pace = max(abs(own.recent) * sure, abs(local) * offers.upheaval)
    offers.pace = own.pace


@inlined
def _measure_again(trends: Records, context: Context, c: int) -> None:
    trends[c].due = 0


TREND = Candidate(
    name="trend",
    slots=("trend",) * 3,
    early=True,
    used=lambda shape: shape.settings.model == "auto",
    allocate=lambda shape, window: records(
        shape.channels, slope=float, evidence=float, recent=float, recent_evidence=float, pace=float, due=int
    ),
    start=None,
    observe=None,
    propose=_propose,
    shift=None,  # a slope is the same at any level
    restart=_measure_again,
    explain=None,
)
