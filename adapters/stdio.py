"""Standard input and output."""

import logging
import os
import re
import select
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, repeat, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from msgspec.structs import replace

from stream_engine.engine.batch import Batch, Ticks
from stream_engine.engine.durations import SECOND
from stream_engine.engine.ports import Reading, Writing
from stream_engine.errors import StreamEngineError, UsageError

from .blocking import BlockingSource
from .files.sinks import JsonLinesSink, lines_sink
from .messages.decoder import Decoder, Message
from .messages.dialects import POINT
from .messages.payloads import CHUNK_BYTES, lines_by_chunk

log = logging.getLogger(__name__)

_STDIN, _STDOUT = 0, 1
_POLL_SECONDS = 0.1
_PIPE_BYTES = 1 << 16
_REFILL_SECONDS = 0.01  # a writer that filled the pipe was made to wait, and must wake before it goes on
_PRESENT = 10 * SECOND  # how far a new tick's time may be from its arrival
_HEAD_BYTES = 1 << 16
_MESSAGE = re.compile(rb"^(\xef\xbb\xbf)? *([{\[]|[-+.\deE]+ *\r?\n|%b)" % POINT, re.MULTILINE)
_INDENTED_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*[\[{]\r?\n\s*\S")
_TABLE_ROW = re.compile(rb"([,;\t]|\d +-?\d)[^\r\n]*[\r\n]")


class StdinSource(BlockingSource):
    """Messages are answered as they come. A table is read like a file, once all of it is there."""

    file = _STDIN
    label = "stdin"

    def __init__(self, address: str, reading: Reading) -> None:
        super().__init__("read standard input")
        if sys.stdin is None:  # its descriptor would by now belong to something else
            raise UsageError("Standard input is closed; pipe ticks into it, or give a file.")
        self.default_key: str = reading.name or "stdin"
        self._reading = reading
        self._decoder = Decoder(reading, live=False, remembers=True)
        self._present = self._spooled = False

    def resume(self, identity: str, cursor: Any) -> None:
        self._decoder.series.resume(cursor, self.stored_keys)

    @property
    def real_time(self) -> bool:
        """A pipe may carry a history, whose pauses mean nothing, so its ticks must show that they are new."""
        return self._present

    @property
    def listens(self) -> bool:
        return not self._spooled

    def read(self) -> Iterator[Batch]:
        chunks, head = self._chunks(), []
        for chunk in chunks:
            head.append(chunk)
            text = b"".join(head)[:_HEAD_BYTES] + (b"" if chunk else b"\n")
            if _MESSAGE.search(text) or len(text) >= _HEAD_BYTES or len(_TABLE_ROW.findall(text)) > 1:
                break
        text = b"".join(head)[:_HEAD_BYTES] + b"\n"
        if _INDENTED_JSON.match(text):
            yield from self._file(chain(head, chunks), "indented JSON", "stdin.json")
        elif len(_TABLE_ROW.findall(text)) > max(1, 2 * len(_MESSAGE.findall(text))):
            yield from self._file(chain(head, chunks), "a table", "stdin.csv")
        else:
            yield from self._messages(chain(head, chunks))

    def _messages(self, chunks: Iterable[bytes]) -> Iterator[Batch]:
        for lines in lines_by_chunk(chunks):
            arrival = time.time_ns() if self._reading.needs_times else None
            self.holding = True
            for batch in self._decoder.decode(map(Message, lines, repeat(self.default_key), repeat(arrival))):
                if arrival and not self._present:
                    self._present = any(_ends_at(ticks, arrival) for ticks in batch.ticks)
                yield batch
            self.holding = False

    def _file(self, chunks: Iterable[bytes], kind: str, name: str) -> Iterator[Batch]:
        from .files.replay import FileReplay

        self._spooled = True
        log.info(
            "Standard input is %s, so forecasts start when it ends; JSON Lines are answered at once.", kind
        )
        with TemporaryDirectory(prefix="stream-engine-") as folder, ExitStack() as resources:
            with (path := Path(folder, name)).open("wb") as copy:
                copy.writelines(chunks)
            if self.stopping:
                return
            try:
                replay = FileReplay([str(path)], replace(self._reading, name=self.default_key))
                replay.prepare(resources)
                yield from takewhile(lambda _: not self.stopping, replay.read())
            except StreamEngineError as error:
                raise type(error)(str(error).replace(repr(str(path)), "standard input")) from None

    def _chunks(self) -> Iterator[bytes]:
        while True:
            last = self.stopping  # one more pass takes what was already in the pipe
            chunk = bytearray()
            wait = 0.0 if last else _POLL_SECONDS
            # A backlog is cheaper as one large batch.
            while len(chunk) < CHUNK_BYTES and select.select([_STDIN], [], [], wait)[0]:
                if not (more := os.read(_STDIN, CHUNK_BYTES)):
                    yield from (bytes(chunk), b"")
                    return
                chunk += more
                wait = _REFILL_SECONDS if len(chunk) >= _PIPE_BYTES and not last else 0.0
            if chunk:
                yield bytes(chunk)
            if last:
                return


def _ends_at(ticks: Ticks, now: int) -> bool:
    return ticks.times.dtype.kind == "M" and abs(int(ticks.times.view("int64")[-1]) - now) < _PRESENT


def stdout_sink(address: str, writing: Writing) -> JsonLinesSink:
    return lines_sink(_STDOUT, writing)
