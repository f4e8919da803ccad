"""Tests a channel's past for cycles, a trend, and the pull of other columns.

The candidates try any pattern that might help, and the mix forgives those that do not. What is told to a
person must be true, so here each pattern has to be both beyond chance and large enough to matter.
"""

import math
from collections.abc import Iterator, Sequence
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
_HARMONICS = 4  # a cycle that fits this many times into another, or fewer, is only a part of its shape
_PROMINENT = 2  # times the power of the harmonics beside them; a routine of four days in seven has over 3
_BLOCKS, _FEWEST = 16, 8  # in which slopes are measured
_UNUSUAL = 5  # times the usual difference between the slopes of short stretches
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

    def last(self, count: int) -> "Past":
        return self._replace(times=self.times[-count:], values=self.values[-count:])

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
        """Less the mean of each place in the cycle, about a line. The cycle may grow or shrink steadily.

        Too short a past stays as it is.
        """
        if self.span < 1.95 * period:
            return self
        _, places, _ = self.place(period)
        counts = np.maximum(np.bincount(places), 1)
        times, values = (x - (np.bincount(places, x) / counts)[places] for x in (self.times, self.values))
        slope = times @ values / (times @ times or 1.0)
        line = slope * (self.times - self.times.mean())
        rest, shape = values - slope * times, self.values - self.values.mean() - line
        growth = (shape - rest) * times
        growth *= growth @ rest / (growth @ growth or 1.0)
        rest = rest - growth if 2 * growth @ growth > rest @ rest else rest
        return self._replace(values=self.values.mean() + line + rest)

    def unexplained(self, period: float) -> float:
        return float(fit_line(self.times, self.without(period).values)[1].var())


def tame(values: Floats) -> Floats:
    """With a rare fault or spike drawn in, so that it hides no pattern. The present level is neither."""
    present = np.median(values[-_FEWEST:])
    low, high = min(np.quantile(values, 0.02), present), max(np.quantile(values, 0.98), present)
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


