"""Keeps a worker's engines in step with Quix's checkpoints."""

from contextvars import copy_context
from itertools import count
from typing import Any

from confluent_kafka import KafkaException, TopicPartition
from quixstreams.dataframe import StreamingDataFrame
from quixstreams.models.topics import TopicManager
from quixstreams.state.base import PartitionTransaction, StorePartition

from ..adapters.messages.decoder import Message
from ..engine.core import Engine
from ..engine.plan import Plan
from ..errors import StreamEngineError, UsageError

PIECE_BYTES = 1 << 19  # a key is stored in pieces, since a changelog's message may not pass 1 MB


class PartitionLost(StreamEngineError):
    """The group gave a partition away before its ticks were committed, so no offset may be committed now."""


class Shard:
    """One partition's keys: an engine in memory, over that partition of a Quix store."""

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


class Shards:
    """The shards of one step, for the partitions that this worker has."""

    def __init__(self, frame: StreamingDataFrame, name: str, plan: Plan) -> None:
        self._context, self._stream = frame.processing_context, frame.stream_id
        self._name, self._plan = name, plan
        stores = self._context.state_manager
        if name in stores.stores.get(self._stream, ()):
            raise UsageError(
                f"This stream already has a store {name!r}; give each step a `store` of its own."
            )
        TopicManager.ensure_topics_copartitioned(*frame.topics)
        for topic in frame.topics:  # Quix copies it to the changelog, and not every broker reports one
            config = topic.broker_config.extra_config
            config["retention.ms"] = config.get("retention.ms") or "-1"
        stores.register_store(
            self._stream, name, changelog_config=TopicManager.derive_topic_config(frame.topics)
        )
        self._assigned = stores.get_store(self._stream, name).partitions
        self._shards: dict[int, Shard] = {}
        self._checkpoint: Any = None
        self._open: dict[int, Shard] = {}

    def enter(self, partition: int) -> Shard:
        """The partition's shard, for a message of the current checkpoint."""
        self._follow()
        if not (shard := self._open.get(partition)):
            transaction = self._checkpoint.get_store_transaction(self._stream, partition, self._name)
            store, shard = self._assigned[partition], self._shards.get(partition)
            # Memory is ahead of the store if a commit was given up, and behind if another worker had a turn.
            if shard is None or shard.store is not store or not shard.transaction.completed:
                shard = Shard(self._plan, store, transaction)
            shard.transaction = transaction
            self._shards[partition] = self._open[partition] = shard
        return shard

    def open(self) -> dict[int, Shard]:
        """Those that have had a message in the current checkpoint."""
        self._follow()
        if any(self._assigned.get(partition) is not shard.store for partition, shard in self._open.items()):
            raise PartitionLost("This worker was out of its group for too long; start it again.")
        return self._open

    def save(self) -> None:
        if shards := self.open().values():
            self._prove_membership()
        for shard in shards:
            shard.save()
        self._shards = {p: shard for p, shard in self._shards.items() if self._assigned.get(p) is shard.store}

    def _prove_membership(self) -> None:
        """Commit the offsets at which the checkpoint began, which only a member of the group can.

        Quix writes the changelog before it commits. A worker that was frozen would put its old keys on top
        of its successor's, and only then learn that it had been replaced. Transactions prevent that too.
        """
        if not self._context.exactly_once:
            starts = [
                TopicPartition(*place, at) for place, at in self._checkpoint._starting_tp_offsets.items()
            ]
            try:
                self._context.consumer.commit(offsets=starts, asynchronous=False)
            except KafkaException as error:
                raise PartitionLost(f"The group refused a commit ({error.args[0].str()}).") from None

    def _follow(self) -> None:
        if self._checkpoint is not self._context.checkpoint:
            self._checkpoint, self._open = self._context.checkpoint, {}
