"""The mean of a channel that wanders: its last value, plus whatever small edge least squares can show.

The candidates aim at the median, which for a price that seldom moves is "no change", however well an order
book foretells the moves. This regresses the change on the channel's last change and distance from its mean,
and on each leader's distance from its mean, recent changes, and the changes or values that are yet to
act. A feature with t² under a threshold gets no coefficient. One above keeps about 1 − threshold / t² of it.
"""

from typing import NamedTuple

import numpy as np

from ...numerics import regressions
from ...numerics.arrays import Floats, Ints, Record, Records, records
from ...numerics.compile import inlined, kernel
from ...numerics.regressions import ROW, Knots, between, cell, knots_for, system_size
from ...numerics.simd import WIDTH, Lanes, load, on_stack, store
from ...numerics.vectors import TINY
from ..window.history import LONGEST_MEAN, History, mean_offset, past, past_observed, usable_ticks

MOST_LEADERS = 4
_OWN, _PER_LEADER = 3, 4
_MOST = _OWN + MOST_LEADERS * _PER_LEADER
_MEMORY, _RELEARNT, _SOLVE_EVERY = 4096, 1024, 16  # ticks
_THRESHOLD = 7.0  # a random walk's pull toward its own mean passes this one time in twelve


class Edges(NamedTuple):
    channels: Records  # none, unless the moments are asked for
    knots: Knots


def new_edges(channels: int, horizon: int) -> Edges:
    own = records(
        channels,
        coefficients=(float, _MOST * WIDTH),
        changes=(float, WIDTH),  # the latest forecast, at the knots
        leaders=(int, (MOST_LEADERS, 2)),  # each one's column, and the ticks by which it leads
        system=(float, system_size(_MOST)),
        count=int,
        rows=float,
        tick=int,
    )
    return Edges(own, knots_for(horizon))


@kernel
def _describe(
    own: Record, history: History, c: int, knots: Knots, age: int, ended: bool, row: Floats
) -> None:
    """The features of the forecasts made `age` ticks ago or, if `ended`, of those that were due then."""
    values, ticks = past(history, c), history.clock[0].ticks
    for lane in range(WIDTH):
        at = age + knots.steps[lane] * ended
        span = max(min(ticks - at, LONGEST_MEAN), 1)
        row[lane], row[WIDTH + lane] = 1.0, values[at] - values[at + 1]
        row[2 * WIDTH + lane] = mean_offset(history, c, at, span)
        for k in range(own.count):
            column, lead, first = (
                own.leaders[k, 0],
                own.leaders[k, 1],
                (_OWN + k * _PER_LEADER) * WIDTH + lane,
            )
            other = past(history, column)
            row[first], row[first + WIDTH] = (
                mean_offset(history, column, at, span),
                mean_offset(history, column, at, 6),
            )
            newest = at + max(lead - knots.steps[lane], 0)
            row[first + 2 * WIDTH], count = other[newest] - other[at + lead], at + lead - newest
            surplus = other[newest] + mean_offset(history, column, newest, count) - other[at] - row[first]
            row[first + 3 * WIDTH] = count * surplus * (lead > 1)


@inlined
def _solve(own: Record, knots: Knots, features: int) -> None:
    squares, room = load(own.system, cell(features, features, features)), on_stack(1)
    for k in range(features):
        product, size = load(own.system, cell(features, k, features)), load(own.system, cell(features, k, k))
        store(room, 0, own.rows * (product / size) * (product / squares))
        # Overlapping changes say less. What the next step has proved, the later ones need not prove again.
        proof = max(load(room, 0) / load(knots.ahead, 0), min(load(room, 0), room[0]))
        store(own.coefficients, k * WIDTH, _THRESHOLD / max(proof - _THRESHOLD, 1e-3))
    regressions.solve(own.system, features, own.coefficients)


@kernel
def update(edges: Edges, history: History, c: int, leaders: Ints) -> None:
    """`leaders` has a row for each, as `Edges` keeps them."""
    own, knots, row, known = edges.channels[c], edges.knots, on_stack(ROW), on_stack(1)
    ticks, values, observed = history.clock[0].ticks, past(history, c), past_observed(history, c)
    anew = own.tick != ticks - 1 or own.count != len(leaders)
    for k in range(len(leaders)):
        anew |= own.leaders[k, 0] != leaders[k, 0] or own.leaders[k, 1] != leaders[k, 1]
        own.leaders[k, 0], own.leaders[k, 1] = leaders[k, 0], leaders[k, 1]
    own.tick, own.count, features = ticks, len(leaders), _OWN + len(leaders) * _PER_LEADER
    own.rows *= not anew
    oldest = min(usable_ticks(history, c) - knots.steps[-1] - 1, _RELEARNT) if anew else 0
    for age in range(max(oldest, 0), -1, -1):
        _describe(own, history, c, knots, age, True, row)
        for lane in range(WIDTH):
            origin = np.uint64(age + knots.steps[lane])
            known[lane], row[features * WIDTH + lane] = (
                observed[age] & observed[origin],
                values[age] - values[origin],
            )
        keep = 1 - 1 / _MEMORY if own.rows else 0.0
        regressions.add_row(own.system, row, features, load(known, 0), keep)
        own.rows = keep * own.rows + known[0] + TINY
    if anew or ticks % _SOLVE_EVERY == 0:
        _solve(own, knots, features)
    _describe(own, history, c, knots, 0, False, row)
    store(own.changes, 0, regressions.predict(own.coefficients, row, features))


@inlined
def change(edges: Edges, c: int, first: int) -> Lanes:
    """From the window's newest value to the mean, for the group of steps from `first`."""
    return between(edges.knots, edges.channels[c].changes, 0, first)
