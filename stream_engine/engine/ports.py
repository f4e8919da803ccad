"""The contracts that sources and sinks keep. Both are opened with `async with`."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from msgspec import Struct

if TYPE_CHECKING:
    from .batch import Batch
    from .records import Records

Format = Literal["nested", "flat"]


class Reading(Struct, frozen=True):
    """What the user said about a source's columns or fields; the rest is for the source to find."""

    key: str | None = None
    time: str | None = None
    values: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    time_format: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    batch_values: int = 32_768  # a batch holds about this many numbers at most


class Writing(Struct, frozen=True):
    """How records are to be written."""

    horizon: int
    format: Format = "nested"
    live: bool = False  # the source cannot be replayed, so what an earlier run wrote must be kept


class Port:
    """What sources and sinks share. A constructor only checks its address; `open` does the work."""

    file: Path | int | None = None  # its path or descriptor, so that no output overwrites an input
    stopping = False

    async def open(self) -> None:
        """Connect, or raise a `StreamEngineError` that names the cause and the remedy."""

    async def close(self) -> None:
        """Flush and release. Also called after an `open` that failed part of the way."""

    def stop(self) -> None:
        """The run is ending: finish what is in hand, and stop waiting for anything else."""
        self.stopping = True

    async def __aenter__(self) -> Self:
        try:
            await self.open()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Source(Port, ABC):
    live = False  # its ticks cannot be read again, and it never ends by itself

    @abstractmethod
    def batches(self) -> AsyncGenerator["Batch"]:
        """Yield what has arrived, without waiting for more. After `stop`, yield what is held and end."""


class Sink(Port, ABC):
    @abstractmethod
    async def write(self, batch: Sequence["Records"]) -> None:
        """Return once the records are delivered. Raise `BrokenPipeError` if they are no longer wanted."""
