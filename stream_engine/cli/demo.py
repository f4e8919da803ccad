"""`stream-engine demo`: three series through the real pipeline, and how well each was forecast."""

import asyncio
import logging
import sys
from collections.abc import AsyncGenerator
from contextlib import nullcontext
from statistics import mean
from typing import NamedTuple

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from ..engine.batch import Batch, Ticks
from ..engine.core import Engine
from ..engine.options import GaugeOptions
from ..engine.plan import Plan
from ..engine.ports import Source
from ..evaluation.scorecard import measure
from ..evaluation.trial import Scorer
from ..models.settings import Settings
from ..numerics.arrays import Floats
from ..numerics.systems import financial_system, integrate
from ..runtime.jobs import monitor
from ..runtime.pipeline import Pipeline
from ..runtime.stats import RunStats
from .display import LatestForecasts, show
from .process import run_until_stopped

log = logging.getLogger(__name__)

_BATCHES = 100
_LIVE_TICKS = 900  # of each series; those before them are learnt at once
_LIVE_PAUSE = 0.3  # seconds

_PAUSE = 0.04  # seconds between batches on a terminal, so that the table can be watched


class Example(NamedTuple):
    """One of the demo's series, and where it comes from."""

    key: str
    channels: tuple[str, ...]
    values: Floats
    credit: str


def load_examples(live: bool) -> list[Example]:
    from river import datasets

    # The paper samples its orbit so finely that a chart of the last few dozen ticks would be a straight line.
    times = np.linspace(0, 1200, 6000) if live else np.linspace(0, 120, 12_000)
    flow = np.array([[litres] for _, litres in datasets.WaterFlow()])
    returns = np.array([[day["IBM"]] for day, _ in datasets.SP500Stocks()])
    return [
        Example(
            "chaos",
            ("interest", "demand", "prices"),
            integrate(financial_system(3.0, 0.1, 1.0), (2.0, 3.0, 2.0), times),
            "the chaotic financial system of the RRC paper, simulated",
        ),
        Example(
            "sensor",
            ("flow",),
            flow,
            "hourly water flow in a pipe, from Tecnojest s.r.l., via river; "
            "most of the error comes from three sudden outages",
        ),
        Example(
            "price",
            ("IBM",),
            100 * np.cumprod(1 + returns / 100, axis=0),
            "IBM's daily close, rebased to 100, from Kaggle's S&P 500 data, via river",
        ),
    ]


class Replay(Source):
    """All of the examples in a hundred batches, `pause` seconds apart."""

    label = "demo"

    def __init__(self, examples: list[Example], pause: float) -> None:
        self._examples = examples
        self._pause = pause

    def _split(self, values: Floats) -> list[Floats]:
        return np.array_split(values, _BATCHES)

    async def batches(self) -> AsyncGenerator[Batch]:
        parts = [self._split(example.values) for example in self._examples]
        for index, blocks in enumerate(zip(*parts, strict=True), 1):
            if self.stopping:
                return
            batch = Batch(progress=index / len(parts[0]))
            for example, values in zip(self._examples, blocks, strict=True):
                times = np.full(len(values), np.nan)
                positions = np.arange(len(values))
                batch.ticks.append(
                    Ticks(example.key, positions, times, values, example.channels, own_times=False)
                )
            yield batch
            await asyncio.sleep(self._pause)


class SlowReplay(Replay):
    """A tick at a time, for the live page. It does not start over: a price seen twice could be "forecast"."""

    def __init__(self, examples: list[Example]) -> None:
        super().__init__(examples, _LIVE_PAUSE)
        self._stopped = asyncio.Event()

    def _split(self, values: Floats) -> list[Floats]:
        return np.split(values, range(len(values) - _LIVE_TICKS, len(values)))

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
    settings, stats, scores, examples = Settings(), RunStats(), Scorer(0), load_examples(http is not None)
    engine, latest, watched = Engine(Plan()), LatestForecasts(settings.horizon), sys.stdout.isatty()
    source = Replay(examples, _PAUSE if watched else 0) if http is None else SlowReplay(examples)
    page = [] if http is None else [monitor(http, stats, [source], engine, GaugeOptions())]
    with show(stats, latest) if watched else nullcontext():
        run_until_stopped(Pipeline([source], engine, [scores, latest, *page], stats))
    if not source.stopping:
        _summarise(examples, scores, settings)


def _summarise(examples: list[Example], scores: Scorer, settings: Settings) -> None:
    table = Table(
        "series", "ticks", "skill", f"inside the {settings.level:.0%} interval", box=box.SIMPLE_HEAD
    )
    for example in examples:
        overall = [measure(scores.cards[example.key, channel])[0] for channel in example.channels]
        skill, coverage = mean(score.skill for score in overall), mean(score.coverage for score in overall)
        table.add_row(example.key, f"{len(example.values):,}", f"{skill:z.2f}", f"{coverage:.0%}")
    console = Console(highlight=False, markup=False)
    console.print(f"\nEvery forecast, 1 to {settings.horizon} steps ahead, against what followed:", table)
    console.print('Skill 1 is perfect, and 0 is no better than "same as the last value",')
    console.print("which on most prices is the truth.\n")
    for example in examples:
        console.print(f"{example.key}: {example.credit}")
    console.print("\nNext, try your own data: stream-engine backtest FILE.csv")
