"""What every file source does: name the file in each error, and say what it took the columns for."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import duckdb

from stream_engine.engine.batch import Batch, Remarks
from stream_engine.engine.ports import Reading
from stream_engine.errors import StreamEngineError, UsageError

from ..blocking import BlockingSource
from ..sampling import Order


class FileSource(BlockingSource):
    file: Path

    def __init__(self, path: Path, default_key: str, reading: Reading) -> None:
        super().__init__(f"read {str(path)!r}")
        self.file = path
        self.default_key = default_key.encode(errors="surrogateescape").decode(errors="replace")
        self.reading = reading
        self.remarks = Remarks()

    @abstractmethod
    def inspect(self, resources: ExitStack) -> Order:
        """Decide how to read the file. The text of a `UsageError` follows "Cannot read FILE:"."""

    @abstractmethod
    def replay(self) -> Iterator[Batch]:
        """The file's ticks, oldest first."""

    def prepare(self, resources: ExitStack) -> None:
        with self._named():
            if (order := self.inspect(resources)) != "oldest first":
                self.remarks.note("order", f"The rows are {order}, so they are replayed by time.")

    def read(self) -> Iterator[Batch]:
        yield Batch(remarks=self.remarks, progress=0.0)
        with self._named():
            for batch in self.replay():
                if self.stopping:
                    return
                yield batch

    @contextmanager
    def _named(self) -> Iterator[None]:
        cannot = f"Cannot read {str(self.file)!r}:"
        try:
            yield
        except UsageError as error:
            raise UsageError(f"{cannot} {error}") from None
        except UnicodeError:
            raise UsageError(
                f"{cannot} it is not {self.reading.encoding} text; name its encoding, "
                "as in --encoding cp1252 or --encoding utf-16."
            ) from None
        except duckdb.Error as error:
            raise StreamEngineError(f"{cannot} {str(error).splitlines()[0]}") from error
