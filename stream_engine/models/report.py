"""Turns a channel's median and knots into what was asked for, in its own units and within its limits."""

import math

from ..numerics.arrays import Floats, Record
from ..numerics.compile import inlined
from ..numerics.simd import WIDTH, Lanes, exceeds, load, on_stack, repeat, root, within
from ..numerics.vectors import fill
from . import forecast, transform
from .scoring import edge, quantiles
from .scoring.mix import NAIVE, takes_part
from .scoring.pending import KNOTS, Steps
from .scoring.quantiles import MASSES, SIDE
from .settings import QUANTILES_AFTER
from .state import State
from .window import is_slow
from .window.gate import SETTLING, other_level
from .window.history import past

_ON_A_LIMIT = 0.02  # of the usual error
_GREATEST_EDGE = 1.5  # usual errors. With more, the channel would not be taken to wander
_LOG_TAIL = 2.0  # times the greatest value. The moments stop there, or a wide tail of logarithms rules them
_NOT_A_TIME = float("nan")


@inlined
def write_group(state: State, steps: Steps, entry: Record, report: Floats) -> None:
    window, asked, horizon = state.context.window, state.scoring.quantiles.asked, state.context.horizon
    c, first = steps.channel, steps.first
    own, limits, points = window.gates[c], window.limits[c], on_stack(9)
    moved, apart = other_level(own, window.history.clock[0].ticks)
    median = own.last + load(entry.issued, 0) + moved
    other = repeat(apart)
    if own.suspect and not moved and (own.stuck > 1 or own.latest == 0):  # it is stuck, and has no noise
        other = own.latest - median
        other = other - within(
            other, 0.0 - load(entry.offsets, (SIDE + 1) * WIDTH), load(entry.offsets, WIDTH)
        )
    elif own.suspect and not moved:  # the outlier may stay just where it is
        other = max(other, own.latest - median) if apart > 0 else min(other, own.latest - median)
    offsets, widest = on_stack(KNOTS), state.scoring.quantiles.widest
    if state.context.proposals.offers[0].steady:
        fill(widest[: KNOTS * (first == 0)], 0.0)
        quantiles.hold_open(entry, widest, offsets)
        quantiles.lay_out(offsets, median, other, points)
    else:
        quantiles.lay_out(entry.offsets, median, other, points)
    ahead = load(steps.scale.ahead, 0) + float(own.gap)
    units = (
        c < state.logged,
        ahead,
        own.highest,
        limits.floor,
        limits.ceiling,
        _ON_A_LIMIT * load(entry.scale, 0),
    )
    value = _in_units(median, units)
    forecast.write_steps(report, horizon, forecast.VALUE, first, value)
    for k in range(len(asked.below)):
        quantile = _in_units(quantiles.interpolate(points, asked, k), units)
        forecast.write_steps(report, horizon, forecast.LOWER + k, first, quantile)

    run, nodes = forecast.LOWER + len(asked.below), state.scoring.quantiles.nodes
    if len(nodes.below):
        skew, squares = repeat(0.0), repeat(0.0)
        top = _LOG_TAIL * max(value, transform.invert(True, own.highest)) if units[0] else repeat(math.inf)
        for k in range(len(nodes.below)):
            offset = min(_in_units(quantiles.interpolate(points, nodes, k), units), top) - value
            skew, squares = skew + MASSES[k] * offset, squares + MASSES[k] * offset * offset
        spread = root(max(squares - skew * skew, 0.0))
        if not units[0]:  # the entry is scored on the model's scale
            offers = state.context.proposals.offers[0]
            regression = offers.regression if takes_part(entry.active, offers.regression) else NAIVE
            gain = load(steps.changes, regression * WIDTH) - load(entry.issued, 0)
            gain = within(gain, 0.0 - spread, spread)
            skew = quantiles.departure(steps.quantiles, entry, skew, gain, spread)
        share = state.scoring.volatility.channels[c].share
        if share:
            most = _GREATEST_EDGE * load(entry.scale, 0)
            mean = past(window.history, c)[0] + moved
            mean = mean + within(edge.change(state.scoring.edges, c, first), 0.0 - most, most)
            convexity = (
                0.8 * value * min(load(entry.scale, 0) * load(entry.scale, 0), 1.0)
                if units[0]
                else repeat(0.0)
            )
            skew = skew + share * (_in_units(mean, units) + convexity - value - skew)
        forecast.write_steps(report, horizon, run, first, within(value + skew, limits.floor, limits.ceiling))
        forecast.write_steps(report, horizon, run + 1, first, spread)
        run += 2
    clock = window.calendar.clock[0]
    times = load(window.calendar.targets, clock.head + 1 + first) if clock.dated else repeat(_NOT_A_TIME)
    forecast.write_steps(report, horizon, run, first, times)


@inlined
def _in_units(steps: Lanes, units: tuple[bool, Lanes, float, float, float, Lanes]) -> Lanes:
    logged, ahead, highest, floor, ceiling, near = units
    if logged:
        return within(transform.invert_steps(steps, ahead, highest), floor, ceiling)
    held = within(steps, floor, ceiling)
    if (
        floor > -math.inf
    ):  # outcomes pile up on a limit, so a bound that stopped just short would miss them all
        apart = exceeds(held - floor, near)
        return apart * held + (1.0 - apart) * floor
    return held


@inlined
def write_summary(state: State, c: int, report: Floats) -> None:
    own, ready, mixer = (
        state.context.window.gates[c],
        state.context.window.status[0].ready,
        state.scoring.mixer,
    )
    if ready and own.seen >= (QUANTILES_AFTER if is_slow(state.context.window) else SETTLING):
        forecast.write_summary(report, ready, mixer.skill[c], state.methods[mixer.channels[c].top])
    else:
        last = transform.invert(c < state.logged, own.latest)
        asked = len(state.scoring.quantiles.asked.below) > 2 or len(state.scoring.quantiles.nodes.below) > 0
        whole = own.seen < QUANTILES_AFTER or not (ready or asked)  # as if the stream had no state yet
        forecast.write_last_value(report, state.context.horizon, ready, last, whole)
