"""A state directory that one process has open for writing."""

import sqlite3
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from ..engine.batch import Batch, Remarks
from ..engine.keys.saved import summarise
from ..engine.plan import Recipe
from ..engine.ports import Source
from ..errors import UsageError, quoted
from . import database, store
from .database import explained
from .store import Notified, Scratch, Store, Tail

_FREE_LINES = 10  # later ones share a rate limit
_NAMED = 8


def holds_state(path: Path) -> bool:
    return (path / database.FILE).is_file()


class Directory:
    """A locked and checked state directory, and where its earlier runs left off."""

    def __init__(self, path: Path, resources: ExitStack, recipe: Recipe | None = None) -> None:
        """With a `recipe`, it is made if need be, and its keys are checked too.

        Nothing is written until all is found sound. Then what a crash left uncommitted is committed.
        """
        self.path = path
        with explained(path):
            if path.exists() and not path.is_dir():
                raise UsageError(f"{str(path)!r} is a file; --state takes a directory.")
            if recipe:
                path.mkdir(0o700, parents=True, exist_ok=True)
            if path.exists():
                resources.enter_context(database.locked(path))
            if recipe and not (path / database.FILE).exists():
                store.create(path, recipe)
            with Store.snapshot(path) as before:
                before.verify(["head", "journal", *["keys"] * bool(recipe)])
                self.head = before.head()
                recent, self.published = before.recent(self.head), before.published()
            # The writer is closed last, because only it can fold the write-ahead log into the file.
            self._writer = resources.enter_context(closing(database.connect(path, writing=True)))
            with self.transaction() as writer:
                store.write_batches(writer, recent, self.published)
            self.tail = Tail(path, resources)
            self.scratch = Scratch(path, resources)  # which syncs the directory
            self.store = Store(path, resources)
        self.latest = self.store.head()  # as it will be after the journal
        self.backlog_bytes = self.backlog_ticks = 0
        for logged, size in self.store.committed(self.head.through):
            self.latest.advance(logged)
            self.backlog_bytes += size
            self.backlog_ticks += logged.count
        self.last = self.latest.through  # the index of the last batch of earlier runs
        with explained(path):
            self.notified = Notified(path, self.head.lineage, self.last, resources)

    def resume(self, sources: Sequence[Source]) -> dict[Source, int]:
        """Tell each source where it stands, and give it the number that it has always had."""
        numbers: dict[Source, int] = {}
        stored = frozenset(self.store.names())
        for source in sources:
            source.stored_keys = stored
            numbers[source] = number = self.head.number(source.label, source.live, {*numbers.values()})
            cursor = self.latest.origins[number].cursor if number < len(self.latest.origins) else None
            if not source.live and isinstance(cursor or {}, dict):
                # Files are marked by key, so it does not matter in which order a run names them.
                alike = [o.cursor for o in self.latest.origins if o.label == source.label and o.cursor]
                cursor = dict(ChainMap(cursor or {}, *alike)) or None
            if source.recorded:  # what this state itself recorded is in it already
                cursor = (cursor or {}) | {self.head.lineage: self.last}
            source.resume(self.head.identity, cursor)
        with self.transaction() as writer:
            store.write_head(writer, self.head)
        return numbers

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """For one thread at a time. When it ends, what was written has reached the disk."""
        with explained(self.path), self._writer:
            yield self._writer


class WarmStart:
    """Loads the engine's keys, and names keys and channels that differ from the state's."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.refresh()
        self._loaded: dict[str, tuple[str, ...]] = {}  # key: its stored channels
        self._lines = 0

    def refresh(self) -> None:
        """The state has gained keys that no live source gave."""
        self._known = self._store.names(most=_NAMED + 1)
        self._unknown: list[str] = []

    def load(self, key: str) -> bytes | None:
        """The engine's `Load`."""
        data = self._store.load(key)
        if self._known and data is None:
            self._unknown.append(key)
        elif self._known and data and self._lines < _FREE_LINES:
            self._loaded[key] = summarise(data).channels
        return data

    @property
    def has_loaded(self) -> bool:
        """Whether `compare` may have anything to say."""
        return bool(self._unknown or self._loaded)

    def compare(self, batches: Iterable[Batch]) -> Remarks:
        """Call it after these have been processed."""
        remarks = Remarks()
        if self._unknown:
            known = quoted(self._known[:_NAMED]) + ", ..." * (len(self._known) > _NAMED)
            self._say(
                remarks,
                f"Not in the state, so starting with no history: {quoted(self._unknown, _NAMED)}. "
                f"The state has {known}; --rename, --key or --name sets the keys of a history.",
            )
        for ticks in (ticks for batch in batches for ticks in batch.ticks) if self._loaded else ():
            given = ticks.channels + ticks.inputs
            if absent := [name for name in self._loaded.pop(ticks.key, ()) if name not in given]:
                self._say(
                    remarks,
                    f"Key {ticks.key!r}: the state has {quoted(absent)}, but its tick has {quoted(given)}.",
                )
        self._unknown, self._loaded = [], {}
        return remarks

    def _say(self, remarks: Remarks, text: str) -> None:
        remarks.note(f"warm start {min(self._lines, _FREE_LINES)}", text)
        self._lines += 1
