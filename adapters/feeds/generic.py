"""Ticks from any websocket that sends JSON."""

import re
import zlib
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

from stream_engine.engine.batch import Batch
from stream_engine.engine.ports import Reading
from stream_engine.errors import UsageError, quoted

from ..messages.decoder import Decoder, Message
from ..messages.payloads import UNREADABLE, decode
from .websocket import Websocket, parse_options, seconds

FIRST_SILENCE = 30.0
_LONGEST_SILENCE = 3600.0
_BUSY = 100  # messages on one link, which show that the feed is not just a slow one


class WebsocketSource(Websocket[Message]):
    """Messages from a `ws://` or `wss://` address."""

    def __init__(self, address: str, reading: Reading) -> None:
        url, _, fragment = address.partition("#")
        super().__init__(url[:3].lower() + url[3:])
        for text in reading.subscribe:
            _check_greeting(text)
        self._greetings = reading.subscribe
        # Tells apart the feeds of one server.
        self.label = f"{self.server} ({zlib.crc32(ascii((url, reading.subscribe)).encode()) % 65536:04x})"
        self._given_silence = seconds(parse_options(fragment, "silence").get("silence"))
        self.silence = self._given_silence or FIRST_SILENCE
        self.default_key: str = reading.name or urlsplit(url).hostname or ""
        self._decoder = Decoder(reading, remembers=True)
        self._heard = 0

    def resume(self, identity: str, cursor: Any) -> None:
        self._decoder.series.resume(cursor, self.stored_keys)

    def greetings(self) -> Sequence[str]:
        self._heard = 0
        return self._greetings

    def receive(self, payload: bytes, arrival: int) -> bool:
        self._heard += 1
        self.offer(Message(payload, self.default_key, arrival), len(payload), arrival)
        return False

    def fell_silent(self) -> None:
        if not self._given_silence:
            self.silence = FIRST_SILENCE if self._heard > _BUSY else min(2 * self.silence, _LONGEST_SILENCE)

    def gather(self, items: Iterator[Message]) -> Batch:
        batch = self._decoder.batch(items)
        examples = batch.remarks.examples
        for reason, example in examples.items():
            # A server's answer often repeats the subscription, and with it the user's key.
            fields = re.findall(r'"(\w{1,20})" ?:', example)
            examples[reason] = f"one with the fields {quoted(fields)}" if fields else f"one from {self.label}"
        return batch


def _check_greeting(text: str) -> None:
    try:
        if text.lstrip("' ").startswith(("{", "[")):
            decode(text)
    except (*UNREADABLE, UnicodeError):
        raise UsageError(
            "--subscribe is not valid JSON; put it in single quotes, so that the shell keeps the double ones."
        ) from None
