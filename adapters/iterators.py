"""A program's own async iterator as a source, and its own `async for` as a sink."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterable, Sequence
from datetime import datetime
from typing import Any

import msgspec
import numpy as np

from stream_engine.engine.batch import Batch
from stream_engine.engine.ports import Reading, Sink, Source
from stream_engine.engine.records import Records
from stream_engine.runtime.waiting import Changes

from .formats.fields import Record, objects
from .messages.decoder import Decoder, Message
from .messages.payloads import numbered

_READ_AHEAD = 1024  # ticks; decoding that many holds the program's event loop for a few milliseconds


class IteratorSource(Source):
    """A program's own async iterator, as a source.

    Each item is a message, as Python objects or as JSON.
    """

    label = "iterator"

    def __init__(self, items: AsyncIterable[object], reading: Reading) -> None:
        self.failure: Exception | None = None  # what the iterator raised
        self._items = items
        self.default_key: str = reading.name or "stream"
        self._decoder = Decoder(
            reading, live=False, remembers=True
        )  # a program means the times that it gives
        self._messages: list[Message] = []
        self._changes = Changes()

    def resume(self, identity: str, cursor: Any) -> None:
        self._decoder.series.resume(cursor, self.stored_keys)

    @property
    def real_time(self) -> bool:
        return True

    def stop(self) -> None:
        super().stop()
        self._changes.announce()

    async def batches(self) -> AsyncGenerator[Batch]:
        reader = asyncio.create_task(self._read())
        reader.add_done_callback(lambda _: self._changes.announce())
        try:
            while True:
                await self._changes.until(lambda: self._messages or self.stopping or reader.done())
                if self.stopping:
                    reader.cancel()
                    await asyncio.wait([reader])
                if not self._messages:
                    return
                messages, self._messages = self._messages, []
                self._changes.announce()
                for batch in self._decoder.decode(messages):
                    yield batch
        finally:
            reader.cancel()

    async def _read(self) -> None:
        try:
            async for item in self._items:
                self._messages.append(Message(_payload(item), self.default_key, time.time_ns()))
                self._changes.announce()
                if len(self._messages) >= _READ_AHEAD:
                    await self._changes.until(lambda: not self._messages)
        except Exception as failure:  # the program's own, which it gets back after the last record
            self.failure = failure
            self.stop()


class IteratorSink(Sink):
    """A program's own `async for`, as a sink.

    Records count as delivered once the program has asked for what follows them.
    """

    label = "iterator"

    def __init__(self) -> None:
        self._waiting: Sequence[Records] = ()
        self._closed = self._left = False
        self._changes = Changes()

    async def write(self, batch: Sequence[Records]) -> None:
        self._waiting = batch
        self._changes.announce()
        await self._changes.until(lambda: not self._waiting or self._left)
        if self._waiting:
            raise BrokenPipeError

    async def take(self) -> list[Record]:
        """The next records, or none after `finish`."""
        await self._changes.until(lambda: self._waiting or self._closed)
        return objects(self._waiting) if self._waiting else []

    def confirm(self) -> None:
        self._waiting = ()
        self._changes.announce()

    def finish(self) -> None:
        """The run is over."""
        self._closed = True
        self._changes.announce()

    def leave(self) -> None:
        """The program wants no more."""
        self._left = True
        self._changes.announce()


def _payload(item: Any) -> bytes:
    if isinstance(item, str):
        return item.encode(errors="replace")
    if isinstance(item, tuple) or (isinstance(item, np.ndarray) and item.ndim == 1):  # a row, not many ticks
        item = getattr(item, "_asdict", lambda: numbered([*item]))()
    return item if isinstance(item, bytes) else _encode(item)


def _plain(value: Any) -> object:
    """What JSON has no form for. Anything unknown becomes text, which is a field that is ignored."""
    if isinstance(value, datetime):  # a subclass, such as pandas' Timestamp
        return value.isoformat()
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "fiub":
        return value.tolist()
    return value.to_dict() if hasattr(value, "to_dict") else str(value)  # a row of pandas


_encode = msgspec.json.Encoder(enc_hook=_plain).encode
