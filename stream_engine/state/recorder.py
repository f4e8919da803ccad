"""Writes a recording, or carries one on."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from ..engine.batch import Batch
from ..engine.flow.inbox import Entry
from ..engine.flow.room import Room
from ..errors import UsageError
from .directory import Directory
from .frames import backwards, frame
from .head import new_lineage
from .logged import Logged, decode
from .output import OutputFile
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
        self._room = Room(str(path), lambda: not patient())
        self._path = path
        self._state = state
        self._lineage = state.head.lineage if state else new_lineage()
        self._through: int | None = None  # the last index recorded, if this run carries on from there
        self._header = HEADER.pack(MAGIC, FORMAT) + frame(recipe.to_bytes())
        with explained("write", path):
            self._output = resources.enter_context(OutputFile(path, appending=True))
            if self._output.size and not is_recording(path):
                raise UsageError(f"{str(path)!r} exists and is not a recording; give --record a new file.")
            self._end = self._find_end() if self._output.size else 0
        resources.push(self._finish)

    def write(self, entry: Entry) -> None:
        self._begin()
        at = time.time() - time.monotonic() + entry.taken
        if self._through is None:
            for batch in self._opening():
                self._append(Logged.of(batch, self._lineage, _OPENING, at).framed())
            self._through = 0
        if entry.index > self._through:
            entry.batch.resumable |= self._state is not None
            self._append(Logged.of(entry.batch, self._lineage, entry.index, at).framed())

    def sync(self) -> None:
        with explained("write", self._path):
            self._output.sync()

    def _begin(self) -> None:
        """Not before the first batch, so that a run that cannot start leaves the file as it was."""
        if not self._output.used:
            with explained("write", self._path):
                self._output.use(keep=self._end)
            if not self._end:
                self._append(self._header)

    def _finish(self, failure: type[BaseException] | None, *_: object) -> None:
        if not failure:
            self._begin()
        self.sync()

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
            self._room.write(self._output.file.write, data)
