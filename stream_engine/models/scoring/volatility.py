"""The risk of a channel that wanders as a price does, where nothing beats the last value.

The size of the next change is log-linear in means of the past ones, as in a HAR or an exponential GARCH:

    log s = log m₄ + w · [1, log(m₁/m₄), log(m₂/m₄), log(m₃/m₄), recent signed changes, the inputs] + log hour

m₁ to m₄ are power means of the changes over about 3, 12, 60 and 1,000 ticks. Signed changes let falls count
for more than rises. A positive input, such as an implied volatility, enters by how far it is from its own
means. `hour` is the usual size at that time of day. w starts from what suits most prices, and is learnt by
recursive least squares on |change| / s − 1. Further ahead s returns toward m₄, and the steps' variances add.
"""

import math
from typing import NamedTuple

import numpy as np

from ...numerics.arrays import Floats, Record, Records, records, zeros
from ...numerics.compile import inlined
from ...numerics.simd import WIDTH, Lanes, exp2, load, log2, on_stack, repeat, root, store, total, within
from ...numerics.vectors import TINY, clip, fill, padded
from ..window import Window
from ..window.calendar import DAY, PHASES
from ..window.gate import LEARNT, MISSING, OUTLIER
from ..window.history import is_filled, past

_INPUTS = 4
_FEATURES = 2 * WIDTH  # the channel's own, and then two for each input
_RATES = np.array([0.33, 0.08, 0.016, 0.001, 0.25, 0.05, 0, 0])  # four sizes, and two signed changes
_SIGNED = np.array([0.0, 0, 0, 0, 1, 1, 1, 1])
_GREATEST = np.array([200.0, 200, 100, 25, 5, 5, 0, 0])  # usual changes that each takes in at once
_INPUT_RATES = np.repeat([0.05, 0.001], _INPUTS)
_START = np.r_[0.15, 0.4, 0.25, 0, 0, 0, 0, np.zeros(WIDTH + 1)]
# How far each coefficient is expected to be from that, squared. The constant has the fourth size's place.
_DOUBT = np.r_[0.01, 0.01, 0.01, 0.01, 0.015, 0.04, 0, 0, np.repeat([0.1, 0.2], _INPUTS)]
_MEMORY = 20_000  # ticks
_SOFTENED = 6.0  # usual changes, beyond which a change counts for less
_SHOCK = 0.7  # the logarithm of a spell that is taken at face value
_HOURS, _HOUR_PRIOR, _HOUR_MEMORY = 24, 30.0, 4000.0  # one more is for the first tick after a closure
_FOLLOWED, _WANDERS, _SURELY = 0.25, 0.09, 0.05  # skills below which it is followed, used, and used alone
_STEPS = np.arange(float(WIDTH))
_YOUTH = 128  # changes before it is used, and as many again before it is used alone
_PLAUSIBLE = 3.0  # a price that jumps by a larger factor is more likely a fault than a crash
# Student's t with six degrees of freedom at the knots, in mean absolute values.
_SHAPE = np.array([0.602, 1.568, 2.115, 3.42] * 2)
_LEAN = 0.3 * np.array([0.2, 0.55, 0.7, 1, -0.2, -0.55, -0.7, -1])


class Volatility(NamedTuple):
    channels: Records
    path: Floats  # (padded horizon,) of the channel in hand: each step's mean absolute error


def new_volatility(channels: int, horizon: int) -> Volatility:
    own = records(
        channels,
        means=(float, WIDTH),
        inputs=(float, WIDTH),  # means of their logarithms
        features=(float, _FEATURES),
        weights=(float, _FEATURES),
        covariance=(float, _FEATURES * _FEATURES),
        hours=(float, (2, _HOURS + 1)),  # each one's mean size, less 1; and its count
        day=float,  # the mean of those
        anchor=float,  # the long-run size, and log₂ of the next change's over that
        spell=float,
        expected=float,
        previous=float,
        moved=float,  # the latest change that was not zero, and how often the next went the other way, less ½
        reverses=float,
        waited=int,  # ticks since that value
        count=int,
        share=float,  # how far the channel is taken to wander
        used=float,  # and this model to describe it, which it does not if most changes are zero
        relative=bool,
        misled=bool,  # the last jump was undone at once
        jumped=bool,
    )
    return Volatility(own, zeros((padded(horizon),)))


@inlined
def _hour(window: Window, step: int) -> int:
    """-1 if the time of day is not known."""
    clock = window.calendar.clock[0]
    if not (clock.dated and clock.step <= DAY / 4):
        return -1
    phase = window.calendar.phases[np.uint64(clock.head + step)]
    return (
        _HOURS
        if phase == PHASES
        else min(int(phase * _HOURS * max(clock.step / DAY, 1 / PHASES)), _HOURS - 1)
    )


