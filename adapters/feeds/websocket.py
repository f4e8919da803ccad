"""A websocket that comes back by itself, when it is closed, cut or silent."""

import asyncio
import logging
import time
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from stream_engine.engine.durations import SECOND, parse_duration
from stream_engine.engine.limits import MAX_MESSAGE_BYTES
from stream_engine.engine.ports import query_options
from stream_engine.errors import StreamEngineError, UsageError, needs_extra

from ..live import Item, LiveSource
from ..network import Backoff

with needs_extra("web", "A websocket feed"):
    import aiohttp
    from aiohttp import WSMsgType

log = logging.getLogger(__name__)

TIMEOUT = 15.0
# Under one attempt a second at first, and two a minute for good, which is within every venue's limit.
FIRST_PAUSE, LONGEST_PAUSE = 1.0, 60.0
OVERLAP = 10.0  # seconds for which a link that its server will close is read beside its successor
_LONGEST_BAN = 3600
_MAX_FRAME_BYTES = 16 * MAX_MESSAGE_BYTES  # a larger one costs a reconnect; an order book is about 1 MB
_FAILURES = (aiohttp.ClientError, OSError, TimeoutError)


class Websocket(LiveSource[Item]):
    """The base of sources that read a websocket, and connect again when it fails."""

    can_wait = False
    silence: float  # seconds without a sign of life, after which the link is taken for dead
    server_pings = False  # its pings are such a sign; otherwise only messages are, and we do the pinging
    greeting_pause = 0.0  # seconds between two greetings

    def __init__(self, url: str) -> None:
        """`url` may hold a secret anywhere but in its host, so no more than that is ever shown."""
        super().__init__()
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("ws", "wss") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise UsageError("A websocket's address has the form wss://HOST[:PORT]/PATH.")
        self.url = url
        self.server = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        self.links = 0  # how many have been made
        self.overlapping = False  # two links are being read
        self._session: aiohttp.ClientSession | None = None
        self._task: asyncio.Task[None] | None = None

    @abstractmethod
    def greetings(self) -> Sequence[str]:
        """What to send when a link opens."""

    @abstractmethod
    def receive(self, payload: bytes, arrival: int) -> bool:
        """`offer` what is wanted of one message. True if it gives notice that the link will be closed."""

    def offer(self, item: Item, size: int, arrival: int) -> None:
        if self.full:
            self.drop(1)
        else:
            self.hold(item, size, arrival)

    def fell_silent(self) -> None:
        """Called before a link is given up for that."""

    def handed_over(self) -> None:
        """Called when two links have stopped `overlapping`."""

    async def open(self) -> None:
        """The first attempt is not repeated, because its failure usually means a wrong address."""
        self._session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=TIMEOUT))
        try:
            socket = await self._connect(self._session)
        except _FAILURES as error:
            raise StreamEngineError(f"Cannot connect to {self.server}: {_explain(error)}.") from None
        log.info("Subscribed to %s.", self.label)
        self._task = asyncio.create_task(self._maintain(self._session, socket))
        self._task.add_done_callback(lambda _: self.stop())

    async def close(self) -> None:
        try:
            if self._task:
                self._task.cancel()
                with suppress(asyncio.CancelledError):
                    await self._task
        finally:
            if self._session:
                await self._session.close()

    async def _connect(self, session: aiohttp.ClientSession) -> aiohttp.ClientWebSocketResponse:
        socket = await session.ws_connect(
            self.url,
            autoping=False,
            heartbeat=None if self.server_pings else 20,
            max_msg_size=_MAX_FRAME_BYTES,
            timeout=aiohttp.ClientWSTimeout(ws_close=1),
        )
        with suppress(*_FAILURES):  # a link that is already lost shows when it is read
            for index, greeting in enumerate(self.greetings()):
                await asyncio.sleep(self.greeting_pause if index else 0)
                await socket.send_str(greeting)
        self.links += 1
        return socket

    async def _maintain(
        self, session: aiohttp.ClientSession, socket: aiohttp.ClientWebSocketResponse
    ) -> None:
        backoff, ending = Backoff(FIRST_PAUSE, LONGEST_PAUSE), asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            reading = tasks.create_task(self._read(socket, ending))
            while True:
                since = time.monotonic()
                await ending.wait()
                if self.stopping:
                    return
                backoff.lasted(time.monotonic() - since)
                connecting = tasks.create_task(self._reconnect(session, backoff, urgent=not reading.done()))
                await asyncio.wait([reading, connecting], return_when=asyncio.FIRST_COMPLETED)
                if reading.done():
                    self.lost()
                    log.warning("Lost %s, which %s; reconnecting.", self.label, reading.result())
                socket, old, ending = await connecting, reading, asyncio.Event()
                self.connected = True
                log.info("Connected to %s again.", self.label)
                reading = tasks.create_task(self._read(socket, ending))
                if not old.done():
                    await self._let_go(old)

    async def _let_go(self, old: asyncio.Task[str]) -> None:
        self.overlapping = True
        await asyncio.wait([old], timeout=OVERLAP)
        old.cancel()
        await asyncio.wait([old])
        self.overlapping = False
        self.handed_over()

    async def _reconnect(
        self, session: aiohttp.ClientSession, backoff: Backoff, urgent: bool
    ) -> aiohttp.ClientWebSocketResponse:
        asked = 0
        while True:
            await backoff.wait(asked, urgent)
            try:
                return await self._connect(session)
            except _FAILURES as error:
                header = (getattr(error, "headers", None) or {}).get("Retry-After", "")
                asked = min(int(header), _LONGEST_BAN) if header.isdecimal() else 0
                if backoff.exhausted or asked:
                    log.warning("Still cannot connect to %s: %s.", self.server, _explain(error))

    async def _read(self, socket: aiohttp.ClientWebSocketResponse, ending: asyncio.Event) -> str:
        """Until the link ends. Returns why it did. `ending` is set then, or when the server gives notice."""
        try:
            async with socket:
                return await self._listen(socket, ending)
        finally:
            ending.set()

    async def _listen(self, socket: aiohttp.ClientWebSocketResponse, ending: asyncio.Event) -> str:
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(self.silence) as deadline:
                async for kind, data, _ in socket:
                    if kind in (WSMsgType.TEXT, WSMsgType.BINARY):
                        if self.receive(data.encode() if kind is WSMsgType.TEXT else data, time.time_ns()):
                            ending.set()
                    elif kind is WSMsgType.ERROR:
                        return "sent a message too large or malformed, or answered no ping"
                    elif kind is WSMsgType.PING:
                        await socket.pong(data)
                    if self.server_pings or kind in (WSMsgType.TEXT, WSMsgType.BINARY):
                        deadline.reschedule(loop.time() + self.silence)
        except TimeoutError:
            cause = f"was silent for {self.silence:g} s"
            self.fell_silent()
            return cause
        except _FAILURES:
            return "was cut off"
        return f"closed the connection (code {socket.close_code})"


def parse_options(query: str, *known: str) -> dict[str, str]:
    options = query_options(query)
    if not options.keys() <= {*known}:  # the name at fault could be part of a secret
        listed = " and ".join(known).replace(" and", ",", max(len(known) - 2, 0))
        raise UsageError(f"The feed's address has an unknown option; it takes {listed}.")
    return options


def seconds(silence: str | None) -> float | None:
    return None if silence is None else parse_duration("The option silence", silence) / SECOND


def _explain(error: Exception) -> str:
    """In words of our own, because aiohttp's repeat the address."""
    if isinstance(error, aiohttp.ClientResponseError):
        remedy = "check the address's path and any key in it"
        if error.status in (418, 429):
            remedy = "it has had too many connections from here, so wait a while"
        elif error.status in (403, 451):
            remedy = "check any key, and that it serves your country"
        return f"it answered HTTP {error.status}; {remedy}"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "its certificate is not trusted for this host; name its authority in SSL_CERT_FILE"
    cause = getattr(error, "strerror", None) or "no answer as a websocket"
    return f"{cause}; check the host, the port, and ws:// or wss://"
