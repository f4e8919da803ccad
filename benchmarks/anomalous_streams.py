"""Made-up streams of the kinds that people monitor, clean or with faults put in at known ticks."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter
from scipy.signal import lfilter

MONDAY = 1_704_067_200  # 2024-01-01
DAY = 86_400


class Stream(NamedTuple):
    name: str
    seconds: np.ndarray
    values: np.ndarray
    windows: list[tuple[int, int]]  # first and last tick in which a detection counts
    faults: tuple[str, ...] = ()


def _noise(rng, count, memory=0.0, tail=30):
    """Of about unit size, with Student's tails."""
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.standard_t(tail, count))


def _routine(rng, seconds, weekend=1.0):
    """From 0 at night to about 1, with one or two peaks a day."""
    hour, day = seconds % DAY / 3600, (seconds - MONDAY) // DAY
    shape = sum(
        height * np.exp(rng.uniform(1.5, 8) * (np.cos((hour - peak) * np.pi / 12) - 1))
        for height, peak in ((1, rng.uniform(7, 12)), (rng.random(), rng.uniform(14, 20)))
    )
    strength = 1 + rng.uniform(0.02, 0.12) * rng.normal(size=day.max() + 1)
    return shape / shape.max() * strength[day] * np.where(day % 7 > 4, weekend, 1)


def _bursts(rng, count, gap, spread, fade):
    starts = (rng.random(count) < 1 / gap) * rng.lognormal(0, spread, count)
    return lfilter([1], [1, -fade], starts)


def _steady_cpu(rng, seconds):
    count, level = len(seconds), rng.uniform(10, 80)
    noise = _noise(rng, count, rng.uniform(-0.4, 0.6), rng.choice([4, 8, 30]))
    drift = rng.uniform(0, 0.7) * _noise(rng, count, 0.995)
    return level + rng.uniform(0.3, 3) * (noise + drift + rng.uniform(0, 3) * _routine(rng, seconds))


def _idle_cpu(rng, seconds):
    count = len(seconds)
    job = (np.arange(count) % rng.choice([12, 72, 288]) == 5) * rng.normal(1, 0.08, count)
    return 0.066 * (1 + rng.poisson(rng.uniform(0.2, 2), count)) + rng.choice([0.5, 2, 30]) * job


def _busy_or_idle_cpu(rng, seconds):
    count = len(seconds)
    busy = _noise(rng, count, rng.uniform(0.8, 0.97)) > rng.uniform(0.3, 1.2)
    return np.where(busy, rng.uniform(60, 95), rng.uniform(3, 30)) * (1 + 0.03 * _noise(rng, count, 0.3, 6))


def _network(rng, seconds):
    count = len(seconds)
    base = (1 + rng.uniform(0, 2) * _routine(rng, seconds)) * np.exp(
        rng.uniform(0.05, 0.4) * _noise(rng, count, 0.4)
    )
    return np.round(1e5 * (base + rng.uniform(1, 8) * _bursts(rng, count, rng.uniform(15, 150), 0.4, 0.2)))


def _disk_writes(rng, seconds):
    return 4096 * np.round(1e4 * _bursts(rng, len(seconds), rng.uniform(8, 80), rng.uniform(0.3, 0.8), 0.0))


def _requests(rng, seconds):
    rate = rng.choice([5, 50, 500]) * (0.2 + _routine(rng, seconds, rng.uniform(0.4, 1)))
    return rng.poisson(rate * np.exp(rng.uniform(0.03, 0.4) * _noise(rng, len(seconds), 0.5))) * 1.0


def _mentions(rng, seconds):
    count = len(seconds)
    rate = (0.4 + _routine(rng, seconds, 0.6)) * np.exp(0.35 * _noise(rng, count, 0.9))
    rate += 1.5 * _bursts(rng, count, 150, 0.6, rng.uniform(0.3, 0.85))
    return rng.poisson(rng.choice([0.5, 4, 20, 60]) * rate) * 1.0


def _road_speed(rng, seconds):
    count = len(seconds)
    jams = _bursts(rng, count, 120, 0.4, 0.8) * _routine(rng, seconds, 0.3)
    return np.round(rng.uniform(60, 90) / (1 + 0.3 * jams) + rng.uniform(2, 7) * _noise(rng, count, 0.2, 8))


def _road_occupancy(rng, seconds):
    return np.round(12 * (0.1 + _routine(rng, seconds, 0.6)) * rng.gamma(8, 1 / 8, len(seconds)), 2)


def _temperature(rng, seconds):
    count = len(seconds)
    weather = rng.uniform(0.5, 2) * _noise(rng, count, rng.uniform(0.95, 0.995))
    return np.round(20 + weather + rng.uniform(0, 4) * _routine(rng, seconds) + 0.3 * _noise(rng, count), 1)


def _freezer(rng, seconds):
    count = len(seconds)
    phase = np.cumsum(1 + 0.05 * _noise(rng, count, 0.9)) / rng.uniform(9, 45) % 1
    return np.round(-20 + 3 * np.minimum(phase / 0.7, (1 - phase) / 0.3) + 0.08 * _noise(rng, count), 1)


def _ad_cost(rng, seconds):
    count = len(seconds)
    noise = rng.uniform(0.08, 0.25) * _noise(rng, count, 0.4, 6) + 0.1 * _noise(rng, count, 0.99)
    return 0.1 * (1 + rng.uniform(0.2, 1.5) * _routine(rng, seconds)) * np.exp(noise)


