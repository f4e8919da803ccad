"""Forecasts for which the inputs' future is known. They are worked out from the window, at the call.

The method is regression with time-series errors. For each channel,

    boxcox(y[t]) = effect(inputs up to and including t) + rest[t]

The effect is linear in splines, lags and moving averages of the inputs, and in their products with each other
and with the time of day. It is fitted beside a daily and weekly routine, on prewhitened rows, by ridge
regression with a penalty for each group of features (MacKay's evidence procedure), which silences the groups
that explain nothing. A new stream forecasts the rest. The result is blended, quantile by quantile, with the
forecast that knows no inputs, as far as the effect has helped on blocks that were held out of the fit.

A system whose own state matters is better followed by running the stream's model on with the given inputs.
That *free run* is used where a backtest shows so.
"""

import itertools
import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ..numerics import cholesky
from ..numerics.arrays import Flags, Floats, Ints, Record
from ..numerics.compile import entry
from ..numerics.vectors import STRIP, TINY, padded
from .forecast import LOWER, UPPER, VALUE, Forecast, Layout
from .scoring.quantiles import MASSES, NODES
from .settings import LARGEST, Settings
from .stream import Stream
from .times import as_local
from .window.calendar import DAY

_FEWEST, _MOST = 16, 4096  # ticks that are fitted; the upper limit bounds a call's cost
_HALF_LIFE = 1500  # ticks; effects drift with the seasons
_RICH, _PLAIN = 6, 24  # the most promising inputs get every feature, and the next only a slope
_LONGEST_LAG = 200
_WILD = 20  # a value that is this many central ranges beyond the others is a fault code
_BLOCKS = 8  # each is held out in turn
_RECENT = 48  # ticks
_SPANS = (1, 4, 16)  # the effect has to explain changes over these many ticks
_DECISIVE = 16  # weight = 1 - (error with / error without)^this: a tenth less error earns four fifths
_CHUNK, _RUN_UP = 4096, 512  # steps whose features are held at once, and earlier ones that they depend on
_TRIALS, _TRIAL_STEPS = 6, 24  # of the free run's backtest
_CLEARLY = 0.7  # of the other forecasts' error, which the free run has to stay under
_DYNAMIC = ("rrc", "linear", "esn", "hammerstein")  # the candidates that read the inputs
_NORMAL = NormalDist()


def forecast_with_inputs(stream: Stream, future: Floats, channel_axis: int | slice) -> Forecast:
    """Row k of `future` is the inputs at step k + 1."""
    state, layout = stream.state, Layout.of(stream.settings, timed=True)
    ticks, runs = stream.window()[-_MOST:], stream.runs_ahead(len(future), None)
    blind = Forecast.of_runs(state.report, runs, layout, slice(None))
    if len(ticks) >= _FEWEST and stream.settings.model != "naive":
        window, blind_widths = state.context.window, _widths(runs)
        inputs = np.vstack([ticks[:, stream.channels : stream.width], future]).T
        logged = state.logged > stream.channels
        inputs = np.array([_usable(each, len(ticks), logged) for each in inputs])
        inputs, seconds = np.log(inputs) if logged else inputs, np.r_[ticks[:, stream.width], blind.seconds]
        # An input that leaves its one usual value, as a flag does, may be the cause of any value.
        low, high = np.quantile(
            past := np.nan_to_num(inputs[:, : len(ticks)]), [0.01, 0.99], axis=1, keepdims=True
        )
        events = ((low == high) & (past != low)).any(axis=0)
        for c, limits in enumerate(window.limits):
            values = _usable(ticks[:, c], len(ticks), c < state.logged, events)
            clock = _clock(seconds, window.seasons.channels[c], stream.settings.timezone)
            if effect := _estimate(values, inputs, clock, c < state.logged):
                marks = ticks[:, [stream.width, stream.width + 1 + c]]
                informed, weight = _distribution(effect, marks, stream.settings, limits), effect.weight
                if np.isnan(effect.rest[values == values][-1]):  # the newest values came without inputs
                    weight = weight * np.fmin(blind_widths[c, 0] / (_widths(informed)[0] + TINY), 1) ** 2
                runs[c, :-1] = (1 - weight) * runs[c, :-1] + weight * informed
        # Only a model that sees the next step better than the regression does can beat it further on.
        handicap = np.where(np.isin(blind.model, _DYNAMIC), 1, 3)
        if (handicap * blind_widths[:, 0] <= _widths(runs)[:, 0]).any():
            _prefer_free_run(stream, ticks, future, runs)
    return Forecast.of_runs(state.report, runs, layout, channel_axis)


