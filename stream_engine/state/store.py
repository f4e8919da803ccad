"""What a state directory holds: a checkpoint of every key, and the journal of the batches since."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Self

import msgspec

from ..engine.keys.saved import summarise
from . import database, scratch
from .database import Damaged, explained, intact, seal, unseal
from .head import Head
from .logged import Logged, read
from .recipe import Recipe


class Store:
    """Reads. One thread at a time may use it."""

    def __init__(self, directory: Path, resources: ExitStack) -> None:
        self.directory = directory
        with explained(directory):
            self._recent = scratch.contents(directory)  # first, so that it is no newer than the commits
            self.database = resources.enter_context(closing(database.connect(directory)))

    @classmethod
    @contextmanager
    def snapshot(cls, directory: Path) -> Iterator[Self]:
        """The state at one moment, even while a run changes it."""
        with ExitStack() as resources:
            store = cls(directory, resources)
            with explained(directory):
                store.database.execute("BEGIN")
            yield store

    def verify(self, tables: Iterable[str] = ("head", "journal", "keys")) -> None:
        ((verdict,), *_) = self._rows("PRAGMA integrity_check(1)")
        if verdict != "ok":
            raise Damaged(self.directory, f"{database.FILE}: {verdict.splitlines()[-1]}")
        for table in tables:
            for name, sealed in self._rows(f"SELECT name, data FROM {table}"):
                self._check(table, name, sealed)

    def head(self) -> Head:
        return msgspec.msgpack.decode(self._value("head", "head") or b"", type=Head)

    def load(self, key: str) -> bytes | None:
        return self._value("keys", key)

    def names(self, *, awake: bool = False, most: int = -1) -> list[str]:
        query = "SELECT name FROM keys WHERE awake >= ? ORDER BY name LIMIT ?"
        return [key for (key,) in self._rows(query, awake, most)]

    def published(self) -> int:
        """The index of a batch up to which all forecasts are known to have been delivered."""
        rows = list(self._rows("SELECT published FROM journal ORDER BY name DESC LIMIT 1"))
        return int(rows[0][0]) if rows else 0

    def group(self, after: int) -> list[tuple[Logged, int]]:
        """The batches after this index that were committed together, and their sizes."""
        rows = list(self._rows("SELECT name, data FROM journal WHERE name > ? ORDER BY name LIMIT 1", after))
        if not rows:
            return []
        self._check("journal", *rows[0])
        batches = [pair for pair in read(unseal(rows[0][1])) if pair[0].index > after]
        if batches[0][0].index != after + 1:
            raise Damaged(self.directory, "its journal has a gap")
        return batches

    def committed(self, after: int) -> Iterator[tuple[Logged, int]]:
        while batches := self.group(after):
            yield from batches
            after = batches[-1][0].index

    def uncommitted(self, head: Head) -> list[Logged]:
        ((last,),) = self._rows("SELECT max(name) FROM journal")
        found = scratch.uncommitted(self.directory, self._recent, head.lineage, max(last or 0, head.through))
        return [logged for logged, _ in found]

    def backlog(self, head: Head) -> Iterator[Logged]:
        """Every batch since the checkpoint."""
        yield from (logged for logged, _ in self.committed(head.through))
        yield from self.uncommitted(head)

    def _value(self, table: str, name: str) -> bytes | None:
        rows = list(self._rows(f"SELECT data FROM {table} WHERE name = ?", name))
        if rows or table == "head":
            self._check(table, name, rows[0][0] if rows else None)
        return unseal(rows[0][0]) if rows else None

    def _check(self, table: str, name: object, sealed: object) -> None:
        if not intact(name, sealed):
            if table == "keys":
                raise Damaged(self.directory, f"in key {name!r}", "drop that key with `state reset`, ")
            raise Damaged(self.directory, f"in its {table}")

    def _rows(self, query: str, *arguments: object) -> Iterator[sqlite3.Row]:
        with explained(self.directory):
            yield from self.database.execute(query, arguments)


def create(directory: Path, recipe: Recipe) -> None:
    with database.drafting(directory) as draft:
        write_head(draft, Head(recipe))


# Each of these is part of the caller's transaction.


def write_head(into: sqlite3.Connection, head: Head) -> None:
    into.execute("REPLACE INTO head VALUES ('head', ?)", [seal("head", msgspec.msgpack.encode(head))])
    into.execute("DELETE FROM journal WHERE name <= ?", [head.through])


def write_keys(into: sqlite3.Connection, keys: Iterable[tuple[str, bytes]]) -> None:
    rows = ((key, summarise(data).awake, seal(key, data)) for key, data in keys)
    into.executemany("REPLACE INTO keys VALUES (?, ?, ?)", rows)


def write_group(into: sqlite3.Connection, last: int, published: int, framed: Iterable[bytes]) -> None:
    into.execute("REPLACE INTO journal VALUES (?, ?, ?)", (last, published, seal(last, b"".join(framed))))


def write_published(into: sqlite3.Connection, published: int) -> None:
    into.execute("UPDATE journal SET published = ? WHERE name = (SELECT max(name) FROM journal)", [published])


def write_batches(into: sqlite3.Connection, batches: list[Logged], published: int) -> None:
    if batches:
        write_group(into, batches[-1].index, published, (logged.framed() for logged in batches))
