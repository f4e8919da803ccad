"""Writes records as JSON Lines."""

from collections.abc import Sequence

from stream_engine.engine.records import Records

from ..formats.json import texts
from .byte_sink import ByteSink


class JsonLinesSink(ByteSink):
    def encode(self, batch: Sequence[Records]) -> bytes:
        return b"\n".join([*texts(batch, self.writing.format), b""])
