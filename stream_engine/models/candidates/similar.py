"""What followed the same moment on the earlier days that were most like today.

For each whole number of cycles back, a running distance says how alike the last day or so has been, with half
of any difference in level forgiven. It is raised for weekdays that are unlike those to come. So a holiday is
followed as earlier ones were, and a cold spell as the last one was.
"""

import math

import numpy as np

from ...numerics.arrays import Record, Records, Singles, records
from ...numerics.compile import inlined, kernel
from ...numerics.simd import (
    LANE_NUMBERS,
    WIDTH,
    Lanes,
    exceeds,
    floor,
    gather,
    if_above,
    least,
    load,
    on_stack,
    repeat,
    store,
)
from ...numerics.vectors import TINY, clip, fill
from ..window.history import past_observed
from ..window.season import cell_at
from .contract import Candidate, Context, Shape, offer, wanted
from .profiles import KINDS, MEAN, Profiles, count_cells, effect_of

_LAGS, _CHOSEN = 84, WIDTH  # cycles back that are compared, and that are followed
_ROOM, _STRIPS = _CHOSEN + 1, -(-_LAGS // WIDTH)
_FORGIVEN = 0.5  # of the difference in level
_AGEING = 0.01  # a distance grows by this with each cycle back
_UNLIKE = 1.3  # times as far, for another place in the long cycle, before weekdays' own distances count
_CHOOSE_EVERY = 4  # ticks


def _allocate(shape: Shape, _: object) -> Records:
    lags = float, _STRIPS * WIDTH
    return records(
        shape.channels,
        newest=lags,  # differences from each lag: the latest, and their mean
        level=lags,
        distance=lags,
        count=lags,
        chosen=(int, _CHOSEN),
        weights=(float, _CHOSEN),
        tick=int,
        scheme=float,
    )


@kernel
def _compare(own: Record, profile: Record, cells: Singles, now: int, period: int) -> None:
    lap, rate = count_cells(profile), min(1.3 / period, 0.15)
    place, lags = now % lap, min(_LAGS, min(now - profile.first, lap - 1) // profile.cycle)
    for first in range(0, lags, WIDTH):
        back = load(LANE_NUMBERS, 0) + float(first + 1)
        difference = np.float64(cells[place]) - _in_ring(
            cells, lap, float(place) - back * float(profile.cycle)
        )
        known = exceeds(abs(difference), -1.0) * exceeds(lags + 0.5, back)
        difference, count = (
            if_above(known, 0.0, difference, load(own.newest, first)),
            load(own.count, first) + known,
        )
        pace, level = known * max(1.0 / max(count, 1.0), rate), load(own.level, first)
        level, distance = level + pace * (difference + TINY - level), load(own.distance, first)
        store(own.count, first, count)
        store(own.newest, first, difference)
        store(own.level, first, level)
        store(own.distance, first, distance + pace * (abs(difference - _FORGIVEN * level) + TINY - distance))


@inlined
def _in_ring(cells: Singles, lap: int, places: Lanes) -> Lanes:
    return gather(cells, places - float(lap) * floor((places + 0.5) * (1 / lap)))


@kernel
def _choose(own: Record, profile: Record, now: int, then: int, period: int) -> None:
    """`then` is the cell up to which the steps ahead mostly reach."""
    distances, unlike, kinds = on_stack(_STRIPS), on_stack(1), profile.multiple
    fill(unlike, 1.0)
    for cell in (now, then):
        kind = cell // profile.cycle % kinds
        for back in range(kinds if 1 < kinds <= KINDS else 0):
            if min(profile.compared[kind, back], profile.compared[kind, kinds - 1]) >= profile.cycle / 4:
                ratio = (profile.distances[kind, back] + TINY) / (profile.distances[kind, kinds - 1] + TINY)
                unlike[back] *= math.sqrt(clip(ratio, 0.8, 4.0) * math.sqrt(clip(ratio, 0.8, 4.0)))
    lags, fewest = min(_LAGS, (now - profile.first) // profile.cycle), max(min(period / 4, own.count[0]), 1.0)
    for first in range(0, lags, WIDTH):
        lag = load(LANE_NUMBERS, 0) + float(first)
        days = lag - float(kinds) * floor((lag + 0.5) * (1 / kinds))
        factor = if_above(days, kinds - 1.5, 1.0, _UNLIKE * gather(unlike, min(days, float(KINDS))))
        distance = load(own.distance, first) * factor * (1.0 + _AGEING * lag)
        unknown = exceeds(fewest, load(own.count, first)) + exceeds(lag, lags - 0.5)
        store(distances, first, if_above(unknown, 0.0, math.inf, distance))
    nearest = whole = 0.0
    for k in range(_CHOSEN):
        best, where = repeat(math.inf), repeat(0.0)
        for first in range(0, lags, WIDTH):
            where = if_above(best, load(distances, first), load(LANE_NUMBERS, 0) + float(first), where)
            best = min(best, load(distances, first))
        found = least(best)
        nearest, own.chosen[k] = nearest if k else found, int(least(if_above(best, found, math.inf, where)))
        own.weights[k] = (nearest / found) ** 3 if found < math.inf else 0.0
        whole, distances[own.chosen[k]] = whole + own.weights[k], math.inf
    store(own.weights, 0, load(own.weights, 0) * (1 / (whole + TINY)))


@inlined
def _propose(states: Records, profiles: Profiles, context: Context, c: int, slot: int) -> None:
    own, profile, cells, window = states[c], profiles.channels[c], profiles.cells[c], context.window
    season, ticks, proposals = window.seasons.channels[c], window.history.clock[0].ticks, context.proposals
    if profile.tick != ticks or proposals.offers[0].idle:
        return
    now, period = cell_at(season, window.calendar, ticks, 0), season.period or season.cycle
    anew = own.tick != ticks - 1 or own.scheme != profile.scheme
    if anew:
        fill(own.count, 0.0)
    own.tick, own.scheme = ticks, profile.scheme
    if past_observed(window.history, c)[0]:
        _compare(own, profile, cells, now, period)
    if anew or ticks % _CHOOSE_EVERY == 0 or period < 4 * _CHOOSE_EVERY:
        _choose(
            own,
            profile,
            now,
            cell_at(season, window.calendar, ticks, min(context.horizon, 3 * period // 4)),
            period,
        )
    if own.weights[0] == 0:
        return

    room, lap, level, newest = on_stack(_ROOM), count_cells(profile), 0.0, 0.0
    for k in range(_CHOSEN):
        level, newest = (
            level + own.weights[k] * own.level[own.chosen[k]],
            newest + own.weights[k] * own.newest[own.chosen[k]],
        )
    place = float(now % lap)
    for first in range(0, wanted(context), WIDTH):
        for lane in range(WIDTH):
            cell = cell_at(season, window.calendar, ticks, min(first + lane + 1, context.horizon))
            room[lane], room[_CHOSEN * WIDTH + lane] = cell - now, profile.base + effect_of(profile, cell)
        ahead, usual = load(room, 0), load(profiles.targets[c, MEAN], first) - load(room, _CHOSEN * WIDTH)
        for k in range(_CHOSEN):
            stride = float((own.chosen[k] + 1) * profile.cycle)
            back = stride * (1.0 + floor(max(ahead - 0.5, 0.0) * (1 / stride)))
            value = _in_ring(cells, lap, place + ahead - back) + _FORGIVEN * own.level[own.chosen[k]]
            store(room, k * WIDTH, if_above(abs(value), -1.0, profile.unit * value, usual))
        # One round of reweighting takes the mean most of the way to a median.
        mean, scatter, centre, whole = repeat(0.0), repeat(TINY), repeat(0.0), repeat(0.0)
        for k in range(_CHOSEN):
            mean = mean + own.weights[k] * load(room, k * WIDTH)
        for k in range(_CHOSEN):
            scatter = scatter + own.weights[k] * abs(load(room, k * WIDTH) - mean)
        for k in range(_CHOSEN):
            weight = own.weights[k] * scatter / (0.5 * scatter + abs(load(room, k * WIDTH) - mean))
            centre, whole = centre + weight * load(room, k * WIDTH), whole + weight
        centre = centre / whole
        below, above = repeat(0.0), repeat(0.0)
        for k in range(_CHOSEN):
            apart = own.weights[k] * (load(room, k * WIDTH) - centre)
            below, above = below - min(apart, 0.0), above + max(apart, 0.0)
        store(proposals.spreads[3], first, 3.0 * below)
        store(proposals.spreads[4], first, 3.0 * above)
        centre = centre + load(room, _CHOSEN * WIDTH) - profile.unit * _FORGIVEN * level
        store(proposals.paths[slot], first, centre)
        store(proposals.paths[slot + 1], first, centre + profile.unit * level)
        store(proposals.paths[slot + 2], first, centre + profile.unit * newest)
    for k in range(slot, slot + 3):
        offer(context, k)
        proposals.offers[0].local |= season.dated << k


SIMILAR = Candidate(
    name="similar",
    slots=("profile",) * 3,
    builds_on="profiles",
    used=lambda shape: shape.settings.model == "auto",
    allocate=_allocate,
    start=None,
    observe=None,
    propose=_propose,
    shift=None,  # it holds only differences
    restart=None,
    explain=None,
)
