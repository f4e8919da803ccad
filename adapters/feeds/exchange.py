"""The trades of Binance, Coinbase and Kraken, whose ids show gaps and repeats, and their best quotes."""

import asyncio
import json
import logging
import math
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any, ClassVar
from urllib.parse import unquote, urlsplit

import msgspec

from stream_engine.engine.batch import Batch, Remarks
from stream_engine.engine.durations import SECOND
from stream_engine.engine.ports import Reading
from stream_engine.errors import UsageError, quoted

from .. import names
from ..messages.decoder import Decoder, Message
from ..messages.payloads import UNREADABLE, decode, moment, number
from ..names import SIDES
from .websocket import Websocket, parse_options, seconds

log = logging.getLogger(__name__)

MAX_SYMBOLS = 1024
QUIET_SECONDS = 60.0
# By channel: the fields that are forecast by default, and the others.
_FIELDS = {
    "trades": (("price",), ("size", "side")),
    "quotes": (("mid", "spread", "imbalance"), ("bid", "ask", "bid_size", "ask_size")),
}
_RENUMBERED = 100_000  # a later trade whose id is this far back is no repeat
_STALE_ID = 15 * SECOND  # quotes that stay behind the last one for longer have been numbered anew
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
    side: int | None  # the taker's: 1 if that bought, and -1 if it sold
    past: bool = False  # from before the subscription, by any length of time


class Quote(msgspec.Struct, gc=False):
    """The best bid and ask, as the exchange spelt them."""

    key: str
    id: int | None  # it rises, but not by one
    time: Any  # None if the exchange gives none
    bid: Any
    ask: Any
    bid_size: Any
    ask_size: Any
    arrival: int = 0

    def fields(self) -> dict[str, float | None]:
        """A side of the book that is empty has a price of zero, which is no price."""
        bid, ask = (price if price and price > 0 else None for price in map(number, (self.bid, self.ask)))
        bought, sold, mid, spread = number(self.bid_size), number(self.ask_size), None, None
        if bid and ask and math.isfinite(bid + ask):  # in decimals, so that equal spreads are equal
            low, high = Decimal(repr(bid)), Decimal(repr(ask))
            mid, spread = float((low + high) / 2), float(high - low)
        imbalance = None
        if bought is not None and sold is not None and bought + sold > 0:
            imbalance = (bought - sold) / (bought + sold)
        book = {"bid": bid, "ask": ask, "bid_size": bought, "ask_size": sold}
        return {"mid": mid, "spread": spread, "imbalance": imbalance} | book


class Shutdown(Exception):
    """The exchange gives notice that it will close the link."""


class Exchange(Websocket[Trade | Quote | Problem]):
    """The base of sources of an exchange's trades, or of its quotes.

    The cursor is the id and time of each symbol's last one.
    """

    name: ClassVar[str]
    default_url: ClassVar[str]
    example: ClassVar[str]  # a symbol; the others have the same separator

    def __init__(self, address: str, reading: Reading) -> None:
        listed, _, query = address.partition("://")[2].partition("?")
        options = parse_options(query, "channel", "url", "silence")
        super().__init__(options.get("url", self.default_url))
        self.silence = seconds(options.get("silence")) or self.silence
        self.symbols = dict.fromkeys(part.strip().upper() for part in unquote(listed).rstrip("/").split(","))
        form = re.sub(r"\w+", r"[\\w.]{1,30}", self.example)
        if len(self.symbols) > MAX_SYMBOLS or not all(re.fullmatch(form, symbol) for symbol in self.symbols):
            raise UsageError(
                f"{self.name} takes 1 to {MAX_SYMBOLS:,} symbols with commas between, "
                f"spelt as in {self.name.lower()}://{self.example}."
            )
        if (channel := options.get("channel", "trades").lower()) not in _FIELDS:
            raise UsageError(f"{self.name}'s channel is trades or quotes, as in ?channel=quotes.")
        self.quotes = channel == "quotes"
        self.label = f"{self.name.lower()}://{','.join(self.symbols)}" + "?channel=quotes" * self.quotes
        self._decoder = Decoder(_fields_to_read(reading, channel))
        self.last: dict[str, list[int]] = {}
        self._begun: set[str] = set()  # symbols that have had a tick
        self._heard: dict[str, int] = {}  # the id of each symbol's latest trade in this run
        self._ahead: dict[tuple[str, int], tuple[Trade, int]] = {}  # from a new link, before their turn

    @abstractmethod
    def ticks(self, message: Any) -> Iterable[Trade | Quote]:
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
            for tick in self.ticks(decode(payload)):
                if tick.key not in self.symbols or isinstance(tick, Quote) != self.quotes:
                    continue
                if isinstance(tick, Quote):
                    self._heard[tick.key], tick.arrival = 0, arrival
                    self.offer(tick, 100, arrival)
                else:
                    past |= tick.past
                    self._merge(tick, arrival) if self.overlapping else self._accept(tick, arrival)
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

    def gather(self, items: Iterator[Trade | Quote | Problem]) -> Batch:
        remarks, cursor = Remarks(), dict[str, list[int]]()
        batch = self._decoder.batch(self._new_ticks(items, remarks, cursor))
        batch.remarks.add(remarks)
        batch.cursor = cursor or None
        return batch

    def _new_ticks(
        self, items: Iterator[Trade | Quote | Problem], remarks: Remarks, cursor: dict[str, list[int]]
    ) -> Iterator[Message]:
        for trade in items:
            if isinstance(trade, Quote):
                yield from self._if_newer(trade, cursor)
            elif not isinstance(trade, Trade):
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
                    tick["side"] = trade.side
                    yield Message(msgspec.json.encode(tick), trade.key)

    def _if_newer(self, quote: Quote, cursor: dict[str, list[int]]) -> Iterator[Message]:
        """A quote replaces the one before, so none is missed. Two links, or a new one, repeat some."""
        if type(quote.id) is int and not abs(quote.id) >> 63:
            last_id, last_arrival = self.last.get(quote.key) or (quote.id - 1, 0)
            if quote.id == last_id or (quote.id < last_id and quote.arrival - last_arrival < _STALE_ID):
                return
            cursor[quote.key] = self.last[quote.key] = [quote.id, quote.arrival]
        tick = {"key": quote.key, "time": quote.time} | quote.fields()
        yield Message(msgspec.json.encode(tick), quote.key, quote.arrival)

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
            kind = "quote" if self.quotes else "trade"
            log.warning("%s has sent no %s of %s yet; check the spelling.", self.name, kind, quoted(quiet))


