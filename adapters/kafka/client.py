"""A librdkafka client's settings, from its address, and its link to the brokers.

An address is `kafka://user:password@host:port,host:port/topic?setting=value`. No error here repeats a secret.
"""

import logging
import os
import re
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any
from urllib.parse import unquote

from confluent_kafka import Consumer, KafkaError, KafkaException

from stream_engine.engine.ports import Port, query_options
from stream_engine.errors import StreamEngineError, UsageError

Settings = dict[str, Any]

_HOST = r"(?:\[[0-9a-f:.]+\]|[\w.-]+)(?::\d{1,5})?"
_URL = re.compile(
    rf"kafka://((?P<login>[^/]*)@)?(?P<hosts>{_HOST}(,{_HOST})*)/(?P<topic>[\w.-]{{1,249}})/?"
    r"(\?(?P<query>.*))?",
    re.IGNORECASE | re.ASCII | re.DOTALL,
)
_VARIABLES = "STREAM_ENGINE_KAFKA_"
_SECRET = re.compile(r"password|passphrase|secret|\.pem$|(jaas|oauthbearer)\.config")
_SECURITY = re.compile("security|sasl|ssl")
_SETTING = re.compile(r"([a-z0-9]+([._][a-z0-9]+)+|acks|debug|retries|partitioner)=")
_FROM_END = {
    "earliest": False,
    "smallest": False,
    "beginning": False,
    "latest": True,
    "largest": True,
    "end": True,
}
_QUIET = {"log_level": 0, "enable.metrics.push": False}  # errors come through a callback instead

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


class Address:
    """A parsed `kafka://` address.

    Prints as its brokers and topic only, so it is safe to log.
    """

    def __init__(self, text: str) -> None:
        url = _URL.fullmatch(text)
        if url is None or not all(
            0 < int(port) < 65536 for port in re.findall(r":(\d+)(?=,|$)", url["hosts"])
        ):
            raise UsageError(
                "A Kafka address has the form kafka://HOST[:PORT]/TOPIC[?SETTING=VALUE&...]. A topic has "
                "letters, digits, dots, _ and - only; in a login before the host, write / as %2F."
            )
        self.brokers: str = url["hosts"]
        self.topic: str = url["topic"]
        self.given = _from_variables() | _from_query(url["query"] or "")
        login = map(unquote, (url["login"] or "").split(":", 1))
        self.given |= {
            n: part for n, part in zip(("sasl.username", "sasl.password"), login, strict=False) if part
        }

    def __repr__(self) -> str:
        return f"kafka://{self.brokers}/{self.topic}"

    @property
    def security(self) -> Settings:
        """The part of its settings that every client of these brokers needs."""
        return {name: value for name, value in self.settings({}).items() if _SECURITY.search(name)}

    @property
    def starts_at_end(self) -> bool:
        if (start := self.given.get("auto.offset.reset", "earliest").lower()) not in _FROM_END:
            raise UsageError(f"{self}: auto.offset.reset must be earliest or latest.")
        return _FROM_END[start]

    def settings(self, defaults: Settings, fixed: Settings | None = None) -> Settings:
        """What librdkafka is given. The user's settings outrank `defaults`, and may not touch `fixed`."""
        fixed = {"bootstrap.servers": self.brokers} | (fixed or {})
        if name := next((name for name in fixed if name in self.given), None):
            raise UsageError(f"{self}: stream-engine sets {name} itself; leave it out.")
        if self.given.get("group.protocol", "").lower() == "consumer":  # under which the broker sets it
            defaults = {name: value for name, value in defaults.items() if name != "session.timeout.ms"}
        return {"client.id": "stream-engine"} | _QUIET | self._implied() | defaults | self.given | fixed

    def scrubbed(self, text: str) -> str:
        """librdkafka's words, without any secret that they quote."""
        for name, value in self.given.items():
            if value and _SECRET.search(name):
                text = text.replace(value, "***")
        return text.rstrip(". ")

    def _implied(self) -> Settings:
        """librdkafka would ignore a login or a certificate, and connect in the clear, unless told not to."""
        kinds = {name.partition(".")[0] for name in self.given}
        implied = {"security.protocol": "sasl_ssl" if "sasl" in kinds else "ssl"}
        if "sasl.username" in self.given and not {"sasl.mechanism", "sasl.mechanisms"} & self.given.keys():
            implied["sasl.mechanism"] = "PLAIN"
        return implied if kinds & {"sasl", "ssl"} else {}


def _from_variables() -> dict[str, str]:
    return {
        name.removeprefix(_VARIABLES).lower().replace("_", "."): value
        for name, value in os.environ.items()
        # Kubernetes describes a service named stream-engine-kafka in variables with the same beginning.
        if name.startswith(_VARIABLES) and not name.removeprefix(_VARIABLES).startswith(("PORT", "SERVICE_"))
    }


def _from_query(query: str) -> dict[str, str]:
    # The text at fault could be the rest of a password that has an & in it, so it is not shown.
    if not all(_SETTING.match(pair) for pair in query.split("&") if pair):
        raise UsageError(
            "After the ? of a Kafka address come librdkafka's settings, as in "
            "?group.id=mine&security.protocol=ssl; in a value, write & as %26."
        )
    return query_options(query)


class Link:
    """A librdkafka client, and the state of its link to the brokers.

    Keeps `port.connected` true to the facts. librdkafka does the reconnecting.
    """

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
