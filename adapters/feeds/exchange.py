"""What exchanges' trade feeds share: symbols, and trade ids that show gaps and repeats."""

import asyncio
import logging
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar
from urllib.parse import unquote

import msgspec

from stream_engine.engine.batch import Batch, Remarks
from stream_engine.engine.ports import Reading
from stream_engine.engine.wording import quoted
from stream_engine.errors import UsageError

from ..messages.decoder import Decoder, Message
from ..messages.fields import UNREADABLE, decode
from ..messages.values import moment
from .options import parse_options, seconds
from .websocket import Websocket

log = logging.getLogger(__name__)

MAX_SYMBOLS = 1024
QUIET_SECONDS = 60.0
_FIELDS = ("price", "size")
_RENUMBERED = 100_000  # a later trade whose id is this far back is no repeat

Problem = tuple[str, object]


class Trade(msgspec.Struct, gc=False):
    key: str
    id: int
    time: Any
    price: Any
    size: Any


class Exchange(Websocket[Trade | Problem]):
    """The cursor is the id and time of each symbol's last trade."""

    name: ClassVar[str]
    default_url: ClassVar[str]
    example: ClassVar[str]  # a symbol; the others have the same separator

    def __init__(self, address: str, reading: Reading) -> None:
        listed, _, query = address.partition("://")[2].partition("?")
        options = parse_options(query, "url", "silence")
        super().__init__(options.get("url", self.default_url))
        self.silence = seconds(options.get("silence")) or self.silence
        self.symbols = dict.fromkeys(part.strip().upper() for part in unquote(listed).rstrip("/").split(","))
        form = re.sub(r"\w+", r"[\\w.]{1,30}", self.example)
        if len(self.symbols) > MAX_SYMBOLS or not all(re.fullmatch(form, symbol) for symbol in self.symbols):
            raise UsageError(
                f"{self.name} takes 1 to {MAX_SYMBOLS:,} symbols with commas between, "
                f"spelt as in {self.name.lower()}://{self.example}."
            )
        if unknown := [name for name in reading.values + reading.inputs if name.lower() not in _FIELDS]:
            raise UsageError(f"A trade has no field {quoted(unknown)}; choose from {quoted(_FIELDS)}.")
        self.label = f"{self.name.lower()}://{','.join(self.symbols)}"
        values = reading.values or ("price",)
        self._decoder = Decoder(
            Reading(values=values, inputs=reading.inputs, batch_values=reading.batch_values)
        )
        self.last: dict[str, list[int]] = {}
        self._heard: set[str] = set()

    @abstractmethod
    def trades(self, message: Any) -> Iterable[Trade]:
        """Those in a message of any type. It may have any shape; what this raises for that is counted."""

    def resume(self, identity: str, cursor: Any) -> None:
        self.last = dict(cursor or {})

    async def open(self) -> None:
        await super().open()
        asyncio.get_running_loop().call_later(QUIET_SECONDS, self._name_the_quiet)

    def receive(self, payload: bytes, arrival: int) -> None:
        try:
            for trade in self.trades(decode(payload)):
                if trade.key in self.symbols:
                    self._heard.add(trade.key)
                    self.offer(trade, 100, arrival)
        except (*UNREADABLE, LookupError, TypeError, AttributeError):
            example = payload[:100].decode(errors="replace")
            self.offer((f"message skipped: not as {self.name} documents it", example), 100, arrival)

    def complained(self, text: str) -> None:
        """The exchange reported an error. One that names a symbol is a refusal of it."""
        refused = self.symbols.keys() & set(re.findall(r"[\w./-]*\w", text))
        if not refused:
            self.offer((f"error from {self.name}", text), len(text), 0)
        elif self.links == 1 or len(refused) == len(self.symbols):
            remedy = f"check the spelling, which is as in {self.example}"
            self.fail(
                UsageError(f"{self.name} refused {quoted(sorted(refused))} ({text[:150]!r}); {remedy}.")
            )
        else:  # delisted while the run went on, which must not stop the others
            log.warning("%s now refuses %s; going on without it.", self.name, quoted(sorted(refused)))
            self.symbols = {symbol: None for symbol in self.symbols if symbol not in refused}

    def gather(self, items: Iterator[Trade | Problem]) -> Batch:
        remarks, cursor = Remarks(), dict[str, list[int]]()
        batch = self._decoder.batch(self._new_trades(items, remarks, cursor))
        batch.remarks.add(remarks)
        batch.cursor = cursor or None
        return batch

    def _new_trades(
        self, items: Iterator[Trade | Problem], remarks: Remarks, cursor: dict[str, list[int]]
    ) -> Iterator[Message]:
        for trade in items:
            if not isinstance(trade, Trade):
                remarks.fault(*trade)
            elif (
                type(trade.id) is not int
                or abs(trade.id) >> 63
                or not isinstance(time := moment(trade.time), int)
            ):
                remarks.fault("trade skipped: no readable id or time", trade)
            elif self._is_new(trade, time, remarks):
                self.last[trade.key] = cursor[trade.key] = [trade.id, int(time)]
                yield Message(msgspec.json.encode(trade), trade.key)

    def _is_new(self, trade: Trade, time: int, remarks: Remarks) -> bool:
        last_id, last_time = self.last.get(trade.key) or (trade.id - 1, time)
        if trade.id > last_id + 1:
            between = (trade.key, last_id, trade.id)
            remarks.fault("trade missed: a gap in the trade ids", between, trade.id - last_id - 1)
        elif trade.id <= last_id and not (last_id - trade.id > _RENUMBERED and time > last_time):
            remarks.fault("trade dropped: a repeat", (trade.key, trade.id))
            return False
        return True

    def _name_the_quiet(self) -> None:
        if quiet := [symbol for symbol in self.symbols if symbol not in self._heard]:
            log.warning("%s has sent no trade of %s yet; check the spelling.", self.name, quoted(quiet))
