"""The base of sinks that add lines to a file or a descriptor."""

import os
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from stream_engine.engine.ports import Writing
from stream_engine.engine.records import Records

from ..blocking import BlockingSink


class ByteSink(BlockingSink):
    """Nothing is buffered: a reader sees each batch at once, and closing cannot fail on a broken pipe."""

    file: Path | int

    def __init__(self, file: Path | int, writing: Writing) -> None:
        super().__init__(f"write {str(file)!r}" if isinstance(file, Path) else "write to standard output")
        self.file = file
        self.writing = writing

    @abstractmethod
    def encode(self, batch: Sequence[Records]) -> bytes:
        """The batch as whole lines."""

    def prepare(self, resources: ExitStack) -> None:
        if isinstance(self.file, int):
            self._descriptor = self.file
            return
        stream = resources.enter_context(self.file.open("a+b" if self.writing.live else "wb", buffering=0))
        self._descriptor = stream.fileno()
        size = os.fstat(self._descriptor).st_size
        if size and os.pread(self._descriptor, 1, size - 1) != b"\n":
            self.send(b"\n")  # a run that was killed mid-line must not spoil this one's first record

    def put(self, batch: Sequence[Records]) -> None:
        self.send(self.encode(batch))

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self._descriptor, rest) :]
