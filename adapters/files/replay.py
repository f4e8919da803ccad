"""The source that replays one file, or several as one stream."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from stream_engine.engine.batch import Batch, Remarks
from stream_engine.engine.ports import Reading
from stream_engine.engine.wording import quoted

from ..blocking import BlockingSource
from . import paths
from .bookmarks import Bookmarks
from .growing import UNENDED, GrowingFiles
from .merging import BY_FILE, Merger
from .one_file import ReadFile, read_file
from .pacing import Metronome, in_grains
from .spool import BY_TIME, Spool


class FileReplay(BlockingSource):
    label = "files"  # bookmarks are by key, so they hold whichever files the next run is given

    def __init__(self, addresses: Sequence[str], reading: Reading) -> None:
        super().__init__(f"read {quoted(addresses, 3)}")
        self._own = paths.find_files(addresses)
        self._beside = [FileReplay(*other) for other in reading.beside]
        self.files = [*self._own, *(file for other in self._beside for file in other.files)]
        # A pattern gives the same key while it matches one file as it will when it matches many.
        self._several = len(self._own) > 1 or paths.is_pattern(addresses[0])
        self._reading = reading
        self._bookmarks: Bookmarks | None = None
        self._growing: GrowingFiles | None = None

    def resume(self, identity: str, cursor: Any) -> None:
        marks = dict(cursor or {})
        self._growing = GrowingFiles(marks.pop(UNENDED, ()))
        self._bookmarks = Bookmarks(marks)

    def prepare(self, resources: ExitStack) -> None:
        """What is wrong with a file shows here, before any output is opened."""
        read = partial(self._growing.read, resources) if self._growing else read_file
        replay = self._replay_all(read, resources) if self._beside else self._replay(read, resources)
        self._batches = resources.enter_context(closing(replay()))
        self._first = next(self._batches)
        if self._bookmarks and self._growing:
            with closing(replay()) as batches:
                self._bookmarks.find(self._until_stopped(batches))
            self._first.cursor = {UNENDED: self._growing.unended or None}

    def read(self) -> Iterator[Batch]:
        yield self._first
        batches = self._until_stopped(self._batches)
        # Batches are cut before they are marked, so that each has its own cursor.
        batches = in_grains(batches, speed) if (speed := self._reading.speed) else batches
        batches = self._bookmarks.unlearnt(batches) if self._bookmarks else batches
        yield from Metronome(speed, self).pace(batches) if speed else batches

    def _replay_all(self, read: ReadFile, resources: ExitStack) -> Callable[[], Generator[Batch]]:
        spool, remarks, replays = Spool(resources), Remarks(), [self, *self._beside]
        for rank, replay in enumerate(replays):
            for batch in self._until_stopped(replay._replay(read, resources)()):
                remarks.add(batch.remarks)
                spool.add(batch, rank)

        def batches() -> Generator[Batch]:
            yield Batch(remarks=remarks, progress=0.0)
            yield from spool.batches(
                BY_TIME, self._reading.batch_values, {r: {} for r in range(len(replays))}
            )

        return batches

    def _replay(self, read: ReadFile, resources: ExitStack) -> Callable[[], Generator[Batch]]:
        reading, path = self._reading, self.files[0]
        key = reading.name or paths.without_suffixes(Path(path.name))
        if not (self._several or reading.joined or reading.keys == (BY_FILE,)):
            return partial(read, path, key, reading)
        merger = Merger(self._own, reading if self._several else replace(reading, name=key), resources)
        merger.fill(read, self._until_stopped)
        return merger.batches

    def _until_stopped(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        return takewhile(lambda _: not self.stopping, batches)
