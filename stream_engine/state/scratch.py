"""Where batches wait for the next commit: two files that are never synced, and take turns.

What is written here outlives a killed process, so its forecasts can go out at once. The files are overwritten
in place, so the kernel seldom writes them to the disk. Each starts with the index of the last commit.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from .database import Damaged, sync_directory
from .frames import frame, frames
from .logged import Logged, read

FILES = ("recent-0", "recent-1")


class Scratch:
    def __init__(self, directory: Path, resources: ExitStack) -> None:
        """Call it once all that `uncommitted` gives is committed."""
        self._files = [resources.enter_context((directory / name).open("wb", 0)).fileno() for name in FILES]
        for file in self._files:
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
        with suppress(OSError):
            return os.pwrite(self._files[0], data, start) == len(data)
        return False


def contents(directory: Path) -> list[bytes]:
    return [(directory / name).read_bytes() for name in FILES if (directory / name).exists()]


def uncommitted(
    directory: Path, files: list[bytes], lineage: int, committed: int
) -> Iterator[tuple[Logged, int]]:
    """The batches that follow the last commit with no gap, and their sizes."""
    found: dict[int, tuple[Logged, int]] = {}
    for data in files:
        header, start = next(frames(data), (b"", len(data)))
        own = {pair[0].index: pair for pair in read(data, start) if pair[0].lineage == lineage}
        if own and int.from_bytes(header, "little") > committed:
            remedy = f"delete {FILES[0]} and {FILES[1]} in it to carry on without them, "
            raise Damaged(directory, "its latest commits are missing", remedy)
        found |= own
    while (committed := committed + 1) in found:
        yield found[committed]
