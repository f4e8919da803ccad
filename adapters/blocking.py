"""Bases for adapters whose libraries block: they write plain generators and methods, run on a thread."""

from abc import abstractmethod
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from stream_engine.engine.alerts.events import Event
from stream_engine.engine.batch import Batch
from stream_engine.engine.ports import Port, Sink, Source
from stream_engine.engine.records import Records
from stream_engine.errors import StreamEngineError
from stream_engine.runtime.waiting import Worker


class BlockingPort(Port):
    """A source or sink whose calls run on a thread of its own."""

    def __init__(self, action: str) -> None:
        """`action` completes "Cannot ..." when the operating system refuses, as in "read a.csv"."""
        self._action = action
        self._worker = Worker()
        self._resources = ExitStack()

    def prepare(self, resources: ExitStack) -> None:
        """Open what is needed, and leave it with `resources` to be closed."""

    async def open(self) -> None:
        with self._explained():
            await self._worker.run(self.prepare, self._resources)

    async def close(self) -> None:
        self.stop()  # or it would queue behind a call that was cancelled, and is still waiting
        with self._explained():
            await self._worker.run(self._resources.close)
        self._worker.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            raise StreamEngineError(f"Cannot {self._action}: {error.strerror or error}.") from error


class BlockingSource(BlockingPort, Source):
    """A source that is written as a plain generator, `read`."""

    @abstractmethod
    def read(self) -> Iterator[Batch]:
        """Like `batches`. It must look at `self.stopping` several times a second."""

    async def batches(self) -> AsyncGenerator[Batch]:
        batches = self.read()
        with self._explained():
            while (batch := await self._worker.run(lambda: next(batches, None))) is not None:
                yield batch


class BlockingSink(BlockingPort, Sink):
    """A sink that is written as plain methods, `put` and `flush`."""

    @abstractmethod
    def put(self, batch: Sequence[Records]) -> None:
        """Like `write`."""

    async def write(self, batch: Sequence[Records]) -> None:
        with self._explained():
            await self._worker.run(self.put, batch)

    def put_events(self, events: Sequence[Event]) -> None:
        """Like `notify`."""
        raise NotImplementedError

    @property
    def takes_events(self) -> bool:
        return type(self).put_events is not BlockingSink.put_events

    async def notify(self, events: Sequence[Event]) -> None:
        with self._explained():
            await self._worker.run(self.put_events, events)

    def flush(self) -> None:
        """Like `sync`."""

    async def sync(self) -> None:
        with self._explained():
            await self._worker.run(self.flush)
