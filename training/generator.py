"""Made-up series of the kinds that people forecast. The prior learns from these alone."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.signal import lfilter

Floats = NDArray[np.float64]
DAY = 86_400
SEED = 20_270_104


class Series(NamedTuple):
    values: Floats
    times: Floats | None  # seconds since 1970
    horizon: int
    events: tuple[int, ...] = ()  # ticks after which forecasts are worth a closer look


def spread(rng: Generator, low: float, high: float) -> float:
    """Log-uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def shocks(rng: Generator, n: int) -> Floats:
    """White noise of about unit size: normal, heavy-tailed or skewed, perhaps in rough and calm spells."""
    kind = rng.random()
    if kind < 0.4:
        noise = rng.normal(size=n)
    elif kind < 0.8:
        noise = 0.8 * rng.standard_t(rng.uniform(2.5, 8), n)
    else:
        shape = spread(rng, 0.5, 6)
        noise = (rng.gamma(shape, size=n) - shape) / np.sqrt(shape) * rng.choice([1, 1, 1, -1])
    return noise * np.exp(rng.uniform(0, 0.6) * drift(rng, n, spread(rng, 5, 300)) * (rng.random() < 0.5))


def drift(rng: Generator, n: int, memory: float, noise: Floats | None = None, smooth: float = 0) -> Floats:
    """An autoregression of unit size that forgets over `memory` ticks."""
    keep = np.exp(-1 / memory)
    noise = rng.normal(size=n) if noise is None else noise
    path = lfilter([np.sqrt(1 - keep**2)], [1, -keep], noise, zi=[keep * rng.normal()])[0]
    for _ in range(2 if smooth else 0):
        keep = np.exp(-1 / smooth)
        path = lfilter([1 - keep], [1, -keep], path, zi=[keep * path[0]])[0]
    return np.asarray(path)


def cycle(rng: Generator, phase: Floats, kind: int) -> Floats:
    """A shape between 0 and 1: smooth, with peaks, with opening hours, or with spikes."""
    if kind == 0:
        fade = rng.uniform(1, 3)
        shape = sum(
            rng.normal() / k**fade * np.cos(2 * np.pi * (k * phase + rng.random())) for k in range(2, 7)
        )
        shape = shape + np.cos(2 * np.pi * (phase + rng.random()))
    elif kind == 2:
        start, edge = rng.uniform(0.2, 0.4), spread(rng, 0.0005, 0.05)
        shape = np.tanh((phase - start) / edge) - np.tanh((phase - start - rng.uniform(0.25, 0.55)) / edge)
        shape = shape * (1 + rng.uniform(0, 0.4) * cycle(rng, phase, 0))
    else:
        shape = rng.uniform(0, 0.8) * cycle(rng, phase, 0)
        for _ in range(rng.integers(1, 5)):
            width = spread(rng, 0.025, 0.12) if kind == 1 else spread(rng, 0.005, 0.03)
            shape = shape + rng.uniform(0.3, 1) * np.exp(
                (np.cos(2 * np.pi * (phase - rng.random())) - 1) / (2 * np.pi * width) ** 2
            )
    return np.asarray((shape - shape.min()) / (np.ptp(shape) + 1e-12))


def holidays(rng: Generator, count: int) -> NDArray[np.bool_]:
    """Single days, long weekends, and a week now and then."""
    off = np.zeros(count, bool)
    for start in np.flatnonzero(rng.random(count) < rng.choice([0, 0.02, 0.03, 0.04])):
        off[start : start + rng.choice([1, 1, 1, 1, 2, 2, 4, 8])] = True
    return off


def clock(rng: Generator, n: int, step: int) -> Floats:
    return 1.6e9 // DAY * DAY + step * (rng.integers(0, 365 * DAY // step + 1) + np.arange(n, dtype=float))


