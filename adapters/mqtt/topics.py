"""MQTT's rules for topics and filters."""

import re
from functools import lru_cache
from itertools import zip_longest

from paho.mqtt.client import topic_matches_sub

from stream_engine.errors import UsageError

# Wildcards; the escape itself; and control characters and non-characters, for which brokers disconnect.
_NON_CHARACTERS = "".join(chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF))
_FORBIDDEN = re.compile(f"[+#%\x00-\x1f\x7f-\x9f\ufdd0-\ufdef{_NON_CHARACTERS}]")
# NATS disconnects for a space or a dot too, and RabbitMQ turns a dot into a slash.
_ESCAPED = re.compile(f"[ .]|{_FORBIDDEN.pattern}")
_CACHED_BYTES = 1024
_MAX_LEVELS = 100  # mosquitto disconnects a client that exceeds 200


def check_filter(topic: str) -> None:
    if not re.fullmatch(r"((\+|[^/+#]*)/)*(#|\+|[^/+#]*)", topic) or not topic or "\0" in topic:
        raise UsageError(
            "An MQTT source needs a topic filter, as in mqtt://HOST/sensors/#; "
            "+ and # must be whole levels, and # the last."
        )
    if topic.startswith(("$share/", "$queue/")):
        raise UsageError("A shared subscription would split each series between clients; shard by topic.")


def check_prefix(topic: str) -> None:
    if not topic.strip("/") or _FORBIDDEN.search(topic.replace("%", "")):
        raise UsageError("An MQTT sink needs a topic with no wildcards, as in mqtt://HOST/forecasts.")


def overlap(a: str, b: str) -> bool:
    """Whether some topic matches both filters."""
    if a.startswith("$") != b.startswith("$"):  # no wildcard matches a leading $
        return False
    for pair in zip_longest(a.split("/"), b.split("/")):
        if "#" in pair:
            break
        if None in pair or not ("+" in pair or pair[0] == pair[1]):
            return False
    return True


def covered(topic_filter: str, topic: bytes) -> str | None:
    """The topic as text, if the filter matches it."""
    return (_covered if len(topic) < _CACHED_BYTES else _covered.__wrapped__)(topic_filter, topic)


@lru_cache(maxsize=16_384)
def _covered(topic_filter: str, topic: bytes) -> str | None:
    text = topic.decode(errors="replace")
    return text if topic_matches_sub(topic_filter, text) else None


@lru_cache(maxsize=16_384)
def topic_for(prefix: str, key: str) -> bytes:
    """PREFIX/KEY, percent-encoded so that any broker takes it, and different keys keep different topics."""
    *levels, last = _ESCAPED.sub(_escape, key).split("/", _MAX_LEVELS)
    return "/".join([prefix.rstrip("/"), *levels, last.replace("/", "%2F")]).encode()


def _escape(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode())
