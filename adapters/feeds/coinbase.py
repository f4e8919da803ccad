"""Coinbase Exchange's matches."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from .exchange import Exchange, Trade


class CoinbaseSource(Exchange):
    name, example = "Coinbase", "BTC-USD"
    default_url = "wss://ws-feed.exchange.coinbase.com"
    silence = 5.0  # a heartbeat is due each second

    def greetings(self) -> Sequence[str]:
        channels = ["matches", "heartbeat"]
        return [json.dumps({"type": "subscribe", "product_ids": [*self.symbols], "channels": channels})]

    def trades(self, message: Any) -> Iterator[Trade]:
        if message["type"] in ("match", "last_match"):
            symbol, number = message["product_id"], message["trade_id"]
            yield Trade(symbol, number, message["time"], message["price"], message.get("size"))
        elif message["type"] == "error":
            self.complained(str(message.get("reason") or message.get("message")))
