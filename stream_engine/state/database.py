"""A state directory's SQLite file: how it is made, opened and checked, and how its values are sealed."""

import fcntl
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ..errors import StreamEngineError, UsageError

FILE = "state.db"
FORMAT = 2
_APPLICATION = int.from_bytes(b"SEST")
_PAGE_BYTES = 1024  # a commit writes a few whole pages, however little it holds
_SCHEMA = f"""
PRAGMA page_size = {_PAGE_BYTES};
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT};
CREATE TABLE head (name TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE keys (name TEXT PRIMARY KEY, awake INTEGER NOT NULL, data BLOB NOT NULL);
CREATE TABLE journal (name INTEGER PRIMARY KEY, published INTEGER NOT NULL, data BLOB NOT NULL);
"""
_WRITING = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA secure_delete = OFF;
PRAGMA journal_size_limit = 8388608;
"""


class Damaged(StreamEngineError):
    """The state is not as it was written, and trying again will not help."""

    def __init__(self, directory: Path, how: object, remedy: str = "") -> None:
        super().__init__(
            f"The state in {str(directory)!r} is damaged ({how}) and was left as it is; "
            f"{remedy}restore a backup, or move the directory away to start afresh."
        )


class Unavailable(StreamEngineError):
    """The disk is full, read-only or failing, which may pass."""


@contextmanager
def explained(directory: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error, UnicodeError) as error:
        if not isinstance(error, OSError) and not getattr(error, "sqlite_errorname", "").startswith(
            (
                "SQLITE_FULL",
                "SQLITE_IOERR",
                "SQLITE_CANTOPEN",
                "SQLITE_READONLY",
                "SQLITE_BUSY",
                "SQLITE_PERM",
            )
        ):
            raise Damaged(directory, f"{FILE}: {error}") from None
        cause = getattr(error, "strerror", None) or error
        raise Unavailable(
            f"Cannot use the state in {str(directory)!r}: {cause}; check free space and permissions."
        ) from None


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """The kernel lets go when the process ends, however it does."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StreamEngineError(
                f"The state in {str(directory)!r} is in use by another process; stop that one, "
                "or give each run its own --state."
            ) from None
        yield
    finally:
        os.close(descriptor)


@contextmanager
def drafting(directory: Path, original: sqlite3.Connection | None = None) -> Iterator[sqlite3.Connection]:
    """A new database, or a copy, that appears whole or not at all. So an empty file is always damage."""
    draft = directory / f"{FILE}.new"
    for leftover in (".new", ".new-journal", ".new-wal", "-wal", "-shm"):
        (directory / f"{FILE}{leftover}").unlink(missing_ok=True)
    with closing(sqlite3.connect(draft)) as database:
        if original:
            original.backup(database)
        else:
            database.executescript(_SCHEMA)
        with database:
            yield database
    draft.replace(directory / FILE)
    sync_directory(directory)


def sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def connect(directory: Path, *, writing: bool = False) -> sqlite3.Connection:
    """For one thread at a time."""
    if not (directory / FILE).exists():
        raise UsageError(f"There is no state in {str(directory)!r}; give the directory of a run's --state.")
    address = f"{(directory / FILE).resolve().as_uri()}?mode={'rw' if writing else 'ro'}"
    database = sqlite3.connect(address, uri=True, check_same_thread=False)
    try:
        if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
            raise Damaged(directory, f"{FILE} is empty, or is another program's")
        if (version := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
            raise StreamEngineError(
                f"The state in {str(directory)!r} has format {version}, and this release reads up to "
                f"{FORMAT}; upgrade stream-engine."
            )
        if writing:
            database.executescript(_WRITING)
            if version < FORMAT:  # it is read as it is, but its release could not read what is added
                database.execute(f"PRAGMA user_version = {FORMAT}")
    except BaseException:
        database.close()
        raise
    return database


def seal(name: object, data: bytes) -> bytes:
    """SQLite has no checksums, so each value carries one, which covers its row's name too."""
    packed = zlib.compress(data, 1)
    return _checksum(name, packed) + packed


def intact(name: object, sealed: object) -> bool:
    return isinstance(sealed, bytes) and sealed[:4] == _checksum(name, memoryview(sealed)[4:])


def unseal(sealed: bytes) -> bytes:
    return zlib.decompress(memoryview(sealed)[4:])


def _checksum(name: object, packed: bytes | memoryview) -> bytes:
    return zlib.crc32(packed, zlib.crc32(str(name).encode())).to_bytes(4, "little")