def _fields_to_read(reading: Reading, channel: str) -> Reading:
    usual, others = _FIELDS[channel]
    reading = reading.settled(lambda name: names.find(name, usual + others))
    named = reading.values + reading.inputs + reading.operands
    if unknown := [name for name in named if not names.find(name, usual + others)]:
        raise UsageError(
            f"A {channel[:-1]} has no field {quoted(unknown)}; choose from {quoted(usual + others)}."
        )
    values = reading.values or tuple(
        name
        for name in usual
        if not names.find(name, reading.inputs) and not names.is_ignored(name, reading.ignored)
    )
    return Reading(
        values=values or usual,
        inputs=reading.inputs,
        operands=reading.operands,
        batch_values=reading.batch_values,
    )


class BinanceSource(Exchange):
    """Ticks from `binance://SYMBOL`."""

    name, example = "Binance", "BTCUSDT"
    default_url = "wss://stream.binance.com:9443/stream"
    silence, server_pings = 45.0, True  # it pings every 20 s
    greeting_pause = 0.3  # it takes five messages a second, pongs included

    def __init__(self, address: str, reading: Reading) -> None:
        super().__init__(address, reading)
        url = urlsplit(self.url)
        self._streams = [
            f"{symbol.lower()}@{'bookTicker' if self.quotes else 'trade'}" for symbol in self.symbols
        ]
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

    def ticks(self, message: Any) -> Iterator[Trade | Quote]:
        data = message.get("data", message)
        if data.get("e") == "trade":
            side = {False: 1, True: -1}.get(data.get("m"))  # whether the buyer was the maker
            yield Trade(data["s"], data["t"], data["T"], data["p"], data.get("q"), side)
        elif data.get("e", "bookTicker") == "bookTicker" and "u" in data:  # on spot it has no type or time
            yield Quote(data["s"], data["u"], data.get("T"), data["b"], data["a"], data["B"], data["A"])
        elif data.get("e") == "serverShutdown":
            raise Shutdown
        elif error := message.get("error") or message.get("msg"):
            self.complained(str(error))


class CoinbaseSource(Exchange):
    """Ticks from `coinbase://SYMBOL`."""

    name, example = "Coinbase", "BTC-USD"
    default_url = "wss://ws-feed.exchange.coinbase.com"
    silence = 5.0  # a heartbeat is due each second

    def greetings(self) -> Sequence[str]:
        channels = ["ticker" if self.quotes else "matches", "heartbeat"]
        return [json.dumps({"type": "subscribe", "product_ids": [*self.symbols], "channels": channels})]

    def ticks(self, message: Any) -> Iterator[Trade | Quote]:
        if message["type"] in ("match", "last_match"):
            symbol, serial, past = message["product_id"], message["trade_id"], message["type"] == "last_match"
            side = -SIDES.get(message.get("side"), 0) or None  # it gives the maker's
            yield Trade(symbol, serial, message["time"], message["price"], message.get("size"), side, past)
        elif message["type"] == "ticker":
            prices, sizes = (
                (message["best_bid"], message["best_ask"]),
                map(message.get, ("best_bid_size", "best_ask_size")),
            )
            yield Quote(message["product_id"], message.get("sequence"), message.get("time"), *prices, *sizes)
        elif message["type"] == "error":
            self.complained(str(message.get("reason") or message.get("message")))


class KrakenSource(Exchange):
    """Ticks from `kraken://SYMBOL`."""

    name, example = "Kraken", "BTC/USD"
    default_url = "wss://ws.kraken.com/v2"
    silence = 5.0  # a heartbeat is due each second

    def greetings(self) -> Sequence[str]:
        params: dict[str, object] = {"channel": "trade", "symbol": [*self.symbols]}
        if self.quotes:
            params |= {"channel": "ticker", "event_trigger": "bbo"}  # by default, only trades would move it
        elif self.last:
            params["snapshot"] = True  # its last 50 trades, which fill a short gap
        return [json.dumps({"method": "subscribe", "params": params})]

    def ticks(self, message: Any) -> Iterator[Trade | Quote]:
        if message.get("channel") == "trade":
            past = message.get("type") == "snapshot"
            for trade in sorted(message["data"], key=lambda trade: trade["trade_id"]):
                yield Trade(
                    trade["symbol"],
                    trade["trade_id"],
                    trade["timestamp"],
                    trade["price"],
                    trade.get("qty"),
                    SIDES.get(trade.get("side")),
                    past,
                )
        elif message.get("channel") == "ticker":
            for top in message["data"]:
                sizes = top.get("bid_qty"), top.get("ask_qty")
                yield Quote(top["symbol"], None, top.get("timestamp"), top["bid"], top["ask"], *sizes)
        elif message.get("success") is False:
            error, symbol = str(message.get("error")), str(message.get("symbol", ""))
            self.complained(error if symbol in error else f"{error} {symbol}")
