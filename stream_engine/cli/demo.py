"""`stream-engine demo`: four series through an ordinary run, and what it has to say of each."""

import asyncio
import csv
import gzip
import logging
import shlex
import shutil
import sys
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ..engine.alerts.detector import span_text
from ..engine.alerts.events import Event
from ..engine.alerts.rules import Limit, for_key
from ..engine.batch import Batch, Ticks, Times, cut, in_seconds
from ..engine.options import RunOptions, from_keywords
from ..engine.plan import Plan, make_plan
from ..engine.ports import Source
from ..engine.records import Records, newest
from ..evaluation.results import name_season
from ..evaluation.risk import find_breaches
from ..evaluation.scorecard import Score, measure
from ..evaluation.trial import Scorer
from ..numerics.arrays import Floats
from ..numerics.systems import financial_system, integrate
from ..runtime import stats
from ..runtime.jobs import Job
from .display import LatestForecasts, chart, show
from .process import run_until_stopped

log = logging.getLogger(__name__)

# As a TOML file or `forecasts` would take them.
OPTIONS = {
    "horizon": 24,
    "keys": {
        "home": {"quantile": [0.25, 0.75], "total": "day", "min": 0},
        "price": {"quantile": [0.01, 0.99], "moments": True},
    },
    "alerts": [{"rule": "used > 95 within 14d", "match": "disk"}],
}

_BATCHES = 10
_LIVE_TICKS = 900  # of each series; those before them are learnt at once
_LIVE_PAUSE = 0.3  # seconds
_END = np.datetime64("2026-03-31T18:00", "ns")  # of the made-up series
_CHART_WIDTH, _CHART_HEIGHT, _WIDEST = 0.55, 6, 110  # a share of the screen; lines; characters


class Outcome(Scorer):
    """Scores the run as a backtest would, and keeps each key's last record and the alert's events."""

    follows_alerts = True

    def __init__(self, plan: Plan) -> None:
        super().__init__(0, plan)
        self.latest: dict[str, Records] = {}
        self.events: list[Event] = []

    def add(self, batch: Sequence[Records]) -> None:
        super().add(batch)
        self.latest |= {records.key: newest(records, 0) for records in batch}

    async def notify(self, events: Sequence[Event]) -> None:
        self.events += events

    def score(self, key: str, channel: str) -> Score:
        return measure(self.cards[key, channel])[0]


class Example(NamedTuple):
    """One of the demo's series."""

    ticks: Ticks
    title: str  # says whether it is made up
    shown: int  # ticks in its chart, which is of the first channel
    tell: Callable[[Outcome], str]


def _ticks(key: str, times: Times, **channels: Floats) -> Ticks:
    return Ticks(key, np.arange(len(times)), times, np.column_stack([*channels.values()]), (*channels,))


def _until_end(count: int, minutes: int) -> Times:
    return _END - np.arange(count)[::-1] * np.timedelta64(minutes, "m")


def _chaos() -> Example:
    # The paper samples its orbit so finely that a chart of the last few dozen ticks would be a straight line.
    times = np.arange(4000) / 10
    interest, demand, prices = integrate(financial_system(3.0, 0.1, 1.0), (2.0, 3.0, 2.0), times).T
    ticks = _ticks("chaos", np.full(len(times), np.nan), interest=interest, demand=demand, prices=prices)

    def tell(found: Outcome) -> str:
        skill = fmean(found.score("chaos", channel).skill for channel in ticks.channels)
        return (
            "Three variables drive each other, and never repeat. It learns their law as the ticks arrive. "
            f'Up to 24 steps ahead, its error is {skill:.1%} lower than that of "same as the last value".'
        )

    return Example(ticks, "the RRC paper's financial system (simulated)", 200, tell)


def _home() -> Example:
    times, random = _until_end(70 * 24, 60), np.random.default_rng(1)
    hours, weekend = in_seconds(times) / 3600 % 24, ~np.is_busday(times.astype("M8[D]"))
    morning, evening = (np.exp(-(((hours - peak) / 2.5) ** 2)) for peak in (7.5 + 2 * weekend, 19))
    load = (0.3 + 0.7 * morning + 1.2 * evening) * random.lognormal(0, 0.3, len(times))

    def tell(found: Outcome) -> str:
        totals, score = found.latest["home"].totals, found.score("home", "kWh")
        assert totals
        value, lower, upper = (each[-1, 1, 0] for each in (totals.value, totals.lower, totals.upper))
        return (
            f"Tomorrow should add up to {value:.1f} kWh ({lower:.1f} to {upper:.1f}). The fan is the next "
            f"24 hours. Its 90% interval has held {score.coverage:.0%} of values, and its error is "
            f"{score.seasonal_skill:.0%} lower than that of {name_season(found.cards['home', 'kWh'])}."
        )

    return Example(_ticks("home", times, kWh=load.round(3)), "hourly electricity use (made up)", 24, tell)


def _disk() -> Example:
    times, random = _until_end(30 * 96, 15), np.random.default_rng(2)
    used = 62 + random.gamma(0.25, 4 / 96, len(times)).cumsum() + random.normal(0, 0.05, len(times))

    def tell(found: Outcome) -> str:
        latest = found.latest["disk"]
        (standing,), now = latest.standings, in_seconds(latest.times)[-1]
        if not standing.firing:
            return f"The alert {standing.alert!r} is quiet."
        event = found.events[-1]
        return (
            f'The alert {event.alert!r} fired on {str(event.time)[:10]}: "{event.message}". It is now at '
            f"{latest.observed[-1, 0]:.0f}, with about {span_text(standing.expected - now)} left."
        )

    return Example(
        _ticks("disk", times, used=used.round(2)), "percent used, over a month (made up)", len(times), tell
    )


