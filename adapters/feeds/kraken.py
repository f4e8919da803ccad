"""Kraken's spot trades, by version 2 of its protocol."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from .exchange import Exchange, Trade


class KrakenSource(Exchange):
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
            for trade in sorted(message["data"], key=lambda trade: trade["trade_id"]):
                yield Trade(
                    trade["symbol"], trade["trade_id"], trade["timestamp"], trade["price"], trade.get("qty")
                )
        elif message.get("success") is False:
            error, symbol = str(message.get("error")), str(message.get("symbol", ""))
            self.complained(error if symbol in error else f"{error} {symbol}")
