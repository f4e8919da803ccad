"""`stream-engine cluster`: checks the options, and keeps one worker going."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any

from confluent_kafka import KafkaException
from quixstreams import Application
from quixstreams.checkpointing.exceptions import CheckpointConsumerCommitError
from quixstreams.dataframe import StreamingDataFrame
from quixstreams.exceptions import QuixException
from quixstreams.models import TopicConfig

from ..adapters.formats.json import event_text
from ..adapters.kafka.client import RECORD_ERRORS, Address, partitions_of
from ..adapters.network import Refusals
from ..engine.alerts.events import Event
from ..engine.batch import Remarks
from ..engine.durations import SECOND, parse_duration
from ..engine.options import ClusterOptions, ColumnOptions
from ..engine.plan import Plan
from ..engine.ports import scheme_of
from ..errors import StreamEngineError, UsageError, counted
from ..runtime.alerting import Route, log_event, routes_for
from ..runtime.stats import RunStats
from .shards import PartitionLost
from .step import attach, plan_for

log = logging.getLogger(__name__)

_CONSUMER = {"session.timeout.ms": 15_000, "fetch.wait.max.ms": 100}
_PRODUCER = {"compression.type": "lz4"}  # a young key's state is mostly zeros
_POLL_SECONDS = 0.005  # a pause this long releases the ticks that wait


def work(addresses: Sequence[str], options: ClusterOptions) -> None:
    """Until SIGINT or SIGTERM."""
    source, sink, options = _topics(addresses, options)
    routes = _alert_topics(plan_for(options), options.alert_to, source)
    interval = parse_duration("--commit-interval", options.commit_interval) / SECOND
    partitions = partitions_of(source)
    logging.getLogger("quixstreams").addHandler(_Relay(source))
    stats, stopping = RunStats(), threading.Event()
    try:
        while not stopping.is_set():
            app = Worker(source, sink, interval, options.state, stopping, stats)
            ticks = app.topic(source.topic, value_deserializer="bytes")
            config = TopicConfig(partitions, ticks.broker_config.replication_factor)
            forecasts = app.topic(sink.topic, key_serializer="str", value_serializer="bytes", config=config)
            topics = {name: app.topic(name, config=config).name for name, _ in routes if name}
            frame = app.dataframe(ticks)
            notify = partial(_notify, frame, [(name and topics[name], route) for name, route in routes])
            attach(frame, options, "forecasts", stats, notify).to_topic(forecasts)
            app.serve()
    except (QuixException, KafkaException, OSError) as error:
        detail = error.args[0].str() if isinstance(error, KafkaException) else str(error.__cause__ or error)
        cause = source.scrubbed(detail)
        raise StreamEngineError(f"The worker on {source} failed: {cause}.") from None
    finally:
        if stats.records:
            log.info("%s.", counted(stats.records, "record"))
        stats.log_totals()


def _alert_topics(plan: Plan, default: Sequence[str], source: Address) -> list[tuple[str | None, Route]]:
    """None stands for the log."""
    routes: list[tuple[str | None, Route]] = []
    for address, route in routes_for(plan, default).items():
        sink = Address(address) if address and scheme_of(address) == "kafka" else None
        if address and not (sink and sink.brokers == source.brokers and sink.topic != source.topic):
            raise UsageError(f"A cluster's alerts must go to another topic on its brokers, {source.brokers}.")
        routes.append((sink.topic if sink else None, route))
    return routes


def _notify(frame: StreamingDataFrame, routes: Sequence[tuple[str | None, Route]], event: Event) -> None:
    """Quix flushes this producer before each commit."""
    for topic in dict.fromkeys(topic for topic, route in routes if route(event)):
        if topic:
            frame.processing_context.producer.produce(topic, event_text(event), event.key)
        else:
            log_event(event)


def _topics(addresses: Sequence[str], options: ClusterOptions) -> tuple[Address, Address, ClusterOptions]:
    sources, sinks = [*addresses, *dict(options.sources)], [*options.to, *dict(options.sinks)]
    if len(sources) != 1 or len(sinks) != 1 or {*map(scheme_of, sources + sinks)} != {"kafka"}:
        raise UsageError(
            "A cluster has one source and one sink: kafka://HOST/TICKS --to kafka://HOST/FORECASTS."
        )
    source, sink = Address(sources[0]), Address(sinks[0])
    if source.brokers != sink.brokers or source.topic == sink.topic:
        raise UsageError(f"--to must name another topic on the source's brokers, {source.brokers}.")
    if any(own.history or own.histories for _, own in options.sources):
        raise UsageError("A cluster takes no history; produce it to the source's topic, or use run.")
    for _, reading in options.sources:
        names = [field.name for field in fields(ColumnOptions)]
        options = replace(options, **{name: getattr(reading, name) for name in names})
    for _, writing in options.sinks:
        options = replace(options, format=writing.format, digits=writing.digits, publish=writing.publish)
    if options.publish != "every":
        raise UsageError(
            f"--publish {options.publish} cannot work in a cluster, which sends every record; leave it out."
        )
    return source, sink, options


class Worker(Application):
    """The Quix Streams application."""

    def __init__(
        self,
        source: Address,
        sink: Address,
        interval: float,
        state: str,
        stopping: threading.Event,
        stats: RunStats,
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
        self._stopping, self._stats = stopping, stats
        self._refusals = Refusals(str(sink))

    def _on_producer_error(self, error: Exception, row: Any, _log: object) -> bool:
        """Whether to carry on, which is right for one record that is too large."""
        refusal = isinstance(error, KafkaException) and row and RECORD_ERRORS.get(error.args[0].code())
        if refusal:
            self._refusals.add(row.key, *refusal)
            self._stats.add(self._refusals.take() or Remarks())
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


class _Relay(logging.Handler):
    """Quix's warnings, as lines of our log. An outage makes many a second, so they are rationed."""

    def __init__(self, address: Address) -> None:
        super().__init__(logging.WARNING)
        self._address, self._stats = address, RunStats()

    def emit(self, record: logging.LogRecord) -> None:
        remarks = Remarks()
        remarks.note(
            f"{record.module}:{record.lineno}", f"Quix: {self._address.scrubbed(record.getMessage())}."
        )
        self._stats.add(remarks)