@inlined
def _usual_at(own: Record, hour: int) -> float:
    return float((1 + own.hours[0, hour]) / (1 + own.day)) if hour >= 0 else 1.0


@inlined
def _learn_hour(own: Record, hour: int, size: float) -> None:
    for side in range(-1, 2 if hour < _HOURS else 0):
        near, weight = ((hour + side) % _HOURS, 0.5 if side else 1.0) if hour < _HOURS else (hour, 15.0)
        own.hours[1, near] = min(own.hours[1, near] + weight, _HOUR_MEMORY)
        own.hours[0, near] += weight * (size - 1 - own.hours[0, near]) / (own.hours[1, near] + _HOUR_PRIOR)
    if hour < _HOURS:
        own.day += (own.hours[0, hour] - own.day) / min(own.count + 1, _HOUR_MEMORY)


@inlined
def _start(own: Record, size: float) -> None:
    fill(own.covariance, 0.0)
    for k in range(_FEATURES):
        own.weights[k], own.covariance[k * (_FEATURES + 1)] = _START[k], _DOUBT[k]
    for k in range(WIDTH):
        own.means[k] = (size * math.sqrt(size) + TINY) * (k < 4)


@inlined
def _regress(own: Record, error: float, size: int) -> None:
    gain, spread = on_stack(2), 0.85
    for first in range(0, size, WIDTH):
        whole = repeat(0.0)
        for k in range(size):
            whole = whole + own.features[k] * load(own.covariance, k * _FEATURES + first)
        store(gain, first, whole)
        spread += total(whole * load(own.features, first))
    for first in range(0, size, WIDTH):
        step = load(gain, first) * (1 / spread)
        store(own.weights, first, within(load(own.weights, first) + error * step, -2.0, 2.0))
        for k in range(size):
            store(
                own.covariance,
                k * _FEATURES + first,
                load(own.covariance, k * _FEATURES + first) - gain[k] * step,
            )
    for k in range(size):
        at = k * (_FEATURES + 1)
        own.covariance[at] += (_DOUBT[k] - own.covariance[at]) * (1 / _MEMORY)


@inlined
def _take(own: Record, change: float, hour: int, factor: float, size: int) -> None:
    expected, usual = own.expected, _usual_at(own, hour)
    surprise = abs(change) / (expected * usual * factor)
    if change:
        own.reverses += ((change * own.moved < 0) - 0.5 - own.reverses) / min(own.count + 16, 1024)
        own.moved = math.copysign(1.0, change)
    if hour >= 0:
        _learn_hour(own, hour, min(surprise, 5.0) * usual)
    _regress(own, 1.1 * (min(surprise, _SOFTENED) - 1), size)
    if surprise > _SOFTENED:
        surprise = _SOFTENED * (surprise / _SOFTENED) ** 0.7
    sizes = min(load(_GREATEST, 0), surprise)
    powers = sizes * expected * root(sizes * expected)
    signed = load(_SIGNED, 0)
    news = (1.0 - signed) * powers + signed * math.copysign(1.0, change) * sizes
    rates = max(load(_RATES, 0), 1 / (own.count + 8))
    store(own.means, 0, load(own.means, 0) + rates * (news + TINY - load(own.means, 0)))


@inlined
def _describe(own: Record, window: Window, size: int) -> None:
    """Work out the features, and the size of the next change. Logarithms are to base 2."""
    features, inputs = own.features, min(len(window.gates) - window.channels, _INPUTS)
    store(features, 0, log2(max(load(own.means, 0), TINY)) * (1 / 1.5))
    level = features[3]
    store(features, 0, within(load(features, 0) - level, -6.0, 6.0) * math.log(2))
    features[3], features[4], features[5], features[6], features[7] = (
        1.0,
        own.means[4],
        own.means[5],
        0.0,
        0.0,
    )
    spell, usual = total(load(own.weights, 0) * load(features, 0)), total(load(_START, 0) * load(features, 0))
    if inputs:
        for k in range(WIDTH):
            column = window.channels + k % _INPUTS
            positive = k % _INPUTS < inputs and window.history.extent[column].low > 0
            value = (
                math.log(past(window.history, column)[0])
                if positive and past(window.history, column)[0] > 0
                else math.nan
            )
            if not math.isnan(value):
                own.inputs[k] += max(_INPUT_RATES[k], 1 / (own.count + 1)) * (value - own.inputs[k])
            # The slower one competes with the channel's own means, for the same spell.
            features[WIDTH + k] = (
                0.0 if math.isnan(value) else clip(value - own.inputs[k], -3.0, 3.0) - usual * (k >= _INPUTS)
            )
        spell += total(load(own.weights, WIDTH) * load(features, WIDTH))
    # A calm past teaches nothing of what follows a shock far beyond it.
    spell += max(usual - spell, 0.0) * clip(2 * usual / _SHOCK - 1, 0.0, 1.0)
    own.spell, sizes = clip(spell - own.weights[3], -8.0, 8.0) / math.log(2), on_stack(1)
    store(sizes, 0, exp2(level + own.weights[3] / math.log(2) + own.spell * load(_STEPS, 0)))
    own.anchor, own.expected = sizes[0], sizes[1]


