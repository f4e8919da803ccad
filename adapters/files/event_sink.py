"""Writes alerts' events to a file, as JSON Lines or CSV."""

import os
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import astuple

from stream_engine.engine.alerts.events import Event
from stream_engine.engine.ports import Writing
from stream_engine.engine.records import Records
from stream_engine.errors import UsageError

from ..formats.json import event_text
from ..formats.rows import text_cell
from .sinks import ByteSink, is_zeroed

_HEADER = ",".join(Event.__struct_fields__).encode() + b"\n"
_OPENING = b'{"alert":"'
_TAIL_BYTES = 1 << 20


class EventFileSink(ByteSink):
    """A run that adds to the file leaves out the events that a killed one wrote just before it died."""

    def __init__(self, file: Path, writing: Writing, *, csv: bool) -> None:
        super().__init__(file, writing)
        self._csv = csv
        self._tail: set[bytes] = set()

    def check(self, first: bytes, last: bytes) -> None:
        start = _HEADER if self._csv else _OPENING
        if not (start.startswith(first[: len(start)]) or is_zeroed(first)):
            raise UsageError(
                f"{self.label!r} exists and holds something other than alerts' events; "
                "write to a new file, or delete this one first."
            )

    def is_torn(self, line: bytes) -> bool:
        return True

    def begin(self) -> None:
        super().begin()
        if size := os.fstat(self._descriptor).st_size:
            self._tail = set(os.pread(self._descriptor, _TAIL_BYTES, max(size - _TAIL_BYTES, 0)).split(b"\n"))
        elif self._csv:
            self.send(_HEADER)

    def add(self, batch: Sequence[Records]) -> None:
        """It is given no records."""

    def put_events(self, events: Sequence[Event]) -> None:
        self.put([])
        lines = map(_row if self._csv else event_text, events)
        self.send(b"".join(line + b"\n" for line in lines if line not in self._tail))


def _row(event: Event) -> bytes:
    cells = [
        text_cell(cell) if isinstance(cell, str) else msgspec.Raw(b"") if cell is None else cell
        for cell in astuple(event)
    ]
    return msgspec.json.encode(cells)[1:-1]
