"""Standard input and output, as JSON Lines."""

import os
import re
import select
import sys
from collections.abc import Iterator

from stream_engine.engine.batch import Batch
from stream_engine.engine.ports import Reading, Writing
from stream_engine.errors import UsageError

from .blocking import BlockingSource
from .files.json_sink import JsonLinesSink
from .messages.decoder import Decoder, Message
from .messages.lines import CHUNK_BYTES, split_lines

_STDIN, _STDOUT = 0, 1
_POLL_SECONDS = 0.1
_TABLE_ROW = re.compile(rb"[^{}\[\],;\t]*[,;\t][^{}]*")


class StdinSource(BlockingSource):
    file = _STDIN

    def __init__(self, address: str, reading: Reading) -> None:
        super().__init__("read standard input")
        if sys.stdin is None:  # its descriptor would by now belong to something else
            raise UsageError("Standard input is closed; pipe ticks into it, or give a file.")
        self._decoder = Decoder(reading)

    def read(self) -> Iterator[Batch]:
        first: list[bytes] = []
        for lines in split_lines(self._chunks()):
            first += [line.strip() for line in lines[: 2 - len(first)]]
            if len(first) == 2 and all(map(_TABLE_ROW.fullmatch, first)):
                raise UsageError(
                    "Standard input looks like CSV, but must be JSON Lines or one number a line; "
                    "save it to a file and give that path instead of -."
                )
            yield from self._decoder.decode(Message(line, "stdin") for line in lines)

    def _chunks(self) -> Iterator[bytes]:
        while True:
            last = self.stopping  # one more pass takes what was already in the pipe
            chunk = bytearray()
            wait = 0.0 if last else _POLL_SECONDS
            # A pipe gives 64 KB a read; a backlog is cheaper as one large batch.
            while len(chunk) < CHUNK_BYTES and select.select([_STDIN], [], [], 0 if chunk else wait)[0]:
                if not (more := os.read(_STDIN, CHUNK_BYTES)):
                    yield from (bytes(chunk), b"")
                    return
                chunk += more
            if chunk:
                yield bytes(chunk)
            if last:
                return


def stdout_sink(address: str, writing: Writing) -> JsonLinesSink:
    return JsonLinesSink(_STDOUT, writing)
