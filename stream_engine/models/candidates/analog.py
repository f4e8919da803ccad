"""Forecasts from what followed similar moments in the window.

For every lag, a running distance says how alike the last few ticks are to the ticks that lag earlier. The
nearest lags are the analogs. The lags that stay near on average are the seasons, however many there are
and whether or not their periods are whole numbers of ticks.
"""

from typing import Any, NamedTuple

import numpy as np

from ...numerics.arrays import Floats, Ints, Record, Records, Singles, records, zeros
from ...numerics.compile import allocating, inlined, kernel
from ...numerics.simd import (
    LANE_NUMBERS,
    WIDTH,
    Lanes,
    floor,
    if_above,
    least,
    least_in_groups,
    load,
    repeat,
    reverse,
    store,
    total,
)
from ...numerics.vectors import clip, median_of_five, padded, scale
from ..window import Window
from ..window.history import History, mean_offset, past
from .contract import Candidate, Context, Shape, offer, wanted
from .linear import Linear
from .linear.readout import DIRECT, OWN, apply, extend, write_own

NEIGHBOURS = WIDTH
_NEAR, _NEAR_STEP, _NEAR_LEVEL, _SEASON, _SEASON_LEVEL = range(5)  # its slots
_GROUP = 16  # at most one neighbour comes from this many adjacent lags, which would say the same thing
_KEEP = np.float32(1 - 1 / 14)
_LOCAL, _LOCAL_SHARE = 24, 0.85  # shapes are compared with most of their local mean removed
_SEARCH_EVERY, _AVERAGE_EVERY, _SEASONS_EVERY = 4, 8, 64
_SPARE = WIDTH * _GROUP
_LAG_BITS = 25  # with a distance's 28, they fit a double exactly
_SEASON_SAMPLES = 50
_FLOOR = np.float32(1e-20)  # keeps distances clear of denormals


class Analog(NamedTuple):
    shapes: Singles  # (channels, capacity) beside the history; single precision halves the search
    recent: Singles  # (channels, window and _SPARE) running squared distance at each lag
    lasting: Singles  # (channels, window) its root's long average
    match: Records  # (channels,)
    groups: Floats  # (window / _GROUP and a lane more,) each one's least distance and its lag, as one number
    blend: Floats  # (OWN,)
    horizon: int  # rounded up to whole lanes


