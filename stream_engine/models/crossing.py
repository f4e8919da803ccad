"""When a forecast will first pass a limit.

A forecast gives each step's own distribution. The chance of passing at any step also depends on how the
errors go together: a noisy level has a fresh chance at every step, and a random walk has little more than at
its last. The growth of the errors with the step ahead tells the two apart. It is fitted by an ARMA(1, 1):

    error_h = state_h + shock_h        state_h+1 = fade · state_h + carry · shock_h

A fixed set of that process's paths is then scaled to the forecast's own spread at each step, which is a
Gaussian copula, and each path's first passage is counted.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from ..errors import UsageError
from ..numerics.arrays import Floats
from ..numerics.compile import allocating, entry, inlined
from .candidates.profiles import Profile
from .coarse import Coarse
from .forecast import LOWER, UPPER, VALUE, Layout
from .settings import MAX_LOOKAHEAD, QUANTILES_AFTER, READY_AFTER, Settings, check_count
from .stream import Stream
from .values import as_floats

_CARRIES = np.array([0, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.27, 0.35, 0.45, 0.6, 0.8, 1, 1.3, 2, 4])
_FADES = np.array([1, 0.99, 0.97, 0.94, 0.9, 0.8, 0.6])
_WALK_FAVOURED = 1.0  # in log likelihood: a short record of a random walk often looks as if it faded
_PATHS, _OFFSETS, _STRIDE = 2048, 4093, 2531
# Each step takes its shocks from another place in one table, of the middles of equally likely slices.
_SHOCKS = np.array([NormalDist().inv_cdf((n + 0.5) / _OFFSETS) for n in range(_OFFSETS)], np.float32)
_SHOCKS = np.resize(np.random.default_rng(0).permutation(_SHOCKS), _OFFSETS + _PATHS)
_RARE = 0.02  # below this, the steps' own chances are added up, which is nearer than the paths can count
_OUT_OF_REACH = 6.0  # standard deviations
_LONGEST_HORIZON, _ORIGINS = 512, 128  # of the model that looks further; and its forecasts that are scored
_WILD = 3  # times the distance between the deciles: a larger error is a fault code or a new level
_WIDEST = 1.25  # a band is widened by no more, since the model has learnt much since its first errors
_EXTENDED = 3  # the fitted curve is followed to this many times the last step that was measured
_CHANCES = 0.5, 0.1, 0.9  # of a band's rows
_DECILE = NormalDist().inv_cdf(0.9)


class Crossing(NamedTuple):
    """Each is a number, or has one for each channel. Steps are 0 if the limit is already passed.

    A step is NaN if it lies beyond those that were asked about.
    """

    probability: Any  # of being past the limit at any step
    expected: Any  # the step by which a crossing is as likely as not
    earliest: Any  # and the ends of an interval about that, at the forecaster's level
    latest: Any


def crossing(stream: Stream, above: Any, below: Any, within: int, channel_axis: int | slice) -> Crossing:
    if (above is None) == (below is None):
        raise UsageError("give one limit, as crossing(above=95) or crossing(below=0)")
    check_count("within", within, 1, MAX_LOOKAHEAD)
    name, sign = ("above", 1.0) if below is None else ("below", -1.0)
    limits = np.ravel(as_floats(name, above if below is None else below, 0))
    if len(limits) not in (1, stream.channels) or not np.isfinite(limits).all():
        raise UsageError(f"{name} must be a number, or one for each of the {stream.channels} channel(s)")
    limits, level = np.broadcast_to(limits, stream.channels), stream.settings.level
    found, window = np.full((4, stream.channels), np.nan), stream.window()
    bands, ends = _bands(stream, window, within), stream.state.context.window.limits
    for c, limit in enumerate(limits):
        seen = window[np.isfinite(window[:, c]), c]
        if len(seen) and sign * (seen[-1] - limit) > 0:
            found[:, c] = 1, 0, 0, 0
        elif sign * (limit - ends["ceiling" if sign > 0 else "floor"][c]) >= 0:
            found[0, c] = 0
        elif np.isfinite(bands[c]).all():
            chances = np.empty(within)
            first_passage(bands[c], _DECILE, sign, limit, _PATHS, chances)
            steps = np.searchsorted(chances, [0.5, (1 - level) / 2, (1 + level) / 2]) + 1
            found[:, c] = chances[-1], *np.where(steps > within, np.nan, steps)
    return Crossing(*(found[:, 0].tolist() if channel_axis == 0 else found))


def _bands(stream: Stream, window: Floats, within: int) -> Floats:
    """(channels, 3, steps): the median, and the first and last deciles."""
    settings = stream.settings
    own = Layout.of(settings, timed=True).runs(stream.state.report)[:, [VALUE, LOWER, UPPER]]
    own[:, 1:] = own[:, :1] + (own[:, 1:] - own[:, :1]) * (_DECILE / normal_score(settings.level))
    if len(window) < QUANTILES_AFTER or (within <= settings.horizon and np.isfinite(own).all()):
        return np.ascontiguousarray(own)
    steps, coarse = max(within, settings.horizon), Coarse(stream.state, settings)
    bands = np.empty((stream.channels, 3, steps))
    if not coarse.routine.all():
        bands = _look_further(settings, stream.channels, window, stream.profiles(), steps)
    if coarse:
        cells = _look_further(coarse.settings(1), stream.channels, coarse.ticks, [], coarse.count(steps))
        bands[coarse.routine] = coarse.refine(cells, np.array(_CHANCES), steps)[coarse.routine]
    np.copyto(bands[..., : settings.horizon], own, where=np.isfinite(own[:, 1:2]))
    return bands


def _look_further(
    settings: Settings, channels: int, window: Floats, profiles: Sequence[Profile | None], within: int
) -> Floats:
    """`_bands` by a model with a longer horizon, since a trend that is lost in the noise nearby counts there.

    Its far steps have been scored too few times to have their true width. So its errors on the window are
    measured at every step, and pooled by the ARMA's curve.
    """
    horizon = min(within, _LONGEST_HORIZON)
    settings = replace(settings, horizon=horizon, window=settings.window_length, quantiles=_CHANCES)
    model = Stream(settings, channels, window.shape[1] // 2 - channels)
    first = min(max(len(window) // 2, READY_AFTER), len(window) - 1)
    model.relearn(window[:first], profiles)
    squares, counts = np.zeros((2, horizon, channels))
    every = max((len(window) - first) // _ORIGINS, 1)
    for start in range(first, len(window) - 1, every):
        stop = min(start + every, len(window) - 1)
        model.learn(window[start : stop - 1])
        made = model.run(np.ascontiguousarray(window[stop - 1 : stop]), 0, slice(None))
        outcomes = window[stop : stop + horizon, :channels]
        median, low, high = made.quantiles[: len(outcomes)].transpose(2, 0, 1)
        errors = np.minimum(np.abs(outcomes - median), _WILD * (high - low))
        squares[: len(errors)] += np.nan_to_num(errors) ** 2
        counts[: len(errors)] += np.isfinite(errors)
    model.relearn(window[-1:], profiles)
    periods = model.state.context.window.seasons.channels["period"].clip(1).tolist()
    # Past its horizon a model feeds on its own forecasts, so it is asked only for as much as shows a cycle.
    steps = min(within, max(horizon, min(2 * max(periods), len(window) * 7 // 8)))
    bands = np.empty((channels, 3, within))
    bands[..., :steps] = model.look_ahead(steps, slice(None)).quantiles.transpose(1, 2, 0)
    for c, period in enumerate(periods):
        if known := int(np.count_nonzero(np.minimum.accumulate(counts[:, c]) >= READY_AFTER)):
            _calibrate(
                bands[c, :, :steps], squares[:known, c] / counts[:known, c], counts[:known, c], every, period
            )
        if within > steps:
            _carry_on(bands[c], steps, period)
    return bands


def _carry_on(band: Floats, steps: int, period: int) -> None:
    """Fill a band from `steps` on with its last whole cycles, which go on moving and widening."""
    lag = min(period * max(steps // 2 // period, 1), steps - 1)
    later, earlier = band[:, lag:steps], band[:, : steps - lag]
    variances = [float(np.mean((part[2] - part[1]) ** 2)) for part in (earlier, later)]
    growth = max(1 - variances[0] / variances[1], 0) if variances[1] else 0
    rounds, places = np.divmod(np.arange(lag, band.shape[1] - steps + lag), lag)
    last = band[:, steps - lag + places]
    band[:, steps:] = (last - last[0]) * np.sqrt(1 + growth * rounds) + last[0]
    band[:, steps:] += rounds * np.mean(later[0] - earlier[0])


def _calibrate(band: Floats, variances: Floats, counts: Floats, every: int, period: int) -> None:
    """Scale a band to the variances of its first steps. It keeps its skew, and its shape within a cycle."""
    reach = min(_EXTENDED * len(variances), band.shape[1])
    apart = np.maximum(
        np.arange(1, len(counts) + 1) / every, 1
    )  # forecasts whose errors overlap count as one
    wanted = np.empty(reach)
    fit_variances(variances, counts / apart, wanted)
    own, length = ((band[2] - band[1]) / (2 * _DECILE)) ** 2, min(period, band.shape[1])
    means = np.convolve(own[: reach + length], np.full(length, 1 / length), "valid")
    means = means[np.clip(np.arange(reach) - length // 2, 0, len(means) - 1)]
    factors = np.sqrt(np.divide(wanted, means, out=np.ones(reach), where=means > 0)).clip(max=_WIDEST)
    band[1:] = band[0] + (band[1:] - band[0]) * np.pad(factors, (0, band.shape[1] - reach), "edge")


def normal_score(level: float) -> float:
    """How many standard deviations the ends of an interval are from its middle."""
    return NormalDist().inv_cdf((1 + level) / 2)


@inlined
def chance_below(score: float) -> float:
    return 0.5 * math.erfc(-score / math.sqrt(2))


@inlined
def _growth(fade: float, step: int) -> float:
    """The state's variance at a step that is counted from 0, for a carry of 1."""
    return step if fade == 1 else (1 - fade ** (2.0 * step)) / (1 - fade * fade)


