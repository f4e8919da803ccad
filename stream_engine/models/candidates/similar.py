"""What followed the same moment on the earlier days that were most like today.

For each whole number of cycles back, a running distance says how alike the last day or so has been, with half
of any difference in level forgiven. It is raised for weekdays that are unlike those to come. So a holiday is
followed as earlier ones were, and a cold spell as the last one was.
"""

import math

import numpy as np

from ...numerics.arrays import Record, Records, Singles, records
from ...numerics.compile import inlined, kernel
from ...numerics.simd import WIDTH, load, on_stack, repeat, store
from ...numerics.vectors import TINY, fill
from ..window.history import past_observed
from ..window.season import cell_at
from .contract import Candidate, Context, Shape, offer, wanted
from .profiles import KINDS, MEAN, Profiles, count_cells, effect_of

_LAGS, _CHOSEN = 84, 8  # cycles back that are compared, and that are followed
_ROOM = _CHOSEN + 1
_FORGIVEN = 0.5  # of the difference in level
_AGEING = 0.01  # a distance grows by this with each cycle back
_UNLIKE = 1.3  # times as far, for another place in the long cycle, before weekdays' own distances count
_CHOOSE_EVERY = 4  # ticks


def _allocate(shape: Shape, _: object) -> Records:
    lags = float, _LAGS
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
    place, value = now % lap, cells[now % lap]
    for lag in range(min(_LAGS, min(now - profile.first, lap - 1) // profile.cycle)):
        place += lap * (place < profile.cycle) - profile.cycle
        difference = float(value - cells[np.uint64(place)])
        if not math.isnan(difference):
            own.count[lag] += 1
            pace, own.newest[lag] = max(rate, 1 / own.count[lag]), difference
            own.level[lag] += pace * (difference + TINY - own.level[lag])
            own.distance[lag] += pace * (
                abs(difference - _FORGIVEN * own.level[lag]) + TINY - own.distance[lag]
            )


@kernel
def _choose(own: Record, profile: Record, now: int, then: int, period: int) -> None:
    """`then` is the cell up to which the steps ahead mostly reach."""
    room, kinds = on_stack(12), profile.multiple
    distances, unlike = room[:_LAGS], room[_LAGS:]
    fill(unlike, 1.0)
    for cell in (now, then):
        kind = cell // profile.cycle % kinds
        for back in range(kinds if 1 < kinds <= KINDS else 0):
            if min(profile.compared[kind, back], profile.compared[kind, kinds - 1]) >= profile.cycle / 4:
                ratio = (profile.distances[kind, back] + TINY) / (profile.distances[kind, kinds - 1] + TINY)
                unlike[back] *= min(max(ratio, 0.8), 4.0) ** 0.75
    back = 0
    for lag in range(_LAGS):
        factor = (1 + _AGEING * lag) * (1.0 if back == kinds - 1 else _UNLIKE * unlike[min(back, KINDS)])
        known = own.count[lag] >= min(period / 4, own.count[0]) and own.count[lag] > 0
        distances[lag], back = (
            own.distance[lag] * factor if known else math.inf,
            back + 1 if back + 1 < kinds else 0,
        )
    least = whole = 0.0
    for k in range(_CHOSEN):
        best = 0
        for lag in range(min(_LAGS, (now - profile.first) // profile.cycle)):
            best = lag if distances[lag] < distances[best] else best
        least = least if k else distances[best]
        own.chosen[k], own.weights[k] = (
            best,
            (least / distances[best]) ** 3 if distances[best] < math.inf else 0.0,
        )
        whole, distances[best] = whole + own.weights[k], math.inf
    for k in range(_CHOSEN):
        own.weights[k] /= whole + TINY


@inlined
def _propose(states: Records, profiles: Profiles, context: Context, c: int, slot: int) -> None:
    own, profile, cells, window = states[c], profiles.channels[c], profiles.cells[c], context.window
    season, ticks, proposals = window.seasons.channels[c], window.history.clock[0].ticks, context.proposals
    if profile.tick != ticks:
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
    for first in range(0, wanted(context), WIDTH):
        for lane in range(WIDTH):
            step = min(first + lane, context.horizon - 1)
            cell = cell_at(season, window.calendar, ticks, step + 1)
            origin, ahead, place = profile.base + effect_of(profile, cell), cell - now, cell % lap
            room[_CHOSEN * WIDTH + lane] = origin
            for k in range(_CHOSEN):
                stride = (own.chosen[k] + 1) * profile.cycle
                at = (
                    place - stride
                    if ahead <= stride
                    else (place - stride * ((ahead - 1) // stride + 1)) % lap
                )
                value = float(cells[np.uint64(at + lap * (at < 0))]) + _FORGIVEN * own.level[own.chosen[k]]
                known = not math.isnan(value)
                room[k * WIDTH + lane] = (
                    profile.unit * value if known else profiles.targets[c, MEAN, step] - origin
                )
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
