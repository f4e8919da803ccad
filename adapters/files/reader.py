"""What the reader of each format does with one file."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from stream_engine.engine.batch import Batch, Remarks
from stream_engine.engine.ports import Reading

from ..sampling import Order


class FileReader(ABC):
    def __init__(self, path: Path, default_key: str, reading: Reading) -> None:
        self.file = path
        self.default_key = default_key
        self.reading = reading
        self.remarks = Remarks()

    @abstractmethod
    def inspect(self, resources: ExitStack) -> Order:
        """Decide how to read the file. The text of a `UsageError` follows "Cannot read FILE:"."""

    @abstractmethod
    def replay(self) -> Iterator[Batch]:
        """The file's ticks, oldest first."""
