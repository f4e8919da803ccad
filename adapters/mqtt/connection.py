"""A connection to a broker that comes back by itself."""

import asyncio
import logging
import random
import secrets
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

import aiomqtt
from paho.mqtt.client import MQTT_CLEAN_START_FIRST_ONLY
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from stream_engine.errors import StreamEngineError

from .address import Address
from .handshake import NoHandshake, explain, handshake, hang_up

log = logging.getLogger(__name__)
# The libraries' own log repeats what is reported here, and at its lowest level describes the login.
_muted = logging.Logger("mqtt", logging.CRITICAL + 1)

KEEPALIVE = 15  # seconds; a link that has gone silent is noticed within twice this
TIMEOUT = 10.0
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 30.0
SESSION_EXPIRY = 300  # seconds for which an MQTT 5 broker keeps ticks for a source that lost its link

_PROTOCOLS = {"5": aiomqtt.ProtocolVersion.V5, "3.1.1": aiomqtt.ProtocolVersion.V311}

Prepare = Callable[[aiomqtt.Client], Awaitable[None]]
Inbox = type[asyncio.Queue[aiomqtt.Message]]


class Connection:
    client: aiomqtt.Client

    def __init__(self, address: Address, prepare: Prepare, inbox: Inbox | None = None) -> None:
        """`prepare` runs after each connect. A subscriber gives the `inbox` that takes its messages."""
        self._address = address
        self._prepare = prepare
        self._inbox = inbox
        self._identifier = address.options.client_id or _random_identifier()
        self._protocol = address.options.protocol or "5"
        self._task: asyncio.Task[None] | None = None
        self._resuming = False
        self._pause = FIRST_PAUSE
        self.up = asyncio.Event()

    async def open(self) -> None:
        """The first attempt is not repeated, because its failure usually means a wrong address."""
        try:
            if self._address.options.protocol is None and not await self._speaks_mqtt5():
                self._protocol = "3.1.1"
            await self._connect()
        except aiomqtt.MqttError as error:
            raise StreamEngineError(f"Cannot connect to {self._address}: {explain(error)}.") from None
        self._resuming = True
        self._task = asyncio.create_task(self._maintain())

    async def close(self) -> None:
        # Python 3.11's `wait_for`, which aiomqtt uses, swallows a cancellation that meets a reply.
        while self._task is not None and self._task.cancel():
            await asyncio.wait([self._task], timeout=0.1)
        if self.up.is_set():
            self.up.clear()
            await hang_up(self.client)

    async def _speaks_mqtt5(self) -> bool:
        """Asks without properties, over which some MQTT 3.1.1 brokers hang instead of refusing."""
        client = self._new_client(_random_identifier(), session=False)
        try:
            await handshake(client)
        except NoHandshake:
            return False
        finally:
            await hang_up(client)
        return True

    async def _connect(self) -> None:
        client = self._new_client(self._identifier, session=self._inbox is not None and self._protocol == "5")
        try:
            await handshake(client)
            await self._prepare(client)
        except BaseException:
            await hang_up(client)
            raise
        self.client = client
        self.up.set()

    async def _maintain(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            since = loop.time()
            with suppress(aiomqtt.MqttError):
                async for _ in self.client.messages:  # yields nothing, and raises when the link is lost
                    pass
            self.up.clear()
            await hang_up(self.client)
            log.warning("Lost the connection to %s; reconnecting.", self._address)
            # A broker that accepts and then drops us, as when two clients share an id, is not a recovery.
            if loop.time() - since > LONGEST_PAUSE:
                self._pause = FIRST_PAUSE
            await self._reconnect()
            log.info("Connected to %s again.", self._address)

    async def _reconnect(self) -> None:
        while not self.up.is_set():
            await asyncio.sleep(self._pause * random.uniform(0.5, 1))
            self._pause = min(2 * self._pause, LONGEST_PAUSE)
            try:
                await self._connect()
            except (aiomqtt.MqttError, StreamEngineError) as error:
                if self._pause == LONGEST_PAUSE:
                    log.warning("Still cannot connect to %s: %s.", self._address, explain(error))

    def _new_client(self, identifier: str, *, session: bool) -> aiomqtt.Client:
        address = self._address
        properties = None
        if session:
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.ReceiveMaximum = 65535  # or stock mosquitto silently drops most of a burst
            properties.SessionExpiryInterval = SESSION_EXPIRY
        return aiomqtt.Client(
            address.host,
            address.port,
            username=address.username,
            password=address.password,
            identifier=identifier,
            protocol=_PROTOCOLS[self._protocol],
            clean_start=False if session and self._resuming else MQTT_CLEAN_START_FIRST_ONLY,
            properties=properties,
            tls_context=address.tls,
            keepalive=KEEPALIVE,
            timeout=TIMEOUT,
            queue_type=self._inbox,
            logger=_muted,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        )


def _random_identifier() -> str:
    return f"streamengine{secrets.token_hex(5)}"  # brokers need only accept 23 letters and digits
