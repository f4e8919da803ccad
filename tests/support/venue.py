"""A local stand-in for Binance, Coinbase, Kraken or any other websocket feed.

    python tests/support/venue.py [CAPTURE] [--port 8765] [--rate 200]
    stream-engine run 'binance://BTCUSDT?url=ws://127.0.0.1:8765'

It knows the venue by the subscription. It sends CAPTURE, one raw message a line, or else made-up trades.
"""

import argparse
import asyncio
import json
import math
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from aiohttp import WSMsgType, web

# Steps of a script, besides messages, pauses in seconds, and conditions to wait for.
CLOSE, CUT, SILENCE = object(), object(), object()


def trade(venue, symbol, number, price, seconds=None):
    """A venue's message for one trade."""
    seconds = 1_700_000_000 + number / 4 if seconds is None else seconds
    stamp = f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S.%f}Z"
    if venue == "binance":
        data = {
            "e": "trade",
            "s": symbol,
            "t": number,
            "p": f"{price:.8f}",
            "q": "0.5",
            "T": int(seconds * 1000),
        }
        return {"stream": f"{symbol.lower()}@trade", "data": data | {"E": data["T"] + 3, "m": True}}
    if venue == "coinbase":
        facts = {
            "trade_id": number,
            "sequence": 7 * number,
            "price": str(price),
            "size": "0.5",
            "time": stamp,
        }
        return {"type": "match", "product_id": symbol, "side": "buy"} | facts
    data = {
        "symbol": symbol,
        "side": "buy",
        "price": price,
        "qty": 0.5,
        "trade_id": number,
        "timestamp": stamp,
    }
    return {"channel": "trade", "type": "update", "data": [data]}


class Venue:
    """Plays one script on each connection, then only keeps it alive.

    A script is its steps, or a function of the venue and the symbols that gives them, or an HTTP error.
    """

    def __init__(self, *scripts, unknown=(), beat=0.1, port=0, again=(), tls=None):
        self.unknown = set(unknown)  # symbols that it refuses
        self.requests, self.received, self.pongs = [], [], []
        self._scripts, self._again, self._beat, self._port = iter(scripts), again, beat, port
        self._tls = tls  # an SSL context

    def __enter__(self):
        ready = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(ready)], daemon=True)
        self._thread.start()
        assert ready.wait(60), "the server did not start"
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._done.set)
        self._thread.join()

    async def _serve(self, ready):
        self._loop, self._done = asyncio.get_running_loop(), asyncio.Event()
        runner = web.ServerRunner(web.Server(self._answer, handler_cancellation=True), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", self._port, ssl_context=self._tls).start()
        self.url = f"{'wss' if self._tls else 'ws'}://127.0.0.1:{runner.addresses[0][1]}"
        ready.set()
        await self._done.wait()
        await runner.cleanup()

    async def _answer(self, request):
        self.requests.append(request.raw_path)
        if isinstance(script := next(self._scripts, self._again), web.HTTPException):
            raise script
        socket = web.WebSocketResponse(autoping=False, compress=False)
        await socket.prepare(request)
        with suppress(ConnectionError):
            venue, symbols = await self._subscription(request, socket)
            listening = asyncio.create_task(self._listen(socket))
            try:
                await self._play(script(venue, symbols) if callable(script) else script, request, socket)
                while not socket.closed:
                    await self._heartbeat(venue, socket)
            finally:
                listening.cancel()
        return socket

    async def _subscription(self, request, socket):
        if "streams" in request.query:
            return "binance", [name.split("@")[0].upper() for name in request.query["streams"].split("/")]
        if request.path == "/plain":  # asks for no subscription
            return None, []
        self.received.append(asked := json.loads(await socket.receive_str()))
        if asked.get("method") == "SUBSCRIBE":
            await socket.send_json({"result": None, "id": asked["id"]})
            return "binance", [name.split("@")[0].upper() for name in asked["params"]]
        if symbols := asked.get("product_ids"):
            if refused := self.unknown.intersection(symbols):
                reason = f"{min(refused)} is not a valid product"
                await socket.send_json({"type": "error", "message": "Failed to subscribe", "reason": reason})
                await socket.close()
            await socket.send_json({"type": "subscriptions", "channels": asked["channels"]})
            return "coinbase", symbols
        if symbols := asked.get("params", {}).get("symbol"):
            for symbol in symbols:
                refusal = {
                    "success": False,
                    "error": f"Currency pair not supported {symbol}",
                    "symbol": symbol,
                }
                answer = (
                    refusal if symbol in self.unknown else {"success": True, "result": {"symbol": symbol}}
                )
                await socket.send_json({"method": "subscribe"} | answer)
            return "kraken", symbols
        await socket.send_json({"subscribed": asked})
        return None, []

    async def _listen(self, socket):
        async for kind, data, _ in socket:
            if kind is WSMsgType.PING:
                await socket.pong(data)
            elif kind is WSMsgType.PONG:
                self.pongs.append(bytes(data))
            else:
                self.received.append(json.loads(data))

    async def _play(self, script, request, socket):
        for step in script:
            if step is CLOSE:
                await socket.close()
            elif step is CUT:
                request.transport.close()
            elif step is SILENCE:
                await asyncio.Event().wait()
            elif callable(step):
                while not step():  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
            elif isinstance(step, float):
                await asyncio.sleep(step)
            else:
                await socket.send_str(step if isinstance(step, str) else json.dumps(step))

    async def _heartbeat(self, venue, socket):
        if venue == "coinbase":
            await socket.send_json({"type": "heartbeat", "last_trade_id": 0})
        elif venue == "kraken":
            await socket.send_json({"channel": "heartbeat"})
        else:
            await socket.ping(b"alive?")
        await asyncio.sleep(self._beat)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("capture", nargs="?", type=Path)
    parser.add_argument("--port", type=int, default=8765)
    parser.add_argument("--rate", type=float, default=200, help="messages a second")
    options = parser.parse_args()
    lines = options.capture.read_text().splitlines() if options.capture else None

    def script(venue, symbols):
        made_up = (
            trade(venue, symbol, number, round(100 * place + math.sin(number / 9), 2), time.time())
            for number in count(int(time.time() * options.rate))
            for place, symbol in enumerate(symbols, 1)
        )
        for message in lines or (made_up if symbols else ()):
            yield from (message, 1 / options.rate)

    with suppress(KeyboardInterrupt), Venue(beat=1, port=options.port, again=script) as venue:
        print(f"Serving on {venue.url}; Ctrl-C stops it.", flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
