"""The sum over several steps ahead, with an interval that is calibrated on past sums.

Means add up, where medians and bounds do not. Earlier sums of the same kind then do two jobs:

1. A small regression on their misses corrects the sum of the means.
2. They show how the steps' errors move together. Each miss is measured in its *spread*, the sum of its steps'
   standard deviations, and the interval is the present spread times quantiles of those scores.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ..numerics.arrays import Flags, Floats, Ints
from .forecast import Forecast
from .settings import LARGEST
from .stream import Stream

_ALL = slice(None)
_LEAST_MEASURED = 0.75  # the share of a past sum's steps that must have had values
_POOLED = 0.1  # of a spread is the usual one, or a miss where none was expected would score without limit
_CORRELATION, _PRIOR_WORTH = 0.5, 3  # between steps' errors, before any is seen; and the sums that is worth
_SURPRISE = 6.0  # n sums rule out a size over 1 + this / n times theirs, as for a long sum of mere noise
_FREEDOM = 6  # of Student's t, whose 90% interval is about as many mean misses wide as most laws' are
_CURVE_WORTH = 30  # independent sums, at which their own quantiles count as much as that curve's
_DOUBT = 4  # squared standard errors, at which half of a coefficient is believed
_NOVEL = 5  # of the outcomes' standard deviations, at which their mean is half believed
_WILD = 15  # times the miss that one sum in five exceeds

_REPLAYED, _RESTARTS = 2048, 8  # ticks; and how often a replay starts anew while they pass
_ORIGINS = 24  # forecasts that a replay keeps in each horizon's length
_QUIET, _RECENT = 0.25, 96  # corrections fade below this share of the mean spread of so many sums
_NUMBERS_AT_ONCE = 200_000


class Total(NamedTuple):
    """A sum's mean and interval: numbers, or arrays with one for each channel."""

    value: Any
    lower: Any
    upper: Any


class PastSums(NamedTuple):
    """Earlier sums like the one in hand, along the last axis. Any with a NaN is left out."""

    means: Floats
    medians: Floats
    spreads: Floats
    outcomes: Floats
    worth: Floats  # as a share of an independent and recent one: they overlap, and old ones fade


def summands(forecast: Forecast) -> Floats:
    """The mean, median and deviation, as (3, any ticks, channels, steps). At first, `value` is both."""
    mean = np.where(np.isnan(forecast.mean), forecast.value, forecast.mean)
    std = np.where(np.asarray(forecast.ready)[..., None, None], forecast.std, np.nan)
    return np.ascontiguousarray(np.stack([mean, forecast.value, std]).swapaxes(-2, -1))


def add_up(steps: Floats, chosen: Flags) -> Floats:
    """Over the last axis, in an order that does not depend on the other axes' lengths."""
    return np.asarray(np.ascontiguousarray(np.where(chosen, steps, 0.0)).sum(axis=-1))


def outcomes(values: Floats, expected: Floats, origins: Ints, chosen: Flags) -> Floats:
    """The sums of the `chosen` steps after each origin, or NaN where too few have been seen.

    `values` are (ticks, channels), and `expected` the mean for the tick after each, which stands in for a
    missing value. `chosen` is (origins, sums, 1, steps), and the result (origins, sums, channels).
    """
    measured, future = np.isfinite(values[1:]), np.full((1, values.shape[1]), np.nan)
    filled = np.vstack([np.where(measured, values[1:], expected[:-1]), future])
    rows = np.minimum(origins[:, None] + np.arange(chosen.shape[-1]), len(filled) - 1)
    sums, counts = (
        add_up(each[rows].swapaxes(1, 2)[:, None], chosen) for each in (filled, np.vstack([measured, future]))
    )
    return np.where(counts >= _LEAST_MEASURED * chosen.sum(axis=-1), sums, np.nan)


