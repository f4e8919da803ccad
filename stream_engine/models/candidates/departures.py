"""Regressions on how far the stream has lately lain from what is usual, at several time scales.

Both are heterogeneous autoregressions (HAR; Corsi), fitted to approach the least absolute error. The first
takes departures from the long-run level. The second takes them from the daily profile, and also learns how
far to believe the weekly profile, yesterday's departure at the target's time, a smoother profile, and a
change in the day's swing. A positive channel that varies severalfold, as volumes and loads do, is taken in
logarithms.
"""

from typing import NamedTuple

import numpy as np

from ...numerics import regressions
from ...numerics.arrays import Floats, Record, Records, records, zeros
from ...numerics.compile import inlined, kernel
from ...numerics.regressions import ROW, Knots, between, knots_for, system_size
from ...numerics.simd import WIDTH, Lanes, exp2, load, log2, on_stack, repeat, store, within
from ...numerics.vectors import TINY, fill
from ..window import Window
from ..window.calendar import MOST_CELLS
from ..window.history import is_filled, past, past_observed
from .contract import Candidate, Context, Shape, offer, wanted
from .profiles import LONG, MEAN, PLACE, Profiles

_PLAIN = 5  # features: means of the departures from the level
# The second has those of its own departures, and four more of the origin; five of the target; two products.
_ORIGIN, _TARGET = 9, 5
_CYCLIC = _ORIGIN + _TARGET + 2
# A tick's columns in the ring, after both sets of the origin's features.
_SWING, _LEVEL, _OBSERVED, _COLUMNS = range(_PLAIN + _ORIGIN, _PLAIN + _ORIGIN + 4)
_LAST, _SURPLUS, _SMOOTH, _COUNT = range(4)  # tables by place in the cycle
_NEIGHBOURS = np.array([0.4, 1, 1, 1, 0.4])
_MEMORY, _LEVEL_MEMORY, _SMOOTH_MEMORY = 3000, 400, 110  # rows; ticks; values near a place
_RIDGE, _SOLVE_EVERY = 6.0, 16  # rows; ticks
_FEWEST_ROWS = 48, 96  # beyond the horizon, before each is offered
_OFFSET = 0.015  # of the mean, which is added before logarithms are taken


class Departures(NamedTuple):
    channels: Records
    rings: Floats  # (channels, ticks, _COLUMNS)
    knots: Knots


def _allocate(shape: Shape, _: Window) -> Departures:
    own = records(
        shape.channels,
        plain=(float, system_size(_PLAIN)),
        cyclic=(float, system_size(_CYCLIC)),
        plain_coefficients=(float, _PLAIN * WIDTH),
        cyclic_coefficients=(float, _CYCLIC * WIDTH),
        errors=(float, (2, WIDTH)),  # the mean of each
        means=(float, (2, WIDTH)),  # of each one's departures
        rates=(float, WIDTH),
        tables=(float, (4, MOST_CELLS)),
        rows=(int, 2),  # ticks that each has seen
        size=float,  # the mean value
        level=float,
        centre=float,  # means over two cycles: of the profile, and of the values
        recent=float,
        weekly=float,  # of the weekly profile over the daily one
        swing=float,  # and, for today's swing: the profile's squares, lately and for long; its product with
        lasting=float,  # the departures
        product=float,
        scheme=float,
        logged=bool,
        tick=int,
    )
    knots = knots_for(shape.settings.horizon)
    return Departures(own, zeros((shape.channels, knots.steps[-1] + 1, _COLUMNS)), knots)


@inlined
def _forward(own: Record, values: Lanes) -> Lanes:
    return log2(max(values, 0.0) * (1 / own.size) + _OFFSET) if own.logged else values


@inlined
def _back(own: Record, values: Lanes) -> Lanes:
    return (exp2(within(values, -40.0, 40.0)) - _OFFSET) * own.size if own.logged else values


