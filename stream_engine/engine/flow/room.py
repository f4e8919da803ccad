"""Outlasts a full disk. A thread that waits here holds the pipeline back, as a slow sink does."""

import errno
import logging
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

log = logging.getLogger(__name__)

Result = TypeVar("Result")

FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_RETRY = 0.5  # seconds


class Room:
    def __init__(self, label: str, give_up: Callable[[], bool]) -> None:
        self._label = label
        self._give_up = give_up

    def retry(self, attempt: Callable[[], Result]) -> Result:
        """An attempt that fails must leave nothing behind."""
        waited = False
        while True:
            try:
                result = attempt()
            except OSError as error:
                if error.errno not in FULL or self._give_up():
                    raise
                if not waited:
                    log.warning(
                        "Cannot write %r: %s; waiting until there is room.", self._label, error.strerror
                    )
                waited = True
                time.sleep(_RETRY)
            else:
                if waited:
                    log.info("%r can be written again.", self._label)
                return result

    def write(self, write: Callable[[memoryview], int], data: bytes) -> None:
        """`write` returns how many bytes it took."""
        rest = memoryview(data)
        while rest:
            rest = rest[self.retry(partial(write, rest)) :]
