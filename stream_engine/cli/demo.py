"""`stream-engine demo`: three series through the real pipeline, and how well each was forecast."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from ..engine.core import Engine
from ..engine.flow.pipeline import Pipeline
from ..engine.flow.tally import Tally
from ..engine.plan import Plan
from ..engine.ports import Sink
from ..engine.records import Records
from ..jobs.watchers import monitor
from ..models.settings import Settings
from .display import LatestForecasts, show
from .examples import Example, Replay, SlowReplay, load_examples
from .signals import run_until_stopped

_PAUSE = 0.04  # seconds between batches on a terminal, so that the table can be watched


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


def run_demo(http: str | None) -> None:
    settings, tally, scores, examples = Settings(), Tally(), _Scores(), load_examples(http is not None)
    engine, latest, watched = Engine(Plan()), LatestForecasts(settings.horizon), sys.stdout.isatty()
    source = Replay(examples, _PAUSE if watched else 0) if http is None else SlowReplay(examples)
    page = [] if http is None else [monitor(http, tally, [source], engine)]
    with show(tally, latest) if watched else nullcontext():
        run_until_stopped(Pipeline([source], engine, [scores, latest, *page], tally))
    if not source.stopping:
        _summarise(examples, scores, settings)


def _summarise(examples: list[Example], scores: _Scores, settings: Settings) -> None:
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
    console.print("\nNext, try your own data: stream-engine backtest FILE.csv")