def routine(rng: Generator) -> Series:
    """Load, traffic, weather and the like: days, weekends and holidays, under noise on many time scales."""
    step = int(rng.choice([3600, 1800, 900, 600, 300, 60], p=[0.46, 0.27, 0.1, 0.03, 0.085, 0.055]))
    per_day = DAY // step
    days = spread(rng, 3.5, 12) if rng.random() < 0.35 else spread(rng, 15, 160)
    horizon = int(rng.choice([12, 24, per_day, per_day, per_day, per_day, 2 * per_day, 168]))
    horizon = min(horizon, 288 if step >= 300 else 60)
    n = int(min(days * per_day, max(4000, (16 if step >= 300 else 9) * per_day))) + horizon
    times = clock(rng, n, step)
    day, phase = (times // DAY - times[0] // DAY).astype(int), times % DAY / DAY
    weekday, count = (times // DAY + 3) % 7, day[-1] + 1
    kind, events = rng.random(), []
    if kind < 0.1:
        values = solar(rng, day, phase, per_day)
    elif kind < 0.32:
        values = weather(rng, phase, per_day)
    else:
        # Fine steps show the edges of opening hours.
        form = int(rng.choice(4, p=[0.35, 0.35, 0.2, 0.1] if step > 300 else [0.25, 0.25, 0.4, 0.1]))
        shape = cycle(rng, phase, form)
        if rng.random() < 0.75:
            rest = np.isin(weekday, [5, 6] if rng.random() < 0.9 else [rng.integers(7)])
            rest |= holidays(rng, count)[day]
            blend = rng.uniform(0, 0.8)
            other = ((1 - blend) * shape + blend * cycle(rng, phase, int(rng.integers(2)))) * rng.uniform(
                0.05, 1.1
            )
            shape = np.where(rest, other, shape)
            for each in range(7 * (rng.random() < 0.5)):
                shape = shape + (weekday == each) * rng.normal(0, 0.1) * cycle(rng, phase, 1)
        if rng.random() < 0.3:  # the routine itself changes
            change = 1 / (1 + np.exp(-2 * drift(rng, n, per_day * spread(rng, 5, 60), smooth=per_day)))
            shape = shape + rng.uniform(0.1, 0.7) * change * cycle(rng, phase, 1)
        if per_day > horizon:  # few forecasts would otherwise reach over the steepest part of a day
            steepest = np.argsort(-np.abs(np.diff(shape[: n - horizon])))[: max(int(days), 4)]
            events = (rng.choice(steepest, 8) - rng.integers(horizon, size=8)).tolist()
        jobs = 0.0
        if per_day >= 96 and rng.random() < 0.3:  # a job that runs every hour or so
            job = np.arange(n) % (per_day // rng.choice([24, 24, 12, 8])) < rng.integers(1, 3)
            load = (
                1
                + 0.2 * drift(rng, n, per_day * spread(rng, 0.3, 5))
                + spread(rng, 0.005, 0.2) * shocks(rng, n)
            )
            jobs = spread(rng, 0.3, 30) * job * load
        values = demand(rng, np.maximum(shape, 0), day, per_day)
        values = values + values.std() * jobs
        if rng.random() < 0.08:  # with panels behind the meter
            panels = solar(rng, day, phase, per_day)
            values = values - spread(rng, 1, 6) * values.std() * panels / (panels.std() + 1e-9)
    return Series(values, times if rng.random() < 0.85 else None, horizon, tuple(events))


def demand(rng: Generator, shape: Floats, day: NDArray[np.int_], per_day: float) -> Floats:
    n, size = len(shape), spread(rng, 0.02, 0.5)
    parts = size * np.exp(rng.normal(-0.7, 0.8, 5))
    slow = parts[0] * drift(rng, n, per_day * spread(rng, 3, 90))
    weather = parts[1] * drift(
        rng, n, per_day * spread(rng, 0.3, 3), shocks(rng, n), per_day * spread(rng, 0.01, 0.15)
    )
    quick = parts[2] * drift(rng, n, per_day * spread(rng, 0.02, 0.3), shocks(rng, n))
    daily = parts[3] * drift(rng, day[-1] + 1, spread(rng, 0.3, 5), shocks(rng, day[-1] + 1))[day]
    white = 0.7 * parts[4] * shocks(rng, n) * rng.choice([1, 0.2])
    base = spread(rng, 0.02, 3)
    if rng.random() < 0.25:
        return np.asarray(
            base + shape * (1 + daily) + 0.5 * (slow + weather + quick + white) + rng.normal(0, 2)
        )
    level = (base + shape * np.exp(np.clip(daily, -3, 1.5))) * np.exp(
        np.clip(slow + weather + quick + white, -4, 2.5) / (1 + base / 2)
    )
    if rng.random() < 0.25:  # appliances
        starts = (rng.random(n) < spread(rng, 0.01, 0.3) * (0.2 + shape)) * rng.exponential(
            spread(rng, 0.2, 3), n
        )
        level = level + lfilter([1], [1, -rng.uniform(0, 0.7)], starts)
    if rng.random() < 0.25:
        return rng.poisson(level * spread(rng, 0.5, 1000)).astype(float)
    return np.asarray(level)


def solar(rng: Generator, day: NDArray[np.int_], phase: Floats, per_day: int) -> Floats:
    n = len(day)
    length = rng.uniform(-0.3, 0.3) + rng.uniform(0, 0.3) * np.sin(day / 58 + rng.uniform(0, 7))
    sun = np.maximum(length - np.cos(2 * np.pi * phase), 0) ** rng.uniform(1, 1.8)
    daily = drift(rng, day[-1] + 1, spread(rng, 0.2, 2.5))[day]
    passing = drift(rng, n, per_day * spread(rng, 0.01, 0.4)) * spread(rng, 0.1, 1.5)
    clear = 1 / (1 + np.exp(-rng.uniform(0, 2) - rng.uniform(0.7, 2.2) * (daily + passing)))
    values = sun * (0.08 + clear) * (1 + spread(rng, 0.005, 0.08) * rng.normal(size=n))
    return np.asarray(values)


def weather(rng: Generator, phase: Floats, per_day: int) -> Floats:
    n = len(phase)
    swing = spread(rng, 0.3, 8) * np.exp(
        rng.uniform(0.05, 0.5) * drift(rng, n, per_day * spread(rng, 0.5, 6), smooth=per_day / 8)
    )
    fronts = drift(rng, n, per_day * spread(rng, 0.5, 8), shocks(rng, n), per_day * spread(rng, 0.005, 0.15))
    seasons = rng.uniform(0, 4) * np.sin(np.arange(n) / per_day / 58 + rng.uniform(0, 7))
    noise = spread(rng, 0.02, 0.4) * drift(rng, n, spread(rng, 0.2, 6), shocks(rng, n))
    return np.asarray(swing * (cycle(rng, phase, 0) - 0.5) + fronts + seasons + noise + rng.normal(0, 8))


def days(rng: Generator) -> Series:
    """Daily totals, with weekdays, holidays, a year, and perhaps a day of the month."""
    horizon = int(rng.choice([3, 7, 12, 14, 14, 30, 60]))
    n = int(spread(rng, 25, 400) if rng.random() < 0.4 else spread(rng, 400, 1500)) + horizon
    times = clock(rng, n, DAY)
    weekday = (times // DAY + 3).astype(int) % 7
    week = 1 + rng.normal(0, spread(rng, 0.01, 0.2), 7) - rng.uniform(-0.3, 0.7) * (np.arange(7) > 4)
    week = np.maximum(week, 0.05) if rng.random() < 0.85 else np.ones(7)
    dates = times.astype("datetime64[s]").astype("datetime64[D]")
    months = dates.astype("datetime64[M]")
    date = months.astype(int) % 12 * 31 + (dates - months).astype(int)
    off = holidays(rng, 12 * 31)[date] | holidays(rng, n) & (rng.random() < 0.4)
    shape = np.where(off, week.min() * rng.uniform(0.7, 1.3, n), week[weekday])
    shape = shape * (
        1
        + rng.choice([0, 0, 0.1, 0.3, 1, -0.3, -0.6])
        * cycle(rng, times / DAY / 365.25 % 1, int(rng.integers(2)))
    )
    if rng.random() < 0.2:
        shape = shape + spread(rng, 0.2, 3) * (date % 31 == rng.choice([0, 0, 14, 24]))
    size = spread(rng, 0.005, 0.25)
    noise = sum(
        size * np.exp(rng.normal(-0.6, 0.7)) * drift(rng, n, m, shocks(rng, n))
        for m in (0.2, spread(rng, 1, 8), spread(rng, 15, 300))
    )
    values = shape * np.exp(np.clip(noise, -3, 2) + rng.normal(0, 0.0005) * np.arange(n))
    if rng.random() < 0.2:
        values = rng.poisson(values * spread(rng, 1, 300)).astype(float)
    return Series(values, times if rng.random() < 0.85 else None, horizon)


def economy(rng: Generator) -> Series:
    """Sales, output and populations by the week, month, quarter or year: short, and mostly growing."""
    period = int(rng.choice([12, 4, 1, 52], p=[0.52, 0.1, 0.32, 0.06]))
    horizon = int(rng.choice({12: [6, 12, 18, 18, 24], 4: [4, 8], 1: [3, 6, 6, 10], 52: [8, 13, 26]}[period]))
    n = int(rng.uniform(*{12: (30, 160), 4: (16, 80), 1: (14, 55), 52: (60, 400)}[period])) + horizon
    pace = spread(rng, 0.015, 0.12)
    growth = (
        pace
        * (rng.normal(0.6, 0.7) + rng.uniform(0.1, 1.3) * drift(rng, n, period * spread(rng, 0.7, 12)))
        / period
    )
    wander = pace * spread(rng, 0.15, 1.8) * shocks(rng, n) / np.sqrt(period)
    path = np.cumsum(growth + wander) + pace * spread(rng, 0.05, 1.5) * drift(
        rng, n, period * spread(rng, 0.2, 2)
    )
    noise = spread(rng, 0.004, 0.3) if period > 1 else pace * spread(rng, 0.02, 1.2)
    bend = rng.uniform(0, 1)  # from steady gains to steady percentages
    level = (
        np.maximum(1 + bend * (path - path.min()), 1e-3) ** (1 / bend) if path.max() > 0.3 else np.exp(path)
    )
    if period > 1 and rng.random() < 0.7:
        phase = np.arange(n) % period
        rough = rng.uniform(0, 1)
        season = rough * rng.standard_t(5, period)[phase] + (1 - rough) * 3 * (
            cycle(rng, phase / period, 0) - 0.5
        )
        season = (
            season
            + rng.uniform(0, 0.5)
            * np.column_stack([drift(rng, n // period + 1, 6) for _ in range(period)]).ravel()[:n]
        )
        level = level * np.exp(np.clip(season * min(noise * spread(rng, 0.4, 8), 0.4), -2, 2))
    values = level * np.exp(np.clip(noise * shocks(rng, n), -2, 1.5))
    months = np.datetime64("1990-01") + rng.integers(12) + np.arange(n) * (12 // period)
    times = clock(rng, n, 7 * DAY) if period == 52 else months.astype("datetime64[s]").astype(float)
    return Series(values, times if rng.random() < 0.85 else None, horizon)


def frame(rng: Generator) -> tuple[int, int]:
    """A length and a horizon, for series that have no calendar of their own."""
    horizon = int(rng.choice([1, 6, 12, 12, 12, 24, 24, 48, 100, 200, 336]))
    return int(spread(rng, 40, 2500 if horizon < 200 else 1200)) + horizon, horizon


def maybe_times(rng: Generator, n: int) -> Floats | None:
    return clock(rng, n, int(rng.choice([60, 300, 3600, DAY]))) if rng.random() < 0.5 else None


def wandering(rng: Generator) -> Series:
    """Prices, and readings that stray and slowly return."""
    n, horizon = frame(rng)
    times, steps, kind = maybe_times(rng, n), shocks(rng, n), rng.random()
    if times is not None and rng.random() < 0.3:
        steps = steps * (1 + spread(rng, 0.5, 4) * cycle(rng, times % DAY / DAY, int(rng.choice([1, 3]))))
    if kind < 0.65:
        values = np.cumsum(steps) + spread(rng, 0.05, 3) * rng.normal(size=n) * (rng.random() < 0.3)
    else:
        values = 5 * drift(rng, n, spread(rng, 0.3, 200), steps, spread(rng, 0.5, 20) * (kind > 0.85))
        values = values + spread(rng, 0.05, 5) * shocks(rng, n)
    if rng.random() < 0.2:
        values = np.round(values / spread(rng, 0.5, 6))
    if rng.random() < 0.25:
        return Series(
            np.exp(np.clip(values / values.std() * spread(rng, 0.05, 1), -8, 8)) if values.std() else values,
            times,
            horizon,
        )
    return Series(values + rng.choice([0, 100, 3000]), times, horizon)


def trending(rng: Generator) -> Series:
    """Disks, tanks, batteries and meters."""
    n, horizon = frame(rng)
    t, kind = np.arange(n), rng.random()
    rate = 1 + (rng.random() < 0.4) * spread(rng, 0.05, 1) * drift(rng, n, spread(rng, 30, 1000))
    if kind < 0.25:
        rate = rate * (0.2 + cycle(rng, t / rng.choice([7, 24, 48]) % 1, int(rng.integers(3))))
    events = []
    for _ in range(
        rng.choice([0, 0, 0, 1, 1, 2]) * (n - horizon > 60)
    ):  # it starts, stops or changes its pace
        at = int(rng.integers((n - horizon) // 3, n - horizon))
        part = slice(at, None) if rng.random() < 0.6 else slice(at)
        rate = rate * np.ones(n)
        rate[part] *= rng.choice([0, 0, 0, spread(rng, 0.2, 5), -spread(rng, 0.3, 3)])
        events += [at + int(spread(rng, 8, 200)) for _ in range(5)]
    path = np.cumsum(rate + (rng.random() < 0.5) * spread(rng, 0.1, 4) * shocks(rng, n))
    if kind > 0.85:
        path = path % spread(rng, 20, max(n / 3, 30))
    elif kind > 0.75:
        path = path + rng.uniform(-0.4, 1) * path**2 / n
    path = path + (rng.random() < 0.6) * spread(rng, 0.05, 30) * shocks(rng, n)
    if rng.random() < 0.25:
        path = np.round(path / spread(rng, 0.5, 6))
    if rng.random() < 0.45:
        path = np.maximum(path.max() * rng.uniform(0.8, 2) - path, 0)
    return Series(path + rng.choice([0, 0, 500]), maybe_times(rng, n), horizon, tuple(events))


def flow(rng: Generator, n: int) -> Floats:
    """A variable of Rössler's system, with no noise: its errors are smooth, and vary along the orbit."""
    step, c, path = spread(rng, 0.04, 0.4) / 8, rng.uniform(4, 9), np.empty((n + 100, 3))
    x, y, z = rng.normal(size=3) * [3, 3, 0]
    for t in range(len(path)):
        for _ in range(8):
            x -= step * (y + z)
            y, z = y + step * (x + 0.2 * y), z * math.exp(step * (x - c)) + step * 0.2
        path[t] = x, y, z
    return path[100:, rng.integers(3)]


def oscillating(rng: Generator) -> Series:
    """Machines, thermostats, pulses and chaos, whose periods are not the clock's."""
    n, horizon = frame(rng)
    period, kind = spread(rng, 4, 120), rng.random()
    period = round(period) if rng.random() < 0.4 else period
    phase = (
        np.cumsum(1 + (rng.random() < 0.4) * spread(rng, 0.005, 0.15) * drift(rng, n, 2 * period)) / period
    )
    if kind < 0.4:
        values = cycle(rng, phase % 1, int(rng.integers(4)))
        values = values * (
            1 + (rng.random() < 0.5) * spread(rng, 0.03, 0.4) * drift(rng, n, period * spread(rng, 0.5, 8))
        )
    elif kind < 0.5:
        return Series(flow(rng, n), maybe_times(rng, n), horizon)
    elif kind < 0.65:
        values = np.sin(2 * np.pi * phase) + rng.random() * np.sin(np.arange(n) / spread(rng, 1, 60))
    elif kind < 0.85:
        radius = np.exp(-1 / (period * spread(rng, 0.2, 6)))
        values = lfilter([1], [1, -2 * radius * np.cos(2 * np.pi / period), radius**2], shocks(rng, n))
    elif kind < 0.9:
        values = (phase % 1 < rng.uniform(0.2, 0.8)).astype(float)
    else:
        values, rate = np.full(n, rng.uniform(0.1, 0.9)), rng.uniform(3.6, 4)
        for t in range(1, n):
            values[t] = rate * values[t - 1] * (1 - values[t - 1])
    size = values.std() + 1e-9
    values = values + size * spread(rng, 0.003, 1) * shocks(rng, n) * (rng.random() < 0.9)
    values = values + size * spread(rng, 0.05, 2) * drift(rng, n, spread(rng, 10, 500)) * (rng.random() < 0.4)
    values = values + size * rng.normal(0, 0.05) * np.arange(n) / period * rng.choice([0, 0, 0, 1, 8])
    if rng.random() < 0.15:
        values = np.clip(values, *np.quantile(values, [rng.uniform(0, 0.3), rng.uniform(0.7, 1)]))
        return Series(100 * (values - values.min()) / (np.ptp(values) + 1e-12), maybe_times(rng, n), horizon)
    return Series(values + size * rng.normal(0, 10), maybe_times(rng, n), horizon)


def intermittent(rng: Generator) -> Series:
    """Spare parts, rain and faults."""
    n, horizon = frame(rng)
    mood = np.exp(rng.choice([0, 0, 0.3, 0.8]) * drift(rng, n, spread(rng, 3, 300)))
    kind, chance = rng.uniform(0, 0.7), spread(rng, 0.03, 0.7)
    if kind < 0.4:
        sizes = (
            rng.integers(1, rng.integers(2, 9), n) if kind < 0.2 else rng.geometric(rng.uniform(0.2, 0.8), n)
        )
        values = (rng.random(n) < chance * mood) * sizes * 1.0
    elif kind < 0.55:
        values = rng.poisson(spread(rng, 0.1, 10) * mood).astype(float)
    else:
        values = np.maximum(drift(rng, n, spread(rng, 1, 12)) - rng.uniform(0, 1.5), 0) ** 1.5 * mood
    return Series(values, maybe_times(rng, n), horizon)


def activity(rng: Generator) -> Series:
    """Trading volume, variance and requests: bursts that fade over every time scale, and a weak routine."""
    step, horizon = int(rng.choice([300, 900, 1800, 3600])), int(rng.choice([1, 1, 6, 12, 12, 24, 48]))
    n = int(spread(rng, 150, 3000)) + horizon
    times = clock(rng, n, step)
    noise = sum(
        rng.uniform(0.15, 0.7) * drift(rng, n, memory, shocks(rng, n))
        for memory in (0.3, spread(rng, 1, 6), spread(rng, 6, 40), spread(rng, 40, 600))
    )
    day = spread(rng, 0.1, 1.5) * cycle(rng, times % DAY / DAY, int(rng.integers(2)))
    week = rng.choice([0, 0.3, 0.6]) * ((times // DAY + 3) % 7 > 4)
    values = np.exp(np.clip(spread(rng, 0.4, 1.4) * noise, -5, 5) + day - week)
    return Series(values, times if rng.random() < 0.75 else None, horizon)


def disturb(rng: Generator, series: Series) -> Series:
    """Perhaps add what happens to sensors: a spike, a new level, a lull, an outage, more noise, a failure."""
    values, n, events = series.values.copy(), len(series.values), [*series.events]
    size, positive = np.std(values[: max(n // 3, 8)]) + 1e-9, values.min() >= 0
    for _ in range(rng.poisson(0.7 if n > 80 else 0.15)):
        at, kind = (
            int(rng.integers(n // 4, n - series.horizon + 1) if n // 4 <= n - series.horizon else 0),
            rng.random(),
        )
        after = np.arange(n - at)
        if kind < 0.15:
            values[at : at + rng.integers(1, 4)] += size * rng.normal(0, 6)
        elif kind < 0.35:
            values[at:] += size * rng.normal(0, 1.5) * (after < rng.choice([n, n, spread(rng, 3, 100)]))
        elif kind < 0.55:  # a storm, a strike or a feast, which passes
            length = spread(rng, 2, 60)
            depth = rng.uniform(0.2, 1) * np.exp(-((after / length - 1) ** 4) * 4)
            values[at:] += depth * (np.nanquantile(values, rng.choice([0, 0, 1])) - values[at:])
            events += [at + int(length * rng.uniform(0.5, 2.5)) for _ in range(2)]
        elif kind < 0.62:
            values[at : at + int(spread(rng, 1, 30))] = np.nan
        elif kind < 0.7:
            values[at:] += (
                size * spread(rng, 0.1, 1) * rng.normal(size=n - at) * (after < spread(rng, 20, 1000))
            )
        elif n > 150:  # it stops doing what it did, and makes for another level
            slowness = spread(rng, 10, 500)
            target = size * rng.choice([-1, 1]) * slowness * spread(rng, 0.03, 1)
            usual = (values[at:] - values[at]) * (1 if rng.random() < 0.4 else 0)
            noise = (
                np.median(np.abs(np.diff(series.values[: at + 3], 2)))
                * spread(rng, 0.05, 0.5)
                * rng.normal(size=n - at)
            )
            values[at:] = values[at] + usual + noise + target * (1 - np.exp(-after / slowness))
            events += [at + int(spread(rng, 2, 40)) for _ in range(3)]
    return series._replace(values=np.maximum(values, 0) if positive else values, events=tuple(events))


KINDS: dict[Callable[[Generator], Series], float] = {
    routine: 0.33,
    days: 0.12,
    economy: 0.16,
    wandering: 0.13,
    trending: 0.09,
    oscillating: 0.09,
    intermittent: 0.04,
    activity: 0.04,
}


def make(seed: int) -> Series:
    rng = np.random.default_rng([SEED, seed])
    kind = list(KINDS)[rng.choice(len(KINDS), p=list(KINDS.values()))]
    return disturb(rng, kind(rng))
