"""The trades of Binance, Coinbase and Kraken, whose ids show gaps and repeats."""

import asyncio
import json
import logging
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar
from urllib.parse import unquote, urlsplit

import msgspec

from stream_engine.engine.batch import Batch, Remarks
from stream_engine.engine.ports import Reading
from stream_engine.errors import UsageError, quoted

from ..messages.decoder import Decoder, Message
from ..messages.payloads import UNREADABLE, decode, moment
from .websocket import Websocket, parse_options, seconds

log = logging.getLogger(__name__)

MAX_SYMBOLS = 1024
QUIET_SECONDS = 60.0
_FIELDS = ("price", "size")
_RENUMBERED = 100_000  # a later trade whose id is this far back is no repeat
_LONGEST_QUERY = 1500  # characters, which any server or proxy takes
_STREAMS_AT_ONCE = 100  # in one message to Binance, which keeps it under 4 KB

Problem = tuple[str, object]


class Trade(msgspec.Struct, gc=False):
    """One trade, with its fields as the exchange spelt them."""

    key: str
    id: int
    time: Any
    price: Any
    size: Any
    past: bool = False  # from before the subscription, by any length of time


class Shutdown(Exception):
    """The exchange gives notice that it will close the link."""


class Exchange(Websocket[Trade | Problem]):
    """The base of sources of an exchange's trades.

    The cursor is the id and time of each symbol's last trade.
    """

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
        self._begun: set[str] = set()  # symbols that have had a tick
        self._heard: dict[str, int] = {}  # the id of each symbol's latest trade in this run
        self._ahead: dict[tuple[str, int], tuple[Trade, int]] = {}  # from a new link, before their turn

    @abstractmethod
    def trades(self, message: Any) -> Iterable[Trade]:
        """Those in a message of any type. It may have any shape; what this raises for that is counted."""

    def resume(self, identity: str, cursor: Any) -> None:
        self.last = dict(cursor or {})
        self._begun = set(self.last)

    async def open(self) -> None:
        await super().open()
        asyncio.get_running_loop().call_later(QUIET_SECONDS, self._name_the_quiet)

    def receive(self, payload: bytes, arrival: int) -> bool:
        past = False
        try:
            for trade in self.trades(decode(payload)):
                if trade.key in self.symbols:
                    past |= trade.past
                    self._merge(trade, arrival) if self.overlapping else self._accept(trade, arrival)
        except Shutdown:
            return True
        except (*UNREADABLE, LookupError, TypeError, AttributeError):
            example = payload[:100].decode(errors="replace")
            self.offer((f"message skipped: not as {self.name} documents it", example), 100, arrival)
        if past:  # they fill a gap in the ids, and say nothing of the time since
            self.mark_gap()
        return False

    def handed_over(self) -> None:
        ahead, self._ahead = self._ahead, {}
        for place in sorted(ahead):
            self._accept(*ahead[place])

    def _accept(self, trade: Trade, arrival: int) -> None:
        if type(trade.id) is int:
            self._heard[trade.key] = trade.id
        self.offer(trade, 100, arrival)

    def _merge(self, trade: Trade, arrival: int) -> None:
        """Takes each trade of two links once, and in the order of the ids."""
        key = trade.key
        if trade.id > self._heard.setdefault(key, trade.id - 1):
            self._ahead[key, trade.id] = trade, arrival
        while due := self._ahead.pop((key, self._heard[key] + 1), None):
            self._accept(*due)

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
                self.last[trade.key] = [trade.id, int(time)]
                if trade.key in self._begun or not trade.past:  # or it would begin a series in the past
                    self._begun.add(trade.key)
                    cursor[trade.key] = self.last[trade.key]
                    tick = {"key": trade.key, "time": trade.time, "price": trade.price, "size": trade.size}
                    yield Message(msgspec.json.encode(tick), trade.key)

    def _is_new(self, trade: Trade, time: int, remarks: Remarks) -> bool:
        last_id, last_time = self.last.get(trade.key) or (trade.id - 1, time)
        if trade.id > last_id + 1:
            between = (trade.key, last_id, trade.id)
            remarks.fault("trade missed: a gap in the trade ids", between, trade.id - last_id - 1)
        elif trade.id <= last_id and not (last_id - trade.id > _RENUMBERED and time > last_time):
            if not trade.past:
                remarks.fault("trade dropped: a repeat", (trade.key, trade.id))
            return False
        return True

    def _name_the_quiet(self) -> None:
        if quiet := [symbol for symbol in self.symbols if symbol not in self._heard]:
            log.warning("%s has sent no trade of %s yet; check the spelling.", self.name, quoted(quiet))