def is_part(past: Past, short: float, long: float) -> bool:
    """Whether a cycle is only a part of the shape of a longer one, as a spike has every harmonic.

    A cycle of its own stands out among the longer one's harmonics.
    """
    times = round(long / short)
    if times < 2 or abs(long / short - times) > 0.01:
        return False
    if times <= _HARMONICS:
        return True
    series, count = _tabulate(past._replace(values=fit_line(past.times, past.values)[1]), long)
    each = _tabulate(past, short)[1]  # closed hours make either shorter
    if len(series) < count or each < 2 or count % each:
        return False
    power = np.abs(np.fft.fft(series[len(series) % count :].reshape(-1, count).mean(axis=0))) ** 2
    own = np.arange(count // each, count, count // each)
    return bool(power[own].sum() < _PROMINENT * power[own - 1].sum())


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
    if cycles < 2 or count < 2 or cycles * count < 12:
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


class Trend(NamedTuple):
    slope: float = 0.0
    lately: bool = False  # it has held only lately
    stopped: bool = False  # it held until lately, and the channel is now level


def find_trend(past: Past, shortest: float) -> Trend:
    """The present one. Cycles must have been taken out, and a change must have lasted for `shortest`."""
    slope, error, chance = _test_trend(past)
    steady = chance < _TREND_CHANCE
    for parts in (64, 32, 16, 8):  # a sharp turn, unlike any stretch of that length before it
        length = len(past.values) // parts
        if length >= _FEWEST and past.span / parts >= shortest:
            slopes, stretch = _slopes(past, length), past.last(length)
            usual, (latest, _, luck) = np.median(slopes[:-1]), _test_trend(stretch)
            scatter = np.quantile(np.abs(slopes[:-1] - usual), 0.8)
            # Least squares is misled by a jump, and the blocks' slope by noise, so both must show it.
            if min(abs(slopes[-1] - usual), abs(latest - usual)) > max(_UNUSUAL * scatter, abs(slope) / 2):
                if luck < _SEARCHED_CHANCE:
                    return Trend(latest, lately=True)
                if steady and abs(slopes[-1]) + scatter < abs(slope) / 3:
                    return Trend(slope, stopped=True)
    quarter = past.since(past.span / 4)
    recent, recent_error, recent_chance = _test_trend(quarter)
    changed = abs(recent - slope) > max(abs(slope) / 2, 3 * math.hypot(error, recent_error))
    if quarter.span >= shortest:
        if (changed or not steady) and recent_chance < _SEARCHED_CHANCE:
            return Trend(recent, lately=True)
        if steady and changed and abs(recent) + 2 * recent_error < abs(slope) / 3:
            return Trend(slope, stopped=True)
        latest = fit_line(quarter.times, quarter.values)[0]
        if steady and latest * slope > 0 and abs(latest - slope) > abs(slope) / 3 and _bends(past):
            return Trend(latest, lately=True)
    return Trend(slope) if steady and not changed else Trend()


def _slopes(past: Past, length: int) -> Floats:
    """Those of stretches of that many values, the last of which ends with the past."""
    times, values = (x[len(x) % length :].reshape(-1, length) for x in (past.times, past.values))
    return np.array([fit_line(*each)[0] for each in zip(times, values, strict=True)])


def _block_slopes(past: Past, length: int) -> Floats:
    """From the median of each block to that of the next."""
    times, values = (
        np.median(x[len(x) % length :].reshape(-1, length), axis=1) for x in (past.times, past.values)
    )
    return np.asarray(np.diff(values) / np.maximum(np.diff(times), past.step))


def _bends(past: Past) -> bool:
    """Whether the slope has itself a trend, as that of a decay has."""
    slopes = _block_slopes(past, max(len(past.values) // _FEWEST, 1))
    places = np.arange(len(slopes), dtype=np.float64)
    bend, rest = fit_line(places, slopes)
    error = math.sqrt(rest @ rest / (len(slopes) - 2) / len(slopes)) / places.std()
    return bool(abs(bend) > 3.5 * error)


def _test_trend(past: Past) -> tuple[float, float, float]:
    """A slope, its standard error, and the chance of it with no trend.

    Slopes from block to block are independent even in a random walk, and a jump spoils only one or two.
    Least squares is keener, but is believed only if what it leaves is plain noise.
    """
    count = min(len(past.values), _BLOCKS)
    if count < _FEWEST or past.values.min() == past.values.max():
        return 0.0, math.inf, 1.0
    length = len(past.values) // count
    count = len(past.values) // length
    slopes = _block_slopes(past, length)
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
    if not abs(slope) * past.span > max(0.5 * math.sqrt(noise), 1e-13 * np.abs(past.values).max()):
        return 0.0, float(error), 1.0
    return float(slope), float(error), 2 * float(stdtr(freedom, -abs(slope) / error)) if error else 0.0


def is_noise(values: Floats) -> bool:
    """Whether a value says next to nothing of the one after it."""
    values = values - values.mean()
    return bool(
        abs(values[1:] @ values[:-1]) <= min(0.1 + 3 / math.sqrt(len(values)), 0.4) * (values @ values)
    )


class Driver(NamedTuple):
    """A column that may act on a channel."""

    column: int
    values: Floats
    lags: Sequence[int]
    lead: int = 0  # if those lags are the best of many, the ticks by which it seemed to lead
    given: bool = True  # it is an input, and not one of many channels


def find_drivers(values: Floats, others: Sequence[Driver]) -> list[Driver]:
    """Those that, at their lags, say what a channel's own past does not (Granger's test).

    They are chosen one at a time, so one that only echoes another is left out. A square lets a column act at
    both its extremes, as temperature does on demand.
    """
    start = max([_OWN_LAGS, *(max(each.lags) for each in others)])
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
    for k, other in enumerate(others):
        series = _standardise(other.values)
        blocks[k] = np.hstack([lagged(series, other.lags), lagged(series**2, other.lags[:2])])
    known = basis(np.column_stack([np.ones(rows), lagged(values, range(1, _OWN_LAGS + 1))]))
    errors, spent = values[start:], known.shape[1]
    found: list[Driver] = []
    while blocks:
        errors = errors - known @ (known.T @ errors)
        blocks = {k: block - known @ (known.T @ block) for k, block in blocks.items()}
        bases = {k: basis(block) for k, block in blocks.items()}
        proven = [k for k, each in bases.items() if _explains(each, errors, spent, others[k])]
        if not proven:
            break
        best = max(proven, key=lambda k: float(np.sum((errors @ bases[k]) ** 2)))
        known = bases[best]
        spent += known.shape[1]
        found.append(others[best])
        blocks = {k: block for k, block in blocks.items() if others[k].column != others[best].column}
    return found


def _explains(basis: Floats, errors: Floats, spent: int, driver: Driver) -> bool:
    """`basis` is orthonormal, and the errors have lost `spent` degrees of freedom."""
    (rows, count), gain, whole = basis.shape, float(np.sum((errors @ basis) ** 2)), float(errors @ errors)
    freedom = rows - spent - count
    if not count or gain < _LEAST_SHARE * whole or freedom <= 0:
        return False
    chance = fdtrc(count, freedom, gain / count / max(whole - gain, 1e-12 * rows) * freedom)
    if not driver.given:  # among many pairs, some have a few wild days in common: White's score test
        terms = basis * errors[:, None]
        chance = max(
            chance, chdtrc(count, terms.sum(axis=0) @ np.linalg.lstsq(terms, np.ones(rows), rcond=None)[0])
        )
    return bool(chance < (_SEARCHED_CHANCE if driver.lead else _CHANCE))


def _standardise(values: Floats) -> Floats:
    scores: Floats = np.clip((values - values.mean()) / (values.std() or 1.0), -6, 6)
    return scores