class _Scale(NamedTuple):
    """The Box-Cox transform. Below a power of 1, effects multiply and noise grows with the level."""

    power: float
    offset: float
    most: float = math.inf  # a modest error in a logarithm can be any multiple

    def forward(self, values: Floats) -> Floats:
        shifted = values + self.offset
        return shifted**self.power / self.power if self.power else np.log(shifted)

    def invert(self, values: Floats) -> Floats:
        if self.power == 1:
            return values - self.offset
        if self.power:
            return np.maximum(values * self.power, 0) ** (1 / self.power) - self.offset
        return np.exp(np.minimum(values, math.log(self.most))) - self.offset


class _Effect(NamedTuple):
    scale: _Scale
    rest: Floats  # (ticks,) on that scale, as are the next two
    ahead: Floats  # (steps,)
    variance: Floats  # (steps,) of that, from the coefficients' uncertainty
    weight: Floats  # (steps,) in the blend


class _Clock(NamedTuple):
    """Where each tick, and then each step ahead, lies in the routine."""

    period: int  # ticks in a day, or in another cycle
    phase: Floats
    weekday: Floats  # Monday is 0; NaN if unknown


def _usable(values: Floats, past: int, logged: bool, excused: Flags | bool = False) -> Floats:
    """With NaN for what cannot be a measurement."""
    values = np.where((np.abs(values) <= LARGEST) & ((values > 0) | (not logged)), values, np.nan)
    if np.isnan(values[:past]).all():
        return values
    low, high = np.nanquantile(values[:past], [0.01, 0.99], method="nearest")
    wild = (low < high) & (np.abs(values - low) > _WILD * (high - low))
    return np.where(wild & np.logical_not(excused), np.nan, values)


