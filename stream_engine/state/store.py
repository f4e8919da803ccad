"""What a state directory holds: a checkpoint of every key, the journal since, and the files before it."""

import mmap
import os
import secrets
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count, islice, takewhile
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import Struct, field

from ..engine.keys.saved import summarise
from ..engine.plan import Recipe
from . import database
from .database import Damaged, explained, intact, seal, sync_directory, unseal
from .logged import Logged, backwards, frame, frames, read

SCRATCH_FILES = ("recent-0", "recent-1")
NOTIFIED_FILE = "notified"
TAIL_FILE = "tail"
_SECTOR, _TAIL_BYTES = 512, 256 << 10


def new_lineage() -> int:
    return secrets.randbits(32)


class Origin(Struct):
    """A source that has fed this state."""

    label: str
    live: bool
    cursor: Any = None
    listened: int = 0  # as in `Uptime`

    def advance(self, cursor: Any) -> None:
        """As `Source.resume` describes."""
        if isinstance(cursor, dict):
            self.cursor = self.cursor if isinstance(self.cursor, dict) else {}
            for name, value in cursor.items():
                if value is None:
                    self.cursor.pop(name, None)
                else:
                    self.cursor[name] = value
        elif cursor is not None:
            self.cursor = cursor


class Head(Struct):
    """All that a checkpoint holds besides its keys."""

    recipe: Recipe  # under which the journal's batches are to be processed
    identity: str = field(default_factory=lambda: secrets.token_hex(8))
    lineage: int = field(default_factory=new_lineage)  # changes when a key is reset
    through: int = 0  # the index of the last batch that the keys and the cursors include
    origins: list[Origin] = []  # a source's number is its place here
    unfinished: dict[int, set[str]] = {}  # the engine's
    refused: bool = False  # the recipe does not fit the journal's ticks, so the next run's replaces it

    def number(self, label: str, live: bool, taken: set[int]) -> int:
        """Sources that share a label are told apart by their order."""
        for number, origin in enumerate(self.origins):
            if origin.label == label and number not in taken:
                return number
        self.origins.append(Origin(label, live))
        return len(self.origins) - 1

    def advance(self, logged: Logged) -> None:
        self.origins[logged.origin].advance(logged.cursor)
        if logged.uptime:
            self.origins[logged.origin].listened = logged.uptime.listened
        self.through = logged.index


class Store:
    """Reads a state directory. One thread at a time may use it."""

    def __init__(self, directory: Path, resources: ExitStack) -> None:
        self.directory = directory
        with explained(directory):
            self._recent = _scratch_contents(directory)  # first, so that it is no newer than the commits
            # A live run may write behind the first reading. A gap that the second does not fill is damage.
            self._tails = _tail_contents(directory), _tail_contents(directory)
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
        lineage = self.head().lineage
        later = (published for published, framed in self._tails[0] if _by_index(framed, 0, lineage))
        return max([int(rows[0][0]) if rows else 0, *later])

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

    def recent(self, head: Head) -> list[Logged]:
        """The batches that follow the database's with no gap: the tail's, and then the scratch files'."""
        ((last,),) = self._rows("SELECT max(name) FROM journal")
        stored = max(last or 0, head.through)
        first, second = (_by_index(b"".join(f for _, f in tail), 0, head.lineage) for tail in self._tails)
        found, claimed = first | second, max(first, default=0)
        committed = stored + len(_following(found, stored))
        for data in self._recent:
            header, start = next(frames(data), (b"", len(data)))
            if own := _by_index(data, start, head.lineage):
                found, claimed = found | own, max(claimed, int.from_bytes(header, "little"))
        if claimed > committed:
            remedy = f"delete {TAIL_FILE}, {' and '.join(SCRATCH_FILES)} in it to carry on without them, "
            raise Damaged(self.directory, "its latest commits are missing", remedy)
        return _following(found, stored)

    def backlog(self, head: Head) -> Iterator[Logged]:
        """Every batch since the checkpoint."""
        yield from (logged for logged, _ in self.committed(head.through))
        yield from self.recent(head)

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