@allocating
def _fit(variances: Floats, counts: Floats) -> tuple[float, float, float]:
    """The likeliest carry, fade and variance of a shock, if each variance is a mean of `counts` squares."""
    steps, used = np.empty(64, np.int64), 0
    step = 0
    while step < len(variances):  # neighbours say much the same, so far steps are taken sparsely
        steps[used], used, step = step, used + 1, step + 1 + step // 2
    growths, best, least = np.empty(used), (1.0, 1.0, 0.0), math.inf
    for fade in _FADES:
        for k in range(used):
            growths[k] = _growth(fade, steps[k])
        for carry in _CARRIES:
            count = scaled = logs = 0.0
            for k in range(used):
                weight, shape = counts[steps[k]], 1 + carry * carry * growths[k]
                count, logs = count + weight, logs + weight * math.log(shape)
                scaled += weight * variances[steps[k]] / shape
            loss = (count * math.log(scaled / count + 1e-300) + logs) / 2 + _WALK_FAVOURED * (fade < 1)
            if loss < least:
                best, least = (carry, fade, scaled / count), loss
    return best


@entry
def fit_variances(variances: Floats, counts: Floats, fitted: Floats) -> None:
    carry, fade, shock = _fit(variances, counts)
    for step in range(len(fitted)):
        fitted[step] = shock * (1 + carry * carry * _growth(fade, step))


