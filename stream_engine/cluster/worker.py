"""The Quix Streams application of `stream-engine cluster`."""

import logging
from threading import Event

from quixstreams import Application
from quixstreams.checkpointing.exceptions import CheckpointConsumerCommitError

from ..adapters.kafka.address import Address
from ..adapters.kafka.offsets import starts_at_end
from .shards import PartitionLost

log = logging.getLogger(__name__)

_CONSUMER = {"session.timeout.ms": 15_000, "fetch.wait.max.ms": 100}
_PRODUCER = {"compression.type": "lz4"}  # a young key's state is mostly zeros
_POLL_SECONDS = 0.005  # a pause this long releases the ticks that wait


class Worker(Application):
    def __init__(self, source: Address, sink: Address, interval: float, state: str, stopping: Event) -> None:
        consumer = source.settings(_CONSUMER, {"enable.auto.commit": False})
        if poll := consumer.get("max.poll.interval.ms"):
            consumer["max.poll.interval.ms"] = int(poll)  # Quix does arithmetic with it
        super().__init__(
            source.brokers,
            consumer_group=consumer.pop("group.id", f"stream-engine.{source.topic}.{sink.topic}"),
            auto_offset_reset="latest" if starts_at_end(source) else "earliest",
            commit_interval=interval,
            consumer_extra_config=consumer,
            producer_extra_config=sink.settings(_PRODUCER | source.security),
            state_dir=state,
            consumer_poll_timeout=_POLL_SECONDS,
            loglevel=None,
            on_consumer_error=lambda *_: False,  # it is raised, and need not be logged too
            auto_recover_from_source_offset_out_of_range=False,  # that would delete the partition's models
        )
        self._stopping = stopping

    def stop(self, fail: bool = False) -> None:
        if not fail:
            self._stopping.set()
        super().stop(fail)

    def serve(self) -> None:
        """Until a signal, or until a rebalance overtakes a commit, which ends a Quix application."""
        log.info("Joining the group %r.", self.config.consumer_group)
        try:
            if not self._stopping.is_set():
                self.run()
        except (CheckpointConsumerCommitError, PartitionLost):
            log.warning("The group moved on before a commit; the ticks since the last will be read again.")
