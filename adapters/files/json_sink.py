"""Writes records as JSON Lines."""

from collections.abc import Sequence

from stream_engine.engine.records import Records

from ..formats.json import texts
from .byte_sink import ByteSink

_BYTES_AT_ONCE = 1 << 20  # a larger buffer would be fresh memory each time, which costs more than the write


class JsonLinesSink(ByteSink):
    def put(self, batch: Sequence[Records]) -> None:
        lines = texts(batch, self.writing.format)
        count = _BYTES_AT_ONCE // len(lines[0]) + 1
        for start in range(0, len(lines), count):
            self.send(b"\n".join([*lines[start : start + count], b""]))
