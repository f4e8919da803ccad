"""A connection to a broker that comes back by itself, and the base of the ports that have one."""

import asyncio
import hashlib
import logging
import secrets
import socket
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import aiomqtt
from aiomqtt.exceptions import MqttConnectError
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from stream_engine.engine.ports import Port
from stream_engine.errors import StreamEngineError, UsageError

from ..network import Backoff
from .address import Address
from .link import Link, NoHandshake

log = logging.getLogger(__name__)
# The libraries' own log repeats what is reported here, and at its lowest level describes the login.
_muted = logging.Logger("mqtt", logging.CRITICAL + 1)

KEEPALIVE = 15  # seconds; a link that has gone silent is noticed within twice this
TIMEOUT = 10.0
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 30.0
_LASTING, _PASSING = 7 * 86_400, 300  # seconds for which an MQTT 5 broker keeps a session
_UNSUPPORTED_VERSION, _LOGIN_REFUSED = 132, (134, 135)


class MqttPort(Port):
    """What the MQTT source and sink share."""

    _address: Address

    def check_beside(self, other: Port) -> None:
        name = self._address.options.client_id
        if (
            name
            and isinstance(other, MqttPort)
            and self._near(other)
            and other._address.options.client_id == name
        ):
            raise UsageError(
                f"client_id {name!r} is given twice for {self._address}, which would drop each link for "
                "the other; give it to one source only, or give each its own."
            )

    def _near(self, other: "MqttPort") -> bool:
        """Whether both have one broker and login. Another login may have its own topics and ids."""
        return (str(self._address), self._address.username) == (str(other._address), other._address.username)


class Session(NamedTuple):
    """What the broker is to keep while the link is down."""

    lasting: bool  # for a later run too
    seed: str | None = None  # of the client id

    @property
    def seconds(self) -> int:
        """For how long an MQTT 5 broker is asked to keep it."""
        return _LASTING if self.lasting else _PASSING


class Connection:
    """Keeps a `Link` to a broker, and makes a new one when it fails."""

    link: Link

    def __init__(self, address: Address, notify: Callable[[Link], None]) -> None:
        """`notify` is the links' own, and is also called when one has come up or gone down."""
        self.wanted = asyncio.Event()  # while clear, a lost link is not made again
        self.wanted.set()
        self.failures = 0  # attempts to connect again that failed
        self.backoff = Backoff(FIRST_PAUSE, LONGEST_PAUSE)
        self._address = address
        self._notify = notify
        self._task: asyncio.Task[None] | None = None

    async def open(self, session: Session | None = None, will: tuple[str, bytes] | None = None) -> None:
        """The first attempt is not repeated, because its failure usually means a wrong address.

        The broker publishes the `will`, and retains it, if a link ends with no goodbye.
        """
        options, self._will = self._address.options, will and aiomqtt.Will(*will, qos=1, retain=True)
        self._identifier = options.client_id or _identifier(session.seed if session else None)
        try:
            mqtt5 = options.protocol == "5" if options.protocol else await self._speaks_mqtt5()
            self._protocol = _protocol_options(session, mqtt5)
            await self._connect()
        except aiomqtt.MqttError as error:
            raise StreamEngineError(f"Cannot connect to {self._address}: {self._explain(error)}.") from None
        self._task = asyncio.create_task(self._maintain())

    async def close(self) -> None:
        if self._task is not None:
            # Python 3.11's `wait_for`, which aiomqtt uses, swallows a cancellation that meets a reply.
            while self._task.cancel():
                await asyncio.wait([self._task], timeout=0.1)
            await self.link.close()

    async def _speaks_mqtt5(self) -> bool:
        """Asks with no properties and no login, over which some 3.1.1 brokers hang instead of refusing."""
        link = Link(self._client(_identifier(), protocol=aiomqtt.ProtocolVersion.V5), lambda link: None)
        try:
            await link.open()
        except NoHandshake:
            return False
        except MqttConnectError as refusal:
            return bool(refusal.rc != _UNSUPPORTED_VERSION)
        finally:
            await link.close()
        return True

    async def _connect(self) -> None:
        login = {"username": self._address.username, "password": self._address.password}
        link = Link(self._client(self._identifier, will=self._will, **login, **self._protocol), self._notify)
        try:
            await link.open()
        except BaseException:
            await link.close()
            raise
        self.link = link
        self._notify(link)

    async def _maintain(self) -> None:
        while True:
            since = time.monotonic()
            await self.link.ended()
            await self.link.close()
            self._notify(self.link)
            if self.wanted.is_set():
                log.warning("Lost the connection to %s; reconnecting.", self._address)
            await self.wanted.wait()
            self.backoff.lasted(time.monotonic() - since)
            await self._reconnect()
            log.info("Connected to %s again.", self._address)

    async def _reconnect(self) -> None:
        while True:
            await self.backoff.wait()
            try:
                return await self._connect()
            except aiomqtt.MqttError as error:
                self.failures += 1
                if self.backoff.exhausted:
                    log.warning("Still cannot connect to %s: %s.", self._address, self._explain(error))

    def _client(self, identifier: str, **options: Any) -> aiomqtt.Client:
        return aiomqtt.Client(
            self._address.host,
            self._address.port,
            identifier=identifier,
            tls_context=self._address.tls,
            keepalive=KEEPALIVE,
            timeout=TIMEOUT,
            logger=_muted,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
            **options,
        )

    def _explain(self, error: aiomqtt.MqttError) -> str:
        if isinstance(error, MqttConnectError):
            if error.rc in _LOGIN_REFUSED:
                return "it refused the login; check the user name and password"
            return f"it refused the connection ({error.rc}); check ?protocol= and ?client_id="
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return "its certificate is not trusted for this host; name its authority with ?tls_ca=FILE"
        certificate = ", and whether it wants ?tls_cert=FILE" if self._address.tls else ""
        return f"{error}; check the host, the port, mqtt:// or mqtts://{certificate}"


def _protocol_options(session: Session | None, mqtt5: bool) -> dict[str, Any]:
    if not mqtt5:  # whose sessions never expire, so one that no later run resumes would stay for ever
        return {"protocol": aiomqtt.ProtocolVersion.V311, "clean_session": not (session and session.lasting)}
    properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
    if session:
        properties.ReceiveMaximum = 65535  # or stock mosquitto silently drops most of a burst
        properties.SessionExpiryInterval = session.seconds
    return {"protocol": aiomqtt.ProtocolVersion.V5, "clean_start": not session, "properties": properties}


def _identifier(seed: str | None = None) -> str:
    digits = hashlib.sha256(seed.encode()).hexdigest() if seed else secrets.token_hex()
    return f"stream{digits}"[:23]  # brokers need only accept 23 letters and digits
