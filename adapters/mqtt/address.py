"""Parses `mqtt[s]://user:password@host:port/topic?option=value`, with MQTT's rules for topics and filters.

No error here repeats a credential.
"""

import os
import re
import ssl
from functools import lru_cache
from itertools import zip_longest
from typing import Literal
from urllib.parse import unquote

import msgspec
from paho.mqtt.client import topic_matches_sub

from stream_engine.engine.ports import query_options
from stream_engine.errors import UsageError

# Not urllib's parser: `#` is a wildcard here, and may be in a password.
_URL = re.compile(
    r"(?P<scheme>mqtts?)://((?P<login>[^/]*)@)?(?P<host>\[[0-9a-f:.]+\]|[\w.-]+)(:(?P<port>\d{1,5}))?"
    r"(/(?P<topic>[^?@]*))?(\?(?P<query>[^@]*))?",
    re.IGNORECASE,
)
_OPTIONS = (
    "qos=0|1|2, protocol=5|3.1.1, client_id, username, password, tls_ca, tls_cert and tls_key; "
    "a sink also takes retain=true|false, discovery=homeassistant, discovery_prefix and unit"
)

# Wildcards; the escape itself; and control characters and non-characters, for which brokers disconnect.
_NON_CHARACTERS = "".join(chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF))
_FORBIDDEN = re.compile(f"[+#%\x00-\x1f\x7f-\x9f\ufdd0-\ufdef{_NON_CHARACTERS}]")
_ESCAPED = re.compile(f" |{_FORBIDDEN.pattern}")  # NATS disconnects for a space too
_CACHED_BYTES = 1024
_MAX_LEVELS = 100  # mosquitto disconnects a client that exceeds 200


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The options in an address's query."""

    qos: Literal[0, 1, 2] = 1
    protocol: Literal["5", "3.1.1"] | None = None
    client_id: str | None = None
    username: str | None = None
    password: str | None = None
    tls_ca: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    # Only for a sink.
    retain: bool | None = None
    discovery: Literal["homeassistant"] | None = None
    discovery_prefix: str | None = None
    unit: str | None = None


class Address:
    """A parsed `mqtt://` or `mqtts://` address.

    Prints as its broker only, so it is safe to log.
    """

    def __init__(self, text: str) -> None:
        url = _URL.fullmatch(text)
        if url is None or not 0 < int(url["port"] or 1) < 65536:
            raise UsageError(
                "An MQTT address has the form mqtt://HOST[:PORT]/TOPIC; in a login before the host, "
                "write / as %2F, and anywhere else write @ as %40."
            )
        self._scheme = url["scheme"].lower()
        self._host = url["host"]
        self.host = self._host.strip("[]")
        self.port = int(url["port"] or (8883 if self._scheme == "mqtts" else 1883))
        self.topic = unquote(url["topic"] or "")
        self.options = options = _options(url["query"] or "")

        if not options.discovery and (options.discovery_prefix, options.unit) != (None, None):
            raise UsageError("discovery_prefix and unit are for Home Assistant; add discovery=homeassistant.")

        username, _, password = map(unquote, (url["login"] or "").partition(":"))
        self.username = username or options.username or os.environ.get("STREAM_ENGINE_MQTT_USERNAME")
        self.password = password or options.password or os.environ.get("STREAM_ENGINE_MQTT_PASSWORD")
        if self._scheme == "mqtt" and (options.tls_ca or options.tls_cert or options.tls_key):
            raise UsageError(f"{self} has TLS options but would not use TLS; start it with mqtts://.")
        self.tls = _tls_context(options) if self._scheme == "mqtts" else None

    def __repr__(self) -> str:
        return f"{self._scheme}://{self._host}:{self.port}"


def _options(query: str) -> Options:
    try:
        return msgspec.convert(query_options(query), Options, strict=False)
    except msgspec.ValidationError:
        # The text at fault could be the rest of a password that has an & in it.
        raise UsageError(f"An MQTT address has an unknown option or value; it takes {_OPTIONS}.") from None


def _tls_context(options: Options) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=options.tls_ca)
        if options.tls_cert:
            context.load_cert_chain(options.tls_cert, options.tls_key, password="")
    except OSError as error:
        raise UsageError(
            f"Cannot load the TLS files ({error.strerror}); tls_ca, tls_cert and tls_key name PEM files."
        ) from None
    return context


def check_filter(topic: str) -> None:
    if not re.fullmatch(r"((\+|[^/+#]*)/)*(#|\+|[^/+#]*)", topic) or not topic or "\0" in topic:
        raise UsageError(
            "An MQTT source needs a topic filter, as in mqtt://HOST/sensors/#; "
            "+ and # must be whole levels, and # the last."
        )
    if topic.startswith(("$share/", "$queue/")):
        raise UsageError("A shared subscription would split each series between clients; shard by topic.")


def check_prefix(topic: str) -> None:
    if not topic.strip("/") or _FORBIDDEN.search(topic.replace("%", "")):
        raise UsageError("An MQTT sink needs a topic with no wildcards, as in mqtt://HOST/forecasts.")


def overlap(a: str, b: str) -> bool:
    """Whether some topic matches both filters."""
    if a.startswith("$") != b.startswith("$"):  # no wildcard matches a leading $
        return False
    for pair in zip_longest(a.split("/"), b.split("/")):
        if "#" in pair:
            break
        if None in pair or not ("+" in pair or pair[0] == pair[1]):
            return False
    return True


def covered(topic_filter: str, topic: bytes) -> str | None:
    """The topic as text, if the filter matches it."""
    return (_covered if len(topic) < _CACHED_BYTES else _covered.__wrapped__)(topic_filter, topic)


@lru_cache(maxsize=16_384)
def _covered(topic_filter: str, topic: bytes) -> str | None:
    text = topic.decode(errors="replace")
    return text if topic_matches_sub(topic_filter, text) else None


@lru_cache(maxsize=16_384)
def topic_for(prefix: str, key: str, dots: bool = True) -> bytes:
    """PREFIX/KEY, percent-encoded so that brokers take it, and different keys keep different topics."""
    escaped = _ESCAPED.sub(_escape, key)
    *levels, last = (escaped if dots else escaped.replace(".", "%2E")).split("/", _MAX_LEVELS)
    return "/".join([prefix.rstrip("/"), *levels, last.replace("/", "%2F")]).encode()


def _escape(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode())
