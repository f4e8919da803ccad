"""`stream-engine demo`: three series through the real pipeline, and how well each was forecast."""

import sys
from contextlib import nullcontext
from statistics import mean

from rich import box
from rich.console import Console
from rich.table import Table

from ..engine.core import Engine
from ..engine.flow.pipeline import Pipeline
from ..engine.flow.tally import Tally
from ..engine.plan import Plan
from ..evaluation.scores import measure
from ..evaluation.trial import Scorer
from ..jobs.watchers import monitor
from ..models.settings import Settings
from .display import LatestForecasts, show
from .examples import Example, Replay, SlowReplay, load_examples
from .signals import run_until_stopped

_PAUSE = 0.04  # seconds between batches on a terminal, so that the table can be watched


def run_demo(http: str | None) -> None:
    settings, tally, scores, examples = Settings(), Tally(), Scorer(0), load_examples(http is not None)
    engine, latest, watched = Engine(Plan()), LatestForecasts(settings.horizon), sys.stdout.isatty()
    source = Replay(examples, _PAUSE if watched else 0) if http is None else SlowReplay(examples)
    page = [] if http is None else [monitor(http, tally, [source], engine)]
    with show(tally, latest) if watched else nullcontext():
        run_until_stopped(Pipeline([source], engine, [scores, latest, *page], tally))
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
