"""A local stand-in for Binance, Coinbase, Kraken or any other websocket feed.

    python tests/support/venue.py [CAPTURE] [--port 8765] [--rate 200 | --speed 1]
    stream-engine run 'binance://BTCUSDT?url=ws://127.0.0.1:8765'

It knows the venue by the subscription. It sends CAPTURE, one raw message a line, at the pace of its own
times. With no CAPTURE it makes up trades, or quotes if those are asked for.
"""

import argparse
import asyncio
import json
import random
import re
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from aiohttp import WSMsgType, web

# Steps of a script, besides messages, pauses in seconds, and conditions to wait for.
CLOSE, CUT, SILENCE = object(), object(), object()
_TIME = re.compile(r'"E": ?(\d{13})|"time(?:stamp)?": ?"(\d{4}-[\d-]+T[\d:.]+Z)"')


def _moment(number, seconds):
    seconds = 1_700_000_000 + number / 4 if seconds is None else seconds
    return seconds, f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S.%f}Z"


def trade(venue, symbol, number, price, seconds=None, size=0.5, bought=True):
    """A venue's message for one trade. `bought` is what the taker did."""
    seconds, stamp = _moment(number, seconds)
    if venue == "binance":
        data = {
            "e": "trade",
            "s": symbol,
            "t": number,
            "p": f"{price:.8f}",
            "q": str(size),
            "T": int(seconds * 1000),
        }
        return {"stream": f"{symbol.lower()}@trade", "data": data | {"E": data["T"] + 3, "m": not bought}}
    if venue == "coinbase":
        facts = {
            "trade_id": number,
            "sequence": 7 * number,
            "price": str(price),
            "size": str(size),
            "time": stamp,
        }
        return {"type": "match", "product_id": symbol, "side": "sell" if bought else "buy"} | facts
    data = {
        "symbol": symbol,
        "side": "buy" if bought else "sell",
        "price": price,
        "qty": size,
        "trade_id": number,
        "timestamp": stamp,
    }
    return {"channel": "trade", "type": "update", "data": [data]}


def quote(venue, symbol, number, bid, ask, sizes=(3, 1), seconds=None):
    """A venue's message for its best bid and ask."""
    stamp, texts = _moment(number, seconds)[1], [str(each) for each in (bid, ask, *sizes)]
    if venue == "binance":
        data = {"u": 5 * number, "s": symbol} | dict(zip("baBA", texts, strict=True))
        return {"stream": f"{symbol.lower()}@bookTicker", "data": data}
    if venue == "coinbase":
        book = dict(zip(("best_bid", "best_ask", "best_bid_size", "best_ask_size"), texts, strict=True))
        return {"type": "ticker", "sequence": 7 * number, "product_id": symbol, "time": stamp} | book
    book = {"bid": bid, "bid_qty": sizes[0], "ask": ask, "ask_qty": sizes[1]}
    return {"channel": "ticker", "type": "update", "data": [{"symbol": symbol, "timestamp": stamp} | book]}


def made_up(venue, symbols, rate, speed=1, quotes=False):
    """A script of `rate` messages a second, whose prices wander. Its clock runs at `speed` times ours."""
    chance, began, prices = random.Random(0), time.time(), {s: 100.0 * n for n, s in enumerate(symbols, 1)}
    for number in count(int(began * rate)) if symbols else ():
        for symbol in symbols:
            prices[symbol] *= chance.lognormvariate(0, 1e-4)
            price, seconds = round(prices[symbol], 2), began + (time.time() - began) * speed
            sizes = [round(chance.expovariate(2) + 0.001, 3) for _ in "ba"]
            if quotes:
                yield quote(venue, symbol, number, price, round(price + 0.01, 2), sizes, seconds)
            else:
                yield trade(venue, symbol, number, price, seconds, sizes[0], chance.random() < 0.5)
            yield 1 / rate


def paced(lines, speed=1):
    """A script that sends each line when its own time is due. One with none, or an earlier, goes at once."""
    began, first = time.monotonic(), None
    for line in lines:
        old = '"last_match"' in line or '"snapshot"' in line  # from before the capture
        if not old and (found := _TIME.search(line)):
            seconds = int(found[1]) / 1000 if found[1] else datetime.fromisoformat(found[2]).timestamp()
            began, first = (time.monotonic(), seconds) if first is None else (began, first)
            yield max(began + (seconds - first) / speed - time.monotonic(), 0.0)
        yield line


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
    parser.add_argument("--rate", type=float, help="messages a second; 200 if they are made up")
    parser.add_argument("--speed", type=float, default=1, help="of the venue's clock, against ours")
    options = parser.parse_args()
    lines = options.capture.read_text().splitlines() if options.capture else None

    def script(venue, symbols):
        if lines and options.rate:
            return (step for line in lines for step in (line, 1 / options.rate))
        quotes = "ticker" in f"{server.requests[-1:]} {server.received[-1:]}".lower()
        return (
            paced(lines, options.speed)
            if lines
            else made_up(venue, symbols, options.rate or 200, options.speed, quotes)
        )

    with suppress(KeyboardInterrupt), Venue(beat=1, port=options.port, again=script) as server:
        print(f"Serving on {server.url}; Ctrl-C stops it.", flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
