"""Writes a recording, or carries one on."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from ..engine.batch import Batch
from ..engine.flow.inbox import Entry
from ..engine.flow.room import Room
from ..errors import StreamEngineError, UsageError
from .directory import Directory
from .frames import backwards, frame
from .head import new_lineage
from .logged import Logged, decode
from .recipe import Recipe
from .recording import FORMAT, HEADER, MAGIC, explained, is_recording, mapped

_OPENING = 0  # the index of the batches that set the engine up as a run found it


class Recorder:
    """Appends each batch just before the engine has it, so a recording covers every published forecast."""

    def __init__(
        self,
        path: Path,
        recipe: Recipe,
        state: Directory | None,
        resources: ExitStack,
        patient: Callable[[], bool],
    ) -> None:
        """While it is `patient`, it waits for room on a full disk."""
        self._room = Room(str(path), lambda: True)  # nothing could stop a wait before the run starts
        self._path = path
        self._state = state
        self._lineage = state.head.lineage if state else new_lineage()
        self._through: int | None = None  # the last index recorded, if this run carries on from there
        with explained("write", path):
            self._file = resources.enter_context(path.open("ab", buffering=0))
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise StreamEngineError(
                    f"Another run is recording to {str(path)!r}; choose another file."
                ) from None
            size = path.stat().st_size
            if size and not is_recording(path):
                raise UsageError(f"{str(path)!r} exists and is not a recording; give --record a new file.")
            if size and (end := self._find_end()) < size:
                self._file.truncate(end)
            if not path.stat().st_size:
                self._append(HEADER.pack(MAGIC, FORMAT) + frame(recipe.to_bytes()))
        self._room = Room(str(path), lambda: not patient())
        resources.callback(self.sync)

    def write(self, entry: Entry) -> None:
        at = time.time() - time.monotonic() + entry.taken
        if self._through is None:
            for batch in self._opening():
                self._append(Logged.of(batch, self._lineage, _OPENING, at).framed())
            self._through = 0
        if entry.index > self._through:
            self._append(Logged.of(entry.batch, self._lineage, entry.index, at).framed())

    def sync(self) -> None:
        with explained("write", self._path):
            os.fsync(self._file.fileno())

    def _find_end(self) -> int:
        """Leave out a torn frame, an unfinished opening, and what a power cut took from the journal."""
        with mapped(self._path) as (data, recipe, start):
            for payload, end in backwards(data, start):
                logged, state = decode(payload), self._state
                if logged.index == _OPENING:
                    continue
                if state is None or logged.lineage != self._lineage:
                    return end
                if logged.index <= state.last:
                    self._through = logged.index if logged.index >= state.head.through else None
                    return end
            return start if recipe else 0

    def _opening(self) -> Iterator[Batch]:
        yield Batch(restart=True)
        if self._state:
            store = self._state.store
            yield from (Batch(stored={key: store.load(key) or b""}) for key in store.names())

    def _append(self, data: bytes) -> None:
        with explained("write", self._path):
            self._room.write(self._file.write, data)
