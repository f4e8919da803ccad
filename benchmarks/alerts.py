"""Limit rules beside Prometheus's predict_linear, on made-up series: python benchmarks/alerts.py [--check]

An alarm is false if no crossing follows within twice the rule's span. A crossing's warning is how long the
alarm had then been standing, as a share of the span and at most 1. Each series ends at its first crossing,
and its first tenth is not scored. --check uses other seeds, and adds shapes kept out of development.
"""

import itertools
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.signal import fftconvolve, lfilter

from stream_engine.engine.batch import Batch, Ticks
from stream_engine.engine.core import Engine
from stream_engine.engine.options import EngineOptions
from stream_engine.engine.plan import make_plan

STEP, DAY, SERIES = 900, 96, 12  # seconds; ticks; and series of each shape
Random = np.random.Generator
Shape = Callable[[Random, np.ndarray], np.ndarray]  # of the days since the start


def office(days: np.ndarray) -> np.ndarray:
    """A rate with a mean of 1, most of it in the working hours."""
    rate = 0.2 + (np.abs(days % 1 - 0.55) < 0.2) * (days % 7 < 5)
    return rate / rate.mean()


def since_reset(amounts: np.ndarray, resets: np.ndarray) -> np.ndarray:
    total = amounts.cumsum()
    return total - np.maximum.accumulate(np.where(resets, total, 0))


def growth(random: Random, days: np.ndarray, room: float) -> np.ndarray:
    """Half of these use up the room before the end."""
    return (
        room
        * days
        / days[-1]
        * (random.uniform(1.1, 1.8) if random.random() < 0.5 else random.uniform(0, 0.5))
    )


def steady(random: Random, days: np.ndarray) -> np.ndarray:
    return 45 + growth(random, days, 50) + random.normal(0, random.uniform(0.02, 0.4), len(days))


def bursty(random: Random, days: np.ndarray) -> np.ndarray:
    bursts = (random.random(len(days)) < random.uniform(0.5, 3) / DAY) * random.exponential(1, len(days))
    scratch = np.convolve(random.random(len(days)) < 0.3 / DAY, np.full(8, random.uniform(1, 5)))[: len(days)]
    return 45 + bursts.cumsum() / bursts.sum() * growth(random, days, 50)[-1] + scratch


