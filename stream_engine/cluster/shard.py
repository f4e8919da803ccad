"""One partition's keys: an engine in memory, over that partition of a Quix store."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import Any

from quixstreams.state.base import PartitionTransaction, StorePartition

from ..adapters.messages.decoder import Decoder, Message
from ..engine.batch import Batch, Remarks
from ..engine.core import Engine
from ..engine.plan import Plan

PIECE_BYTES = 1 << 19  # a key is stored in pieces, since a changelog's message may not pass 1 MB

_STRAY = "tick skipped: its series is not its message's Kafka key, so other workers may have part of it"


class Shard:
    def __init__(
        self, plan: Plan, store: StorePartition, transaction: PartitionTransaction[bytes, Any]
    ) -> None:
        self.store = store
        self.transaction = transaction  # that of the checkpoint in which it last had a message
        self.engine = Engine(plan, self._load)

    def save(self) -> None:
        for key, data in self.engine.changes():
            for index, start in enumerate(range(0, len(data) + 1, PIECE_BYTES)):
                self.transaction.set_bytes(b"%d" % index, data[start : start + PIECE_BYTES], key.encode())
        self.engine.stored(evict=False)

    def _load(self, key: str) -> bytes | None:
        pieces = []
        for index in count():
            pieces.append(self.transaction.get_bytes(b"%d" % index, key.encode()) or b"")
            if len(pieces[-1]) < PIECE_BYTES:
                break
        return b"".join(pieces) or None


def keyed_batch(decoder: Decoder, messages: list[Message]) -> Batch:
    """Only the ticks that Kafka is sure to have sent here: those whose series is their message's key."""
    by_key: dict[str, list[Message]] = defaultdict(list)
    for message in messages:
        by_key[message.topic].append(message)
    whole = Batch()
    for key, batch in _decoded(decoder, by_key):
        _gather(whole.remarks, batch.remarks)
        for ticks in batch.ticks:
            if key and ticks.key == key:
                whole.ticks.append(ticks)
            else:
                whole.remarks.fault(_STRAY, {"series": ticks.key, "Kafka key": key or None}, len(ticks.times))
    return whole


def _decoded(decoder: Decoder, by_key: dict[str, list[Message]]) -> Iterator[tuple[str, Batch]]:
    return ((key, batch) for key, own in by_key.items() for batch in decoder.decode(own))


def _gather(whole: Remarks, part: Remarks) -> None:
    if part.faults or part.notes:
        whole.faults += part.faults
        whole.examples |= part.examples
        whole.notes += part.notes
