"""The Quix Streams application of `stream-engine cluster`."""

import logging
from threading import Event
from typing import Any

from confluent_kafka import KafkaException
from quixstreams import Application
from quixstreams.checkpointing.exceptions import CheckpointConsumerCommitError

from ..adapters.kafka.address import Address
from ..adapters.kafka.link import RECORD_ERRORS
from ..adapters.network import Refusals
from ..engine.batch import Remarks
from ..engine.flow.tally import Tally
from ..errors import UsageError
from .shards import PartitionLost

log = logging.getLogger(__name__)

_CONSUMER = {"session.timeout.ms": 15_000, "fetch.wait.max.ms": 100}
_PRODUCER = {"compression.type": "lz4"}  # a young key's state is mostly zeros
_POLL_SECONDS = 0.005  # a pause this long releases the ticks that wait


class Worker(Application):
    def __init__(
        self, source: Address, sink: Address, interval: float, state: str, stopping: Event, tally: Tally
    ) -> None:
        consumer = source.settings(_CONSUMER, {"enable.auto.commit": False})
        if consumer.pop("group.protocol", "classic").lower() != "classic":
            raise UsageError("Quix Streams has only the classic group protocol; leave out group.protocol.")
        if poll := consumer.get("max.poll.interval.ms"):
            consumer["max.poll.interval.ms"] = int(poll)  # Quix does arithmetic with it
        super().__init__(
            source.brokers,
            consumer_group=consumer.pop("group.id", f"stream-engine.{source.topic}.{sink.topic}"),
            auto_offset_reset="latest" if source.starts_at_end else "earliest",
            commit_interval=interval,
            consumer_extra_config=consumer,
            producer_extra_config=sink.settings(_PRODUCER | source.security),
            state_dir=state,
            consumer_poll_timeout=_POLL_SECONDS,
            loglevel=None,
            on_consumer_error=lambda *_: False,  # it is raised, and need not be logged too
            on_producer_error=self._on_producer_error,
            auto_recover_from_source_offset_out_of_range=False,  # that would delete the partition's models
        )
        self._stopping, self._tally = stopping, tally
        self._refusals = Refusals(str(sink))

    def _on_producer_error(self, error: Exception, row: Any, _log: object) -> bool:
        """Whether to carry on, which is right for one record that is too large."""
        refusal = isinstance(error, KafkaException) and row and RECORD_ERRORS.get(error.args[0].code())
        if refusal:
            self._refusals.add(row.key, *refusal)
            self._tally.add(self._refusals.take() or Remarks())
        return bool(refusal)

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
