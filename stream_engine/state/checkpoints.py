"""Stores the keys that have changed, and trims the journal. Rarely, because a key is about 100 KB."""

import sqlite3
import time

from msgspec.structs import replace

from ..engine.flow.forecasting import Forecasting
from . import store
from .commits import Commits
from .head import Head
from .recipe import Recipe
from .writer import Writer

LONGEST_REPLAY = 20.0  # seconds of the engine's work that a restart may have to do again
LONGEST_JOURNAL = 32 << 20  # bytes; in batches of one tick, replaying them takes about as long
LONGEST_PAUSE = 3600.0  # seconds; a key that sleeps through a whole pause leaves memory
_LEAST_PAUSE = 20  # times as long as the last one took, so that many keys leave time for their ticks
_RETRY = 10.0


class Checkpoints:
    def __init__(self, head: Head, forecasting: Forecasting, commits: Commits, writer: Writer) -> None:
        self.journalled = 0  # bytes since the last
        self._head = head
        self._forecasting = forecasting
        self._commits = commits
        self._writer = writer
        self._through = head.through
        self._time = time.monotonic()
        self._cost = self._worked = self._not_before = 0.0

    @property
    def behind(self) -> bool:
        return self._through < self._head.through

    @property
    def due(self) -> bool:
        now, worked = time.monotonic(), self._forecasting.worked - self._worked
        affordable = now - self._time > _LEAST_PAUSE * self._cost
        return now >= self._not_before and (
            self._forecasting.engine.crowded
            or now - self._time > LONGEST_PAUSE
            or (affordable and (worked > LONGEST_REPLAY or self.journalled > LONGEST_JOURNAL))
        )

    async def take(self, recipe: Recipe) -> bool:
        """Call it between batches. Those that follow are to be processed under `recipe`."""
        forecasting, engine, outlets = self._forecasting, self._forecasting.engine, self._forecasting.outlets
        unfinished = engine.unfinished if self.behind else self._head.unfinished
        head = replace(self._head, recipe=recipe, unfinished=unfinished, refused=False)

        def write(database: sqlite3.Connection) -> None:
            if forecasting.recorder:
                forecasting.recorder.sync()
            store.write_keys(database, engine.changes())
            store.write_head(database, head)

        await outlets.drain()
        began = time.monotonic()
        if not (
            await outlets.sync() >= outlets.sent
            and await self._commits.reach(head.through)
            and await self._writer.attempt("checkpoint", write)
        ):
            self._not_before = time.monotonic() + _RETRY
            return False
        await forecasting.worker.run(engine.stored)
        self._head.recipe, self._head.unfinished, self._head.refused = recipe, unfinished, False
        self._through, self._time = head.through, time.monotonic()
        self._cost, self._worked, self.journalled = self._time - began, forecasting.worked, 0
        return True

    async def refuse(self, stored: Head) -> None:
        """The engine cannot apply its settings to these ticks. `stored` is the last checkpoint's head."""
        commits, outlets = self._commits, self._forecasting.outlets
        await outlets.drain()
        commits.published = max(await outlets.sync(), commits.published)

        def write(database: sqlite3.Connection) -> None:
            store.write_head(database, replace(stored, refused=True))
            store.write_published(database, commits.published)

        if await commits.reach(self._head.through):
            await self._writer.attempt("checkpoint", write)
