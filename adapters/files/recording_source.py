"""Replays what `--record` kept, with the times and outages that the live run met."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from stream_engine.engine.batch import Batch, merge, plain
from stream_engine.engine.ports import Reading
from stream_engine.errors import quoted
from stream_engine.state import recording
from stream_engine.state.logged import Logged

from ..blocking import BlockingSource
from .pacing import Pacer

_MOST_MERGED = 4096  # batches


class RecordingSource(BlockingSource):
    """The source that replays recordings.

    Its cursor is the last index that has been learnt of each lineage.
    """

    label = "recordings"
    recorded = True

    def __init__(self, files: Sequence[Path], reading: Reading) -> None:
        super().__init__(f"read {quoted(map(str, files), 3)}")
        self.files = files
        self._reading = reading
        self._pacer = Pacer(reading.speed, self) if reading.speed else None
        self._learnt: dict[int, int] = {}
        self._held: list[Batch] = []
        self._held_values = 0
        with recording.mapped(files[0]) as (_, recipe, _):
            self.spacing = recipe.spacing if recipe else None
            self.selections = recipe.selections if recipe else ()

    def resume(self, identity: str, cursor: Any) -> None:
        self._learnt = cursor or {}

    def read(self) -> Iterator[Batch]:
        for logged in self._unlearnt():
            if self._pacer and self._pacer.lead(logged.at) > 0:
                yield from self._release()
                self._pacer.wait(logged.at)
            if self.stopping:
                return
            batch = logged.batch()
            batch.cursor = {logged.lineage: logged.index}
            if not (self._reading.merges and len(self.selections) < 2 and plain(batch)):
                yield from self._release()
                yield batch
                continue
            self._held.append(batch)
            self._held_values += sum(ticks.values.size for ticks in batch.ticks)
            if self._held_values >= self._reading.batch_values or len(self._held) >= _MOST_MERGED:
                yield from self._release()
        yield from self._release()
        yield self._last

    def _unlearnt(self) -> Iterator[Logged]:
        self._last, known = Batch(progress=1.0), 0
        for number, path in enumerate(self.files):
            for logged, share in recording.read(path, self._last.remarks):
                logged.progress = (number + share) / len(self.files)
                if logged.index > self._learnt.get(logged.lineage, -1):
                    yield logged
                else:
                    known += logged.count
        if known:
            self._last.remarks.note("resumed", f"{known:,} ticks were skipped, because the state has them.")

    def _release(self) -> Iterator[Batch]:
        held, self._held, self._held_values = self._held, [], 0
        if held:
            batch = merge(held)
            batch.cursor = {lineage: index for one in held for lineage, index in one.cursor.items()}
            yield batch
