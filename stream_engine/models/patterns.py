"""Tests a channel's past for cycles, a trend, and the pull of other columns.

The candidates try any pattern that might help, and the mix forgives those that do not. What is told to a
person must be true, so here each pattern has to be both beyond chance and large enough to matter.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc, stdtr

from ..numerics.arrays import Floats, Ints
from .window.calendar import DAY, WEEK, YEAR

MONTH = YEAR / 12
_CHANCE = 1e-4  # of each test, that it finds what is not there
_SEARCHED_CHANCE = 1e-6  # of a period that was the best of hundreds, or a slope that began at some point
_TREND_CHANCE = 5e-4  # of the one test of the whole past's slope
_LEAST_SHARE = 0.03  # of the variance, that a cycle or another column must explain
_NEIGHBOURS = 8  # frequencies on either side, against which a harmonic is judged
_BLOCKS = 16
_OWN_LAGS = 4


class Past(NamedTuple):
    """Values that are known, oldest first."""

    times: Floats  # seconds on the local clock if `dated`, and else ticks
    values: Floats
    step: float
    dated: bool

    @property
    def span(self) -> float:
        return float(self.times[-1] - self.times[0] + self.step)

    def since(self, span: float) -> "Past":
        kept = self.times > self.times[-1] - span
        return self._replace(times=self.times[kept], values=self.values[kept])

    def place(self, period: float) -> tuple[Ints, Ints, int]:
        """Each value's cycle from 0, its place in that, and how many places there are."""
        if self.dated and period == MONTH:
            days = (self.times // DAY).astype("M8[D]")
            months = days.astype("M8[M]")
            places = np.where((days + 1).astype("M8[M]") > months, 30, (days - months).astype(int))
            return (months - months.min()).astype(int), places, 31
        count = max(round(period / self.step), 1)
        cells = np.floor((self.times + self.step / 4) * (count / period)).astype(int)
        return cells // count - cells.min() // count, cells % count, count

    def without(self, period: float) -> "Past":
        """Less the mean of each place in the cycle, about a line. Too short a past stays as it is."""
        if self.span < 1.95 * period:
            return self
        _, places, _ = self.place(period)
        counts = np.maximum(np.bincount(places), 1)
        times, values = (x - (np.bincount(places, x) / counts)[places] for x in (self.times, self.values))
        slope = times @ values / (times @ times or 1.0)
        return self._replace(
            values=self.values.mean() + values + slope * (self.times - times - self.times.mean())
        )


def tame(values: Floats) -> Floats:
    """With a rare fault or spike drawn in, so that it hides no pattern."""
    low, high = np.quantile(values, [0.02, 0.98])
    return np.clip(values, low - (high - low) / 2, high + (high - low) / 2) if low < high else values


def repeats(past: Past, period: float, variance: float, searched: bool) -> bool:
    """Shorter cycles must have been taken out. `variance` is what there was with them."""
    if past.span < 1.95 * period or period < 1.9 * past.step:
        return False
    slope, _ = fit_line(past.times, past.values)
    # A ripple that the trend outruns is only rounding.
    least = max(
        (slope * period / 4) ** 2, _LEAST_SHARE / 6 * variance, 1e-28 * np.abs(past.values).max() ** 2
    )
    rare = _SEARCHED_CHANCE if searched else _CHANCE
    tests = (_test_cycle(*view) for view in _views(past, period))
    return any(chance < rare and size > max(least, _LEAST_SHARE * whole) for chance, size, whole in tests)


def _tabulate(past: Past, period: float) -> tuple[Floats, int]:
    """Evenly spaced values, less the places that never have any, and how many make a cycle."""
    cycles, places, count = past.place(period)
    used = np.bincount(places, minlength=count) > 0
    count = int(used.sum())
    cells = cycles * count + (np.cumsum(used) - 1)[places]
    sums, counts = np.bincount(cells, past.values), np.bincount(cells)
    known = np.flatnonzero(counts)
    return np.interp(np.arange(known[0], len(sums)), known, sums[known] / counts[known]), count


def _views(past: Past, period: float) -> Iterator[tuple[Floats, int]]:
    """Series in which the cycle would show, and its length in each.

    A cloudy day is dim at every hour, so its hours are not separate proofs of a weekly routine. A week is
    therefore judged by each day's main shapes. A year is judged by half months.
    """
    if past.dated and period == YEAR:
        past = past._replace(step=max(past.step, MONTH / 2))
    series, count = _tabulate(past, period)
    days = 7 if count % 7 == 0 else 5 if past.dated and count % 5 == 0 else 0
    if days and count >= 4 * days and (period == WEEK or not past.dated):
        length = count // days
        table = series[len(series) % length :].reshape(-1, length)
        shapes, sizes, _ = np.linalg.svd(table - table.mean(axis=0), full_matrices=False)
        yield from ((shapes[:, k] * sizes[k] / math.sqrt(length), days) for k in range(min(3, len(sizes))))
    else:
        yield series, count


def _test_cycle(series: Floats, count: int) -> tuple[float, float, float]:
    """The chance of so strong a cycle in a series with none; its variance; and that of all as quick.

    Over whole cycles, a season has power only at its harmonics, while the power of noise or of a random walk
    varies smoothly. So each harmonic gets an F test against its neighbours, and Fisher's method joins those.
    """
    cycles = len(series) // count
    if cycles < 2 or count < 2 or cycles * count < 14:
        return 1.0, 0.0, 0.0
    series = series[-cycles * count :]
    table = series.reshape(cycles, count)
    slope, _ = fit_line(np.arange(0, table.size, count, dtype=np.float64), table.mean(axis=1))
    table = table - slope * np.arange(table.size).reshape(table.shape)
    rest = (table - table.mean(axis=0)).ravel()
    power = np.abs(np.fft.rfft(table.ravel())[1:]) ** 2 * (2 / table.size**2)
    bins = np.arange(1, len(power) + 1)
    # Flatten the spectrum as a first-order autoregression would, so that neighbours are alike.
    memory = min(rest[1:] @ rest[:-1] / (rest @ rest or 1.0) + 4 / len(rest), 1.0)
    flat = 1 + memory**2 - 2 * memory * np.cos(2 * np.pi * bins / table.size)
    harmonic = bins % cycles == 0
    sums = np.append(0, np.cumsum((power * flat)[~harmonic]))
    before = np.cumsum(~harmonic)[harmonic]
    first, last = np.maximum(before - _NEIGHBOURS, 0), np.minimum(before + _NEIGHBOURS, len(sums) - 1)
    noise = (sums[last] - sums[first]) / (last - first) / flat[harmonic] + 1e-12 * power.sum() + 1e-300
    # The highest frequency has no sine, and so half the degrees of freedom.
    freedom = np.where(2 * bins[harmonic] == table.size, 1, 2)
    chances = fdtrc(freedom, 2 * (last - first), power[harmonic] / noise)
    proof = np.cumsum(-2 * np.log(np.maximum(chances, 1e-300)))
    # Close harmonics share their neighbours, whose own luck then counts against all of them at once.
    joined = 2 * np.arange(1, len(proof) + 1)
    chance = np.maximum(
        chdtrc(joined, proof), fdtrc(joined, 2 * last, np.cumsum(power[harmonic] / noise) * 2 / joined)
    )
    return float(chance.min()), float((power[harmonic] - noise).sum()), float(power[cycles // 2 :].sum())


def fit_line(times: Floats, values: Floats) -> tuple[float, Floats]:
    times, values = times - times.mean(), values - values.mean()
    slope = float(times @ values / (times @ times or 1.0))
    return slope, values - slope * times


def find_trend(past: Past) -> tuple[float, bool]:
    """The slope, or 0; and whether it has held only lately. Cycles must have been taken out."""
    slope, error, chance = _test_trend(past)
    recent, recent_error, recent_chance = _test_trend(past.since(past.span / 4))
    changed = abs(recent - slope) > max(abs(slope) / 2, 3 * math.hypot(error, recent_error))
    if chance < _TREND_CHANCE and not changed:
        return slope, False
    return (recent, True) if recent_chance < _SEARCHED_CHANCE else (0.0, False)


def _test_trend(past: Past) -> tuple[float, float, float]:
    """A slope, its standard error, and the chance of it with no trend.

    Slopes from block to block are independent even in a random walk, and a jump spoils only one or two.
    Least squares is keener, but is believed only if what it leaves is plain noise.
    """
    count = min(len(past.values), _BLOCKS)
    if count < 8 or past.values.min() == past.values.max():
        return 0.0, math.inf, 1.0
    length = len(past.values) // count
    count = len(past.values) // length
    times, values = (
        np.median(x[-count * length :].reshape(count, -1), axis=1) for x in (past.times, past.values)
    )
    slopes = np.diff(values) / np.maximum(np.diff(times), past.step)
    apart = np.abs(slopes - np.median(slopes))
    slopes = slopes[apart <= 8 * np.quantile(apart, 0.7)]
    slope, error, freedom = slopes.mean(), slopes.std(ddof=1) / math.sqrt(len(slopes)), len(slopes) - 1

    fitted, residuals = fit_line(past.times, past.values)
    noise = np.diff(residuals).var() / 2
    blocks = residuals[-count * length :].reshape(count, -1).mean(axis=1)
    if len(residuals) >= 24 and residuals.var() < 1.5 * noise and length * blocks.var() < 3 * noise:
        slope, freedom = fitted, count - 2
        error = (
            math.sqrt(max(length * blocks.var(ddof=2), residuals.var()) / len(residuals)) / past.times.std()
        )
    if not abs(slope) * past.span > max(0.5 * math.sqrt(noise), 1e-13 * np.abs(values).max()):
        return 0.0, float(error), 1.0
    return float(slope), float(error), 2 * float(stdtr(freedom, -abs(slope) / error)) if error else 0.0


def is_noise(values: Floats) -> bool:
    """Whether a value says next to nothing of the one after it."""
    values = values - values.mean()
    return bool(
        abs(values[1:] @ values[:-1]) <= min(0.1 + 3 / math.sqrt(len(values)), 0.4) * (values @ values)
    )


def find_drivers(values: Floats, others: Mapping[int, tuple[Floats, Sequence[int]]]) -> list[int]:
    """The columns that, at their lags, say what a channel's own past does not (Granger's test).

    They are chosen one at a time, so one that only echoes another is left out. A square lets a column act at
    both its extremes, as temperature does on demand.
    """
    start = max([_OWN_LAGS, *(max(lags) for _, lags in others.values())])
    rows = len(values) - start
    if rows < 32 or not others:
        return []

    def lagged(series: Floats, lags: Sequence[int]) -> Floats:
        return np.column_stack([series[start - lag : len(series) - lag] for lag in lags])

    def basis(columns: Floats) -> Floats:
        sizes, vectors = np.linalg.eigh(columns.T @ columns)
        kept = sizes > 1e-10 * rows
        return columns @ (vectors[:, kept] / np.sqrt(sizes[kept]))  # type: ignore[no-any-return]

    values, blocks = _standardise(values), {}
    for column, (series, lags) in others.items():
        series = _standardise(series)
        blocks[column] = np.hstack([lagged(series, lags), lagged(series**2, lags[:2])])
    known = basis(np.column_stack([np.ones(rows), lagged(values, range(1, _OWN_LAGS + 1))]))
    errors, spent = values[start:], known.shape[1]
    found: list[int] = []
    while blocks:
        errors = errors - known @ (known.T @ errors)
        blocks = {column: block - known @ (known.T @ block) for column, block in blocks.items()}
        bases = {column: basis(block) for column, block in blocks.items()}
        gains = {column: float(np.sum((errors @ each) ** 2)) for column, each in bases.items()}
        best = max(gains, key=gains.__getitem__)
        known, whole = bases[best], float(errors @ errors)
        count, left = known.shape[1], max(whole - gains[best], 1e-12 * rows)
        spent += count
        if not count or gains[best] < _LEAST_SHARE * whole or spent >= rows:
            break
        if fdtrc(count, rows - spent, gains[best] / count / left * (rows - spent)) > _CHANCE:
            break
        found.append(best)
        del blocks[best]
    return found


def _standardise(values: Floats) -> Floats:
    scores: Floats = np.clip((values - values.mean()) / (values.std() or 1.0), -6, 6)
    return scores
