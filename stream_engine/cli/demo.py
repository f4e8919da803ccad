"""`stream-engine demo`: three series through the real pipeline, and how well each was forecast."""

import asyncio
import sys
from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from ..engine.batch import Batch, Ticks
from ..engine.core import Engine
from ..engine.pipeline import Pipeline
from ..engine.plan import Plan
from ..engine.ports import Sink, Source
from ..engine.records import Records
from ..engine.tally import Tally
from ..models.settings import Settings
from ..numerics.arrays import Floats
from ..numerics.systems import chaotic_orbit
from .display import LatestForecasts, show
from .signals import run_until_stopped

_BATCHES = 100
_PAUSE = 0.04  # seconds between batches on a terminal, so that the table can be watched


class Example(NamedTuple):
    key: str
    channels: tuple[str, ...]
    values: Floats
    credit: str


def _examples() -> list[Example]:
    from river import datasets

    flow = np.array([[litres] for _, litres in datasets.WaterFlow()])
    returns = np.array([[day["IBM"]] for day, _ in datasets.SP500Stocks()])
    return [
        Example(
            "chaos",
            ("interest", "demand", "prices"),
            chaotic_orbit(),
            "the chaotic financial system of the RRC paper, simulated",
        ),
        Example("sensor", ("flow",), flow, "hourly water flow in a pipe, from Tecnojest s.r.l., via river"),
        Example(
            "price",
            ("IBM",),
            100 * np.cumprod(1 + returns / 100, axis=0),
            "IBM's daily close, rebased to 100, from Kaggle's S&P 500 data, via river",
        ),
    ]


class _Replay(Source):
    def __init__(self, examples: list[Example], pause: float) -> None:
        self._examples = examples
        self._pause = pause

    async def batches(self) -> AsyncGenerator[Batch]:
        parts = [np.array_split(example.values, _BATCHES) for example in self._examples]
        for index, blocks in enumerate(zip(*parts, strict=True), 1):
            if self.stopping:
                return
            batch = Batch(progress=index / _BATCHES)
            for example, values in zip(self._examples, blocks, strict=True):
                times = np.full(len(values), np.nan)
                positions = np.arange(len(values))
                batch.ticks.append(
                    Ticks(example.key, positions, times, values, example.channels, own_times=False)
                )
            yield batch
            await asyncio.sleep(self._pause)


class _Scores(Sink):
    def __init__(self) -> None:
        self.records: dict[str, list[Records]] = defaultdict(list)

    async def write(self, batch: Sequence[Records]) -> None:
        for records in batch:
            self.records[records.key].append(records)

    def score(self, key: str) -> tuple[int, float, float]:
        """Ticks; then skill and coverage of every forecast since `ready`, against what really followed."""
        parts = self.records[key]
        observed = np.concatenate([part.observed for part in parts])
        value, lower, upper, ready = (
            np.concatenate([getattr(part.forecast, field) for part in parts])
            for field in ("value", "lower", "upper", "ready")
        )
        horizon = value.shape[1]
        made = np.flatnonzero(ready[:-horizon])
        actual = observed[made[:, None] + np.arange(1, horizon + 1)]
        error, naive = (
            np.abs(actual - guess).mean(axis=(0, 1)) for guess in (value[made], observed[made, None])
        )
        covered = (lower[made] <= actual) & (actual <= upper[made])
        return len(observed), float(1 - (error / naive).mean()), float(covered.mean())


def run_demo() -> None:
    settings, tally, scores, examples = Settings(), Tally(), _Scores(), _examples()
    watched = sys.stdout.isatty()
    source, latest = _Replay(examples, _PAUSE if watched else 0), LatestForecasts(settings.horizon)
    with show(tally, latest) if watched else nullcontext():
        run_until_stopped(Pipeline([source], Engine(Plan()), [scores, latest], tally))
    if source.stopping:
        return

    table = Table(
        "series", "ticks", "skill", f"inside the {settings.level:.0%} interval", box=box.SIMPLE_HEAD
    )
    for example in examples:
        ticks, skill, coverage = scores.score(example.key)
        table.add_row(example.key, f"{ticks:,}", f"{skill:z.2f}", f"{coverage:.0%}")
    console = Console(highlight=False, markup=False)
    console.print(f"\nEvery forecast, 1 to {settings.horizon} steps ahead, against what followed:", table)
    console.print('Skill 1 is perfect, and 0 is no better than "same as the last value",')
    console.print("which on most prices is the truth.\n")
    for example in examples:
        console.print(f"{example.key}: {example.credit}")
    console.print("\nNext, try your own data: stream-engine run FILE.csv")
