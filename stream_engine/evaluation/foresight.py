"""Scores `--future` as `run` uses it: a forecast is told the inputs' values at its steps ahead.

Such a forecast takes milliseconds, so only a sample of each key's steps get one. A first pass over the file,
with no model, counts the steps and keeps those inputs.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ..engine.batch import Batch, Names, in_seconds
from ..engine.core import Engine
from ..engine.future import foresee_rows, foresee_tables
from ..engine.keys.known import Table
from ..engine.keys.model import Update
from ..engine.keys.series import Series
from ..engine.plan import Plan, spellings
from ..engine.ports import Source
from ..engine.records import Records
from ..models.settings import READY_AFTER
from ..numerics.arrays import Floats, Ints
from ..runtime.pipeline import Pipeline
from ..runtime.stats import SilentStats

_MOST_A_KEY, _FEWEST_A_KEY, _MOST_IN_ALL = 400, 8, 2000  # forecasts
_GOLDEN = (5**0.5 - 1) / 2


class Foresight:
    """One key's sample, and the inputs that are known ahead."""

    def __init__(self, parts: list[tuple[Floats, dict[str, Floats]]], most: int) -> None:
        """`parts` are the times of all its steps, and those inputs."""
        times = np.concatenate([own for own, _ in parts])
        self._inputs = {
            name: np.concatenate([inputs.get(name, np.full(len(own), np.nan)) for own, inputs in parts])
            for name in {name for _, inputs in parts for name in inputs}
        }
        order, self._tables = times.argsort(kind="stable"), {}
        for name, values in self._inputs.items():
            if len(known := order[np.isfinite(times + values)[order]]):
                self._tables[name] = Table(times[known], values[known])
        # One step in each of equal stretches, at a place that keeps no rhythm with days or weeks.
        steps = max(len(times) - READY_AFTER, 0)
        edges = np.linspace(0, steps, min(most, steps) + 1).astype(int)
        places = np.diff(edges) * (np.arange(len(edges) - 1) * _GOLDEN % 1)
        self.seqs: Ints = READY_AFTER + edges[:-1] + places.astype(int)
        self.share = len(self.seqs) / steps if steps else 1.0

    def foresee(self, inputs: Names, learner: Any, record: Records) -> None:
        if self._tables and not np.isnan(record.steps[0]):
            foresee_tables(inputs, self._tables, None, learner, record)
        else:
            rows = {name: values[record.first_seq :] for name, values in self._inputs.items()}
            foresee_rows(inputs, rows, learner, record)


def survey(sources: Sequence[Source], plan: Plan) -> dict[str, Foresight]:
    """For each key that has such inputs."""
    engine = _Surveying(plan)
    asyncio.run(Pipeline(sources, engine, [], SilentStats()).run())
    found = {key: parts for key, parts in engine.parts.items() if any(inputs for _, inputs in parts)}
    most = min(max(_MOST_IN_ALL // max(len(found), 1), _FEWEST_A_KEY), _MOST_A_KEY)
    return {key: Foresight(parts, most) for key, parts in found.items()}


class _Surveying(Engine):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.parts: dict[str, list[tuple[Floats, dict[str, Floats]]]] = defaultdict(list)

    def process(self, batch: Batch) -> Iterator[list[Records]]:
        wanted = {name.casefold() for name in self.plan.options.future}
        for series, update in filter(None, self.place(batch)):
            inputs = {
                name: update.steps.values[:, column].copy()
                for column, name in enumerate(update.inputs, len(update.channels))
                if wanted.intersection(spellings(name))
            }
            self.parts[series.key].append((in_seconds(update.steps.times).copy(), inputs))
        yield from ()


class Foreseeing(Engine):
    """Makes each sampled step an update by itself, with its inputs' future."""

    def __init__(self, plan: Plan, foresights: dict[str, Foresight]) -> None:
        super().__init__(plan)
        self._foresights = foresights

    def place(self, batch: Batch) -> Iterator[tuple[Series, Update] | None]:
        for placed in super().place(batch):
            if not placed or not (own := self._foresights.get(placed[0].key)):
                yield placed
                continue
            series, update = placed
            rows, count = own.seqs - update.first_seq, len(update.steps.times)
            rows, foresee = rows[(rows >= 0) & (rows < count)], partial(own.foresee, update.inputs)
            for start, stop in pairwise(np.unique([0, *rows, *rows + 1, count]).tolist()):
                yield series, update.cut(start, stop, foresee if start in rows else None)