class Notified:
    """For each sink of events, the index of a batch up to which it has had them all.

    People read events, so they should not come twice after a kill. `published` moves only every few seconds,
    and waits for the slowest sink. This is written straight after each delivery, and never synced: what a
    power cut takes from it only means that events are sent again.
    """

    def __init__(self, directory: Path, lineage: int, last: int, resources: ExitStack) -> None:
        """`last` is the journal's last index. A power cut lost any beyond it, which will be used again."""
        self._path, self._lineage, self._resources = directory / NOTIFIED_FILE, lineage, resources
        self._file: int | None = None
        self.through: dict[str, int] = {}
        if self._path.exists():
            for payload, _ in islice(frames(self._path.read_bytes()), 1):
                was, through = msgspec.msgpack.decode(payload, type=tuple[int, dict[str, int]])
                self.through = {sink: min(index, last) for sink, index in through.items() if was == lineage}
            os.fsync(self._write())

    def mark(self, sink: str, index: int) -> None:
        self.through[sink] = index
        with suppress(OSError):
            self._write()

    def _write(self) -> int:
        if self._file is None:
            self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o666)
            self._resources.callback(os.close, self._file)
        os.pwrite(self._file, frame(msgspec.msgpack.encode((self._lineage, self.through))), 0)
        return self._file


class Scratch:
    """Where batches wait for the next commit: two files that are never synced, and take turns.

    What is written here outlives a killed process, so its forecasts can go out at once. The files are
    overwritten in place, so the kernel seldom writes them to the disk. Each starts with the index of the
    last commit.
    """

    def __init__(self, directory: Path, resources: ExitStack) -> None:
        """Call it once all that `Store.recent` gives is in the database."""
        self._files = [
            resources.enter_context((directory / name).open("wb", 0)).fileno() for name in SCRATCH_FILES
        ]
        for file in self._files:
            with suppress(OSError):  # Linux caches, and writes back, in units as large as the first write
                os.pwrite(file, b"\0", 0)
            os.fsync(file)  # or a power cut could bring back batches whose indices have been used again
        sync_directory(directory)
        self._offset = 0

    def turn(self) -> None:
        """Start on the other file. All that it holds must have been committed."""
        self._files.reverse()
        self._offset = 0

    def write(self, data: bytes, committed: int) -> bool:
        """Whether it was written. If not, nothing more can be read back until the next turn."""
        if not self._offset:
            data = frame(committed.to_bytes(8, "little")) + data
        start, self._offset = self._offset, self._offset + len(data)
        try:
            return os.pwrite(self._files[0], data, start) == len(data)
        except OSError:
            return False


class Tail:
    """Where small commits go, until it is full and the database takes them all at once.

    Through the page cache, a commit writes 4 KB or more, however little it holds. Here it writes one sector
    of a file whose size never changes, so the file system has nothing of its own to write.
    """

    def __init__(self, directory: Path, resources: ExitStack) -> None:
        """Call it once all that `Store.recent` gives is in the database."""
        self._file: int | None = None  # stays so where direct writes are refused
        self._offset = 0
        self._aligned = resources.enter_context(mmap.mmap(-1, _TAIL_BYTES))
        (directory / TAIL_FILE).unlink(missing_ok=True)
        with suppress(OSError, AttributeError):
            file = os.open(directory / TAIL_FILE, os.O_WRONLY | os.O_CREAT | os.O_DIRECT | os.O_DSYNC, 0o666)
            resources.callback(os.close, file)
            if os.write(file, self._aligned) == _TAIL_BYTES:
                self._file = file

    def rewind(self) -> None:
        """All that it holds is in the database."""
        self._offset = 0

    def commit(self, published: int, framed: Iterable[bytes]) -> bool:
        """Whether they have reached the disk."""
        data = frame(seal(TAIL_FILE, b"".join([published.to_bytes(8, "little"), *framed])))
        size = len(data) + -len(data) % _SECTOR
        if self._file is None or self._offset + size > _TAIL_BYTES:
            return False
        self._aligned[:size] = data.ljust(size, b"\0")
        with suppress(OSError), memoryview(self._aligned)[:size] as sectors:
            if os.pwrite(self._file, sectors, self._offset) == size:
                self._offset += size
                return True
        return False


def _scratch_contents(directory: Path) -> list[bytes]:
    return [(directory / name).read_bytes() for name in SCRATCH_FILES if (directory / name).exists()]


def _tail_contents(directory: Path) -> list[tuple[int, bytes]]:
    """Each commit's `published` and frames, in no order. The database may have some of them."""
    with suppress(FileNotFoundError):
        found = backwards((directory / TAIL_FILE).read_bytes())
        # What zlib could not shorten shows its own frames, which have no seal.
        commits = [unseal(sealed) for sealed, _ in found if intact(TAIL_FILE, sealed)]
        return [(int.from_bytes(data[:8], "little"), data[8:]) for data in commits]
    return []


def _by_index(data: bytes, start: int, lineage: int) -> dict[int, Logged]:
    return {logged.index: logged for logged, _ in read(data, start) if logged.lineage == lineage}


def _following(found: dict[int, Logged], index: int) -> list[Logged]:
    return [found[own] for own in takewhile(found.__contains__, count(index + 1))]