@inlined
def _distance(band: Floats, step: int, score: float, sign: float, limit: float) -> float:
    """From the median to the limit, in standard deviations on that side."""
    median, gap = band[0, step], sign * (limit - band[0, step])
    end = band[2 if (gap >= 0) == (sign > 0) else 1, step]
    if end == limit or gap != gap or end != end:  # an end that is just at the limit is held there by a bound
        return math.inf
    return score * gap / abs(end - median) if end != median else math.inf * (1 if gap >= 0 else -1)


@allocating
def passage(band: Floats, score: float, sign: float, limit: float, paths: int, chances: Floats) -> None:
    """Write the chance of having passed the limit by each step.

    `band` is (3, steps): the median, and the values that are `score` standard deviations below and above it.
    `sign` is 1 for a limit above, and -1 for one below.
    """
    total = 0.0
    for step in range(len(chances)):
        distance = _distance(band, step, score, sign, limit)
        total += chance_below(-distance) if distance < _OUT_OF_REACH else 0.0
        chances[step] = total
    if total >= _RARE:
        _count_paths(band, score, sign, limit, paths, chances)


@allocating
def _count_paths(band: Floats, score: float, sign: float, limit: float, paths: int, chances: Floats) -> None:
    variances, counts = np.empty(band.shape[1]), np.empty(band.shape[1])
    for step in range(len(counts)):
        variances[step], counts[step] = (band[2, step] - band[1, step]) ** 2, 1000 / (step + 1)
    carry, fade, _ = _fit(variances, counts)
    states, passed, likeliest = np.zeros(paths, np.float32), np.zeros(paths, np.int32), 0.0
    kept, carried, offset = np.float32(fade), np.float32(carry), 0
    for step in range(len(chances)):
        distance = _distance(band, step, score, sign, limit)
        barrier = np.float32(distance * math.sqrt(1 + carry * carry * _growth(fade, step)))
        offset, count = (offset + _STRIDE + step) % _OFFSETS, 0
        shocks = _SHOCKS[offset:]
        for path in range(paths):
            passed[path] |= states[path] + shocks[path] > barrier
            states[path] = kept * states[path] + carried * shocks[path]
            count += passed[path]
        likeliest = max(likeliest, chance_below(-distance))
        chances[step] = max(count / paths, likeliest)


@entry
def first_passage(band: Floats, score: float, sign: float, limit: float, paths: int, chances: Floats) -> None:
    passage(band, score, sign, limit, paths, chances)
