"""Posts records and events to a webhook, to ntfy, or to a time-series database."""

import asyncio
import logging
import os
import re
import time
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from operator import itemgetter
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from stream_engine.engine.alerts.events import Event
from stream_engine.engine.ports import Port, Sink, Writing, query_options
from stream_engine.engine.records import Records, count
from stream_engine.errors import StreamEngineError, UsageError, needs_extra

from .formats.text import Encoder
from .network import PATIENCE, Backoff, Refusals

with needs_extra("web", "An http:// sink"):
    import aiohttp
    from yarl import URL

log = logging.getLogger(__name__)

TOKEN = "STREAM_ENGINE_HTTP_TOKEN"
TIMEOUT = 30.0  # seconds for one request
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 60.0
LONGEST_RETRY_AFTER = 3600.0
# A replay has no state to carry on from, so it gives up: sooner if the address has never worked.
GIVES_UP_UNHEARD, GIVES_UP = 20.0, 300.0
MOST_BYTES = 512 << 10  # of a body: about the 5,000 lines that InfluxDB advises, and under nginx's limit

_FEW = 200  # records that are encoded sooner than a thread would wake
_MOST_REDIRECTS = 3
_MOST_MISSES, _MISSES_LAST = 32, 60.0  # refusals in a row that end the search for their cause; and seconds
_AS_WRITTEN = "%/?:@!$&'()*+,;="
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_DATABASE = re.compile(r"/(write|write_lp)/?$")
_HEADER_NAME = re.compile(r"[A-Za-z0-9_-]+")
_FORM = (
    "An HTTP address has the form http[s]://HOST[:PORT]/PATH[?QUERY][#token=${VARIABLE}&HEADER=VALUE]; "
    "in a login before the host, percent-encode / ? # and @."
)

# ntfy fills these in from the body, and other servers ignore them. So no text of a user's is in a header.
_NTFY = {"X-Template": "yes", "X-Message": "{{.message}}"}
_NTFY_BY_STATUS = {
    "firing": _NTFY | {"X-Title": "{{.alert}}", "X-Tags": "warning", "X-Priority": "high"},
    "resolved": _NTFY | {"X-Title": "Resolved: {{.alert}}", "X-Tags": "white_check_mark"},
}

_RETRIED = {408, 425, 429, *range(500, 600)} - {501, 505}
_ABOUT_THE_BODY = {400, 403, 409, 413, 422}  # so part of it may be taken
# A cause and its remedy.
_BY_STATUS = {
    400: ("not understood by the server", "check --format, and that a database keeps points of that age"),
    403: ("not authorised by the server", "check the token's rights"),
    404: ("the server has no such address", "check the path, and that the database or bucket exists"),
    405: ("the server takes no POST there", "check the path"),
    413: ("too large for the server", "raise its limit, or shorten --horizon"),
}
_MOVED = "the server redirects it", "give the address that it leads to, which may start with https://"
_REFUSED = "refused by the server", "its log may say why"

Item = tuple[str, bytes]  # a key, and the text of its record or event


class Address:
    """A parsed address, with each `${NAME}` replaced by that variable.

    All but its server may be a secret, so it prints as no more, and no error here repeats any of it.
    """

    def __init__(self, text: str) -> None:
        try:
            parts = urlsplit(text)
            login, _, server = parts.netloc.rpartition("@")
            path = _VARIABLE.sub(lambda found: quote(_variable(found)), parts.path)
            query = _VARIABLE.sub(lambda found: quote(_variable(found), safe=""), parts.query)
            # What is already percent-encoded stays as it is, since an address may be signed.
            target = quote(f"{path}?{query}".removesuffix("?"), safe=_AS_WRITTEN)
            self.url = URL(f"{URL(f'{parts.scheme}://{_filled(server)}')}{target}", encoded=True)
            valid = self.url.host and self.url.explicit_port != 0 and self.url.user is None
        except UsageError:
            raise
        except ValueError:
            valid = False
        if not valid:
            raise UsageError(_FORM)
        self.is_database = bool(_DATABASE.search(self.url.path))
        self.headers = {name.title(): _filled(value) for name, value in query_options(parts.fragment).items()}
        token = self.headers.pop("Token", None)
        if login:
            user, _, password = (_filled(unquote(part)) for part in login.partition(":"))
            self.headers["Authorization"] = f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"
        self.shares_token = token is None and "Authorization" not in self.headers and bool(os.getenv(TOKEN))
        if token := (os.environ[TOKEN].strip() if self.shares_token else token):
            scheme = "" if " " in token else "Token " if self.is_database else "Bearer "
            self.headers["Authorization"] = scheme + token
        if not all(
            _HEADER_NAME.fullmatch(name) and value.isprintable() for name, value in self.headers.items()
        ):
            raise UsageError(f"A token or header of {self} has a character that HTTP forbids. {_FORM}")

    def __repr__(self) -> str:
        return str(self.url.origin())