def calibrate(sums: Floats, steps: NDArray[Any], past: PastSums, level: float, heed: Any = 1.0) -> Floats:
    """The value, lower and upper bound, along the first axis, from `summands` added over `steps` steps.

    `heed` is the share of the regression's correction that is made.
    """
    known = np.isfinite(past.outcomes + past.spreads)
    known &= ~_is_wild(past, known)
    means, medians, spreads, came, worth = (np.ascontiguousarray(np.where(known, each, 0.0)) for each in past)
    mean, median, spread = sums[..., None]
    count = worth.sum(axis=-1, keepdims=True)
    weights, free = _ratio(worth, count), np.maximum(count - 1, 0)  # a lone sum can be fitted exactly

    def average(each: Floats) -> Floats:
        return np.asarray((weights * each).sum(axis=-1, keepdims=True))

    # The mean of a spiky series is noisy. Two steadier guesses are tried in turn: the sum of the medians plus
    # what it usually lacks, and the usual outcome. The mean moves to each as far as that would have paid.
    usual, lacking, outcome = average(spreads), average(came - medians), average(came)
    # After a change of level, the medians are further from the usual outcome than any sum's has been.
    novelty = _ratio((median + lacking - outcome) ** 2, _NOVEL**2 * average((came - outcome) ** 2))
    steadier = (
        (medians + lacking, median + lacking, 1),
        (outcome, outcome, 1 / (1 + novelty.clip(0, 1e9) ** 3)),
    )
    for guesses, guess, trust in steadier:
        misses, leads = came - means, guesses - means
        power = average(leads**2)
        slope = _ratio(average(leads * misses), power)
        evidence = count * slope**2 * power
        share = (slope * _ratio(evidence, evidence + _DOUBT * average((misses - slope * leads) ** 2))).clip(
            0, 1
        )
        share *= np.minimum(free / 2, 1)
        means, mean = means + share * leads, mean + heed * trust * share * (guess - mean)

    # Few sums show a size but no shape, so they scale a curve, which is widened for the doubt in that size.
    scores = _ratio(came - means, spreads + _POOLED * (usual - spreads))
    prior = np.sqrt(2 / np.pi * (_CORRELATION + (1 - _CORRELATION) / np.maximum(steps, 1)))[..., None]
    seen = average(np.abs(scores))
    prior = np.where(free > 0, np.minimum(prior, seen * (1 + _ratio(_SURPRISE, free))), prior)
    size = (count * seen + _PRIOR_WORTH * prior) / (count + _PRIOR_WORTH)
    curve = size * _half_width(level) * (1 + 2 / (count + _PRIOR_WORTH)) * np.array([-1, 1])
    order = scores.argsort(axis=-1, kind="stable")
    below = np.take_along_axis(weights, order, -1).cumsum(-1)[..., :-1]
    ranks = np.stack([(below < (1 + side * level) / 2).sum(axis=-1) for side in (-1, 1)], axis=-1)
    quantiles = np.take_along_axis(scores, np.take_along_axis(order, ranks, -1), -1)
    scale = np.where(count > 0, spread + _POOLED * (usual - spread), spread)
    low, high = np.moveaxis(scale * (curve + count / (count + _CURVE_WORTH) * (quantiles - curve)), -1, 0)
    value = mean[..., 0]
    return np.stack([value, value + np.minimum(low, 0), value + np.maximum(high, 0)])


def _is_wild(past: PastSums, known: Flags) -> Flags:
    """Which sums held a fault code or a change of level. If most are zero, a large one is what matters."""
    misses, count = np.abs(past.outcomes - past.means), known.sum(axis=-1, keepdims=True)
    miss, usual = (
        np.take_along_axis(np.sort(np.where(known, each, np.inf)), (share * count).astype(np.intp), -1)
        for each, share in ((misses, 0.8), (np.abs(past.outcomes), 0.5))
    )
    return np.asarray((misses > np.maximum(_WILD * miss, usual)) & (usual > 0))


def within(totals: Floats, least: Any = np.nan, most: Any = np.nan, lowest: Any = np.nan) -> Floats:
    """Those from `calibrate`, cut to any limits that are not NaN. `lowest` is the least value ever seen."""
    least = np.where((lowest >= 0) & (totals[0] >= 0), np.fmax(least, 0), least)
    return np.where(totals < least, least, np.where(totals > most, most, totals))


