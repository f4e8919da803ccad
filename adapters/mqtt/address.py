"""Parses `mqtt[s]://user:password@host:port/topic?option=value`. No error here repeats a credential."""

import os
import re
import ssl
from typing import Literal
from urllib.parse import unquote

import msgspec

from stream_engine.engine.addresses import query_options
from stream_engine.errors import UsageError

# Not urllib's parser: `#` is a wildcard here, and may be in a password.
_URL = re.compile(
    r"(?P<scheme>mqtts?)://((?P<login>[^/]*)@)?(?P<host>\[[0-9a-f:.]+\]|[\w.-]+)(:(?P<port>\d{1,5}))?"
    r"(/(?P<topic>[^?@]*))?(\?(?P<query>[^@]*))?",
    re.IGNORECASE,
)
_OPTIONS = "qos=0|1|2, protocol=5|3.1.1, client_id, username, password, tls_ca, tls_cert and tls_key"


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    qos: Literal[0, 1, 2] = 1
    protocol: Literal["5", "3.1.1"] | None = None
    client_id: str | None = None
    username: str | None = None
    password: str | None = None
    tls_ca: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None


class Address:
    """Prints as its broker only, so it is safe to log."""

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
