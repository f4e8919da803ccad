"""Exponential smoothing of a level, a trend and a season, which works from two cycles.

The season comes from a classical decomposition, shrunk by its noise (James and Stein), and is a ratio if the
values are positive. What is left is smoothed at eight rates at once, which are averaged by their likelihood:

    simple    level ← level + α · error
    Theta     the same, about a line with the least-squares slope (Assimakopoulos and Nikolopoulos)
    Holt      level ← level + φ · slope + α · error;  slope ← φ · slope + α · β · error
"""

import numpy as np

from ...numerics.arrays import Floats, Record, Records, records
from ...numerics.compile import allocating, inlined
from ...numerics.simd import WIDTH, Lanes, exp2, load, log2, repeat, store, total
from ...numerics.vectors import TINY, clip, fill
from ..window.history import past, past_observed
from .contract import Candidate, Context, Shape, offer, wanted

_ALPHAS = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.55, 0.8, 1.0])
_HOLT_ALPHAS = np.array([0.1, 0.2, 0.3, 0.5, 0.5, 0.8, 0.8, 1.0])
_HOLT_BETAS = np.array([0.05, 0.1, 0.2, 0.1, 0.4, 0.15, 0.5, 0.3])
_DAMPING = 0.95  # φ
_MEMORY = 256  # ticks, of the errors
_EVIDENCE = 40  # at most this many errors count in a likelihood, as they are not independent
_SPAN, _CYCLES = 512, 10  # a fit looks at this many ticks, or cycles if those are more
_LONGEST_PERIOD = 288
_LONGEST_WAIT = 256


def _allocate(shape: Shape, _: object) -> Records:
    lanes = float, WIDTH
    return records(
        shape.channels,
        levels=(float, 3 * WIDTH),  # of the three methods
        losses=(float, 3 * WIDTH),
        slopes=lanes,
        indices=(float, _LONGEST_PERIOD),  # by tick, modulo the period
        period=int,
        ratio=bool,
        strength=float,  # the share of the season that is not noise
        drift=float,
        count=float,
        tick=int,  # the last that was taken in
        due=int,
    )


@inlined
def _adjusted(own: Record, value: float, tick: int) -> float:
    index = own.indices[tick % own.period]
    return float(value / (1 + index) if own.ratio else value - index)


@inlined
def _take(own: Record, value: float, observed: bool) -> None:
    own.count += observed
    rate, gain = observed / min(max(own.count, 1.0), _MEMORY), 1.0 * observed
    slopes = _DAMPING * load(own.slopes, 0)
    for method in range(3):
        at = method * WIDTH
        level = load(own.levels, at) + (slopes if method == 2 else repeat(own.drift * method))
        error = gain * (value - level)
        store(own.losses, at, load(own.losses, at) + rate * (abs(error) + TINY - load(own.losses, at)))
        step = load(_HOLT_ALPHAS if method == 2 else _ALPHAS, 0) * error
        store(own.levels, at, level + step)
        if method == 2:
            store(own.slopes, 0, slopes + load(_HOLT_BETAS, 0) * step + TINY)


@allocating
def _decompose(own: Record, values: Floats, ticks: int) -> None:
    """Set the indices from each value's departure from a moving average that is centred on it."""
    count, period = len(values), own.period
    sums, means = np.zeros(count + 1), np.empty(count)
    for age in range(count):
        sums[age + 1] = sums[age] + (values[age] - values[0])
    first, last = period // 2, count - 1 - period // 2
    for age in range(first, last + 1):
        newer, older = age - period // 2, age - (period - 1) // 2
        means[age] = (sums[newer + period] - sums[newer] + sums[older + period] - sums[older]) / (2 * period)
    slope = (means[last] - means[first]) / max(last - first, 1)
    totals, squares, counts = np.zeros(period), np.zeros(period), np.zeros(period)
    for age in range(count):
        nearest = min(max(age, first), last)
        mean = means[nearest] + slope * (age - nearest)
        departure, phase = values[age] - values[0] - mean, (ticks - age) % period
        if own.ratio:
            departure /= max(values[0] + mean, (values[0] + means[nearest]) / 2)
        totals[phase], squares[phase] = totals[phase] + departure, squares[phase] + departure**2
        counts[phase] += 1
    centre = signal = noise = 0.0
    for phase in range(period):
        own.indices[phase] = totals[phase] / counts[phase]
        centre += own.indices[phase] / period
        noise += (squares[phase] - totals[phase] * own.indices[phase]) / (counts[phase] * (counts[phase] - 1))
    for phase in range(period):
        signal += (own.indices[phase] - centre) ** 2
    own.strength = clip(1 - 1.2 * noise / (signal + TINY), 0.0, 1.0)
    for phase in range(period):
        index = own.strength * (own.indices[phase] - centre)
        own.indices[phase] = max(index, -0.95) if own.ratio else index