@inlined
def _choose_scale(own: Record, context: Context, c: int, value: float) -> bool:
    """Returns whether it has changed."""
    extent, repeats = context.window.history.extent[c], context.window.gates[c].repeats
    own.size += (value - own.size) / min(own.rows[0] + 1, _MEMORY)
    possible = extent.low >= 0 and own.size > 1e-100 and not context.proposals.offers[0].logged
    logged = possible and (repeats < 0.3 if own.logged else repeats < 0.15 and extent.high > 3 * extent.low)
    changed, own.logged = logged != own.logged, logged
    return bool(changed)


@kernel
def _learn(
    system: Floats, coefficients: Floats, errors: Floats, row: Floats, known: Lanes, rows: int, knots: Knots
) -> None:
    features, ahead = len(coefficients) // WIDTH, load(knots.ahead, 0)
    known = known * within(float(rows) - ahead, 0.0, 1.0)
    error = abs(load(row, features * WIDTH) - regressions.predict(coefficients, row, features)) + TINY
    usual = load(errors, 0) + known * (error - load(errors, 0)) / within(float(rows) - ahead, 1.0, 256.0)
    store(errors, 0, usual)
    weight = known * usual / max(error, 0.5 * usual)
    regressions.add_row(system, row, features, weight, 1 - 1 / _MEMORY if rows > 1 else 0.0)


