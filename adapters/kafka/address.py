"""Parses `kafka://user:password@host:port,host:port/topic?setting=value`. No error here repeats a secret."""

import os
import re
from typing import Any
from urllib.parse import unquote

from stream_engine.engine.addresses import query_options
from stream_engine.errors import UsageError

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


class Address:
    """Prints as its brokers and topic only, so it is safe to log."""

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
