"""Forecasts for which the inputs' future is known. They are worked out from the window, at the call.

The method is regression with time-series errors. For each channel,

    boxcox(y[t]) = effect(inputs up to and including t) + rest[t]

The effect is estimated in `effects.py`, and a new stream forecasts the rest. The result is blended, quantile
by quantile, with the forecast that knows no inputs, as far as the effect is believed. Where an input takes a
value whose effect cannot be known, the distribution is widened.

A system whose own state matters is better followed by running the stream's model on with the given inputs.
That *free run* is used where a backtest shows so.
"""

import math
from statistics import NormalDist

import numpy as np

from ..numerics.arrays import Flags, Floats, Record
from ..numerics.vectors import TINY
from .effects import FEWEST, RARE, Effect, clock_of, dot, estimate
from .forecast import LOWER, UPPER, VALUE, Forecast, Layout
from .scoring.quantiles import MASSES, NODES
from .settings import LARGEST, Settings
from .stream import Stream, chances_of

_MOST = 4096  # ticks that are fitted, which bounds a call's cost
_WILD = 20  # a value that is this many central ranges beyond the others is a fault code
_UPSET = 0.25  # the chance that an input's novel value overturns the routine
_TRIALS, _TRIAL_STEPS = 6, 24  # of the free run's backtest
_CLEARLY = 0.7  # of the other forecasts' error, which the free run has to stay under
_DYNAMIC = ("rrc", "linear", "esn", "hammerstein")  # the candidates that read the inputs
_NORMAL = NormalDist()


def forecast_with_inputs(stream: Stream, future: Floats, channel_axis: int | slice) -> Forecast:
    """Row k of `future` is the inputs at step k + 1."""
    state, layout = stream.state, Layout.of(stream.settings, timed=True)
    ticks, runs = stream.window()[-_MOST:], stream.runs_ahead(len(future), None)
    blind = Forecast.of_runs(state.report, runs, layout, slice(None))
    if len(ticks) >= FEWEST and stream.settings.model != "naive":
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
        channels = [_usable(ticks[:, c], len(ticks), c < state.logged, events) for c in range(len(runs))]
        for c, (values, limits) in enumerate(zip(channels, window.limits, strict=True)):
            clock = clock_of(seconds, window.seasons.channels[c], stream.settings.timezone)
            if effect := estimate(values, inputs, clock, c < state.logged):
                marks = ticks[:, [stream.width, stream.width + 1 + c]]
                informed, weight = _distribution(effect, marks, stream.settings, limits), effect.weight
                if np.isnan(effect.rest[values == values][-1]):  # the newest values came without inputs
                    weight = weight * np.fmin(blind_widths[c, 0] / (_widths(informed)[0] + TINY), 1) ** 2
                runs[c, :-1] = (1 - weight) * runs[c, :-1] + weight * informed
        # Only a model that sees the next step better than the regression does can beat it further on.
        handicap = np.where(np.isin(blind.model, _DYNAMIC), 1, 3)
        if (handicap * blind_widths[:, 0] <= _widths(runs)[:, 0]).any():
            _prefer_free_run(stream, ticks, future, runs)
        for c, values in enumerate(channels):
            _admit_any(runs[c], values, _is_novel(inputs, len(ticks)), stream.settings)
    return Forecast.of_runs(state.report, runs, layout, channel_axis)


def _usable(values: Floats, past: int, logged: bool, excused: Flags | bool = False) -> Floats:
    """With NaN for what cannot be a measurement."""
    values = np.where((np.abs(values) <= LARGEST) & ((values > 0) | (not logged)), values, np.nan)
    if np.isnan(values[:past]).all():
        return values
    low, high = np.nanquantile(values[:past], [0.01, 0.99], method="nearest")
    wild = (low < high) & (np.abs(values - low) > _WILD * (high - low))
    return np.where(wild & np.logical_not(excused), np.nan, values)


def _is_novel(inputs: Floats, past: int) -> Flags:
    """The steps at which an input lies beyond all that the window holds, by more than that range.

    An event that the window begins in has been seen only in part, and does not count.
    """
    novel = np.zeros(inputs.shape[1] - past, bool)
    for u in inputs:
        seen = u[min(np.argmax(u[:past] != u[0]), int(RARE * past)) : past]
        low, high = np.fmin.reduce(seen), np.fmax.reduce(seen)
        novel |= (u[past:] < 2 * low - high) | (u[past:] > 2 * high - low)
    return novel


def _admit_any(runs: Floats, values: Floats, steps: Flags, settings: Settings) -> None:
    """Widen a channel's distribution at some steps, for the chance of any value of its window."""
    values, chances = values[values == values], chances_of(settings)
    if steps.any() and len(values):
        tails = np.minimum(np.minimum(chances, 1 - chances) / _UPSET, 1)
        own, other = (
            runs[: len(chances), steps],
            np.quantile(values, np.where(chances < 0.5, tails, 1 - tails)),
        )
        wider = (other[:, None] - own) * (chances[:, None] - 0.5) > 0
        runs[: len(chances), steps] = np.where(wider, other[:, None], own)
        if settings.moments:
            mean, std = runs[-3:-1, steps]
            square = (1 - _UPSET) * std**2 + _UPSET * (values.var() + (mean - values.mean()) ** 2)
            runs[-2, steps] = np.maximum(std, np.sqrt(square))


def _scores(settings: Settings) -> Floats:
    return np.array([*map(_NORMAL.inv_cdf, chances_of(settings))])


def _distribution(effect: Effect, marks: Floats, settings: Settings, limits: Record) -> Floats:
    """A channel's runs, but for the times. `marks` are each tick's time, and whether it was filled in."""
    nodes, floor, ceiling = tuple(map(_NORMAL.cdf, NODES.tolist())), limits["floor"], limits["ceiling"]
    plain = Settings(settings.horizon, quantiles=nodes, season=settings.season, timezone=settings.timezone)
    stream = Stream(plain, 1, 0)
    stream.learn(np.column_stack([effect.rest, marks]))
    points = stream.look_ahead(len(effect.ahead), 0).quantiles.T
    median = points[len(points) // 2]
    widening = np.sqrt(1 + effect.variance / (dot(MASSES, (points - median) ** 2) + TINY))
    points = effect.ahead + median + widening * (points - median)
    points = np.clip(effect.scale.invert(points), floor, ceiling)
    asked = _scores(settings)
    below = np.clip(np.searchsorted(NODES, asked) - 1, 0, len(NODES) - 2)
    share = ((asked - NODES[below]) / np.diff(NODES)[below])[:, None]
    runs = np.clip(points[below] + share * (points[below + 1] - points[below]), floor, ceiling)
    mean = dot(MASSES, points)
    return np.vstack([runs, *[mean, np.sqrt(dot(MASSES, (points - mean) ** 2))] * settings.moments])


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
    scores = _scores(stream.settings)[:, None]
    for c in np.flatnonzero(better):
        # Its intervals are those of one step ahead, so the errors that build up are added to them.
        lacking = max((driven[c] * width) ** 2 - _widths(free[c])[:steps].mean() ** 2, 0)
        variance = lacking / (scores[UPPER] - scores[LOWER]) ** 2
        distances = np.sqrt((free[c, : len(scores)] - free[c, VALUE]) ** 2 + variance * scores**2)
        runs[c] = free[c]
        quantiles = free[c, VALUE] + np.sign(scores) * distances
        runs[c, : len(scores)] = np.clip(quantiles, limits[c]["floor"], limits[c]["ceiling"])
        if stream.settings.moments:
            runs[c, -2] = np.sqrt(runs[c, -2] ** 2 + variance)