def _office(rng, seconds):
    hour = seconds % DAY / 3600
    open_ = lfilter([0.4], [1, -0.6], (hour >= rng.integers(6, 10)) & (hour < rng.integers(16, 21)))
    return (20 + 60 * open_) * (1 + rng.uniform(0.01, 0.08) * _noise(rng, len(seconds)))


def _filling_disk(rng, seconds):
    count = len(seconds)
    growth = np.cumsum(rng.gamma(rng.choice([0.5, 5]), 1, count) * (0.3 + _routine(rng, seconds)))
    return np.round(30 + 40 * growth / growth[-1] + rng.choice([0, 0.05, 0.3]) * _noise(rng, count), 2)


def _price(rng, seconds):
    count = len(seconds)
    moves = 0.002 * np.exp(0.3 * _noise(rng, count, 0.98)) * _noise(rng, count, 0, 8)
    return np.round(100 * np.exp(np.cumsum(moves)), 2)


# How each is made, its step in seconds, and its length.
KINDS = {
    "steady CPU": (_steady_cpu, 300, 4000),
    "idle CPU": (_idle_cpu, 300, 4000),
    "busy or idle CPU": (_busy_or_idle_cpu, 300, 4000),
    "network": (_network, 300, 4000),
    "disk writes": (_disk_writes, 300, 4000),
    "requests": (_requests, 300, 4000),
    "mentions": (_mentions, 300, 12000),
    "road speed": (_road_speed, 300, 3000),
    "road occupancy": (_road_occupancy, 300, 3000),
    "temperature": (_temperature, 1800, 5000),
    "freezer": (_freezer, 60, 4000),
    "ad cost": (_ad_cost, 3600, 1600),
    "office": (_office, 300, 4000),
    "filling disk": (_filling_disk, 300, 4000),
    "price": (_price, 60, 4000),
}
FAULTS = (
    "spike",
    "burst",
    "dip",
    "new level",
    "ramp",
    "erratic",
    "stuck",
    "lost rhythm",
    "calm",
    "busy",
    "scaled",
)


def _spoil(rng, values, clean, at, fault):
    """Sizes run from hard to see in a plot to plain."""
    before = clean[max(at - 2000, 0) : at]
    middle, (low, high) = np.median(before), np.quantile(before, [0.05, 0.95])
    size, length = np.exp(rng.uniform(-0.5, 1.2)), int(rng.integers(30, 200))
    spread, reach = max(high - low, before.std()), before.max() - middle
    part = slice(at, at + length)
    if fault == "spike":
        values[at] += max(before.max() - clean[at], 0) * rng.uniform(0.8, 1) + 0.4 * size**1.5 * reach
    elif fault == "burst":
        values[part] += 0.7 * size * reach * np.exp(-np.arange(length) / rng.uniform(3, 20))
    elif fault == "dip":
        values[at : at + length // 6] -= size * spread
    elif fault == "new level":
        down = rng.random() < 0.4 and low > spread
        values[at : None if rng.random() < 0.6 else at + length] += (-0.5 if down else 0.5) * size * spread
    elif fault == "ramp":
        values[part] += size * spread * np.linspace(0, 1, length)
    elif fault == "erratic":
        values[part] += 1.5 * size * np.diff(before).std() * rng.normal(size=length)
    elif fault == "stuck":
        values[part] = values[at]
    elif fault == "calm":
        values[at : at + 2 * length] = (
            median_filter(values, 25)[at : at + 2 * length] * 0.85 + 0.15 * values[at : at + 2 * length]
        )
    elif fault == "busy":
        peaks = rng.choice(before[before >= np.quantile(before, 0.98)], length)
        values[part] = np.where(rng.random(length) < 0.15 * size, peaks, values[part])
    elif fault == "scaled":
        values[at:] = low + (values[at:] - low) * (1 + size) ** rng.choice([-1, 1])
    else:
        values[part] = low + np.median(np.abs(np.diff(before))) * rng.normal(size=length)


def _shows(fault, clean, at):
    """A stream that is often low or at rest cannot be seen to dip, stick or lose its rhythm."""
    before, after = clean[:at], clean[at : at + 30]
    if fault == "stuck":
        return np.mean(before == clean[at]) < 0.3
    if fault == "dip" and before.min() >= 0:
        return np.quantile(before, 0.02) > 0.3 * np.median(before) > 0
    return fault != "lost rhythm" or after.mean() > np.quantile(before, 0.6)


def stream(kind: str, seed: int, faults: int) -> Stream:
    """The windows of its faults share a tenth of its length, as in the Numenta benchmark."""
    rng = np.random.default_rng([seed, list(KINDS).index(kind)])
    make, step, count = KINDS[kind]
    seconds = MONDAY + int(rng.integers(7 * DAY // step)) * step + step * np.arange(count)
    clean = make(rng, seconds)
    if kind.startswith("road"):
        kept = (_noise(rng, count, 0.98) < 1.5) & (rng.random(count) < 0.85)
        seconds, clean, count = seconds[kept], clean[kept], int(kept.sum())
    values, windows, names = clean.copy(), [], []
    edges, half = np.linspace(0.2 * count, count - 200, faults + 1), count // (20 * max(faults, 1))
    for index in range(faults):
        at = int(rng.uniform(edges[index] + half, edges[index + 1] - half))
        names.append(str(rng.choice([fault for fault in FAULTS if _shows(fault, clean, at)])))
        _spoil(rng, values, clean, at, names[-1])
        windows.append((at - half, at + half))
    values = np.maximum(values, 0) if clean.min() >= 0 else values
    return Stream(kind, seconds * 1.0, values, windows, tuple(names))
