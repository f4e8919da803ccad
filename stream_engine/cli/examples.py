"""The demo's three series, and a source that plays them."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from typing import NamedTuple

import numpy as np

from ..engine.batch import Batch, Ticks
from ..engine.ports import Source
from ..numerics.arrays import Floats
from ..numerics.systems import financial_system, integrate

log = logging.getLogger(__name__)

_BATCHES = 100
_LIVE_TICKS = 900  # of each series; those before them are learnt at once
_LIVE_PAUSE = 0.3  # seconds


class Example(NamedTuple):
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
