"""Binance's spot trades."""

from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

from stream_engine.engine.ports import Reading

from .exchange import Exchange, Trade


class BinanceSource(Exchange):
    name, example = "Binance", "BTCUSDT"
    default_url = "wss://stream.binance.com:9443/stream"
    silence, server_pings = 45.0, True  # it pings every 20 s

    def __init__(self, address: str, reading: Reading) -> None:
        super().__init__(address, reading)
        url = urlsplit(self.url)
        streams = "streams=" + "/".join(f"{symbol.lower()}@trade" for symbol in self.symbols)
        query = f"{url.query}&{streams}" if url.query else streams
        self.url = url._replace(path=url.path.rstrip("/") or "/stream", query=query).geturl()

    def greetings(self) -> Sequence[str]:
        return ()  # the address is the subscription

    def trades(self, message: Any) -> Iterator[Trade]:
        data = message.get("data", message)
        if data.get("e") == "trade":
            yield Trade(data["s"], data["t"], data["T"], data["p"], data.get("q"))
        elif error := message.get("error") or message.get("msg"):
            self.complained(str(error))