def _clock(seconds: Floats, season: Record, zone: str | None) -> _Clock:
    steps, period = np.arange(len(seconds)), max(int(season["period"]), 1)
    if not (season["dated"] and season["step"] <= DAY):
        return _Clock(period, steps % period / period, np.full(len(steps), np.nan))
    days = as_local(_bridge(seconds)[0], zone).astype(np.int64) / (1000 * DAY)
    return _Clock(round(DAY / season["step"]), days % 1, (days // 1 + 3) % 7)


def _bridge(values: Floats) -> tuple[Floats, Floats]:
    """With straight lines through the gaps; and each one's distance from a value that was given."""
    steps, known = np.arange(len(values)), np.flatnonzero(values == values)
    nearest = known[np.interp(steps, known, np.arange(len(known))).round().astype(int)]
    return np.interp(steps, known, values[known]), np.abs(steps - nearest)


def _estimate(values: Floats, inputs: Floats, clock: _Clock, logged: bool) -> _Effect | None:
    """None unless the inputs help. `inputs` is (inputs, ticks and then steps)."""
    past, offered = len(values), len(inputs)
    inputs, lags, trust = _choose_inputs(values, inputs)
    rows = np.flatnonzero((values == values) & (trust[:past] > 0.8))
    if len(rows) < _FEWEST or not len(inputs) or values[rows].std() < 1 / LARGEST:
        return None

    def features(steps: Ints) -> list[Floats]:
        part = _Clock(clock.period, clock.phase[steps], clock.weekday[steps])
        return _input_features(inputs[:, steps], lags, part, past)

    routine = _routine_features(clock, past)
    groups = [*routine, *features(np.arange(past))]
    design, first = np.vstack(groups)[:, rows], sum(map(len, routine))
    labels = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    fit = _fit(design, labels, first, values[rows], 0.5 ** ((past - rows) / _HALF_LIFE), logged)
    # In a few ticks some input always fits by chance, and the more so if it was picked from many.
    ratio = fit.ratio + (2 + len(inputs) * (1 + 2 * math.log(offered / len(inputs)))) / len(rows)
    if not ratio < 1:
        return None
    rest = np.full(past, np.nan)
    rest[rows] = fit.scale.forward(values[rows]) - _times(fit.coefficients, design[first:])
    # The forecast of the rest makes up for whatever is wrong with the effect's recent level.
    recent, ahead, variance = design[first:, -_RECENT:].mean(axis=1, keepdims=True), [], []
    for start in range(past, len(trust), _CHUNK):
        steps = np.arange(start, min(start + _CHUNK, len(trust)))
        coming = np.vstack(features(np.r_[:past, max(past, start - _RUN_UP) : start, steps]))[
            :, -len(steps) :
        ]
        ahead.append(_times(fit.coefficients, coming))
        variance.append((np.einsum("ij,jt->it", fit.root, coming - recent) ** 2).sum(axis=0))
    weight = (1 - ratio**_DECISIVE) * trust[past:]
    return _Effect(fit.scale, rest, np.hstack(ahead), np.hstack(variance), weight)


def _choose_inputs(values: Floats, inputs: Floats) -> tuple[Floats, list[int], Floats]:
    """The most promising, standardised and bridged; the delay of each; and how well each step's are known."""
    past = len(values)
    found: list[tuple[float, int, Floats, int, Floats]] = []
    if np.isnan(values).all():
        return inputs[:0], [], np.zeros(past)
    changes = np.diff(_bridge(values)[0])
    spectrum = np.fft.rfft((changes - changes.mean()) / (changes.std() or 1), 2 * past)
    for given in inputs:
        known = given[:past][given[:past] == given[:past]]
        scarce = len(known) < max(_FEWEST, (values == values).sum() / 4) or np.isnan(given[past:]).all()
        if scarce or not np.ptp(known) > 1 / LARGEST:
            continue
        bridged, distance = _bridge((given - known.mean()) / known.std())
        moves = np.diff(bridged[:past])
        likeness = np.fft.irfft(spectrum * np.fft.rfft(moves / (moves.std() or 1), 2 * past).conj())
        scores = np.abs(likeness[: min(past // 8, _LONGEST_LAG)]) / math.sqrt(past)  # about normal, by chance
        # A smooth input is known some way into a gap, and a rough one is not.
        trust = np.exp(-(distance**2) * (np.diff(known) ** 2).mean() / (2 * known.var()))
        lag = int(scores.argmax() * (scores.max() > 4))
        found.append((-scores.max(), len(found), bridged, lag, _delay(trust, lag)))
    found = sorted(found)[: _RICH + _PLAIN]
    trust = np.prod([np.ones(inputs.shape[1]), *(each[4] for each in found)], axis=0)
    return np.array([each[2] for each in found]), [each[3] for each in found], trust


def _routine_features(clock: _Clock, past: int) -> list[Floats]:
    """Groups of (features, ticks) that are not the inputs' doing."""
    phase, weekday = clock.phase[:past], clock.weekday[:past]
    groups = [np.ones((1, past))]
    if past >= 256:  # a wandering level, which in fewer ticks could not be told from an effect
        groups.append(_hats(np.arange(past) / past * 5 / 6, 6))
    if clock.period > 1:
        groups.append(day := _hats(phase, min(clock.period, 48)))
    if not np.isnan(weekday[0]):
        groups.append((weekday == np.arange(7)[:, None]) * 1.0)
        if clock.period > 1:
            coarse = _hats(phase, min(clock.period, 8))
            groups += [day * (weekday >= 5), np.vstack([coarse * (weekday == each) for each in (0, 4, 5, 6)])]
    return groups


def _input_features(inputs: Floats, lags: list[int], clock: _Clock, past: int) -> list[Floats]:
    """Groups of (features, ticks and then steps). Each group has a penalty of its own."""
    groups = [_delay(u, lag)[None] for u, lag in zip(inputs, lags, strict=True)]
    rich = inputs[:_RICH]
    for u, lag in zip(rich, lags, strict=False):
        means = {span: _smooth(u[None], span)[0] for span in (2, 4, 8, 16, 32, 64)}
        groups += [u[None]] * (lag > 0)
        groups.append(np.array([*(_delay(u, k) for k in (1, 2, 3, 4)), *means.values()]))
        if len(np.unique(u[:past].round(9))) == 2:  # a flag, whose rarer state may have a routine of its own
            if clock.period > 1:
                rare = (u - np.median(u[:past])) / np.ptp(u[:past])
                groups.append(_hats(clock.phase, min(clock.period, 24)) * rare)
            continue
        bent = _hinges(_delay(u, lag), past)
        groups += [bent, _smooth(bent, 4), _hinges(means[4], past), _hinges(means[16], past)]
        groups += [_hinges(u, past)] if lag else []
        if clock.period > 1:
            day = _hats(clock.phase, min(clock.period, 8))
            groups += [day * u, day * means[16]]
    if len(rich) > 1:
        groups.append(np.array([a * b for a, b in itertools.combinations(rich, 2)]))
    return groups


def _hats(phase: Floats, count: int) -> Floats:
    """A linear spline's basis around a circle."""
    place, hats, ticks = phase * count, np.zeros((count, len(phase))), np.arange(len(phase))
    hats[place.astype(int) % count, ticks] = 1 - place % 1
    hats[(place.astype(int) + 1) % count, ticks] = place % 1
    return hats


def _hinges(u: Floats, past: int) -> Floats:
    """A linear spline's bends at five quantiles, each facing away from the middle."""
    knots = np.sort(u[:past])[np.arange(1, 6) * past // 6, None]
    return np.maximum(np.vstack([knots[:2] - u, u - knots[2:]]), 0)


def _delay(u: Floats, lag: int) -> Floats:
    return u[np.maximum(np.arange(len(u)) - lag, 0)]


def _times(coefficients: Floats, design: Floats) -> Floats:
    """coefficients @ design, without BLAS."""
    product: Floats = np.einsum("i,it->t", coefficients, design)
    return product


class _Fit(NamedTuple):
    scale: _Scale
    coefficients: Floats  # of the inputs' features
    root: Floats  # rootᵀ · root is their covariance
    ratio: float  # the held-out error with the inputs over that without, at a cautious estimate


def _fit(design: Floats, labels: Ints, first: int, values: Floats, recency: Floats, logged: bool) -> _Fit:
    """`labels` give each feature's group. The inputs' features begin at `first`."""
    size, most = len(design), 10 * values.max()
    scales = [_Scale(0.0, 0.0, most) if logged else _Scale(1.0, 0.0)]
    if values.min() >= 0 and not logged:
        scales += [_Scale(power, values.mean() / 20, most) for power in (0.5, 0.0)]  # zero needs an offset
    targets = np.array([scale.forward(values) for scale in scales])
    columns = np.vstack([design, targets - targets.mean(axis=1, keepdims=True)])
    before, penalties = (0.7 * columns + 0.3 * _smooth(columns, 24))[:, :-1], np.ones(labels[-1] + 1)

    def whitened(memory: float) -> Floats:
        """Less what the ticks before would suggest. The moving average keeps slow effects in sight."""
        return columns[:, 1:] - memory * before

    # A first pass finds the scale with the greatest likelihood, the errors' memory, and the outliers.
    rows, weights = whitened(0.7), recency[1:]
    system = _systems(rows, size, weights).sum(axis=0)
    explained = (_factorise(system, penalties[labels])[:, -STRIP:] ** 2).sum(axis=0)
    squares = (rows[size:] ** 2 * weights).sum(axis=1)
    costs = [
        weights.sum() / 2 * math.log(max(squares[k] - explained[k], 1e-12 * squares[k]))
        + ((1 - scale.power) * (weights * np.log(values[1:] + scale.offset)).sum() if k else 0)
        for k, scale in enumerate(scales)
    ]
    best = int(np.argmin(costs))
    target = columns[size + best]
    coefficients, _, penalties = _regress(system, best, squares[best], weights.sum(), labels, penalties)
    errors = target - _times(coefficients, design)
    memory = np.clip((errors[1:] * errors[:-1]).sum() / ((errors**2).sum() + TINY), 0, 0.9)
    rows = whitened(memory)
    misses = np.abs(rows[size + best] - _times(coefficients, rows[:size])) + TINY
    weights = weights * np.minimum(1, 2.5 * misses.mean() / misses)  # Huber's

    blocks = _systems(rows, size, weights)
    system, square = blocks.sum(axis=0), (rows[size + best] ** 2 * weights).sum()
    coefficients, root, penalties = _regress(system, best, square, weights.sum(), labels, penalties)
    # The routine alone is the yardstick, with penalties of its own.
    alone = blocks[:, : padded(first), np.r_[: padded(first), -STRIP:0]]
    plain = _regress(alone.sum(axis=0), best, square, weights.sum(), labels[:first], np.ones(labels[first]))[
        2
    ]
    without = _held_out_losses(design, target, recency, alone, plain[labels[:first]], best)
    with_ = _held_out_losses(design, target, recency, blocks, penalties[labels], best)
    return _Fit(scales[best], coefficients[first:], root[first:, first:], _compare(with_, without))


def _compare(with_: Floats, without: Floats) -> float:
    """The ratio of two (spans, ticks) losses, raised by what chance could have taken from it."""
    totals = without.sum(axis=1, keepdims=True)
    if not totals.all():
        return 1.0
    with_, without = (with_ / totals).mean(axis=0), (without / totals).mean(axis=0)
    ratio = with_.sum()
    blocks = [block.sum() for block in np.array_split(with_ - ratio * without, _BLOCKS)]
    standard_error = np.std(blocks, ddof=1) * math.sqrt(_BLOCKS)
    # Errors that wander are like fewer ticks, and two wandering series often seem related.
    run = min((totals[-1, 0] / totals[0, 0]) ** 2, _SPANS[-1])
    # An effect that has lately made things a quarter worse has ended, whatever it did before.
    lately = with_[-_RECENT:].sum() / (without[-_RECENT:].sum() + TINY) - 0.25
    return float(max(ratio + standard_error / 2 + 2 * run / len(with_), lately))


def _held_out_losses(
    design: Floats, target: Floats, recency: Floats, blocks: Floats, penalties: Floats, column: int
) -> Floats:
    """(spans, ticks): the absolute error in the target's changes, with the other blocks' coefficients."""
    losses, whole = [], blocks.sum(axis=0)
    for held, block in zip(np.array_split(np.arange(1, len(target)), _BLOCKS), blocks, strict=True):
        own = _solve(np.ascontiguousarray(whole - block), penalties)[:, column]
        before = np.maximum(held - np.array(_SPANS)[:, None], 0)
        start, stop = before.min(), held[-1] + 1
        errors = target[start:stop] - _times(own, design[: len(own), start:stop])
        losses.append(np.abs(errors[held - start] - errors[before - start]) * recency[held])
    return np.hstack(losses)


def _regress(
    system: Floats, target: int, square: float, count: float, labels: Ints, penalties: Floats
) -> tuple[Floats, Floats, Floats]:
    """The coefficients, a root of their covariance, and each group's penalty, which is moved twice by

    penalty ← noise variance · the group's degrees of freedom / Σ its coefficients²
    """
    size, width = len(labels), len(system)
    system = np.ascontiguousarray(np.hstack([system[:, :width], np.eye(width), system[:, width:]]))
    for last in (False, False, True):
        factor = _factorise(system, penalties[labels])[:size]
        root, projected = factor[:, width : width + size], factor[:, 2 * width + target]
        coefficients = _times(projected, root)
        freedom = np.maximum(1 - penalties[labels] * np.einsum("ij,ij->j", root, root), 1e-9)
        noise = max(square - (projected**2).sum(), 1e-12 * square) / count
        if not last:
            sizes = np.bincount(labels, coefficients**2) + 1e-30 * noise
            penalties = np.clip(noise * np.bincount(labels, freedom) / sizes, 1e-6, 1e8)
    return coefficients, root * math.sqrt(noise), penalties


def _systems(rows: Floats, size: int, weights: Floats) -> Floats:
    """Each block's weighted [XᵀX | XᵀY], where X is the first `size` of `rows`."""
    width = padded(size)
    table, systems = np.zeros((len(weights), width + STRIP)), np.zeros((_BLOCKS, width, width + STRIP))
    table[:, :size], table[:, width : width + len(rows) - size] = rows[:size].T, rows[size:].T
    table *= np.sqrt(weights)[:, None]
    for system, block in zip(systems, np.array_split(table, _BLOCKS), strict=True):
        _accumulate(system, block, size)
    return systems


@entry
def _accumulate(system: Floats, rows: Floats, size: int) -> None:
    cholesky.accumulate(system, rows, size, 1.0)


@entry
def _factorise(system: Floats, penalties: Floats) -> Floats:
    penalised, factor = system.copy(), np.zeros((len(system), system.shape[1]))
    for i in range(len(system)):
        penalised[i, i] += penalties[i] if i < len(penalties) else 1.0
    cholesky.factorise(penalised, 0.0, factor)
    return factor


@entry
def _solve(system: Floats, penalties: Floats) -> Floats:
    solution = np.zeros((len(penalties), STRIP))
    cholesky.substitute(_factorise(system, penalties), solution)
    return solution


@entry
def _smooth(series: Floats, span: int) -> Floats:
    """The exponential moving average along each row."""
    means = series.copy()
    for row in means:
        mean = row[0]
        for t in range(len(row)):
            row[t] = mean = mean * (1 - 1 / span) + row[t] / span
    return means


def _distribution(effect: _Effect, marks: Floats, settings: Settings, limits: Record) -> Floats:
    """A channel's runs, but for the times. `marks` are each tick's time, and whether it was filled in."""
    nodes, floor, ceiling = tuple(map(_NORMAL.cdf, NODES.tolist())), limits["floor"], limits["ceiling"]
    plain = Settings(settings.horizon, quantiles=nodes, season=settings.season, timezone=settings.timezone)
    stream = Stream(plain, 1, 0)
    stream.learn(np.column_stack([effect.rest, marks]))
    points = stream.look_ahead(len(effect.ahead), 0).quantiles.T
    median = points[len(points) // 2]
    widening = np.sqrt(1 + effect.variance / (_times(MASSES, (points - median) ** 2) + TINY))
    points = effect.ahead + median + widening * (points - median)
    points = np.clip(effect.scale.invert(points), floor, ceiling)
    asked = np.array(
        [
            *map(
                _NORMAL.inv_cdf,
                (0.5, 0.5 - settings.level / 2, 0.5 + settings.level / 2, *settings.quantiles),
            )
        ]
    )
    below = np.clip(np.searchsorted(NODES, asked) - 1, 0, len(NODES) - 2)
    share = ((asked - NODES[below]) / np.diff(NODES)[below])[:, None]
    runs = np.clip(points[below] + share * (points[below + 1] - points[below]), floor, ceiling)
    mean = _times(MASSES, points)
    return np.vstack([runs, *[mean, np.sqrt(_times(MASSES, (points - mean) ** 2))] * settings.moments])


def _widths(runs: Floats) -> Floats:
    return runs[..., UPPER, :] - runs[..., LOWER, :]


def _prefer_free_run(stream: Stream, ticks: Floats, future: Floats, runs: Floats) -> None:
    """Put it in `runs` for each channel where it has lately beaten them clearly."""
    steps, channels = _TRIAL_STEPS, stream.channels
    if len(ticks) < 2 * _TRIALS * steps:
        return
    trial, misses = Stream(stream.settings, channels, stream.width - channels), []
    trial.learn(ticks[: -_TRIALS * steps])
    for block in np.split(ticks[-_TRIALS * steps :], _TRIALS):
        given = block[:, channels : stream.width], None
        misses.append([trial.runs_ahead(steps, each)[:, VALUE] - block[:, :channels].T for each in given])
        trial.learn(block)
    scored = np.abs(misses) <= LARGEST
    driven, blind = np.where(scored, np.abs(misses), 0).sum(axis=(0, 3)) / (scored.sum(axis=(0, 3)) + TINY)
    # The width of a normal distribution's interval, for each unit of its mean absolute error.
    width = math.sqrt(2 * math.pi) * _NORMAL.inv_cdf((1 + stream.settings.level) / 2)
    better = driven < _CLEARLY * np.minimum(blind, _widths(runs)[:, :steps].mean(axis=1) / width)
    if not better.any():
        return
    free, limits = stream.runs_ahead(len(future), future), stream.state.context.window.limits
    last = -3 if stream.settings.moments else -1  # the quantiles end here
    for c in np.flatnonzero(better):
        # Its intervals are those of one step ahead, which know nothing of errors that build up.
        widening = max(driven[c] * width / (_widths(free[c])[:steps].mean() + TINY), 1)
        quantiles = free[c, VALUE] + widening * (free[c, :last] - free[c, VALUE])
        runs[c] = free[c]
        runs[c, :last] = np.clip(quantiles, limits[c]["floor"], limits[c]["ceiling"])
        if stream.settings.moments:
            runs[c, -2] *= widening
