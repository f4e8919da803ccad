"""Spells records and events for every sink that carries text, in the format that was asked for."""

from collections.abc import Iterable, Iterator, Sequence

from stream_engine.engine.alerts.events import Event
from stream_engine.engine.ports import Digits, Format
from stream_engine.engine.records import Records

from . import json
from .fields import keys_in_order
from .influx import LineProtocol, event_line
from .lines import lines


class Encoder:
    """A text is one message: a JSON object, or a record's lines of line protocol, with no last break."""

    def __init__(self, format: Format, digits: Digits) -> None:
        self._format, self._digits = format, digits
        self._lines = LineProtocol(digits) if format == "influx" else None

    def blocks(self, batch: Sequence[Records]) -> Iterable[bytes | memoryview]:
        """The texts in the order of the ticks, each with a line break, and many to a block."""
        if self._lines:
            return (piece.text for piece in lines(batch, self._digits, self._lines.speller))
        return json.blocks(batch, self._format, self._digits)

    def texts(self, batch: Sequence[Records]) -> Iterator[bytes]:
        """In the order of the ticks."""
        return (text for _, text in self.keyed_texts(batch))

    def keyed_texts(self, batch: Sequence[Records]) -> Iterable[tuple[str, bytes]]:
        if self._lines:
            texts = (
                text for piece in lines(batch, self._digits, self._lines.speller) for text in piece.split()
            )
            return (pair for pair in zip(keys_in_order(batch), texts, strict=True) if pair[1])
        return json.keyed_texts(batch, self._format, self._digits)

    def event_text(self, event: Event) -> bytes:
        return event_line(event) if self._lines else json.event_text(event)