def _filled(text: str) -> str:
    return _VARIABLE.sub(_variable, text)


def _variable(found: re.Match[str]) -> str:
    if not (value := os.getenv(found[1], "").strip()):
        raise UsageError(f"An HTTP address names the variable {found[1]}, which is not set; set it.")
    return value


class Answer(NamedTuple):
    """What came of one request."""

    status: int = 0
    trouble: str | None = None  # why it is to be sent again
    retry_after: float = 0.0


class HttpSink(Sink):
    """The sink for an `http://` or `https://` address.

    At least once, and in order: a request is repeated until the server takes or refuses it. A refused one is
    halved until the key or record at fault is found, so that it costs the others nothing.
    """

    def __init__(self, address: str, writing: Writing) -> None:
        self._address = Address(address)
        self.label = str(self._address)
        format = "influx" if self._address.is_database and writing.format == "nested" else writing.format
        self._json, self._encoder = format != "influx", Encoder(format, writing.digits)
        self._live = writing.live
        self._session: aiohttp.ClientSession | None = None
        self._deadline: asyncio.Timeout | None = None
        self._refusals, self._written = Refusals(self.label), 0
        self._most_bytes = MOST_BYTES
        self._heard = False  # the server has answered, and not turned the login down
        self._misses: Counter[str | None] = Counter()  # refusals in a row, by key; None is for several keys
        self._misses_since = time.monotonic()

    def check_beside(self, other: Port) -> None:
        sharing = isinstance(other, HttpSink) and self._address.shares_token and other._address.shares_token
        if sharing and other.label != self.label:
            raise UsageError(
                f"{TOKEN} would go to both {self.label} and {other.label}; end each address in "
                "#token=${VARIABLE} for a token of its own, or in #token= for none."
            )

    async def open(self) -> None:
        timeout, jar = aiohttp.ClientTimeout(total=TIMEOUT), aiohttp.DummyCookieJar()
        self._session = aiohttp.ClientSession(timeout=timeout, cookie_jar=jar)

    async def close(self) -> None:
        if self._session:
            await self._session.close()
        if not self._live:
            self._refusals.check(self._written)

    def stop(self) -> None:
        if self._deadline and not self.stopping and not self._deadline.expired():
            self._deadline.reschedule(asyncio.get_running_loop().time() + PATIENCE)
        super().stop()

    async def write(self, batch: Sequence[Records]) -> None:
        def encode() -> list[Item]:
            return list(self._encoder.keyed_texts(batch))

        await self._deliver_all(encode() if count(batch) <= _FEW else await asyncio.to_thread(encode))

    async def notify(self, events: Sequence[Event]) -> None:
        """A webhook gets each by itself, as a phone shows one message for each request."""
        items = [(event.key, self._encoder.event_text(event)) for event in events]
        if not self._json:
            await self._deliver_all(items)
            return
        for event, (key, text) in zip(events, items, strict=True):
            given = self._address.url.query  # ntfy lets a header outrank the query, which is the user's
            headers = _NTFY_BY_STATUS[event.status]
            self._written += 1
            status = await self._post(text, {n: v for n, v in headers.items() if n[2:].lower() not in given})
            if not _taken(status):
                self._refuse([(key, text)], status)
        self.remarks = self._refusals.take()

    async def _deliver_all(self, items: list[Item]) -> None:
        self._written += len(items)
        if time.monotonic() - self._misses_since > _MISSES_LAST:
            self._misses, self._misses_since = Counter(), time.monotonic()
        for part in self._parts(items):
            await self._deliver(part)
        self.remarks = self._refusals.take()

    def _parts(self, items: Iterable[Item]) -> Iterator[list[Item]]:
        part: list[Item] = []
        size = 0
        for item in items:
            if part and size + len(item[1]) > self._most_bytes:
                yield part
                part, size = [], 0
            part.append(item)
            size += len(item[1]) + 1
        if part:
            yield part

    async def _deliver(self, items: list[Item]) -> None:
        texts, keys = [text for _, text in items], sorted({key for key, _ in items})
        body = b"[%b]" % b",".join(texts) if self._json else b"\n".join([*texts, b""])
        scope = keys[0] if len(keys) == 1 else None
        if _taken(status := await self._post(body, {})):
            del self._misses[None], self._misses[scope]
            return
        self._misses[scope] += status != 413
        if len(items) == 1 or status not in _ABOUT_THE_BODY or self._misses[scope] > _MOST_MISSES:
            self._refuse(items, status)
            return
        if status == 413:
            self._most_bytes = min(self._most_bytes, len(body) // 2)
        items, middle = sorted(items, key=itemgetter(0)), keys[len(keys) // 2]
        half = sum(key < middle for key, _ in items) or len(items) // 2
        await self._deliver(items[:half])
        await self._deliver(items[half:])

    def _refuse(self, items: Sequence[Item], status: int) -> None:
        cause, remedy = _MOVED if status < 400 else _BY_STATUS.get(status, _REFUSED)
        for key, _ in items:
            self._refusals.add(key, f"{cause} (HTTP {status})", remedy)

    async def _post(self, body: bytes, headers: dict[str, str]) -> int:
        """The status with which the server took or refused it, however long that takes."""
        kind = "application/json" if self._json else "text/plain; charset=utf-8"
        headers = {"Content-Type": kind, "User-Agent": "stream-engine"} | headers | self._address.headers
        backoff, began = Backoff(FIRST_PAUSE, LONGEST_PAUSE), time.monotonic()
        try:
            async with asyncio.timeout(PATIENCE if self.stopping else None) as self._deadline:
                while (answer := await self._attempt(body, headers)).trouble:
                    self._note_trouble(answer, time.monotonic() - began)
                    await backoff.wait(answer.retry_after)
        except TimeoutError:
            raise StreamEngineError(f"Stopped while {self.label} was not answering.") from None
        finally:
            self._deadline = None
        if not self.connected:
            log.info("%s answers again.", self.label)
        self.connected = self._heard = True
        return answer.status

    def _note_trouble(self, answer: Answer, seconds: float) -> None:
        """As with a broker, a login that is turned down ends the run only if it has never worked."""
        if answer.status == 401 and not self._heard:
            raise StreamEngineError(f"Cannot post to {self.label}: {answer.trouble}.")
        self._heard |= answer.status in (429, 503)
        if not self._live and seconds > (GIVES_UP if self._heard else GIVES_UP_UNHEARD):
            raise StreamEngineError(f"Gave up on {self.label} after {seconds:.0f} s: {answer.trouble}.")
        if self.connected:
            log.warning("Cannot post to %s: %s. Trying again.", self.label, answer.trouble)
        self.connected = False

    async def _attempt(self, body: bytes, headers: dict[str, str]) -> Answer:
        """It follows only redirects that keep the body, on the same server. Others would lose it, or leak."""
        assert self._session
        url = self._address.url
        try:
            for _ in range(1 + _MOST_REDIRECTS):
                async with self._session.post(
                    url, data=body, headers=headers, allow_redirects=False
                ) as reply:
                    status, location = reply.status, reply.headers.get("Location")
                    retry_after = _seconds(reply.headers.get("Retry-After", ""))
                    with suppress(aiohttp.ClientError, TimeoutError):  # a whole answer lets the link be kept
                        await reply.content.read(1 << 16)
                if not (status in (307, 308) and location and (url := _on_same_server(url, location))):
                    break
        except (aiohttp.ClientError, OSError, UnicodeError) as error:
            return Answer(trouble=_explain(error))
        if status == 401:
            return Answer(
                status, f"it turned the login down (HTTP 401); check {TOKEN}, or the address's token"
            )
        return Answer(status, f"it answered HTTP {status}" if status in _RETRIED else None, retry_after)


def _taken(status: int) -> bool:
    """303 means that it is done, and that the result is elsewhere."""
    return 200 <= status < 300 or status == 303


def _on_same_server(url: URL, location: str) -> URL:
    """An empty one if it is not."""
    with suppress(ValueError):
        new = url.join(URL(location, encoded=True))
        if (new.scheme, new.host, new.port, new.user) == (url.scheme, url.host, url.port, None):
            return new
    return URL()


def _seconds(retry_after: str) -> float:
    """It is a number of seconds, or a date."""
    seconds = 0.0
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(retry_after)
        seconds = mktime_tz(date) - time.time() if date else float(retry_after)
    return min(seconds, LONGEST_RETRY_AFTER) if seconds > 0 else 0.0


def _explain(error: Exception) -> str:
    """In words of our own, because aiohttp's repeat the address."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "its certificate is not trusted for this host; name its authority in SSL_CERT_FILE"
    if isinstance(error, aiohttp.ClientConnectorError):
        return f"{error.strerror or 'no connection'}; check the host, the port, and http:// or https://"
    return "no answer in time" if isinstance(error, TimeoutError) else "it hung up, or did not answer in HTTP"
