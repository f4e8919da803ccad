"""Runs a live run's transactions off the event loop, and outlasts a full disk."""

import logging
import sqlite3
from collections.abc import Callable

from ..engine.flow.tally import Tally
from ..engine.flow.worker import Worker
from .database import Unavailable
from .directory import Directory

log = logging.getLogger(__name__)

RETRY = 1.0  # seconds


class Writer(Worker):
    def __init__(self, directory: Directory, tally: Tally) -> None:
        super().__init__()
        self._directory = directory
        self._tally = tally
        self.errors: dict[str, str] = {}  # by job

    async def attempt(self, job: str, write: Callable[[sqlite3.Connection], None]) -> bool:
        """Whether the transaction reached the disk."""
        try:
            await self.run(self._transact, write)
        except Unavailable as error:
            if job not in self.errors:
                log.warning("%s The %s waits until it can be written.", error, job)
            self.errors[job] = str(error)
        else:
            if self.errors.pop(job, None):
                log.info("The %s can be written again.", job)
        self._tally.state_error = next(iter(self.errors.values()), None)
        return job not in self.errors

    def close(self) -> None:
        """Waits, so that the database is not closed under a transaction."""
        self._thread.shutdown()

    def _transact(self, write: Callable[[sqlite3.Connection], None]) -> None:
        with self._directory.transaction() as database:
            write(database)
