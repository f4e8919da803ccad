"""Holds the stored form of keys that are out of memory and in no checkpoint."""

import sqlite3
import weakref
from collections.abc import Iterator


class PackedKeys:
    """Beyond `most` bytes they go to a temporary file, which SQLite removes however the process ends."""

    def __init__(self, most: int) -> None:
        self._held = 0  # bytes in memory
        self.error: str | None = None  # why the file did not take the last key, which stayed in memory
        self._most = most
        self._keys: dict[str, bytes | None] = {}  # None if it is in the file
        self._file: sqlite3.Connection | None = None

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    def get(self, key: str) -> bytes | None:
        if (data := self._keys.get(key)) is None and key in self._keys:
            return bytes(self._open().execute("SELECT data FROM keys WHERE name = ?", [key]).fetchone()[0])
        return data

    def put(self, key: str, data: bytes) -> None:
        if self._held + len(data) > self._most:
            try:
                self._open().execute("REPLACE INTO keys VALUES (?, ?)", [key, data])
            except sqlite3.OperationalError as error:
                self.error = str(error)
            else:
                self._keys[key], self.error = None, None
                return
        self._keys[key] = data
        self._held += len(data)

    def discard(self, key: str) -> None:
        """Its row stays in the file, to be replaced if the key is packed again."""
        self._held -= len(self._keys.pop(key, None) or b"")

    def _open(self) -> sqlite3.Connection:
        if self._file is None:
            file = sqlite3.connect("", isolation_level=None, check_same_thread=False)
            weakref.finalize(self, file.close)
            file.execute("CREATE TABLE keys (name TEXT PRIMARY KEY, data BLOB)")
            self._file = file
        return self._file
