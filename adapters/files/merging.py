"""Makes one stream, in the order of time, of one file's keys or of several files.

Several files are either the parts of one series, or a series each.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from itertools import pairwise, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from stream_engine.engine.batch import Batch, Remarks
from stream_engine.engine.ports import Reading
from stream_engine.errors import quoted

from .. import names
from ..tables.database import sharing
from ..tables.layout import NoRows
from .paths import without_suffixes
from .readers import ReadFile, explained
from .spool import AS_READ, BY_TIME, INTERLEAVED, Spool, clock

_DATE = re.compile(r"(?<!\d)(19|20)\d\d([-_./]?(q[1-4]|w?\d\d))*(?!\d)", re.IGNORECASE)
_JOINTS = "-_./ "
_MOST_OVERLAP = 0.25  # of the shorter part; two downloads of one series often share some rows

UNNAMED = "(from the file's name)"  # the key of ticks that have none, until every file has been seen

BY_FILE = ":file"  # as --key: each file is a series


class Span(NamedTuple):
    """The first and last time of a key's ticks in one file."""

    first: float
    last: float
    ties: bool  # some ticks share a time


class Part:
    """One file of several, and what reading it showed."""

    def __init__(self, index: int, name: str) -> None:
        self.index = index
        self.name = name
        self.key = name  # for the ticks that have none of their own
        self.keys: set[str] = set()  # as read
        self.in_order = True  # no tick is late, or without a time
        self.spans: dict[str, Span] = {}  # by the key as read, if the ticks have times

    def see(self, batch: Batch) -> None:
        for ticks in batch.ticks:
            self.keys.add(ticks.key)
            self.in_order &= ticks.own_times
            if ticks.own_times:
                times = clock(ticks)
                first, last, ties = self.spans.get(ticks.key, (times[0], np.nan, False))
                gaps = np.diff(times, prepend=last)
                self.in_order &= not (gaps < 0).any()
                self.spans[ticks.key] = Span(first, times[-1], ties or bool((gaps == 0).any()))

    def named(self, key: str) -> str:
        """A key as read, with the file's own in place of `UNNAMED`."""
        return key.replace(UNNAMED, self.key)

    @property
    def first(self) -> float:
        return min((span.first for span in self.spans.values()), default=-np.inf)

    @property
    def last(self) -> float:
        return max(span.last for span in self.spans.values())


def parts_of(files: Sequence[Path]) -> tuple[list[Part], str]:
    """Each is named by its path below the folder that they share, whose own name comes second."""
    paths = [Path(os.path.abspath(file)) for file in files]  # noqa: PTH100 - a link keeps its own name
    folder = Path(os.path.commonpath([path.parent for path in paths]))
    parts = [Part(index, without_suffixes(path.relative_to(folder))) for index, path in enumerate(paths)]
    return parts, without_suffixes(Path(f"{folder.name or 'files'}.csv"))


def follow_on(parts: Sequence[Part]) -> bool:
    """Whether each starts where the one before it ends. Without times, only the names can say."""
    numbered = len({re.sub(r"\d+", "", part.name) for part in parts}) == 1
    if not all(part.spans for part in parts):
        return numbered
    share = _MOST_OVERLAP if numbered else 0
    return all(
        a.first < b.first and a.last - b.first <= share * min(a.last - a.first, b.last - b.first)
        for a, b in pairwise(parts)
    )


def give_keys(parts: Sequence[Part], folder: str) -> None:
    """Files that follow on are one series. Otherwise only those are whose names differ in a date."""
    families, whole = defaultdict(list), follow_on(parts)
    for part in parts:
        families["" if whole else _undated(part.name)].append(part)
    for family in families.values():
        shared = (_shared_name(family) or folder) if follow_on(family) else None
        for part in family:
            part.key = shared or part.name


def overlap(parts: Sequence[Part]) -> bool:
    """Whether two files cover the same time of one key."""
    before: dict[str, Span] = {}
    for part in parts:
        for given, span in part.spans.items():
            key = part.named(given)
            earlier = before.get(key)
            if earlier and (span.first < earlier.last or (span.first == earlier.last and not earlier.ties)):
                return True
            before[key] = span
    return False


def _undated(name: str) -> str:
    return re.sub(f"([{_JOINTS}])[{_JOINTS}]+", r"\1", _DATE.sub("", name)).strip(_JOINTS)


def _shared_name(parts: Sequence[Part]) -> str:
    """btc-2024-01 and btc-2024-02 give btc, as do btc_1 and btc_2, or btc_jan and btc_jun."""
    words = [re.findall(r"\d+|[^\W\d_]+|.", _undated(part.name)) for part in parts]
    shared = takewhile(lambda place: len(set(place)) == 1, zip(*words, strict=False))
    return "".join(place[0] for place in shared).strip(_JOINTS)


class Merger:
    """Merges files by time.

    One file at a time is read into a spool, so their number and size cost disk and not memory.
    """

    def __init__(self, files: Sequence[Path], reading: Reading, resources: ExitStack) -> None:
        self._files = files
        self._by_file = reading.keys == (BY_FILE,)
        self._reading = replace(reading, keys=(names.NONE,)) if self._by_file else reading
        self._remarks = Remarks()
        self._spool = Spool(resources)
        self._parts: list[Part] = []

    @sharing()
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