def cleaned(every: int) -> Shape:
    def shape(random: Random, days: np.ndarray) -> np.ndarray:
        height, cycle = random.uniform(5, 25), (days + random.uniform(0, every)) // every
        rates = random.lognormal(0, 0.1, len(days) // DAY + 1)[days.astype(int)] * height / every / DAY
        logs = since_reset(rates, np.diff(cycle, prepend=0) > 0)
        return 45 + logs + growth(random, days, 50 - height) + random.normal(0, 0.05, len(days))

    return shape


def runaway(random: Random, days: np.ndarray) -> np.ndarray:
    """Rotated nightly, until one day the rotation fails."""
    kept = days < random.uniform(0.5, 1.3) * days[-1]
    logs = since_reset(np.full(len(days), random.uniform(3, 8) / DAY), (days % 1 == 0) & kept)
    return 50 + logs + random.normal(0, 0.05, len(days))


def tank(timed: bool) -> Shape:
    """Refilled when it is low, or on a round, until one day it is not."""

    def shape(random: Random, days: np.ndarray) -> np.ndarray:
        lasts, forgotten = random.uniform(4, 9), random.uniform(0.5, 1.3) * days[-1]
        use = (1 + 0.8 * np.sin(2 * np.pi * days)) * random.lognormal(0, 0.15, 999)[days.astype(int)]
        levels, level, low = np.empty(len(days)), 95.0, random.normal(28, 3)
        for n, day in enumerate(days):
            due = n % round(lasts * DAY) == 0 if timed else level < low
            if due and day < forgotten:
                level, low = 95.0, random.normal(28, 3)
            levels[n] = level = level - use[n] * 62 / lasts / DAY
        return levels + random.normal(0, 0.3, len(days))

    return shape


def coin_cell(random: Random, days: np.ndarray) -> np.ndarray:
    """In whole percent, which follow the day's warmth, and fall faster near the end."""
    used = growth(random, days, 1.0)
    warmth = random.uniform(0.5, 3) * np.sin(2 * np.pi * days)
    return np.round(95 - 60 * used - 25 * used**4 + warmth + random.normal(0, 0.4, len(days)))


def solar_battery(random: Random, days: np.ndarray) -> np.ndarray:
    """Charged by day and used by night, until one day the charger fails."""
    sun = np.maximum(-np.cos(2 * np.pi * days), 0) * random.uniform(0.7, 1.3, 999)[days.astype(int)]
    sun *= days < random.uniform(0.5, 1.3) * days[-1]
    flows = random.uniform(25, 50) / DAY * (5 * sun - 1)
    levels = itertools.accumulate(flows[1:], lambda level, flow: min(level + flow, 100), initial=90)
    return np.fromiter(levels, float) + random.normal(0, 0.2, len(days))


def working_hours(random: Random, days: np.ndarray) -> np.ndarray:
    return np.round(45 + office(days).cumsum() / len(days) * growth(random, days, 50)[-1], 1)


def wandering(random: Random, days: np.ndarray) -> np.ndarray:
    return 45 + growth(random, days, 48) + lfilter([0.15], [1, -0.995], random.normal(size=len(days)))


def collected(random: Random, days: np.ndarray) -> np.ndarray:
    """A cache that is trimmed whenever it reaches a mark, until one day it is not."""
    total, room = (office(days) * random.uniform(1, 4) / DAY).cumsum(), random.uniform(8, 15)
    failed = total[min(int(random.uniform(0.5, 1.3) * len(days)), len(days) - 1)]
    return 80 - room + total - np.minimum(total, failed) // room * room


def rain_butt(random: Random, days: np.ndarray) -> np.ndarray:
    rain = (random.random(len(days)) < 0.35 / DAY) * random.exponential(30, len(days))
    flows = rain - office(days) * random.uniform(3, 6) / DAY
    return np.fromiter(itertools.accumulate(flows[1:], lambda a, b: min(a + b, 100), initial=90), float)


class Family(NamedTuple):
    sign: int
    limit: float
    within: float  # days
    days: int
    shapes: dict[str, Shape]
    kept_aside: dict[str, Shape]


DISKS = {"steady": steady, "bursty": bursty, "nightly": cleaned(1), "weekly": cleaned(7), "runaway": runaway}
OTHER_DISKS = {"working hours": working_hours, "wandering": wandering, "collected": collected}
FAMILIES = {
    "disks, 14 days": Family(1, 95, 14, 150, DISKS, OTHER_DISKS),
    "disks, 1 day": Family(1, 95, 1, 60, DISKS, OTHER_DISKS),
    "tanks, 2 days": Family(
        -1, 10, 2, 120, {"when low": tank(False), "on a round": tank(True)}, {"rain": rain_butt}
    ),
    "coin cells, 7 days": Family(-1, 10, 7, 150, {"coin cell": coin_cell}, {}),
    "solar batteries, 1 day": Family(-1, 20, 1, 60, {"solar": solar_battery}, {}),
}


def ours(family: Family, values: np.ndarray) -> np.ndarray:
    """Whether the alert is firing at each tick."""
    rule = f"x {'>' if family.sign > 0 else '<'} {family.limit} within {family.within}d"
    engine, ticks = Engine(make_plan(EngineOptions(alert=(rule,)))), np.arange(len(values))
    times = np.datetime64("2026-01-05", "ns") + ticks * np.timedelta64(STEP, "s")
    list(engine.process(Batch([Ticks("key", ticks, times, values[:, None], ("x",))])))
    firing = np.zeros(len(values), bool)
    for event in engine.take_events():
        firing[event.seq - 1 :] = event.status == "firing"
    return firing


def predict_linear(family: Family, values: np.ndarray) -> dict[str, np.ndarray]:
    """The same for each setting of predict_linear(x[back], ahead) > limit and x > limit - gate, and `for`."""
    values, limit, span, rules = family.sign * values, family.sign * family.limit, family.within * DAY, {}
    for back in sorted({4, 24, *(max(round(span * share), 4) for share in (1 / 4, 1 / 2, 1, 2, 4))}):
        lags = np.arange(back) - (back - 1) / 2
        mean, slope = (
            fftconvolve(values, w)[: len(values)] for w in (np.full(back, 1 / back), -lags / (lags @ lags))
        )
        for ahead, gate, hold in itertools.product(
            (0.5, 0.75, 1, 1.5), (100, 35, 15), (0, 4, round(span / 6))
        ):
            holds = (mean + slope * (lags[-1] + ahead * span) > limit) & (values > limit - gate)
            holds[:back] = False
            name = f"[{back / 4:g}h], {ahead * span / 4:g}h ahead, gate {gate}, for {hold / 4:g}h"
            rules[name] = (since_reset(holds, ~holds) > hold) | (values > limit)
    return rules


def score(family: Family, values: np.ndarray, firing: np.ndarray) -> np.ndarray:
    """False alarms, the warning, crossings, and days of false alarm."""
    span, crossed = family.within * DAY, family.sign * (values[-1] - family.limit) > 0
    end, first = len(values) - 1, family.days * DAY // 10
    starts = np.flatnonzero(np.diff(firing, prepend=False) & firing)
    last = end - 2 * span  # without a crossing, what follows later alarms is unknown
    false = np.count_nonzero((starts >= first) & (starts < last))
    warning = min((end - starts[-1]) / span, 1) if crossed and firing[-1] else 0
    return np.array([false, warning, crossed, firing[first : max(int(last), first)].sum() / DAY])


def series(family: Family, shape: Shape, seed: int) -> np.ndarray:
    values = shape(np.random.default_rng(seed), np.arange(family.days * DAY) / DAY)
    past = np.flatnonzero(family.sign * (values - family.limit) > 0)
    return values[: past[0] + 1] if len(past) else values


def line(name: str, scores: np.ndarray) -> str:
    false, warning, crossings, days = scores
    warning /= max(crossings, 1)
    return f"  {false:5.0f} false alarms, for {days:5.0f} days; warning {warning:.2f}  {name}"


def main(check: bool) -> None:
    for title, family in FAMILIES.items():
        print(title)
        own, rivals = np.zeros(4), {}
        for name, shape in (family.shapes | family.kept_aside if check else family.shapes).items():
            part = np.zeros(4)
            for seed in range(1000 * check, 1000 * check + SERIES):
                values = series(family, shape, seed)
                part += score(family, values, ours(family, values))
                for rule, firing in predict_linear(family, values).items():
                    rivals[rule] = rivals.get(rule, 0) + score(family, values, firing)
            own += part
            print(line(f"  {name}", part))
        print(line("stream-engine", own))
        as_early = [rule for rule in rivals if rivals[rule][1] >= own[1]]
        best = (
            min(as_early, key=lambda rule: rivals[rule][0])
            if as_early
            else max(rivals, key=lambda rule: rivals[rule][1])
        )
        print(
            line(
                f"predict_linear, {'as early' if as_early else 'at its earliest'}: {best}",
                rivals[best],
            )
        )
        usual = f"[6h], {family.within * 24:g}h ahead, gate 35, for 1h"
        print(line(f"predict_linear, as in the node mixin: {usual}", rivals[usual]))


if __name__ == "__main__":
    main("--check" in sys.argv)
