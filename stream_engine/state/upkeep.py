"""Looking into a state, copying it and resetting its keys. Only a reset needs its run to be stopped."""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from ..engine.batch import Remarks
from ..engine.core import Engine
from ..engine.keys.saved import summarise
from ..engine.keys.series import Series
from ..engine.limits import Capacity, default_memory
from ..errors import UsageError, quoted
from . import database, store
from .directory import Directory
from .store import Store, new_lineage


class View:
    """A state as a restart would find it. The journal is applied in memory."""

    def __init__(self, snapshot: Store, keys: Collection[str] = (), *, learn: bool) -> None:
        """Only `keys` are looked at, if any are given. Unless they `learn`, their models lag behind."""
        snapshot.verify(["head", "journal"])
        head, self._store = snapshot.head(), snapshot
        plan = head.recipe.plan()
        self._engine = engine = Engine(plan, snapshot.load, Capacity(memory=default_memory()))
        engine.wake((key for key in snapshot.names(awake=True) if key in keys or not keys), Remarks())
        for logged in snapshot.backlog(head):
            if keys:
                logged.ticks = [t for t in logged.ticks if plan.joins.get(t.key, t.key) in keys]
            if learn or logged.stored:
                deque(engine.process(logged.batch()), maxlen=0)
                continue
            for placed in engine.place(logged.batch()):
                if placed is None:
                    engine.keys.trim()
        self._changed = set(engine.keys)
        self.keys = sorted(self._changed.union(snapshot.names()))

    def series(self, key: str) -> Series | None:
        return self._engine.keys.look(key, Remarks())

    def rows(self) -> Iterator[tuple[str, int, float | None, tuple[str, ...], tuple[str, ...]]]:
        """Each key, its last seq, its step, its channels and its inputs."""
        for key in self.keys:
            if found := self.series(key) if key in self._changed else summarise(self._store.load(key) or b""):
                yield key, found.seq, found.step, found.channels, found.inputs


def back_up(path: Path, copy: Path) -> None:
    with Store.snapshot(path) as snapshot, database.explained(copy):
        if copy.exists() and (not copy.is_dir() or any(copy.iterdir())):
            raise UsageError(f"{str(copy)!r} exists; back up to a new directory, or an empty one.")
        snapshot.verify()
        copy.mkdir(0o700, parents=True, exist_ok=True)
        with database.drafting(copy, snapshot.database) as draft:
            store.write_batches(draft, snapshot.recent(snapshot.head()), snapshot.published())


def reset(path: Path, keys: Sequence[str] | None) -> int:
    """Forget these keys, or all, and count them. Live sources stay where they are, and files start over."""
    with ExitStack() as resources:
        directory = Directory(path, resources)
        head, snapshot = directory.head, directory.store
        joins = head.recipe.plan().joins
        known = set(snapshot.names())
        for logged, _ in snapshot.committed(head.through):
            known.update([joins.get(ticks.key, ticks.key) for ticks in logged.ticks], logged.stored or ())
        if unknown := sorted({*(keys or ())} - known):
            raise UsageError(f"The state has no key {quoted(unknown)}; `state list` shows those that it has.")
        gone = known if keys is None else set(keys)
        given = gone | {member for member, key in joins.items() if key in gone}  # as sources name them

        head.lineage, head.origins = new_lineage(), directory.latest.origins
        for origin in head.origins:
            if not origin.live and isinstance(origin.cursor, dict):
                origin.cursor = {k: v for k, v in origin.cursor.items() if keys and k not in given}
        with directory.transaction() as writer:
            writer.executemany("DELETE FROM keys WHERE name = ?", ((key,) for key in gone))
            store.write_head(writer, head)
            after = head.through
            while group := [logged for logged, _ in snapshot.group(after)]:
                for logged in group:
                    logged.ticks = [ticks for ticks in logged.ticks if ticks.key not in given]
                    logged.stored = {k: v for k, v in (logged.stored or {}).items() if k not in gone}
                    logged.cursor = None  # the head has it now
                store.write_batches(writer, group, directory.published)
                after = group[-1].index
    return len(gone)
