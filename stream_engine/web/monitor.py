"""The sink behind `--http`: it watches a run's records, and serves what it has seen."""

import errno
import ipaddress
import logging
import os
import re
import socket
from collections.abc import Sequence

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from msgspec.structs import replace

from ..engine.alerts.events import Event
from ..engine.core import Engine
from ..engine.options import GaugeOptions
from ..engine.ports import Port, Sink
from ..engine.records import Records
from ..errors import StreamEngineError, UsageError
from ..runtime.stats import RunStats
from .gauges import Gauges
from .history import HistoryCache
from .routes import Routes

_ADDRESS = re.compile(r"(?:(?:\[(?P<v6>[^\]]+)\]|(?P<host>[\w.-]*)):)?(?P<port>[0-9]{1,5})", re.ASCII)
_LAST_PORT = 65535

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


def parse_address(text: str) -> tuple[str, int]:
    """The host and port of `[HOST:]PORT`. With no host, only this machine can connect."""
    found = _ADDRESS.fullmatch(text)
    if not found or int(found["port"]) > _LAST_PORT:
        raise UsageError(f"--http {text!r} is not [HOST:]PORT; try 8080, or 0.0.0.0:8080 for every network.")
    host = found["v6"] or found["host"] or "localhost"
    return "127.0.0.1" if host == "localhost" else host, int(found["port"])


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family)
    except (socket.gaierror, UnicodeError):
        raise UsageError(f"--http: the host {host!r} is unknown; give an address of this machine.") from None
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        remedy = "an address of this machine" if error.errno == errno.EADDRNOTAVAIL else "another port"
        raise StreamEngineError(
            f"Cannot listen on {authority(host, port)}: {cause}; give --http {remedy}."
        ) from None


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.removesuffix(".") == "localhost"


def host_of(header: str) -> str:
    """A Host header without its port and brackets."""
    return re.sub(r":[0-9]*$", "", header).strip("[]").lower()


class Monitor(Sink):
    """A sink that serves the live page, the metrics and the latest forecasts over HTTP."""

    watcher = recalls = follows_alerts = True
    label = "http"

    def __init__(
        self, address: str, stats: RunStats, ports: Sequence[Port], engine: Engine, options: GaugeOptions
    ) -> None:
        self._address = parse_address(address)
        self._cache = HistoryCache(engine.plan.capacity, engine.plan.horizon)
        self._routes = Routes(
            stats, ports, engine, self._cache, Gauges(options, engine.plan), lambda call: self.consult(call)
        )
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
        self._cache.add(batch)

    async def notify(self, events: Sequence[Event]) -> None:
        """A key that falls silent has no record to say so."""
        for event in events:
            if history := self._cache.history(event.key):
                standings = tuple(
                    replace(one, firing=event.status == "firing") if one.alert == event.alert else one
                    for one in history.latest.standings
                )
                history.latest = replace(history.latest, standings=standings)
                history.reasons[event.alert] = event.message.removeprefix(f"{event.key}: ")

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
