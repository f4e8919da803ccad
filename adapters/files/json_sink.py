"""Writes records as JSON Lines."""

import re
from collections.abc import Sequence

import msgspec

from stream_engine.engine.records import Records

from ..formats.json import is_record, texts
from .byte_sink import ByteSink, is_zeroed

_BYTES_AT_ONCE = 1 << 20  # a larger buffer would be fresh memory each time, which costs more than the write
_KEY = re.compile(rb'^(\{"key":")(?:[^"\\]|\\.?)*+')
_OPENING = b'{"key":"","seq":'  # of every record, without its key


class JsonLinesSink(ByteSink):
    def check(self, first: bytes, last: bytes) -> None:
        """What is only added to loses nothing, so damage to its last line need not stop a run."""
        for line in [first] if self.writing.live else [first, last or first]:
            if not (is_record(_decoded(line)) or self.is_torn(line)):
                raise self.not_ours()

    def is_torn(self, line: bytes) -> bool:
        opens = _OPENING.startswith(_KEY.sub(rb"\1", line)[: len(_OPENING)])
        return is_zeroed(line) or (opens and _decoded(line) is None)

    def add(self, batch: Sequence[Records]) -> None:
        lines = texts(batch, self.writing.format)
        count = _BYTES_AT_ONCE // len(lines[0]) + 1
        for start in range(0, len(lines), count):
            self.send(b"\n".join([*lines[start : start + count], b""]))


def _decoded(line: bytes) -> object:
    try:
        return msgspec.json.decode(line)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
