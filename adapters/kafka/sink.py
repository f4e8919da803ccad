"""Publishes each record to a Kafka topic, keyed by its series."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from stream_engine.engine.ports import Writing
from stream_engine.engine.records import Records
from stream_engine.errors import StreamEngineError

from ..blocking import BlockingSink
from ..formats.json import keyed_texts
from .address import Address
from .link import POLL_SECONDS, Link

PATIENCE = 5.0  # seconds that a stopping run waits for a broker that confirms nothing

_DEFAULTS = {
    "enable.idempotence": True,  # retries keep a key's records in order
    "message.timeout.ms": 0,  # wait out any outage
    "partitioner": "murmur2_random",  # as Java's clients and Quix Streams do
    "delivery.report.only.error": True,
}


class KafkaSink(BlockingSink):
    def __init__(self, address: str, writing: Writing) -> None:
        self._address = Address(address)
        self.label = str(self._address)
        super().__init__(f"write to {self.label}")
        self._format = writing.format
        weaker = self._address.given.get("acks", "all") not in ("all", "-1")
        self._settings = self._address.settings(_DEFAULTS | {"enable.idempotence": not weaker})
        self._refusal: Any = None

    def prepare(self, resources: ExitStack) -> None:
        self._link = Link(self._address, Producer, self._settings | {"on_delivery": self._on_failure}, self)
        resources.callback(self._release)
        self._link.open(may_create=True)

    def put(self, batch: Sequence[Records]) -> None:
        topic, produce = self._address.topic, self._link.client.produce
        for key, text in keyed_texts(batch, self._format):
            try:
                try:
                    produce(topic, text, key)
                except BufferError:
                    self._flush()
                    produce(topic, text, key)
            except KafkaException as error:
                raise self._refused(error.args[0]) from None
        self._flush()

    def _flush(self) -> None:
        heard, waiting = time.monotonic(), -1
        while (left := self._link.client.flush(POLL_SECONDS)) and not self._refusal:
            if left != waiting:
                heard, waiting = time.monotonic(), left
            elif time.monotonic() - heard > PATIENCE:
                self._link.report(False)
                if self.stopping:
                    raise StreamEngineError(f"Stopped while {self.label} was not answering.")
        if self._refusal:
            raise self._refused(self._refusal)
        self._link.report(True)

    def _on_failure(self, error: Any, _message: object) -> None:
        self._refusal = self._refusal or error

    def _refused(self, error: Any) -> StreamEngineError:
        large = error.code() == KafkaError.MSG_SIZE_TOO_LARGE
        remedy = (
            "raise message.max.bytes, or shorten --horizon"
            if large
            else "check the topic and its access rules"
        )
        return StreamEngineError(f"{self.label} refused a record ({self._link.words(error)}); {remedy}.")

    def _release(self) -> None:
        # A producer has no `close`: it ends with its last reference, and its callbacks hold one to us.
        self._link.client.purge()
        del self._link.client