def _allocate(shape: Shape, window: Window) -> Analog:
    channels, history, horizon = shape.channels, window.history, shape.settings.horizon
    lags = int, NEIGHBOURS
    weights = float, NEIGHBOURS
    match = records(
        channels,
        unit=float,
        ticks=int,
        near=lags,
        distance=weights,
        nearness=weights,
        seasons=lags,
        fit=weights,
    )
    length = history.window if channels else 0
    return Analog(
        np.zeros((channels, history.values.shape[1]), np.float32),
        zeros((channels, length + _SPARE), np.float32),
        zeros((channels, length), np.float32),
        match,
        zeros((length // _GROUP + WIDTH,)),
        zeros((OWN,)),
        -(-horizon // WIDTH) * WIDTH,
    )


def shortest_season(analog: Analog) -> int:
    """The shortest lag at which the first channel repeats well, or 1."""
    if not len(analog.match) or not analog.match["seasons"][0, 0]:
        return 1
    match = analog.match[0]
    return int(match["seasons"][match["fit"] >= match["fit"].max() / 2].min())


@inlined
def _shape(history: History, c: int, age: int, unit: float) -> np.float32:
    level = history.values[c, np.uint64(history.clock[0].head + age)] - history.extent[c].base
    shape = (1 - _LOCAL_SHARE) * level - _LOCAL_SHARE * mean_offset(history, c, age, _LOCAL)
    return np.float32(clip(shape * (1 / unit), -1e12, 1e12))


@kernel
def _rescale(analog: Analog, history: History, c: int, unit: float) -> None:
    """Restate the shapes about the history's base and in a new unit, within single precision's reach."""
    match = analog.match[c]
    ratio = clip(match.unit / unit, 1e-3, 1e3)
    scale(analog.recent[c], ratio * ratio)
    scale(analog.lasting[c], ratio)
    match.unit = unit
    shapes = analog.shapes[c, history.clock[0].head :]
    for age in range(min(history.window, history.clock[0].ticks + 64) + _SEARCH_EVERY):
        shapes[age] = _shape(history, c, age, unit)


@inlined
def _note_shape(analog: Analog, history: History, c: int, peak: float) -> None:
    match, unit = analog.match[c], max(peak, 1e-150)
    if history.clock[0].slid or not 1e-2 < match.unit / unit < 1e2:
        _rescale(analog, history, c, unit)
    analog.shapes[c, history.clock[0].head] = _shape(history, c, 0, match.unit)
    match.ticks += 1


@allocating
def _search(
    match: Record,
    shapes: Singles,
    recent: Singles,
    lasting: Singles,
    groups: Floats,
    horizon: int,
) -> None:
    """Update every lag's distance with the newest four ticks, and pick the best lags."""
    recent = recent[: len(lasting)]
    a, b, d, e = shapes[0], shapes[1], shapes[2], shapes[3]
    for lag in range(min(len(recent), match.ticks + 64)):
        p, q, r, s = a - shapes[lag], b - shapes[lag + 1], d - shapes[lag + 2], e - shapes[lag + 3]
        older = _KEEP * (_KEEP * recent[lag] + s * s) + r * r
        recent[lag] = _KEEP * (_KEEP * older + q * q) + (p * p + _FLOOR)
    _nearest(recent[: match.ticks + 8], horizon, groups, match.near)
    for k in range(NEIGHBOURS):
        match.distance[k] = recent[np.uint64(match.near[k])]
    if match.ticks % _AVERAGE_EVERY == 0:
        _average(recent[: match.ticks], lasting, match.ticks)
    if match.ticks % _SEASONS_EVERY == 0:
        scores = np.zeros(len(recent) + _SPARE, np.float32)[: min(len(recent), match.ticks - 16)]
        for lag in range(len(scores)):  # lags with few samples score worse
            scores[lag] = lasting[lag] * (np.float32(1) + np.float32(2) * _rate(match.ticks, lag))
        _nearest(scores, horizon, groups, match.seasons)
        for k in range(NEIGHBOURS):
            match.fit[k] = np.float64(scores[match.seasons[k]]) ** -2
        _normalise(match.fit)


@inlined
def _normalise(weights: Floats) -> None:
    store(weights, 0, load(weights, 0) * (1 / total(load(weights, 0))))


@inlined
def _rate(ticks: int, lag: int) -> np.float32:
    samples = (np.float32(ticks) - np.float32(np.int32(lag))) * np.float32(1 / _AVERAGE_EVERY)
    return np.float32(1) / min(max(samples, np.float32(1)), np.float32(_SEASON_SAMPLES))


@inlined
def _average(recent: Singles, lasting: Singles, ticks: int) -> None:
    """Average each lag's distance since it came into reach."""
    young = ticks < len(recent) + _SEASON_SAMPLES * _AVERAGE_EVERY
    for lag in range(len(recent)):
        rate = _rate(ticks, lag) if young else np.float32(1 / _SEASON_SAMPLES)
        lasting[lag] += rate * (np.sqrt(recent[lag]) - lasting[lag])


@kernel
def _nearest(distances: Singles, shortest: int, groups: Floats, lags: Ints) -> None:
    """The lags from `shortest` on with the least distance, best first. Too few are repeated in turn."""
    distances = distances[shortest:]
    count = len(distances) // _GROUP
    for first in range(0, count, WIDTH):  # the last may read past the end, into room that is kept for that
        bits, group = least_in_groups(distances, first * _GROUP), load(LANE_NUMBERS, 0) + float(first)
        distance = floor(bits * (1 / _GROUP))
        keys = distance * (2.0**_LAG_BITS - _GROUP) + bits + group * float(_GROUP)
        store(groups, first, if_above(group, count - 0.5, np.inf, keys))
    found = -1.0
    for k in range(min(len(lags), count)):
        best = repeat(np.inf)
        for first in range(0, count, WIDTH):
            best = min(best, if_above(load(groups, first), found, load(groups, first), np.inf))
        found = least(best)
        lags[k] = shortest + (int(found) & (1 << _LAG_BITS) - 1)
    for k in range(count, len(lags) if count else 0):
        lags[k] = lags[k - count]


@inlined
def _propose(analog: Analog, linear: Linear, context: Context, c: int, slot: int) -> None:
    history, match, paths = context.window.history, analog.match[c], context.proposals.paths[slot:]
    _note_shape(analog, history, c, context.window.gates[c].peak)
    if context.proposals.offers[0].idle:
        return
    shapes = analog.shapes[c, history.clock[0].head :]
    if match.ticks % _SEARCH_EVERY:
        for k in range(NEIGHBOURS):
            gap = shapes[0] - shapes[np.uint64(match.near[k])]
            match.distance[k] = _KEEP * match.distance[k] + (gap * gap + _FLOOR)
    else:
        _search(match, shapes, analog.recent[c], analog.lasting[c], analog.groups, analog.horizon)
    if match.near[0] == 0:
        return
    store(match.nearness, 0, 1.0 / load(match.distance, 0))
    _normalise(match.nearness)
    values, steps = past(history, c), wanted(context)
    # The analogs' plain mean is not a candidate, so its row is only borrowed here.
    _follow(analog, linear, history, c, (match.near, match.nearness), steps, paths[_NEAR], paths[_NEAR_LEVEL])
    if match.seasons[0]:
        _follow(
            analog,
            linear,
            history,
            c,
            (match.seasons, match.fit),
            steps,
            paths[_SEASON],
            paths[_SEASON_LEVEL],
        )
    a, b, d, e, f = match.near[0], match.near[1], match.near[2], match.near[3], match.near[4]
    for step in range(0, steps, WIDTH):
        p, q, r = _after(values, a, step), _after(values, b, step), _after(values, d, step)
        s, t = _after(values, e, step), _after(values, f, step)
        store(paths[_NEAR_LEVEL], step, median_of_five(p, q, r, s, t))
        change = median_of_five(p - values[a], q - values[b], r - values[d], s - values[e], t - values[f])
        store(paths[_NEAR_STEP], step, values[0] + change)
    for own in range(_SEASON_LEVEL + 1 if match.seasons[0] else _SEASON):
        offer(context, slot + own)


@inlined
def _after(values: Floats, lag: int, step: int) -> Lanes:
    """What followed `lag` ticks ago, from `step` + 1 ahead."""
    return reverse(load(values, lag - step - WIDTH))


@inlined
def _follow(
    analog: Analog,
    linear: Linear,
    history: History,
    c: int,
    lags: Any,
    steps: int,
    corrected: Floats,
    level: Floats,
) -> None:
    """Write the linear forecast plus the error that it makes at the lags, and what followed them."""
    values, coefficients, origin, (ages, weights) = past(history, c), linear.own.coefficients[c], 0.0, lags
    write_own(history, c, ages, weights, analog.blend)
    apply(coefficients, analog.blend, 0.0, corrected[: min(padded(steps), DIRECT)])
    if steps > DIRECT:
        extend(coefficients, history, c, lags, 0.0, analog.blend, corrected[: padded(steps)])
    for k in range(NEIGHBOURS):
        origin += weights[k] * (values[np.uint64(ages[k])] - values[0])
    for step in range(0, steps, WIDTH):
        followed = repeat(0.0)
        for k in range(NEIGHBOURS):
            followed = followed + weights[k] * (_after(values, ages[k], step) - values[0])
        store(level, step, values[0] + followed)
        store(corrected, step, load(linear.path, step) + (followed - origin - load(corrected, step)))


ANALOG = Candidate(
    name="analog",
    slots=("analog", "analog", "analog", "seasonal", "seasonal"),
    builds_on="linear",
    used=lambda shape: shape.settings.model == "auto",
    allocate=_allocate,
    start=None,
    observe=None,
    propose=_propose,
    shift=None,  # shapes are mostly differences, and the rest is restated when the window slides
    restart=None,
    explain=None,
)
