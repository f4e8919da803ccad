"""Ticks from an MQTT subscription."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator
from contextlib import closing

import aiomqtt

from stream_engine.engine.batch import Batch
from stream_engine.engine.limits import MAX_MESSAGE_BYTES
from stream_engine.engine.ports import Reading, Source
from stream_engine.engine.worker import Worker
from stream_engine.errors import StreamEngineError

from ..messages.decoder import Decoder, Message
from .address import Address
from .connection import Connection
from .topics import check_filter

log = logging.getLogger(__name__)

BACKLOG_BYTES = 64 << 20
_MESSAGE_OVERHEAD = 200  # what Python adds to each message held


class MqttSource(Source):
    """Messages are acknowledged on receipt and wait in a bounded backlog.

    Making the broker wait instead would be worse: past its own small queue it drops them unannounced.
    """

    live = True

    def __init__(self, address: str, reading: Reading) -> None:
        self._address = Address(address)
        check_filter(self._address.topic)
        self._decoder = Decoder(reading)
        self._backlog: list[Message] = []
        self._backlog_bytes = self._dropped = self._subscriptions = 0
        self._changed = asyncio.Event()
        receive = self._receive

        class Inbox(asyncio.Queue[aiomqtt.Message]):
            """Bypasses aiomqtt's iterator, which costs a task for each message."""

            def put_nowait(self, item: aiomqtt.Message) -> None:
                receive(item)

        self._connection = Connection(self._address, self._subscribe, Inbox)

    async def open(self) -> None:
        await self._connection.open()

    async def close(self) -> None:
        await self._connection.close()

    def stop(self) -> None:
        super().stop()
        self._changed.set()

    async def batches(self) -> AsyncGenerator[Batch]:
        log.info("Subscribed to %r at %s.", self._address.topic, self._address)
        with closing(Worker()) as worker:
            last = False
            while not last:
                await self._changed.wait()
                self._changed.clear()
                if last := self.stopping:
                    await self._connection.close()  # acknowledge nothing that will not be learnt
                messages, self._backlog, self._backlog_bytes = self._backlog, [], 0
                batches = self._decoder.decode(messages)
                while (batch := await worker.run(next, batches, None)) is not None:
                    yield batch
                if self._dropped:
                    yield self._report_dropped()

    async def _subscribe(self, client: aiomqtt.Client) -> None:
        self._subscriptions += 1
        (granted,) = await client.subscribe(self._address.topic, self._address.options.qos)
        if getattr(granted, "value", granted) >= 0x80:
            raise StreamEngineError(
                f"{self._address} refused the filter {self._address.topic!r}; check its access rules."
            )

    def _receive(self, message: aiomqtt.Message) -> None:
        # Each subscription brings the retained ticks again, whether or not they were learnt.
        if message.retain and self._subscriptions > 1:
            return
        payload = message.payload[: MAX_MESSAGE_BYTES + 1]
        if self._backlog_bytes >= BACKLOG_BYTES:
            self._dropped += 1
        else:
            self._backlog.append(Message(payload, message.topic.value, time.time_ns()))
            self._backlog_bytes += len(payload) + len(message.topic.value) + _MESSAGE_OVERHEAD
        self._changed.set()

    def _report_dropped(self) -> Batch:
        batch = Batch()
        batch.remarks.fault("message dropped: the backlog is full", self._address, self._dropped)
        self._dropped = 0
        return batch