def _ratio(above: Floats | float, below: Floats) -> Floats:
    return np.asarray(above / np.where(below > 0, below, np.inf))


@functools.cache
def _half_width(level: float) -> float:
    """That of Student's interval, over its mean absolute value."""
    from scipy.special import beta, stdtrit

    mean = 2 * np.sqrt(_FREEDOM) / ((_FREEDOM - 1) * beta(_FREEDOM / 2, 0.5))
    return float(stdtrit(_FREEDOM, (1 + level) / 2) / mean)


class Replay:
    """A second stream, which learns another's window again to see how its sums would have fared.

    So a stream that is asked for no total pays nothing. A replay begins at a tick that depends only on the
    stream's age, which makes a total the same whenever others were asked for, and after loading.
    """

    def __init__(self, stream: Stream, horizon: int) -> None:
        self.stream, self.horizon = stream, horizon
        self._length = min(max(_REPLAYED, 4 * horizon), stream.settings.window_length)
        self._stride = max(horizon // _ORIGINS, 1)
        self._first = -1

    def total(self, start: int, stop: int) -> Floats:
        """(3, channels), as from `calibrate`."""
        stream, steps = self.stream, np.arange(self.horizon)
        values, chosen = self._catch_up(), (start <= steps) & (steps < stop)
        origins = np.arange(0, len(values), self._stride)
        means, medians, spreads = add_up(self._summands, chosen).swapaxes(1, 2)
        came = outcomes(values, self._expected, origins, chosen[None, None, None])[:, 0].T
        fading = 0.5 ** (2 * (len(values) - origins) / max(self._length, _REPLAYED))
        worth = fading * min(self._stride / (stop - start), 1)

        # The stream's own medians may know what its window has forgotten.
        latest, own = self._latest.copy(), stream.look_ahead(stream.settings.horizon, _ALL).value
        latest[:2, :, : len(own)] += np.nan_to_num(own.T - latest[1, :, : len(own)])
        sums, past = add_up(latest, chosen), PastSums(means, medians, spreads, came, worth)
        # Past sums are of all times of day, and say little of a quiet one, such as a night's solar power.
        usual = np.nan_to_num(spreads[:, -_RECENT:]).mean(axis=1)
        heed = np.nan_to_num(np.minimum(_ratio(sums[2], _QUIET * usual), 1))[:, None]
        total = calibrate(sums, chosen.sum(), past, stream.settings.level, heed)
        limits = stream.state.context.window.limits[: stream.channels]
        floor = np.maximum(limits["floor"], 0 if stream.settings.transform else -np.inf)
        return within(
            total, floor * (stop - start), limits["ceiling"] * (stop - start), np.fmin.reduce(values)
        )

    def _catch_up(self) -> Floats:
        """Returns the channels' values since the replay began."""
        stream, grid = self.stream, self._length // _RESTARTS
        first = max(-((self._length - stream.ticks) // grid) * grid, 0)
        if first != self._first:
            settings = replace(stream.settings, horizon=self.horizon, quantiles=(), moments=True)
            self._copy, self._first = Stream(settings, stream.channels, stream.width - stream.channels), first
            self._expected = np.empty((0, stream.channels))
            self._summands = np.empty((3, 0, stream.channels, self.horizon))
        ticks = stream.window()[first - stream.ticks :]
        expected, kept = [self._expected], [self._summands]
        most = max(_NUMBERS_AT_ONCE // (self.horizon * stream.channels), 1)
        for row in range(len(self._expected), len(ticks), most):
            steps = summands(self._copy.run(np.ascontiguousarray(ticks[row : row + most]), _ALL, _ALL))
            expected.append(steps[0, :, :, 0].copy())
            kept.append(steps[:, -row % self._stride :: self._stride].copy())
            self._latest = steps[:, -1].copy()
        self._expected, self._summands = np.concatenate(expected), np.concatenate(kept, axis=1)
        values = ticks[:, : stream.channels]
        return np.where(np.abs(values) <= LARGEST, values, np.nan)
