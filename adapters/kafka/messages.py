"""Kafka's messages as the decoder takes them."""

import logging
import time

from ..messages.decoder import Message

log = logging.getLogger(__name__)

_MOST_WATCHED = 100_000


def message(topic: str, key: bytes | None, value: bytes | None, milliseconds: int) -> Message:
    """The message's key and timestamp stand in for those that its payload lacks."""
    name = key.decode(errors="backslashreplace") if key else topic
    dated = 0 < milliseconds < 2**62 // 10**6
    return Message(value or b"", name, milliseconds * 10**6 if dated else time.time_ns())


class Homes:
    """Says so, once, if the messages of one key come from several partitions."""

    def __init__(self, consequence: str) -> None:
        self._consequence = consequence
        self._partitions: dict[int, int] | None = {}  # by the hash of the key, which may be long

    def check(self, key: str, partition: int) -> None:
        if self._partitions is None:
            return
        if self._partitions.setdefault(hash(key), partition) != partition:
            self._partitions = None
            log.warning(
                "The messages of %.100r are in several partitions, %s. Give each message its series as its "
                "Kafka key, and all producers one partitioner.",
                key,
                self._consequence,
            )
        elif len(self._partitions) > _MOST_WATCHED:
            self._partitions.clear()
