"""Forecasts from what followed similar moments in the window.

For every lag, a running distance says how alike the last few ticks are to the ticks that lag earlier. The
nearest lags are the analogs. The lags that stay near on average are the seasons, however many there are
and whether or not their periods are whole numbers of ticks.
"""

from typing import NamedTuple

import numpy as np

from ...numerics.arrays import Floats, Ints, Records, Singles, records, zeros
from ...numerics.compile import inlined, kernel
from ...numerics.simd import WIDTH, Lanes, least, least_of_sixteen, load, repeat, reverse, store
from ...numerics.vectors import add_product, clip, median_of_five, padded, scale
from ..window import Window
from ..window.history import History, mean_offset, past
from .contract import Candidate, Context, Shape, offer, wanted
from .linear import Linear
from .linear.readout import OWN, write_own

NEIGHBOURS = 8
_NEAR, _NEAR_STEP, _NEAR_LEVEL, _SEASON, _SEASON_LEVEL = range(5)  # its slots
_GROUP = 16  # at most one neighbour comes from this many adjacent lags, which would say the same thing
_KEEP = np.float32(1 - 1 / 14)
_LOCAL, _LOCAL_SHARE = 24, 0.85  # shapes are compared with most of their local mean removed
_SEARCH_EVERY, _AVERAGE_EVERY, _SEASONS_EVERY = 4, 8, 64
_LAG_BITS = 25  # with a distance's 28, they fit a double exactly
_SEASON_SAMPLES = 50
_FLOOR = np.float32(1e-20)  # keeps distances clear of denormals


class Analog(NamedTuple):
    shapes: Singles  # (channels, capacity) beside the history; single precision halves the search
    recent: Singles  # (channels, window) running squared distance at each lag
    lasting: Singles  # (channels, window) its root's long average
    match: Records  # (channels,)
    scores: Singles  # (window,)
    groups: Floats  # (window / _GROUP and a lane more,) each one's least distance and its lag, as one number
    blend: Floats  # (OWN,)
    horizon: int  # rounded up to whole lanes


