"""A file that a run writes for its user: records, a recording or a report."""

import errno
import fcntl
import logging
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from io import FileIO
from pathlib import Path
from typing import Self, TypeVar

from ..errors import StreamEngineError
from .database import sync_directory

log = logging.getLogger(__name__)

Result = TypeVar("Result")

FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_RETRY = 0.5  # seconds


class OutputFile:
    """Holds a file for one writer, and leaves it as it was until `use`.

    The lock is on the file and not its name, so it covers links, and it ends with the process.
    A device or a named pipe is simply opened: it holds nothing to protect.
    """

    def __init__(self, path: Path, *, appending: bool = False) -> None:
        self.path = path
        self.used = False
        self._flags = os.O_APPEND if appending else 0
        self.regular = path.is_file() or not path.exists()
        if self.regular:
            self._claim()
        else:
            self.file, self._made = FileIO(path, "a+" if appending else "a"), False

    def _claim(self) -> None:
        while True:
            self.target = Path(os.path.realpath(self.path))
            made = not self.target.exists()
            with ExitStack() as unless_held:
                file = unless_held.enter_context(self._open(self.target, 0o666))
                lock(file.fileno(), str(self.path))
                if self._is_named(file):  # or its last holder has replaced or removed it meanwhile
                    unless_held.pop_all()
                    self.file, self._made = file, made
                    return

    def _open(self, path: Path, mode: int) -> FileIO:
        return FileIO(os.open(path, os.O_RDWR | os.O_CREAT | self._flags, mode), "r+")

    def _is_named(self, file: FileIO) -> bool:
        return self.target.exists() and os.path.samestat(os.fstat(file.fileno()), self.target.stat())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.file:
            if self._made and not self.used and not self.size and self._is_named(self.file):
                self.target.unlink()

    @property
    def size(self) -> int:
        return os.fstat(self.file.fileno()).st_size if self.regular else 0

    def use(self, keep: int | None = None) -> None:
        """From now on the file stays. With `keep`, it is cut to that many bytes."""
        self.used = True
        if keep is not None and keep < self.size:
            self.file.truncate(keep)

    def sync(self) -> None:
        if self.regular:
            os.fsync(self.file.fileno())

    def follow_name(self) -> None:
        """If the file has been moved or deleted, hold the one that now has its name."""
        if not self._is_named(earlier := self.file):
            self._claim()
            earlier.close()

    def create_beside(self, path: Path) -> FileIO:
        """A new file with this one's mode and, if that is allowed, its owner."""
        path.unlink(missing_ok=True)
        file, status = self._open(path, 0o600), os.fstat(self.file.fileno())
        for owner in (status.st_uid, -1):
            with suppress(OSError):
                os.fchown(file.fileno(), owner, status.st_gid)
        with suppress(PermissionError):  # a FAT disk has no modes
            os.fchmod(file.fileno(), stat.S_IMODE(status.st_mode))
        return file

    @contextmanager
    def replacement(self) -> Iterator[FileIO]:
        """What is written to it becomes the file in one step, or not at all."""
        if not self.regular:
            yield self.file
            return
        name = self.target.with_name(f".{self.target.name}.draft")
        with ExitStack() as unless_done:
            unless_done.callback(name.unlink, missing_ok=True)
            draft = unless_done.enter_context(self.create_beside(name))
            lock(draft.fileno(), str(self.path))
            yield draft
            os.fsync(draft.fileno())
            name.replace(self.target)
            unless_done.pop_all()
        self.file.close()
        self.file, self.used = draft, True
        sync_directory(self.target.parent)


def write_all(file: FileIO, pieces: Iterable[bytes], start: int | None = None) -> None:
    if start is not None:
        file.seek(start)
    for piece in pieces:
        rest = memoryview(piece)
        while rest:
            rest = rest[file.write(rest) :]


def lock(descriptor: int, name: str, kind: int = fcntl.LOCK_EX) -> None:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        raise StreamEngineError(
            f"Another run is writing to {name!r}; stop it, or choose another file."
        ) from None


class FullDiskRetry:
    """Outlasts a full disk. A thread that waits here holds the pipeline back, as a slow sink does."""

    def __init__(self, label: str, give_up: Callable[[], bool]) -> None:
        self._label = label
        self._give_up = give_up

    def retry(self, attempt: Callable[[], Result]) -> Result:
        """An attempt that fails must leave nothing behind."""
        waited = False
        while True:
            try:
                result = attempt()
            except OSError as error:
                if error.errno not in FULL or self._give_up():
                    raise
                if not waited:
                    log.warning(
                        "Cannot write %r: %s; waiting until there is room.", self._label, error.strerror
                    )
                waited = True
                time.sleep(_RETRY)
            else:
                if waited:
                    log.info("%r can be written again.", self._label)
                return result

    def write(self, write: Callable[[memoryview], int], data: bytes | memoryview) -> None:
        """`write` returns how many bytes it took."""
        rest = memoryview(data)
        while rest:
            rest = rest[self.retry(partial(write, rest)) :]
