"""Publishes each record to a Kafka topic, keyed by its series."""

import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

from confluent_kafka import KafkaException, Producer

from stream_engine.engine.alerts.events import Event
from stream_engine.engine.ports import Writing
from stream_engine.engine.records import Records
from stream_engine.errors import StreamEngineError

from ..blocking import BlockingSink
from ..formats.text import Encoder
from ..network import PATIENCE, Refusals
from .client import POLL_SECONDS, RECORD_ERRORS, Address, Link

_DEFAULTS = {
    "enable.idempotence": True,  # retries keep a key's records in order
    "message.timeout.ms": 0,  # wait out any outage
    "partitioner": "murmur2_random",  # as Java's clients and Quix Streams do
    "delivery.report.only.error": True,
}


class KafkaSink(BlockingSink):
    """The sink for a `kafka://` address."""

    def __init__(self, address: str, writing: Writing) -> None:
        self._address = Address(address)
        self.label = str(self._address)
        super().__init__(f"write to {self.label}")
        self._writing, self._encoder = writing, Encoder(writing.format, writing.digits)
        weaker = self._address.given.get("acks", "all") not in ("all", "-1")
        self._settings = self._address.settings(_DEFAULTS | {"enable.idempotence": not weaker})
        self._failure: Any = None
        self._returned: list[tuple[str, bytes, int]] = []  # key, record and error code
        self._refusals, self._written = Refusals(self.label), 0

    def prepare(self, resources: ExitStack) -> None:
        self._link = Link(self._address, Producer, self._settings | {"on_delivery": self._on_failure}, self)
        resources.callback(self._release)
        self._link.open(may_create=True)

    async def close(self) -> None:
        await super().close()
        if not self._writing.live:
            self._refusals.check(self._written)

    def put(self, batch: Sequence[Records]) -> None:
        self._publish(self._encoder.keyed_texts(batch))

    def put_events(self, events: Sequence[Event]) -> None:
        self._publish((event.key, self._encoder.event_text(event)) for event in events)

    def _publish(self, messages: Iterable[tuple[str, bytes]]) -> None:
        self._written += self._produce(messages)
        self._flush()
        # A broker returns a whole batch for one record's fault, so each is tried again by itself.
        returned, self._returned = self._returned, []
        for key, text, _ in returned:
            self._produce([(key, text)])
            self._flush()
            if self._returned:
                self._refusals.add(key, *RECORD_ERRORS[self._returned.pop()[2]])
        self.remarks = self._refusals.take()

    def _produce(self, messages: Iterable[tuple[str, bytes]]) -> int:
        """Returns how many there were."""
        produce, topic, count = self._link.client.produce, self._address.topic, 0
        for key, text in messages:
            count += 1
            try:
                try:
                    produce(topic, text, key)
                except BufferError:
                    self._flush()
                    produce(topic, text, key)
            except KafkaException as error:
                if not (refusal := RECORD_ERRORS.get(error.args[0].code())):
                    raise self._failed(error.args[0]) from None
                self._refusals.add(key, *refusal)
        return count

    def _flush(self) -> None:
        heard, waiting = time.monotonic(), -1
        while (left := self._link.client.flush(POLL_SECONDS)) and not self._failure:
            if left != waiting:
                heard, waiting = time.monotonic(), left
            elif time.monotonic() - heard > PATIENCE:
                self._link.report(False)
                if self.stopping:
                    raise StreamEngineError(f"Stopped while {self.label} was not answering.")
        if self._failure:
            raise self._failed(self._failure)
        self._link.report(True)

    def _on_failure(self, error: Any, message: Any) -> None:
        if error.code() in RECORD_ERRORS:
            self._returned.append(((message.key() or b"").decode(), message.value(), error.code()))
        else:
            self._failure = self._failure or error

    def _failed(self, error: Any) -> StreamEngineError:
        cause = self._link.words(error)
        return StreamEngineError(
            f"{self.label} refused a record ({cause}); check the topic and its access rules."
        )

    def _release(self) -> None:
        # A producer has no `close`: it ends with its last reference, and its callbacks hold one to us.
        self._link.client.purge()
        del self._link.client