@inlined
def _is_due(rows: int) -> bool:
    return rows % _SOLVE_EVERY == 0 and (rows < _MEMORY // 4 or rows % (4 * _SOLVE_EVERY) == 0)


@kernel
def _solve(system: Floats, coefficients: Floats, rows: int, knots: Knots) -> None:
    """Rows that overlap say less, so far steps have the greater ridge."""
    ahead = load(knots.ahead, 0)
    for at in range(0, len(coefficients), WIDTH):
        store(
            coefficients, at, _RIDGE * (1.0 + 0.5 * ahead) / within(float(rows) - ahead, 1.0, float(_MEMORY))
        )
    regressions.solve(system, len(coefficients) // WIDTH, coefficients)


@inlined
def _follow(own: Record, which: int, departure: float, features: Floats) -> None:
    means = load(own.means[which], 0) * (1.0 if own.rows[which] > 1 else 0.0)
    store(own.means[which], 0, means + load(own.rates, 0) * (departure + TINY - means))
    for k in range(_PLAIN):
        features[k] = own.means[which, k]


@inlined
def _pace(own: Record, period: int) -> None:
    """The last tick or two; and a quarter, one and four cycles."""
    own.rates[0], own.rates[1] = 1.0, 0.5
    own.rates[2], own.rates[3], own.rates[4] = min(4 / period, 0.25), min(1 / period, 0.1), 0.25 / period


@inlined
def _target(own: Record, place: int, usual: float, weekly: float, features: Floats) -> None:
    shape = usual - own.centre
    features[0], features[1], features[2] = shape, weekly - usual, own.tables[_SMOOTH, place] - shape
    features[3], features[4] = own.tables[_LAST, place], own.tables[_SURPLUS, place]


@kernel
def _note_cycle(own: Record, profile: Record, period: int, value: float, now: Floats, out: Floats) -> None:
    """Take in the newest tick, whose features as a target are `now`. Write those that it has as an origin."""
    shape, place, cells = now[0], profile.place, profile.cycle
    departure, share, slow = value - own.centre - shape, min(cells / period, 1.0), 0.5 / period
    _pace(own, period)
    _follow(own, 1, departure, out)
    own.weekly += 0.5 * (now[1] + TINY - own.weekly)
    own.lasting += max(0.15 / period, 1 / own.rows[1]) * (shape * shape + TINY - own.lasting)
    own.swing += min(1.4 / period, 0.5) * (shape * shape + TINY - own.swing)
    own.product += min(1.4 / period, 0.5) * (shape * (departure - out[3]) + TINY - own.product)
    out[5], out[6], out[7], out[8] = own.weekly, now[2], now[3], out[1] * shape / np.sqrt(own.lasting + TINY)
    out[_ORIGIN] = own.product / (own.swing + 0.3 * own.lasting + TINY)
    own.centre, own.recent = own.centre + slow * shape, own.recent + slow * (value - own.recent)
    own.tables[_LAST, place] += share * (departure - now[3])
    own.tables[_SURPLUS, place] += 0.5 * share * (departure + TINY - now[4])
    for k in range(len(_NEIGHBOURS)):
        near, weight = place + k - 2, share * _NEIGHBOURS[k]
        near = near + cells if near < 0 else near - cells if near >= cells else near
        own.tables[_COUNT, near] = min(own.tables[_COUNT, near] + weight, _SMOOTH_MEMORY)
        surplus = value - own.recent - own.tables[_SMOOTH, near]
        own.tables[_SMOOTH, near] += weight * surplus / (own.tables[_COUNT, near] + 5)


@kernel
def _observe(own: Record, profile: Record, ring: Floats, knots: Knots, window: Window, c: int) -> None:
    ticks, room, row = window.history.clock[0].ticks, on_stack(2), on_stack(ROW)
    observed = past_observed(window.history, c)[0] and not is_filled(window.history, c)
    store(room, 0, repeat(past(window.history, c)[0]))
    room[1], room[2] = profile.usual[0], profile.usual[1]
    store(room, 0, _forward(own, load(room, 0)))
    value, usual, weekly, head = room[0], room[1], room[2], ticks % len(ring)
    newest, known = ring[head], room[WIDTH:]

    rate = 1 / min(own.rows[0], _LEVEL_MEMORY)
    own.level = (1 - rate) * own.level + rate * value  # so that the first leaves nothing of another unit's
    for lane in range(WIDTH):
        origin = ring[np.uint64(head - knots.steps[lane] + len(ring) * (head < knots.steps[lane]))]
        known[lane], row[_PLAIN * WIDTH + lane] = origin[_OBSERVED], value - origin[_LEVEL]
        for k in range(_PLAIN):
            row[k * WIDTH + lane] = origin[k]
    if observed:
        _learn(own.plain, own.plain_coefficients, own.errors[0], row, load(known, 0), own.rows[0], knots)
    if _is_due(own.rows[0]):
        _solve(own.plain, own.plain_coefficients, own.rows[0], knots)
    _pace(own, 24)
    _follow(own, 0, value - own.level, newest)
    newest[_LEVEL], newest[_OBSERVED] = own.level, observed
    if not own.rows[1]:
        return

    if own.rows[1] == 1:
        own.centre = own.recent = own.level
        own.weekly = own.swing = own.product = 0.0
        for table in range(len(own.tables)):
            fill(own.tables[table], 0.0)
    _target(own, profile.place, usual, weekly, room)
    for lane in range(WIDTH):
        origin = ring[np.uint64(head - knots.steps[lane] + len(ring) * (head < knots.steps[lane]))]
        for k in range(_ORIGIN):
            row[k * WIDTH + lane] = origin[_PLAIN + k]
        row[(_CYCLIC - 2) * WIDTH + lane] = origin[_SWING]
    for k in range(_TARGET):
        store(row, (_ORIGIN + k) * WIDTH, repeat(room[k]))
    store(row, (_CYCLIC - 2) * WIDTH, load(row, (_CYCLIC - 2) * WIDTH) * room[0])
    size = np.sqrt(max(own.lasting, 0.1 * room[0] * room[0]) + TINY)
    store(row, (_CYCLIC - 1) * WIDTH, load(row, WIDTH) * (room[0] / size))
    store(row, _CYCLIC * WIDTH, repeat(value - usual))
    if observed:
        _learn(own.cyclic, own.cyclic_coefficients, own.errors[1], row, load(known, 0), own.rows[1], knots)
    if _is_due(own.rows[1]):
        _solve(own.cyclic, own.cyclic_coefficients, own.rows[1], knots)
    season = window.seasons.channels[c]
    _note_cycle(own, profile, season.period or season.cycle, value, room, newest[_PLAIN:])


@inlined
def _of_origin(coefficients: Floats, features: Floats) -> Lanes:
    whole = repeat(0.0)
    for k in range(len(features)):
        whole = whole + features[k] * load(coefficients, k * WIDTH)
    return whole


@kernel
def _about_profile(
    own: Record, newest: Floats, known: Floats, knots: Knots, horizon: int, path: Floats, spread: Floats
) -> None:
    room, weights, gathered = on_stack(2), own.cyclic_coefficients, on_stack(3)
    store(room, 0, _of_origin(weights, newest[_PLAIN:_SWING]))
    products = newest[_SWING] * load(weights, (_CYCLIC - 2) * WIDTH)
    products = products + newest[_PLAIN + 1] / np.sqrt(own.lasting + TINY) * load(
        weights, (_CYCLIC - 1) * WIDTH
    )
    store(room, WIDTH, load(weights, _ORIGIN * WIDTH) + products)
    for first in range(0, horizon, WIDTH):
        for lane in range(WIDTH):
            place = np.uint64(known[PLACE, min(first + lane, horizon - 1)])
            for table in range(3):
                gathered[table * WIDTH + lane] = own.tables[table, place]
        usual = _forward(own, load(known[MEAN], first))
        shape = usual - own.centre
        whole = usual + between(knots, room, 0, first) + between(knots, room, WIDTH, first) * shape
        for k, feature in enumerate(
            (
                _forward(own, load(known[LONG + MEAN], first)) - usual,
                load(gathered, _SMOOTH * WIDTH) - shape,
                load(gathered, _LAST * WIDTH),
                load(gathered, _SURPLUS * WIDTH),
            )
        ):
            whole = whole + between(knots, weights, (_ORIGIN + 1 + k) * WIDTH, first) * feature
        store(path, first, _back(own, whole))
        store(spread, first, abs(_back(own, usual + load(gathered, _LAST * WIDTH)) - _back(own, usual)))


@inlined
def _propose(state: Departures, profiles: Profiles, context: Context, c: int, slot: int) -> None:
    own, profile, ring, window = state.channels[c], profiles.channels[c], state.rings[c], context.window
    if not context.proposals.offers[0].thorough:
        return
    ticks, paths, knots = window.history.clock[0].ticks, context.proposals.paths, state.knots
    if _choose_scale(own, context, c, past(window.history, c)[0]) or own.tick != ticks - 1:
        own.rows[0] = own.rows[1] = 0
    own.rows[0] += 1
    own.rows[1] = own.rows[1] + 1 if profile.tick == ticks and profile.scheme == own.scheme else 0
    own.tick, own.scheme = ticks, profile.scheme
    _observe(own, profile, ring, knots, window, c)

    newest, room = ring[ticks % len(ring)], on_stack(1)
    if own.rows[0] >= _FEWEST_ROWS[0] + context.horizon:
        store(room, 0, _of_origin(own.plain_coefficients, newest[:_PLAIN]) + own.level)
        for first in range(0, wanted(context), WIDTH):
            store(paths[slot], first, _back(own, between(knots, room, 0, first)))
        offer(context, slot)
        context.proposals.offers[0].bursts = own.errors[0, 0] * own.logged
    if own.rows[1] >= _FEWEST_ROWS[1] + context.horizon:
        _about_profile(
            own,
            newest,
            profiles.targets[c],
            knots,
            wanted(context),
            paths[slot + 1],
            context.proposals.spreads[5],
        )
        offer(context, slot + 1)
        context.proposals.offers[0].local |= window.seasons.channels[c].dated << (slot + 1)


@inlined
def _shift(state: Departures, profiles: Profiles, context: Context, c: int, jump: float) -> None:
    if c >= context.window.channels:
        return
    own, room = state.channels[c], on_stack(1)
    store(room, 0, _forward(own, _back(own, repeat(own.level)) + jump) - own.level)
    own.level, own.centre, own.recent = own.level + room[0], own.centre + room[0], own.recent + room[0]
    for tick in range(state.rings.shape[1]):
        state.rings[c, tick, _LEVEL] += room[0]


DEPARTURES = Candidate(
    name="departures",
    slots=("linear", "profile"),
    builds_on="profiles",
    used=lambda shape: shape.settings.model == "auto",
    allocate=_allocate,
    start=None,
    observe=None,
    propose=_propose,
    shift=_shift,
    restart=None,  # large errors have little weight, and the old law may return
    explain=None,
)
