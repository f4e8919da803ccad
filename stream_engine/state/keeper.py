"""The course of a run with state: recover, change to its settings, forecast, and take checkpoints."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from ..engine.batch import Remarks
from ..engine.core import Engine
from ..engine.flow.forecasting import Forecasting
from ..errors import UsageError
from .checkpoints import Checkpoints
from .directory import Directory
from .recipe import Recipe
from .writer import RETRY

log = logging.getLogger(__name__)


class Keeper:
    def __init__(
        self,
        directory: Directory,
        forecasting: Forecasting,
        checkpoints: Checkpoints,
        advance: Callable[[], Awaitable[bool]],
    ) -> None:
        """`advance` has the journal's next entries forecast, and returns false if there will be none."""
        self._directory = directory
        self._forecasting = forecasting
        self._checkpoints = checkpoints
        self._advance = advance

    async def run(self, stopping: Callable[[], bool]) -> None:
        head, engine, checkpoints = self._directory.head, self._forecasting.engine, self._checkpoints
        recipe = Recipe.of(engine.plan)
        log.info("Keeping state in %r.", str(self._directory.path))
        if self._directory.backlog_ticks:
            log.info("Recovering %s ticks from the journal.", f"{self._directory.backlog_ticks:,}")
        if head.recipe != recipe or head.refused:
            if not head.refused:
                await self._finish_old_journal()
            while not await checkpoints.take(recipe):
                if stopping():
                    return
                await asyncio.sleep(RETRY)
        await self._engage(engine)
        while await self._step():
            if checkpoints.due:
                await checkpoints.take(recipe)
        if checkpoints.behind:
            await checkpoints.take(recipe)

    async def _finish_old_journal(self) -> None:
        """Under the old settings, because a forecast that comes again must be the same."""
        head, last = self._directory.head, self._directory.last
        if head.through < last:
            capacity = self._forecasting.engine.plan.capacity  # the old limits may be why that run ended
            await self._engage(Engine(head.recipe.plan(), self._directory.store.load, capacity))
        while head.through < last and await self._step():
            pass

    async def _engage(self, engine: Engine) -> None:
        self._forecasting.engage(engine)
        engine.unfinished.update(self._directory.head.unfinished)
        remarks, store = Remarks(), self._directory.store
        await self._forecasting.worker.run(lambda: engine.wake(store.names(awake=True), remarks))
        self._forecasting.tally.add(remarks)

    async def _step(self) -> bool:
        try:
            return await self._advance()
        except UsageError:
            await self._checkpoints.refuse(self._directory.store.head())
            raise