def _allocate(shape: Shape, window: Window) -> Analog:
    channels, history, horizon = shape.channels, window.history, shape.settings.horizon
    lags = int, NEIGHBOURS
    weights = float, NEIGHBOURS
    match = records(channels, unit=float, ticks=int, near=lags, nearness=weights, seasons=lags, fit=weights)
    length = history.window if channels else 0
    return Analog(
        np.zeros((channels, history.values.shape[1]), np.float32),
        zeros((channels, length), np.float32),
        zeros((channels, length), np.float32),
        match,
        np.zeros(length, np.float32),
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
    for age in range(min(history.window, history.clock[0].ticks + 64)):
        shapes[age] = _shape(history, c, age, unit)


@inlined
def _search(analog: Analog, history: History, c: int, peak: float) -> None:
    """Update every lag's distance with the newest tick and, now and then, pick the best lags."""
    match, recent = analog.match[c], analog.recent[c]
    unit = max(peak, 1e-150)
    if history.clock[0].slid or not 1e-2 < match.unit / unit < 1e2:
        _rescale(analog, history, c, unit)
    shapes = analog.shapes[c, history.clock[0].head :]
    newest = shapes[0] = _shape(history, c, 0, match.unit)
    for lag in range(min(len(recent), history.clock[0].ticks + 64)):
        gap = newest - shapes[lag]
        recent[lag] = _KEEP * recent[lag] + (gap * gap + _FLOOR)

    match.ticks += 1
    if match.ticks % _SEARCH_EVERY == 0:
        _nearest(recent[: match.ticks + 8], analog.horizon, analog.groups, match.near)
    if match.ticks % _AVERAGE_EVERY == 0:
        _average(recent[: match.ticks], analog.lasting[c], match.ticks, analog.scores)
    if match.ticks % _SEASONS_EVERY == 0:
        _nearest(analog.scores[: match.ticks - 16], analog.horizon, analog.groups, match.seasons)
        for k in range(NEIGHBOURS):
            match.fit[k] = np.float64(analog.scores[match.seasons[k]]) ** -2
        _normalise(match.fit)
    for k in range(NEIGHBOURS):
        match.nearness[k] = 1 / recent[np.uint64(match.near[k])]
    _normalise(match.nearness)


@inlined
def _normalise(weights: Floats) -> None:
    total = 0.0
    for k in range(NEIGHBOURS):
        total += weights[k]
    for k in range(NEIGHBOURS):
        weights[k] *= 1 / total


@inlined
def _average(recent: Singles, lasting: Singles, ticks: int, scores: Singles) -> None:
    """Average each lag's distance since it came into reach. Lags with few samples score worse."""
    reach = np.float32(min(ticks, len(recent) + _SEASON_SAMPLES * _AVERAGE_EVERY))
    for lag in range(len(recent)):
        samples = (reach - np.float32(np.int32(lag))) * np.float32(1 / _AVERAGE_EVERY)
        rate = np.float32(1) / min(max(samples, np.float32(1)), np.float32(_SEASON_SAMPLES))
        lasting[lag] += rate * (np.sqrt(recent[lag]) - lasting[lag])
        scores[lag] = lasting[lag] * (np.float32(1) + rate + rate)


@kernel
def _nearest(distances: Singles, shortest: int, groups: Floats, lags: Ints) -> None:
    """The lags from `shortest` on with the least distance, best first. Too few are repeated in turn."""
    distances = distances[shortest:]
    count = len(distances) // _GROUP
    for group in range(count):
        bits = least_of_sixteen(distances, group * _GROUP)
        groups[group] = bits // _GROUP << _LAG_BITS | group * _GROUP + bits % _GROUP
    store(groups, count, repeat(np.inf))
    for k in range(min(len(lags), count)):
        best = repeat(np.inf)
        for first in range(0, count, WIDTH):
            best = min(best, load(groups, first))
        lag = int(least(best)) & (1 << _LAG_BITS) - 1
        lags[k], groups[lag // _GROUP] = shortest + lag, np.inf
    for k in range(count, len(lags) if count else 0):
        lags[k] = lags[k - count]


@inlined
def _propose(analog: Analog, linear: Linear, context: Context, c: int, slot: int) -> None:
    history, coefficients, paths = (
        context.window.history,
        linear.own.coefficients[c],
        context.proposals.paths[slot:],
    )
    _search(analog, history, c, context.window.gates[c].peak)
    match, values, readout = analog.match[c], past(history, c), linear.path[: padded(wanted(context))]
    # The analogs' plain mean is not a candidate, so its row is only borrowed here.
    rows = readout, paths[_NEAR], paths[_NEAR_LEVEL]
    _follow(analog, history, c, match.near, match.nearness, coefficients, rows)
    rows = readout, paths[_SEASON], paths[_SEASON_LEVEL]
    _follow(analog, history, c, match.seasons, match.fit, coefficients, rows)
    if match.near[0] == 0:
        return
    a, b, d, e, f = match.near[0], match.near[1], match.near[2], match.near[3], match.near[4]
    for step in range(0, wanted(context), WIDTH):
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
    history: History,
    c: int,
    lags: Ints,
    weights: Floats,
    coefficients: Floats,
    rows: tuple[Floats, Floats, Floats],
) -> None:
    """What followed the lags on average, and the linear forecast plus the error it makes at those lags.

    `rows` are the linear forecast, and where to write the second of those and the first.
    """
    readout, corrected, level = rows
    if lags[0] == 0:
        return
    values, origin = past(history, c), 0.0
    write_own(history, c, lags, weights, analog.blend)
    for k in range(NEIGHBOURS):
        origin += weights[k] * (values[np.uint64(lags[k])] - values[0])
    for step in range(0, min(analog.horizon, len(readout)), WIDTH):
        followed = repeat(0.0)
        for k in range(NEIGHBOURS):
            followed = followed + weights[k] * (_after(values, lags[k], step) - values[0])
        store(level, step, values[0] + followed)
        store(corrected, step, load(readout, step) + (followed - origin))
    add_product(corrected[: len(readout)], -1.0, analog.blend, coefficients, 0)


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
