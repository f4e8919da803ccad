"""Makes one stream, in the order of time, of several files or of one file's keys."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from msgspec.structs import replace

from stream_engine.engine.batch import Batch, Remarks
from stream_engine.engine.ports import Reading
from stream_engine.engine.wording import quoted

from .. import names
from ..tables.layout import NoRows
from .one_file import ReadFile, explained
from .parts import UNNAMED, Part, follow_on, give_keys, overlap, parts_of
from .spool import AS_READ, BY_TIME, INTERLEAVED, Spool

BY_FILE = ":file"  # as --key: each file is a series


class Merger:
    """One file at a time is read into a spool, so their number and size cost disk and not memory."""

    def __init__(self, files: Sequence[Path], reading: Reading, resources: ExitStack) -> None:
        self._files = files
        self._by_file = reading.keys == (BY_FILE,)
        self._reading = replace(reading, keys=(names.NONE,)) if self._by_file else reading
        self._remarks = Remarks()
        self._spool = Spool(resources)
        self._parts: list[Part] = []

    def fill(self, read: ReadFile, until_stopped: Callable[[Iterable[Batch]], Iterable[Batch]]) -> None:
        parts, folder = parts_of(self._files)
        for part, path in zip(parts, self._files, strict=True):
            try:
                with closing(read(path, self._reading.name or UNNAMED, self._reading)) as batches:
                    for batch in until_stopped(batches):
                        self._remarks.add(batch.remarks)
                        part.see(batch)
                        self._spool.add(batch, part.index)
            except NoRows:
                if part is parts[-1] and not self._parts:
                    raise
                self._remarks.fault("file skipped: no rows of numbers", str(path))
            if part.keys:
                self._parts.append(part)
        self._parts.sort(key=lambda part: part.first)
        if not self._by_file:
            give_keys(self._parts, folder)
        self._describe()

    def batches(self) -> Generator[Batch]:
        """As from `read_file`."""
        yield Batch(remarks=self._remarks, progress=0.0)
        parts = self._parts
        timed = all(part.spans for part in parts)
        shared = timed and overlap(parts)
        if self._reading.joined or shared:
            order = BY_TIME
        elif not timed or follow_on(parts):
            order = AS_READ
        else:  # with no late tick the two are the same, and the first is quicker
            order = BY_TIME if all(part.in_order for part in parts) else INTERLEAVED
        keys = {part.index: {key: part.named(key) for key in part.keys if UNNAMED in key} for part in parts}
        with explained("the files", self._reading):
            yield from self._spool.batches(order, self._reading.batch_values, keys, distinct=shared)

    def _describe(self) -> None:
        keys = list(dict.fromkeys(part.key for part in self._parts if UNNAMED in part.keys))
        if len(keys) > 1:
            text = f"The files are {len(keys):,} series, {quoted(keys)}; --name makes them one."
        elif keys:
            text = f"The files are one series, {keys[0]!r}; --key {BY_FILE} makes each its own."
        else:
            return
        self._remarks.note("files", text)
