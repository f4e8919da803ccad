"""The sum over several steps ahead, with an interval that is calibrated on past sums.

Means add up, where medians and bounds do not. Earlier sums of the same kind then do two jobs:

1. A small regression on their misses corrects the sum of the means.
2. They show how the steps' errors move together. Each miss is measured in its *spread*, the sum of its steps'
   standard deviations, and the interval is the present spread times quantiles of those scores.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ..numerics.arrays import Flags, Floats, Ints
from .coarse import Coarse
from .forecast import Forecast
from .settings import LARGEST, Settings
from .stream import Stream
from .window.calendar import WEEK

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
_FEWEST_CELLS = 6  # in a sum that is left to the coarse past
_PLENTY = 8  # shorter sums that fit in a replay
_LEAST_WANDER = 0.1  # the power of the step by which a far level is in doubt; a random walk's is 0.5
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


def calibrate(
    sums: Floats,
    steps: NDArray[Any],
    past: PastSums,
    level: float,
    heed: Any = 1.0,
    widest: Any = np.inf,
) -> Floats:
    """The value, lower and upper bound, along the first axis, from `summands` added over `steps` steps.

    `heed` is the share of the regression's correction that is made. `widest` limits the mean miss that is
    expected before any is seen.
    """
    means, medians, spreads, came, worth = _usable(past)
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
    np.divide(widest, spread, out=prior, where=prior * spread > widest)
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


def _usable(past: PastSums) -> PastSums:
    """With zeros for those that are unknown or wild."""
    known = np.isfinite(past.outcomes + past.spreads)
    known &= ~_is_wild(past, known)
    return PastSums(*(np.ascontiguousarray(np.where(known, each, 0.0)) for each in past))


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


class Sums:
    """A stream's totals within one horizon. A stream that is asked for none pays nothing.

    A replay begins at a tick that depends only on the stream's state, which makes a total the same whenever
    others were asked for, and after loading.
    """

    def __init__(self, stream: Stream, horizon: int) -> None:
        self.stream, self.horizon = stream, horizon
        self._fine, self._coarse = _Replay(), _Replay()

    def total(self, start: int, stop: int) -> Floats:
        """(3, channels), as from `calibrate`."""
        stream, coarse = self.stream, Coarse(self.stream.state, self.stream.settings)
        window, total = stream.window(), np.empty((3, stream.channels))
        routine = coarse.routine & (bool(coarse) and stop - start >= _FEWEST_CELLS * coarse.steps_in_cell)
        if not routine.all():
            total = self._from_window(window, start, stop)
        if routine.any():
            total[:, routine] = self._from_cells(coarse, start, stop)[:, routine]
        limits, values = stream.state.context.window.limits[: stream.channels], window[:, : stream.channels]
        floor = np.maximum(limits["floor"], 0 if stream.settings.transform else -np.inf)
        lowest = np.fmin.reduce(np.where(np.abs(values) <= LARGEST, values, np.nan))
        return within(total, floor * (stop - start), limits["ceiling"] * (stop - start), lowest)

    def _from_window(self, window: Floats, start: int, stop: int) -> Floats:
        stream, steps = self.stream, np.arange(self.horizon)
        length = min(max(_REPLAYED, 4 * self.horizon), stream.settings.window_length)
        grid = length // _RESTARTS
        first = max(-((length - stream.ticks) // grid) * grid, 0)
        settings = replace(stream.settings, horizon=self.horizon)
        self._fine.catch_up(settings, stream.channels, window[first - stream.ticks :])
        return self._fine.total((start <= steps) & (steps < stop), self._anchored(self._fine))

    def _from_cells(self, coarse: Coarse, start: int, stop: int) -> Floats:
        horizon = math.ceil(self.horizon / coarse.steps_in_cell) + 1
        # A model misjudges each day of the week until it has seen it twice.
        times = coarse.ticks[:, self.stream.channels]
        youth = min(int(np.searchsorted(times, times[0] + 2 * WEEK)), len(times) // 2)
        self._coarse.catch_up(coarse.settings(horizon), self.stream.channels, coarse.ticks, youth)
        cells = np.rint(coarse.places(stop)[start:]).astype(np.intp).clip(max=horizon - 1)
        latest = self._anchored(self._coarse) if coarse.steps_in_cell == 1 else self._coarse.latest
        counts = np.bincount(cells, minlength=horizon)
        # A cell's mean of logarithms falls short, and the past sums of cells know nothing of that.
        shortfall = [coarse.scatter(c, means, np.mean)[0] @ counts for c, means in enumerate(latest[0])]
        return np.asarray(self._coarse.total(counts, latest) + shortfall)

    def _anchored(self, replay: "_Replay") -> Floats:
        """The stream's own medians may know what a replay's ticks do not."""
        latest, own = replay.latest, self.stream.look_ahead(self.stream.settings.horizon, _ALL).value
        latest[:2, :, : len(own)] += np.nan_to_num(own.T - latest[1, :, : len(own)])
        return latest


class _Replay:
    """A second stream, which learns another's past again to see how its sums would have fared."""

    _copy: Stream | None = None

    @property
    def latest(self) -> Floats:
        """The `summands` after the last tick."""
        return self._latest.copy()

    def catch_up(self, settings: Settings, channels: int, ticks: Floats, youth: int = 0) -> None:
        """It starts anew unless the marked ticks begin with those that it has learnt.

        The sums that it makes in its first `youth` ticks say nothing of the present one.
        """
        settings, copy = replace(settings, quantiles=(), moments=True), self._copy
        same = copy and np.array_equal(self._ticks, ticks[: len(self._ticks)], equal_nan=True)
        if not (copy and same and copy.settings == settings):
            self._copy = copy = Stream(settings, channels, ticks.shape[1] // 2 - channels)
            self._expected, self._stride = np.empty((0, channels)), max(settings.horizon // _ORIGINS, 1)
            self._summands = np.empty((3, 0, channels, settings.horizon))
        expected, kept = [self._expected], [self._summands]
        most = max(_NUMBERS_AT_ONCE // (settings.horizon * channels), 1)
        for row in range(len(self._expected), len(ticks), most):
            steps = summands(copy.run(np.ascontiguousarray(ticks[row : row + most]), _ALL, _ALL))
            expected.append(steps[0, :, :, 0].copy())
            kept.append(steps[:, -row % self._stride :: self._stride].copy())
            self._latest: Floats = steps[:, -1].copy()
        self._expected, self._summands = np.concatenate(expected), np.concatenate(kept, axis=1)
        self._ticks: Floats = ticks
        self._level, self._youth = settings.level, youth

    def total(self, counts: NDArray[Any], latest: Floats) -> Floats:
        """The sum in which each step counts so many times."""
        chosen = counts > 0
        steps = np.count_nonzero(chosen)
        scale = counts.sum() / steps
        sums, past = add_up(latest * (counts / scale), chosen), self._past(chosen)
        # Past sums are of all times of day, and say little of a quiet one, such as a night's solar power.
        usual = np.nan_to_num(past.spreads[:, -_RECENT:]).mean(axis=1)
        heed = np.nan_to_num(np.minimum(_ratio(sums[2], _QUIET * usual), 1))[:, None]
        widest = self._widest(chosen, latest[0])
        return np.asarray(scale * calibrate(sums, np.array(steps), past, self._level, heed, widest))

    def _widest(self, chosen: Flags, means: Floats) -> Floats:
        """A limit to the miss of a sum so long that few have been seen, from shorter ones.

        It grows as a random walk's would, unless their own misses grow far slower than that. Any drift that
        the forecast shows beyond them is in doubt too.
        """
        short, steps = len(self._ticks) // _PLENTY, np.flatnonzero(chosen)
        if not 0 < short < len(steps):
            return np.array(np.inf)
        miss, count = self._mean_miss(short)
        power: Floats | float = 0.5
        if short >= _PLENTY:
            # A walk's misses grow as the length to the power 1.5, and those of noise as its root.
            growth = np.log(np.maximum(_ratio(miss, self._mean_miss(1)[0]), 1)) / math.log(short)
            power = np.clip(growth - 0.5, _LEAST_WANDER, 0.5)
        drift = np.abs(add_up(means, chosen) - len(steps) * means[:, :short].mean(axis=1))
        widest = miss * len(steps) / short * ((steps[-1] + 1) / short) ** power + drift / 2
        return np.where(count > 2, widest, np.inf)[:, None]

    def _mean_miss(self, steps: int) -> tuple[Floats, Floats]:
        """Of past sums of the first steps, and what they are worth."""
        past = self._past(np.arange(self._summands.shape[-1]) < steps)
        past = _usable(PastSums(*(each[..., len(past.worth) // 3 :] for each in past)))  # once it had grown
        count = past.worth.sum(axis=-1)
        return _ratio((past.worth * np.abs(past.outcomes - past.means)).sum(axis=-1), count), count

    def _past(self, chosen: Flags) -> PastSums:
        values = self._ticks[:, : self._expected.shape[1]]
        values, origins = (
            np.where(np.abs(values) <= LARGEST, values, np.nan),
            np.arange(0, len(values), self._stride),
        )
        means, medians, spreads = add_up(self._summands, chosen).swapaxes(1, 2)
        came = outcomes(values, self._expected, origins, chosen[None, None, None])[:, 0].T
        fading = 0.5 ** (2 * (len(values) - origins) / max(4 * len(chosen), _REPLAYED)) * (
            origins >= self._youth
        )
        return PastSums(means, medians, spreads, came, fading * min(self._stride / chosen.sum(), 1))
