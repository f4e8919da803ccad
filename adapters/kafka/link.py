"""One librdkafka client's link to its brokers: the first contact, and outages after it."""

import logging
import re
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException

from stream_engine.engine.ports import Port
from stream_engine.errors import StreamEngineError, UsageError

from .address import Address, Settings

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
ANSWER_SECONDS = 5.0  # for one request
_CONTACT_SECONDS = 20.0
_CREATION_SECONDS = 3.0  # a broker that makes topics on demand first says that they are unknown
_REMEDIES = {
    KafkaError._AUTHENTICATION: "check sasl.username, sasl.password and sasl.mechanism",
    KafkaError._SSL: "check security.protocol and ssl.ca.location",
}
# What is wrong with one record, and not with its topic: a cause and its remedy.
_TOO_LARGE = "too large for Kafka", "raise message.max.bytes and the topic's limit, or shorten --horizon"
RECORD_ERRORS = {
    KafkaError.MSG_SIZE_TOO_LARGE: _TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE: _TOO_LARGE,
    KafkaError.INVALID_RECORD: ("refused by the broker", "check what the topic demands of its messages"),
}
_DEFAULTS = {"socket.nagle.disable": True, "socket.keepalive.enable": True, "reconnect.backoff.max.ms": 5000}


class Link:
    """Keeps `port.connected` true to the facts. librdkafka does the reconnecting."""

    def __init__(self, address: Address, kind: Callable[[Settings], Any], settings: Settings, port: Port):
        self._address, self._port = address, port
        self._opened = self._all_down = False
        self._error: Any = None
        try:
            self.client = kind(_DEFAULTS | settings | {"error_cb": self._on_error})
        except KafkaException as error:
            raise UsageError(f"{address}: {self.words(error.args[0])}; check its settings.") from None
        except (TypeError, ValueError, AttributeError):
            raise UsageError(f"{address} has a setting that takes Python code; leave it out.") from None

    def open(self, may_create: bool = False) -> int:
        """The topic's number of partitions, or one line on why there is no such topic to be had."""
        start = time.monotonic()
        while True:
            topic = self.describe(0.5 + (time.monotonic() - start) / 2)
            waited = time.monotonic() - start
            if topic and not topic.error:
                self._opened, self._all_down = True, False
                return len(topic.partitions)
            if topic and (not may_create or waited > _CREATION_SECONDS):
                missing = topic.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART
                remedy = "create it, or check its name" if missing else "check the broker's access rules"
                raise StreamEngineError(f"Cannot use {self._address}: {self.words(topic.error)}; {remedy}.")
            while self.client.poll(POLL_SECONDS):
                pass
            if not topic and (self._all_down or waited > _CONTACT_SECONDS or self._port.stopping):
                cause = self.words(self._error) if self._error else "no answer"
                remedy = _REMEDIES.get(
                    self._error and self._error.code(), "check the address and security.protocol"
                )
                raise StreamEngineError(f"Cannot connect to {self._address}: {cause}; {remedy}.")

    def describe(self, timeout: float) -> Any:
        """The topic's metadata, or None if no broker answers."""
        try:
            return self.client.list_topics(self._address.topic, timeout).topics[self._address.topic]
        except KafkaException:
            return None

    def report(self, connected: bool) -> None:
        if connected and not self._port.connected:
            log.info("Reconnected to %s.", self._address)
            self._error = None
        elif self._port.connected and not connected:
            cause = self.words(self._error) if self._error else "no answer"
            log.warning("Lost %s (%s); trying again.", self._address, cause)
        self._port.connected = connected

    def words(self, error: Any) -> str:
        """An error's text, without librdkafka's account of its own state."""
        text = re.sub(r"^\S+/(bootstrap|\d+): | \(after \d+ms in state .*", "", error.str(), flags=re.DOTALL)
        return self._address.scrubbed(text)

    def _on_error(self, error: Any) -> None:
        if error.fatal():
            raise StreamEngineError(f"{self._address} failed: {self.words(error)}; start the run again.")
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            if error.code() in _REMEDIES or not self._error or self._error.code() not in _REMEDIES:
                self._error = error
        elif self._opened:
            self.report(False)
        else:
            self._all_down = True


def partitions_of(address: Address) -> int:
    """Raises what a source would, if the settings, the brokers, the login or the topic are wrong."""
    link = Link(address, Consumer, address.settings({"group.id": "stream-engine"}), Port())
    with closing(link.client):
        return link.open()
