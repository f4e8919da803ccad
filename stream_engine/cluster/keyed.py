"""Keeps the ticks that Kafka is sure to send to one worker: those of series under their message's key."""

from collections import defaultdict
from collections.abc import Iterator

from ..adapters.messages.decoder import Decoder, Message
from ..engine.batch import Batch

_STRAY = "tick skipped: its series is not its message's Kafka key, so other workers may have part of it"


def keyed_batches(decoder: Decoder, messages: list[Message]) -> Iterator[Batch]:
    """A message's `topic` is its Kafka key, and empty if it has none."""
    by_key: dict[str, list[Message]] = defaultdict(list)
    for message in messages:
        by_key[message.topic].append(message)
    whole = Batch()
    for key, own in by_key.items():
        for index, part in enumerate(decoder.decode(own)):
            if index:  # positions begin again, so the key's earlier ticks must go first
                yield whole
                whole = Batch()
            _gather(whole, part, key)
    yield whole


def _gather(whole: Batch, part: Batch, key: str) -> None:
    remarks = whole.remarks
    if part.remarks.faults or part.remarks.notes:
        remarks.add(part.remarks)
    for ticks in part.ticks:
        if key and (ticks.key == key or ticks.key.startswith(f"{key}/")):
            whole.ticks.append(ticks)
        else:
            remarks.fault(_STRAY, {"series": ticks.key, "Kafka key": key or None}, len(ticks.times))