def _price() -> Example:
    from river import datasets

    with gzip.open(datasets.SP500Stocks().path, "rt") as file:  # river's own reader drops the dates
        days, returns = zip(*((row["date"], float(row["IBM"])) for row in csv.DictReader(file)), strict=True)
    ticks = _ticks("price", np.array(days, "M8[ns]"), IBM=100 * np.cumprod(1 + np.array(returns) / 100))

    def tell(found: Outcome) -> str:
        latest, breaches = found.latest["price"], find_breaches(found.risks["price", "IBM"])[0]
        loss = 1 - latest.forecast.quantiles[-1, 0, 0, 0] / latest.observed[-1, 0]
        return (
            f"Its direction cannot be forecast (skill {found.score('price', 'IBM').skill:+z.1%}), but its "
            f"risk can: a 1% chance of losing over {loss:.1%} tomorrow. That bound was broken on "
            f"{breaches.rate:.1%} of {breaches.count:,} days."
        )

    return Example(ticks, "IBM's daily close, rebased to 100 (real: Kaggle's S&P 500, via river)", 60, tell)


class Replay(Source):
    """The examples, flat out."""

    label = "demo"
    _pause = 0.0  # seconds between batches

    def __init__(self, examples: Sequence[Example]) -> None:
        self._series = [example.ticks for example in examples]
        self.captions = {example.ticks.key: example.title for example in examples}

    def _edges(self, count: int) -> list[int]:
        return [count * part // _BATCHES for part in range(_BATCHES + 1)]

    async def batches(self) -> AsyncGenerator[Batch]:
        parts = [
            [cut(ticks, slice(*ends)) for ends in pairwise(self._edges(len(ticks.times)))]
            for ticks in self._series
        ]
        for index, blocks in enumerate(zip(*parts, strict=True), 1):
            if self.stopping:
                return
            batch = Batch(progress=index / len(parts[0]))
            for ticks in blocks:
                batch.ticks.append(replace(ticks, positions=batch.count + np.arange(len(ticks.times))))
            yield batch
            await asyncio.sleep(self._pause)


class SlowReplay(Replay):
    """A tick at a time, for the live page. It does not start over: a price seen twice could be "forecast"."""

    _pause = _LIVE_PAUSE

    def __init__(self, examples: Sequence[Example]) -> None:
        super().__init__(examples)
        self._stopped = asyncio.Event()

    def _edges(self, count: int) -> list[int]:
        return [0, *range(count - _LIVE_TICKS, count + 1)]

    async def batches(self) -> AsyncGenerator[Batch]:
        async for batch in super().batches():
            yield batch
        if not self.stopping:
            log.info("The series have ended. The page stays up until you press Ctrl-C.")
            await self._stopped.wait()

    def stop(self) -> None:
        super().stop()
        self._stopped.set()


def run_demo(http: str | None) -> None:
    logging.getLogger(stats.__name__).setLevel(logging.WARNING)  # how each key is timed is no news here
    options = from_keywords(RunOptions, {**OPTIONS, "http": http}, "run")
    examples, plan = [_chaos(), _home(), _disk(), _price()], make_plan(options)
    source = Replay(examples) if http is None else SlowReplay(examples)
    job, outcome, table = Job([source], plan, options, None), Outcome(plan), LatestForecasts(plan.horizon)
    if http is None:
        job.add(outcome)
        job.routes.clear()  # the alert is told beside its chart, and not in the log
    else:
        job.add(table)
    with ExitStack() as resources:
        pipeline = job.open(resources)
        for example in examples if http else ():
            log.info("%s: %s.", example.ticks.key, example.title)
        if sys.stdout.isatty():
            resources.enter_context(show(job.stats, table if http else None))
        run_until_stopped(pipeline)
    if not source.stopping:
        _summarise(examples, outcome)


def _summarise(examples: Sequence[Example], found: Outcome) -> None:
    console = Console(highlight=False, markup=False)
    console.width = min(console.width, _WIDEST)
    width = max(round(_CHART_WIDTH * console.width), 20)
    for ticks, title, shown, tell in examples:
        rules = (alert.condition for alert in for_key(found.alerts, ticks.key))
        limit = next((rule.level for rule in rules if isinstance(rule, Limit)), np.nan)
        forecast = found.latest[ticks.key].forecast
        runs = (run[-1, :, 0] for run in (forecast.value, forecast.lower, forecast.upper, forecast.quantiles))
        past, fan = ticks.values[-shown:, 0], np.column_stack([*runs])
        row = Table.grid(Column(width=width, no_wrap=True), Column(overflow="fold"), padding=(0, 2))
        drawn = chart(past, fan, limit, width, _CHART_HEIGHT, ascii_only=console.options.ascii_only)
        row.add_row(drawn, Text(tell(found)))
        console.print(Text.assemble((ticks.key, "bold"), f": {title}"), row, "", sep="\n")
    console.print("Right of each dotted line are the forecast and its range.\n")
    command = _own_command()
    console.print(f"Watch them live:\n  {command} demo --http", soft_wrap=True)
    console.print(f"Try your own data:\n  {command} backtest FILE.csv --report report.html", soft_wrap=True)


def _own_command() -> str:
    """As it must be typed: `make demo` runs it from an environment that is not on the PATH."""
    name = Path(sys.argv[0]).name
    return name if shutil.which(name) == sys.argv[0] else shlex.quote(sys.argv[0])