class BinanceSource(Exchange):
    """Trades from `binance://SYMBOL`."""

    name, example = "Binance", "BTCUSDT"
    default_url = "wss://stream.binance.com:9443/stream"
    silence, server_pings = 45.0, True  # it pings every 20 s
    greeting_pause = 0.3  # it takes five messages a second, pongs included

    def __init__(self, address: str, reading: Reading) -> None:
        super().__init__(address, reading)
        url = urlsplit(self.url)
        self._streams = [f"{symbol.lower()}@trade" for symbol in self.symbols]
        query = url.query
        if len(streams := "streams=" + "/".join(self._streams)) <= _LONGEST_QUERY:
            query, self._streams = f"{query}&{streams}".lstrip("&"), []
        self.url = url._replace(path=url.path.rstrip("/") or "/stream", query=query).geturl()

    def greetings(self) -> Sequence[str]:
        """For the streams that are not in the address."""
        starts = range(0, len(self._streams), _STREAMS_AT_ONCE)
        return [
            json.dumps({"method": "SUBSCRIBE", "params": self._streams[at : at + _STREAMS_AT_ONCE], "id": n})
            for n, at in enumerate(starts, 1)
        ]

    def trades(self, message: Any) -> Iterator[Trade]:
        data = message.get("data", message)
        if data.get("e") == "trade":
            yield Trade(data["s"], data["t"], data["T"], data["p"], data.get("q"))
        elif data.get("e") == "serverShutdown":
            raise Shutdown
        elif error := message.get("error") or message.get("msg"):
            self.complained(str(error))


class CoinbaseSource(Exchange):
    """Trades from `coinbase://SYMBOL`."""

    name, example = "Coinbase", "BTC-USD"
    default_url = "wss://ws-feed.exchange.coinbase.com"
    silence = 5.0  # a heartbeat is due each second

    def greetings(self) -> Sequence[str]:
        channels = ["matches", "heartbeat"]
        return [json.dumps({"type": "subscribe", "product_ids": [*self.symbols], "channels": channels})]

    def trades(self, message: Any) -> Iterator[Trade]:
        if message["type"] in ("match", "last_match"):
            symbol, number, past = message["product_id"], message["trade_id"], message["type"] == "last_match"
            yield Trade(symbol, number, message["time"], message["price"], message.get("size"), past)
        elif message["type"] == "error":
            self.complained(str(message.get("reason") or message.get("message")))


class KrakenSource(Exchange):
    """Trades from `kraken://SYMBOL`."""

    name, example = "Kraken", "BTC/USD"
    default_url = "wss://ws.kraken.com/v2"
    silence = 5.0  # a heartbeat is due each second

    def greetings(self) -> Sequence[str]:
        params: dict[str, object] = {"channel": "trade", "symbol": [*self.symbols]}
        if self.last:
            params["snapshot"] = True  # its last 50 trades, which fill a short gap
        return [json.dumps({"method": "subscribe", "params": params})]

    def trades(self, message: Any) -> Iterator[Trade]:
        if message.get("channel") == "trade":
            past = message.get("type") == "snapshot"
            for trade in sorted(message["data"], key=lambda trade: trade["trade_id"]):
                yield Trade(
                    trade["symbol"],
                    trade["trade_id"],
                    trade["timestamp"],
                    trade["price"],
                    trade.get("qty"),
                    past,
                )
        elif message.get("success") is False:
            error, symbol = str(message.get("error")), str(message.get("symbol", ""))
            self.complained(error if symbol in error else f"{error} {symbol}")
