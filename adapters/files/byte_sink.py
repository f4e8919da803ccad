"""The base of sinks that add lines to a file or a descriptor."""

import mmap
import os
import stat
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import msgspec

from stream_engine.engine.flow.room import Room
from stream_engine.engine.ports import Writing

from ..blocking import BlockingSink


class ByteSink(BlockingSink):
    """Nothing is buffered: a reader sees each batch at once, and closing cannot fail on a broken pipe."""

    file: Path | int

    def __init__(self, file: Path | int, writing: Writing) -> None:
        super().__init__(f"write {str(file)!r}" if isinstance(file, Path) else "write to standard output")
        self.file = file
        self.label = str(file) if isinstance(file, Path) else "standard output"
        self.writing = writing
        self._room = Room(self.label, lambda: self.stopping or not (writing.live and self._on_disk))

    @property
    def _on_disk(self) -> bool:
        return stat.S_ISREG(os.fstat(self._descriptor).st_mode)

    def is_torn(self, line: bytes) -> bool:
        """Whether a last line with no end is what a killed run left of a record."""
        try:
            msgspec.json.decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return line.startswith((b"{", b"\0"))
        return False

    def prepare(self, resources: ExitStack) -> None:
        if isinstance(self.file, int):
            self._descriptor = self.file
            if self.writing.live and self._on_disk:  # as with `>>`, which opens it for writing only
                with suppress(OSError), Path(f"/dev/fd/{self.file}").open("rb") as earlier:
                    self._mend(earlier.fileno())
            return
        stream = resources.enter_context(self.file.open("a+b" if self.writing.live else "wb", buffering=0))
        self._descriptor = stream.fileno()
        self._mend(self._descriptor)

    def _mend(self, readable: int) -> None:
        """A torn record was never confirmed, so with state it is about to be written again."""
        if not os.fstat(readable).st_size:
            return
        with mmap.mmap(readable, 0, access=mmap.ACCESS_READ) as content:
            end = content.rfind(b"\n") + 1
            line = content[end:]
        if line and self.is_torn(line):
            os.ftruncate(self._descriptor, end)
            os.lseek(self._descriptor, end, os.SEEK_SET)
        elif line:
            self.send(b"\n")

    def flush(self) -> None:
        if self._on_disk:
            os.fsync(self._descriptor)

    def send(self, data: bytes) -> None:
        self._room.write(partial(os.write, self._descriptor), data)
