"""Writes records as JSON Lines."""

from collections.abc import Sequence

import msgspec

from stream_engine.engine.records import Records

from ..formats.json import objects
from .byte_sink import ByteSink

_encode_lines = msgspec.json.Encoder().encode_lines


class JsonLinesSink(ByteSink):
    def encode(self, batch: Sequence[Records]) -> bytes:
        return _encode_lines(objects(batch, self.writing.format))
