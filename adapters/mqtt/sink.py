"""Publishes each record to TOPIC/KEY."""

import asyncio
from collections import deque
from collections.abc import Sequence
from typing import Any

import aiomqtt
import msgspec

from stream_engine.engine.ports import Sink, Writing
from stream_engine.engine.records import Records
from stream_engine.engine.worker import Worker
from stream_engine.errors import StreamEngineError

from ..formats.json import objects
from .address import Address
from .connection import Connection
from .topics import check_prefix, topic_for

WINDOW = 256  # publications handed to the client and not yet confirmed
PATIENCE = 5.0  # seconds that a stopping run waits for a broker that confirms nothing
_POLL_SECONDS = 0.1

Publication = tuple[str, bytes]


class MqttSink(Sink):
    """At least once: what the broker has not confirmed when a link fails is sent again on the next."""

    def __init__(self, address: str, writing: Writing) -> None:
        self._address = Address(address)
        check_prefix(self._address.topic)
        self._format = writing.format
        self._connection = Connection(self._address, self._attach)
        self._worker = Worker()
        self._waiting: deque[Publication] = deque()
        self._sent: dict[int, Publication] = {}  # by packet id, oldest first
        self._refusal: str | None = None
        self._progress = asyncio.Event()

    async def open(self) -> None:
        await self._connection.open()

    async def close(self) -> None:
        await self._connection.close()
        self._worker.close()

    async def write(self, batch: Sequence[Records]) -> None:
        self._waiting += await self._worker.run(self._encode, batch)
        stalled = 0.0
        while (self._waiting or self._sent) and not self._refusal:
            self._progress.clear()
            self._publish()
            try:
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._progress.wait()
                stalled = 0.0
            except TimeoutError:
                stalled += _POLL_SECONDS if self.stopping else 0.0
                if stalled >= PATIENCE:
                    raise StreamEngineError(f"Stopped while {self._address} was not answering.") from None
        if self._refusal:
            raise StreamEngineError(
                f"{self._address} refused a record ({self._refusal}); check its access rules."
            )

    def _encode(self, batch: Sequence[Records]) -> list[Publication]:
        prefix, encode = self._address.topic, msgspec.json.Encoder().encode
        return [(topic_for(prefix, record.key), encode(record)) for record in objects(batch, self._format)]

    # The two methods below use the paho client inside aiomqtt. aiomqtt's own `publish` costs a task for
    # each message, waits out its timeout when the link fails, and takes a refusal for a confirmation.

    def _publish(self) -> None:
        while self._connection.up.is_set() and self._waiting and len(self._sent) < WINDOW:
            topic, payload = publication = self._waiting.popleft()
            sent = self._connection.client._client.publish(topic, payload, self._address.options.qos)
            self._sent[sent.mid] = publication

    async def _attach(self, client: aiomqtt.Client) -> None:
        def confirmed(_client: Any, _data: Any, packet: int, reason: Any, _properties: Any) -> None:
            self._sent.pop(packet, None)
            if reason.is_failure:
                self._refusal = str(reason)
            self._progress.set()

        client._client.on_publish = confirmed
        self._waiting.extendleft(reversed(self._sent.values()))
        self._sent.clear()