@allocating
def _fit(own: Record, context: Context, c: int) -> None:
    history, period = context.window.history, context.window.seasons.channels[c].period
    ticks, observed = history.clock[0].ticks, past_observed(history, c)
    count = min(
        context.window.gates[c].seen, history.window, max(_SPAN, _CYCLES * min(period, _LONGEST_PERIOD))
    )
    values = past(history, c)[:count]
    own.period = period if 2 <= period <= min(count // 2, _LONGEST_PERIOD) else 1
    low, high = np.inf, 0.0
    for age in range(count):
        low, high = min(low, values[age]), max(high, values[age])
    own.ratio, own.strength = low > 0.02 * high and not context.proposals.offers[0].logged, 0.0
    fill(own.indices[: own.period], 0.0)
    if own.period > 1:
        _decompose(own, values[: _CYCLES * max(own.period, 12)], ticks)

    adjusted, middle, own.drift = np.empty(count), (count - 1) / 2, 0.0
    for age in range(count):
        adjusted[age] = _adjusted(own, values[age], ticks - age)
        own.drift += (adjusted[age] - adjusted[0]) * (middle - age) * (12 / (count**3 - count))
    # Each starts from where it has got to after a run backwards over the oldest values.
    first = adjusted[count - min(count, 16)]
    store(own.levels, 0, repeat(first))
    store(own.levels, WIDTH, repeat(first))
    for age in range(count - min(count, 16) + 1, count):
        gain = max(load(_ALPHAS, 0), 1 / (age - count + min(count, 16) + 1))
        for method in range(2):
            level = load(own.levels, method * WIDTH) - own.drift * method
            store(own.levels, method * WIDTH, level + gain * (adjusted[age] - level))
    store(own.levels, 2 * WIDTH, load(own.levels, WIDTH))
    store(own.slopes, 0, repeat(own.drift))
    fill(own.losses, TINY)
    own.count = 0.0
    for age in range(count - 2, -1, -1):
        _take(own, adjusted[age], observed[age])
    own.due = ticks + min(context.window.gates[c].seen // 16, _LONGEST_WAIT)


@inlined
def _weights(own: Record, method: int) -> Lanes:
    losses = load(own.losses, method * WIDTH)
    ranks = log2(losses * (WIDTH / total(losses)))
    weights = exp2(min(ranks * -min(own.count, _EVIDENCE), 400.0))
    return weights * (1 / total(weights))


@inlined
def _propose(states: Records, context: Context, c: int, slot: int) -> None:
    own, history, offers = states[c], context.window.history, context.proposals.offers[0]
    ticks = history.clock[0].ticks
    if not offers.thorough or offers.idle:
        return
    if (ticks >= own.due and context.window.gates[c].gap == 0) or own.tick != ticks - 1:
        period = own.period
        _fit(own, context, c)
        if period == 1 < own.period:  # by sitting a tick out, it sheds the record that it had with no season
            own.tick = ticks
            return
    else:
        _take(own, _adjusted(own, past(history, c)[0], ticks), past_observed(history, c)[0])
    own.tick = ticks
    weights, holt, origin = _weights(own, 0), _weights(own, 2), own.levels[WIDTH - 1]
    weights_theta = _weights(own, 1)
    simple = origin + total(weights * (load(own.levels, 0) - origin))
    theta = origin + total(weights_theta * (load(own.levels, WIDTH) - origin))
    level, slope = (
        origin + total(holt * (load(own.levels, 2 * WIDTH) - origin)),
        total(holt * load(own.slopes, 0)),
    )
    phase, paths = ticks % own.period, context.proposals.paths[slot:]
    for step in range(wanted(context)):
        phase, theta, slope = phase + 1 if phase + 1 < own.period else 0, theta + own.drift, slope * _DAMPING
        level += slope
        gain, offset = (1 + own.indices[phase], 0.0) if own.ratio else (1.0, own.indices[phase])
        paths[0, step], paths[1, step], paths[2, step] = (
            simple * gain + offset,
            theta * gain + offset,
            level * gain + offset,
        )
    for k in range(3):
        offer(context, slot + k)
    plain, sloped = total(weights * load(own.losses, 0)), total(weights_theta * load(own.losses, WIDTH))
    offers.drift, offers.gain = own.drift * min(own.count, _MEMORY) ** 0.5 / sloped, 1 - sloped / plain
    offers.alpha, offers.strength = total(weights * load(_ALPHAS, 0)), own.strength


@inlined
def _fit_again(states: Records, context: Context, c: int, jump: float) -> None:
    if c < context.window.channels:
        states[c].due = 0


@inlined
def _start(states: Records, context: Context, c: int) -> None:
    _fit_again(states, context, c, 0.0)  # without any outliers among the first values


SMOOTHING = Candidate(
    name="smoothing",
    slots=("smoothing",) * 3,
    early=True,
    used=lambda shape: shape.settings.model == "auto",
    allocate=_allocate,
    start=_start,
    observe=None,
    propose=_propose,
    shift=_fit_again,
    restart=None,  # it forgets by itself, and a season outlasts most breaks
    explain=None,
)
