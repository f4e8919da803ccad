"""What the server answers."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.resources import files
from typing import Any

import msgspec
import numpy as np
from aiohttp import web
from msgspec.structs import asdict, replace
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from ..adapters.formats.flat import targets
from ..adapters.formats.influx import CROSSING
from ..adapters.formats.json import texts
from ..engine.alerts.events import as_time
from ..engine.batch import Remarks, in_seconds
from ..engine.core import Engine
from ..engine.keys.series import Series
from ..engine.ports import Consult, Port, Source
from ..engine.records import Records
from ..errors import StreamEngineError
from ..runtime.stats import RunStats
from .gauges import Gauges
from .history import History, HistoryCache
from .metrics import Latency, Scrape, lag, problems
from .status import Survey

_FILES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    **{
        f"/{name}.js": (f"{name}.js", "text/javascript")
        for name in ("page", "keys", "key", "verdicts", "chart", "parts")
    },
}
_RECOVERY_SECONDS = 5.0
_RECORDS_AT_ONCE = 50  # between two turns of the event loop


class Routes:
    """The handler of each path."""

    def __init__(
        self,
        stats: RunStats,
        ports: Sequence[Port],
        engine: Engine,
        cache: HistoryCache,
        gauges: Gauges,
        consult: Consult,
    ) -> None:
        self._sources, self._consult = [port for port in ports if isinstance(port, Source)], consult
        self._stats, self._ports, self._engine, self._cache = stats, ports, engine, cache
        self._gauges, self._latency, self._refits = gauges, Latency(), 0
        stats.on_latency = self._latency.observe

    def table(self) -> list[web.RouteDef]:
        return [
            *(web.get(path, _file) for path in _FILES),
            web.get("/healthz", self._health),
            web.get("/metrics", self._metrics),
            web.get("/forecasts", self._forecasts),
            web.get("/forecasts/{key:(?s:.+)}", self._forecast),
            web.get("/keys", self._keys),
            web.get("/history", self._recent),
            web.get("/explanation", self._explanation),
        ]

    async def _health(self, _: web.Request) -> web.Response:
        status = self._status()
        return _json(status, 503 if status["problems"] else 200)

    def _status(self) -> dict[str, object]:
        stats, now = self._stats, time.monotonic()
        found = problems(stats, self._ports, now)
        counts = {"ticks": stats.ticks, "rejects": stats.faults.total(), "lag": round(lag(stats, now), 3)}
        return {"status": "unhealthy" if found else "ok", "problems": found, **counts}

    async def _metrics(self, _: web.Request) -> web.Response:
        self._refits = max(self._refits, self._engine.refits)  # it dips while a key enters or leaves memory
        histories = await self._cache.histories()
        gauges = await asyncio.to_thread(self._gauges.metrics, [history.latest for history in histories])
        scrape = Scrape(self._stats, self._ports, self._latency, histories, self._refits, gauges)
        return web.Response(
            body=await asyncio.to_thread(scrape.text), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        )

    async def _forecasts(self, _: web.Request) -> web.Response:
        await self._recovered()
        latest = [history.latest for history in await self._cache.histories()]
        records: list[object] = []
        for start in range(0, len(latest), _RECORDS_AT_ONCE):
            records += _records(latest[start : start + _RECORDS_AT_ONCE])
            await asyncio.sleep(0)
        return _json(records)

    async def _forecast(self, request: web.Request) -> web.Response:
        await self._recovered()
        return _json(_record(self._history(request.match_info["key"])))

    async def _recovered(self) -> None:
        """Just after a restart, a late answer is better than one that lacks keys."""
        deadline = time.monotonic() + _RECOVERY_SECONDS
        while self._stats.recovering and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    async def _keys(self, _: web.Request) -> web.Response:
        histories = await self._cache.histories()
        survey, keys = self._survey(), []
        for start in range(0, len(histories), _RECORDS_AT_ONCE):
            keys += [survey.status(history) for history in histories[start : start + _RECORDS_AT_ONCE]]
            await asyncio.sleep(0)
        return _json(self._status() | {"keys": keys})

    async def _recent(self, request: web.Request) -> web.Response:
        await self._recovered()
        history = self._history(request.query.get("key", ""))
        if not history.complete:
            await self._recall(history)
        latest = history.latest
        horizon = latest.forecast.layout.horizon
        return _json(
            self._survey().status(history, every_alert=True)
            | {
                "caption": "".join(source.captions.get(latest.key, "") for source in self._sources),
                "record": _record(history),
                "observed": history.observed.T.tolist(),
                "times": history.times.tolist(),
                "filled": history.filled.tolist(),
                "targets": in_seconds(targets(latest, horizon, horizon)[:, 0]).tolist(),
            }
        )

    async def _recall(self, history: History) -> None:
        """If the key moves on meanwhile, the next request tries again."""
        latest = history.latest
        window = await self._read(
            latest.key,
            lambda series: (
                (series.seq, series.model.channels) == (latest.first_seq, latest.channels)
                and series.model.window()
            ),
        )
        if window and history.latest is latest:
            history.prepend(window)

    async def _explanation(self, request: web.Request) -> web.Response:
        return _json(await self._read(request.query.get("key", ""), lambda series: series.model.explain()))

    async def _read(self, key: str, read: Callable[[Series], object]) -> Any:
        """Of a key in memory or out of it. None if it is unknown or damaged, or the engine has finished."""
        with suppress(StreamEngineError, RuntimeError):
            return await self._consult(
                lambda: (series := self._engine.keys.look(key, Remarks())) and read(series)
            )
        return None

    def _survey(self) -> Survey:
        live = any(source.listens for source in self._sources)
        return Survey(self._engine.plan.alerts, self._cache, live)

    def _history(self, key: str) -> History:
        if history := self._cache.history(key):
            return history
        raise web.HTTPNotFound(text="There is no such key; /keys lists them.\n")


def _record(history: History) -> object:
    return _records([history.latest])[0]


def _records(latest: Sequence[Records]) -> list[msgspec.Raw]:
    """Each key's one record, with how its alerts stand, if it has any."""
    found = []
    # Their positions are all 0, so they come in the order of their shapes unless they are numbered.
    numbered = [replace(records, positions=np.array([place])) for place, records in enumerate(latest)]
    for records, text in zip(latest, texts(numbered, "nested"), strict=True):
        dated = records.times.dtype.kind == "M"
        alerts = [
            asdict(standing) | {name: as_time(getattr(standing, name), dated=dated) for name in CROSSING}
            for standing in records.standings
        ]
        found.append(
            msgspec.Raw(b'%b,"alerts":%b}' % (text[:-1], msgspec.json.encode(alerts)) if alerts else text)
        )
    return found


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")


async def _file(request: web.Request) -> web.Response:
    name, kind = _FILES[request.path]
    body = files(__package__).joinpath("page", name).read_bytes()
    return web.Response(body=body, content_type=kind, charset="utf-8")
