"""One partition's keys: an engine in memory, over that partition of a Quix store."""

from contextvars import copy_context
from itertools import count
from typing import Any

from quixstreams.state.base import PartitionTransaction, StorePartition

from ..adapters.messages.decoder import Message
from ..engine.core import Engine
from ..engine.plan import Plan

PIECE_BYTES = 1 << 19  # a key is stored in pieces, since a changelog's message may not pass 1 MB


class Shard:
    def __init__(
        self, plan: Plan, store: StorePartition, transaction: PartitionTransaction[bytes, Any]
    ) -> None:
        self.store = store
        self.transaction = transaction  # that of the checkpoint in which it last had a message
        self.context = copy_context()  # tells later steps the partition
        self.waiting: list[Message] = []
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