@inlined
def _is_plausible(extent: Record, logged: bool, last: float, value: float) -> bool:
    if logged:
        return abs(value - last) < math.log(_PLAUSIBLE)
    if extent.low > 0:
        return last / _PLAUSIBLE < value < last * _PLAUSIBLE
    return bool(abs(value - last) < extent.high - extent.low)


@inlined
def _follow(own: Record, window: Window, c: int, logged: bool, usual: float, factor: float) -> None:
    gate, extent, size = (
        window.gates[c],
        window.history.extent[c],
        WIDTH * (1 + (len(window.gates) > window.channels)),
    )
    value, before = gate.latest, own.previous
    own.waited += 1
    if gate.verdict == MISSING or is_filled(window.history, c):
        return
    if own.jumped and gate.verdict != OUTLIER:
        own.misled, own.jumped = gate.verdict == LEARNT, False
    if gate.verdict == OUTLIER:
        own.jumped = True
        if own.misled or not own.count or not _is_plausible(extent, logged, gate.last, value):
            return
        gate.lasting |= own.share > 0.5
    if own.count:
        _take(own, (value - before) / math.sqrt(own.waited), _hour(window, 0), factor, size)
        # A price moves by a share of itself.
        own.relative = not logged and extent.low > 0 and min(value, before) > 10 * own.anchor
        if own.relative:
            growth = clip(value / before, 0.5, 2.0)
            for k in range(4):
                own.means[k] *= growth * math.sqrt(growth)
    else:
        _start(own, usual)
    own.previous, own.waited = value, 0
    _describe(own, window, size)
    own.count += 1


@inlined
def update(
    volatility: Volatility, window: Window, c: int, logged: bool, skill: float, usual: float, factor: float
) -> None:
    """Take in the newest tick. `usual` is the mean error a step ahead, and `factor` its phase's."""
    own = volatility.channels[c]
    if skill > _FOLLOWED or usual < 1e-100:
        own.count, own.share, own.used = 0, 0.0, 0.0
        return
    _follow(own, window, c, logged, usual, factor)
    own.share = clip((_WANDERS - skill) / (_WANDERS - _SURELY), 0.0, 1.0) * clip(
        own.count / _YOUTH - 1, 0.0, 1.0
    )
    # Noise about a level reverses two times in three, even if rare bursts leave the mix with no skill.
    own.used = own.share * clip(
        min((0.45 - window.gates[c].repeats) * 5, (0.14 - own.reverses) * 20), 0.0, 1.0
    )


@inlined
def project(volatility: Volatility, window: Window, c: int, horizon: int) -> None:
    own, path, variance = volatility.channels[c], volatility.path, 0.0
    for first in range(0, horizon, WIDTH):
        later = load(_STEPS, 0) + float(first + window.gates[c].gap * (window.gates[c].verdict == MISSING))
        store(path, first, exp2(own.spell * (4.0 / (10.0 + later) + 90.0 / (150.0 + later))))
        for step in range(first, first + WIDTH if _hour(window, 0) >= 0 else 0):
            path[step] *= _usual_at(own, _hour(window, step + 1))
        for step in range(first, first + WIDTH):
            variance += path[step] ** 2
            path[step] = variance
        store(path, first, root(load(path, first)) * own.anchor)


@inlined
def offset(own: Record, size: Lanes, ahead: Lanes, k: int) -> Lanes:
    """A knot's distance from the median. If falls raise volatility, runs of them lengthen the lower tail."""
    leverage = clip(own.weights[4] + own.weights[5], -1.0, 1.0)
    distance = _SHAPE[k] * size * (1.0 + (leverage * _LEAN[k]) * (1.0 - 1.0 / ahead))
    if own.relative:  # changes compound, so it can rise further than it can fall
        return distance * (1.0 + math.copysign(0.5, _LEAN[k]) * min(distance * (1 / own.previous), 0.5))
    return distance
