"""One pass of a backtest: the production engine with one model, and a sink that scores it."""

import asyncio
import dataclasses
import glob
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np
from msgspec.structs import replace

from ..engine.batch import Batch, Ticks
from ..engine.core import Engine
from ..engine.options import BacktestOptions, Form
from ..engine.plan import Plan
from ..engine.ports import Sink, Source, scheme_of
from ..engine.records import Records
from ..engine.timing.joins import joined_name
from ..errors import UsageError
from ..models.settings import MAX_QUANTILES
from ..runtime.assembly import assemble
from .alerts import AlertScorer
from .foresight import Foreseeing, Foresight, survey
from .risk import TAILS, RiskCard
from .scorecard import Scorecard
from .segments import Segmenter
from .totals import TotalCard
from .trace import Trace

DECILES = tuple(tenths / 10 for tenths in range(1, 10))

Name = tuple[str, str]  # a key and a channel


class Scorer(Sink):
    """The sink that scores every channel's forecasts."""

    label = "backtest"

    def __init__(
        self,
        traced: int,
        plan: Plan | None = None,
        options: BacktestOptions | None = None,
        foresights: Mapping[str, Foresight] | None = None,
    ) -> None:
        """The first `traced` channels also keep what their charts need. `plan` may name the seasons.

        A key with a foresight is scored only at the steps of its sample.
        """
        self.cards: dict[Name, Scorecard] = {}
        self.risks: dict[Name, RiskCard] = {}
        self.totals: dict[Name, TotalCard] = {}
        self.spacings: dict[str, float] = {}  # by key, the latest seconds in a step
        self.foresights = foresights or {}
        self.traces: dict[Name, Trace] = {}
        self._traced, self._plan = traced, plan or Plan()
        self._options = options or BacktestOptions()
        self._segmenter = Segmenter()

    async def write(self, batch: Sequence[Records]) -> None:
        await asyncio.to_thread(self.add, batch)

    def add(self, batch: Sequence[Records]) -> None:
        for records in batch:
            for column, channel in enumerate(records.channels if records.totals else ()):
                bars = self._plan.rule(records.key).bars is not None
                self.totals.setdefault((records.key, channel), TotalCard(bars)).add(records, column)
            if own := self.foresights.get(records.key):
                records.forecast.blank(~np.isin(records.seqs, own.seqs))
        for segment in self._segmenter.split(batch):
            if (name := (segment.key, segment.channel)) not in self.cards:
                horizon, seasons = segment.layout.horizon, self._plan.rule(segment.key).settings.season
                levels = segment.layout.quantiles[: len(self.quantiles(segment.key))]
                self.cards[name] = Scorecard(horizon, levels, min(seasons, default=0))
                self.risks[name] = RiskCard(horizon, segment.layout.quantiles)
                if len(self.traces) < self._traced:
                    self.traces[name] = Trace(horizon, segment.key in self.foresights)
            if segment.spacing > 0:
                self.spacings[segment.key] = segment.spacing
            card = self.cards[name]
            held = card.add(
                segment.steps, segment.observed, segment.fans, segment.quantiles, segment.local_times
            )
            if segment.stds is not None:
                self.risks[name].add(segment.steps, segment.observed, segment.quantiles, segment.stds)
            if trace := self.traces.get(name):
                trace.add(segment, held)

    def quantiles(self, key: str) -> tuple[float, ...]:
        """Those of the pinball loss, which come first among the key's."""
        key = self._plan.joins.get(key, key)
        own = (own for pattern, own in self._options.keys if fnmatchcase(key, pattern))
        return tuple(dict.fromkeys(next(own, self._options).quantile)) or DECILES


class Trial:
    """One pass over the files with one model: its sources, its engine and its scorer."""

    def __init__(
        self,
        files: Sequence[str],
        options: BacktestOptions,
        alone: bool,
        traced: int,
        foresights: dict[str, Foresight],
    ) -> None:
        """`alone` withholds the inputs, and forecasts the keys of each join apart."""
        self.model, self.alone = options.model, alone
        self.sources, self.plan = _assemble(files, options)
        self.engine = _Alone(self.plan) if alone else Foreseeing(self.plan, foresights)
        self.scorer = Scorer(traced, self.plan, options, foresights)
        self.alert_scorer = AlertScorer()

    def name(self, key: str, channel: str) -> Name:
        """What a channel of this trial is called when its key is joined."""
        if self.alone and key in self.plan.joins:
            return self.plan.joins[key], joined_name(key, channel)
        return key, channel


def trials(files: Sequence[str], options: BacktestOptions, models: Sequence[str], traced: int) -> list[Trial]:
    """All are built before any runs, so that a mistake in the last model costs no wait."""
    if not files:
        raise UsageError("There is no file; give one, as in: stream-engine backtest prices.csv.")
    if any(scheme_of(file) != "file" for file in files):
        raise UsageError("backtest reads files; save a stream as one with: run SOURCE --record FILE.")
    made: list[Trial] = []
    foresights = survey(*_assemble(files, options)) if options.future else {}
    for model in dict.fromkeys(models or [options.model]):
        keys = [
            (match, dataclasses.replace(own, model=model) if models else own) for match, own in options.keys
        ]
        chosen = dataclasses.replace(options, model=model, keys=tuple(keys))
        made.append(Trial(files, chosen, False, traced, foresights))
        # Only the first pass is watched by alerts.
        options, chosen = (dataclasses.replace(own, alert=(), alerts=()) for own in (options, chosen))
        if options.inputs or options.join:
            made.append(Trial(files, chosen, True, 0, foresights))
    return made


def _assemble(files: Sequence[str], options: BacktestOptions) -> tuple[list[Source], Plan]:
    keys = tuple((match, _with_risk(own)) for match, own in options.keys)
    options = dataclasses.replace(_with_risk(options), keys=keys)
    return assemble([(file, options) for file in files], options)


def _with_risk(options: Form) -> Form:
    """With the tails after the quantiles of the pinball loss, and with the variance."""
    asked = options.quantile or DECILES
    tails = tuple(p for p in TAILS if p not in asked) if len(asked) <= MAX_QUANTILES - len(TAILS) else ()
    return dataclasses.replace(options, quantile=asked + tails, moments=True)


class _Alone(Engine):
    """Inputs are withheld here: left out of the options, their columns would become channels."""

    def __init__(self, plan: Plan) -> None:
        members = [(glob.escape(member), plan.rule(key)) for member, key in plan.joins.items()]
        selections = tuple(replace(selection, inputs=()) for selection in plan.selections)
        super().__init__(replace(plan, joins={}, patterns=(*members, *plan.patterns), selections=selections))
        self._derived = selections != plan.selections  # such inputs are not in the ticks
        self._members = plan.joins
        self._helped: set[str] = set()

    def process(self, batch: Batch) -> Iterator[list[Records]]:
        self._helped.update(
            ticks.key for ticks in batch.ticks if ticks.inputs or self._derived or ticks.key in self._members
        )
        ticks = [_without_inputs(ticks) for ticks in batch.ticks if ticks.key in self._helped]
        return super().process(replace(batch, ticks=ticks))


def _without_inputs(ticks: Ticks) -> Ticks:
    return replace(ticks, values=ticks.values[:, : len(ticks.channels)].copy(), inputs=())
