"""The sink behind `--http`: it watches a run's records, and serves what it has seen."""

import logging
from collections.abc import Sequence

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from ..engine.core import Engine
from ..engine.flow.tally import Tally
from ..engine.ports import Port, Sink
from ..engine.records import Records
from .address import authority, host_of, is_loopback, listen, parse_address
from .board import Board
from .routes import Routes

log = logging.getLogger(__name__)
# Anyone who can connect can send a malformed request, and must not be able to fill the log that way.
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
}
_LONGEST_LINE = 16_384  # a key of the greatest length, percent-encoded
_CLOSING_TIME = 0.5  # seconds for the requests in hand


class Monitor(Sink):
    watcher = True
    label = "http"

    def __init__(self, address: str, tally: Tally, ports: Sequence[Port], engine: Engine) -> None:
        self._address = parse_address(address)
        self._board = Board(engine.plan.capacity, engine.plan.horizon)
        self._routes = Routes(tally, ports, engine, self._board)
        self._runner: web.AppRunner | None = None

    async def open(self) -> None:
        listener = listen(*self._address)
        host, port = listener.getsockname()[:2]
        app = web.Application(middlewares=[self._local_names_only] if is_loopback(host) else [])
        app.add_routes(self._routes.table())
        app.on_response_prepare.append(_add_headers)
        self._runner = web.AppRunner(
            app, access_log=None, logger=log, max_line_size=_LONGEST_LINE, shutdown_timeout=_CLOSING_TIME
        )
        await self._runner.setup()
        await web.SockSite(self._runner, listener).start()
        log.info("The live page is at http://%s/", authority(host, port))

    async def write(self, batch: Sequence[Records]) -> None:
        self._board.add(batch)

    async def close(self) -> None:
        if self._runner:
            await self._runner.cleanup()

    @web.middleware
    async def _local_names_only(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Otherwise any site could point its own name at 127.0.0.1, and read through a visitor's browser."""
        name = host_of(request.headers.get("Host", "localhost"))
        if not is_loopback(name) and name != self._address[0].lower():
            raise web.HTTPForbidden(text="This server answers to localhost only; see --http HOST:PORT.\n")
        return await handler(request)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
