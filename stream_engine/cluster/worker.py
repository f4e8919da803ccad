"""`stream-engine cluster`: one worker, as a Quix Streams application."""

import logging
from collections.abc import Sequence
from dataclasses import fields, replace

from confluent_kafka import KafkaException
from quixstreams import Application
from quixstreams.checkpointing.exceptions import CheckpointConsumerCommitError
from quixstreams.exceptions import QuixException
from quixstreams.models import TopicConfig

from ..adapters.kafka.address import Address
from ..adapters.kafka.link import partitions_of
from ..adapters.kafka.offsets import starts_at_end
from ..engine.durations import SECOND, parse_duration
from ..engine.options import ClusterOptions, ColumnOptions
from ..engine.registry import scheme_of
from ..engine.tally import Tally
from ..errors import StreamEngineError, UsageError
from .shards import PartitionLost
from .step import attach, plan_for

log = logging.getLogger(__name__)

_CONSUMER = {"session.timeout.ms": 15_000, "fetch.wait.max.ms": 100}
_PRODUCER = {"compression.type": "lz4"}  # a young key's state is mostly zeros
_POLL_SECONDS = 0.005  # a pause this long releases the ticks that wait


def work(addresses: Sequence[str], options: ClusterOptions) -> None:
    """Until SIGINT or SIGTERM."""
    source, sink, options = _topics(addresses, options)
    plan_for(options)
    interval = parse_duration("--commit-interval", options.commit_interval) / SECOND
    partitions = partitions_of(source)
    logging.getLogger("quixstreams").addHandler(_Relay(source))
    tally = Tally()
    try:
        while not _serve(source, sink, partitions, interval, options, tally):
            log.warning(
                "The group moved on before a commit; the ticks since the last one will be read again."
            )
    except (QuixException, KafkaException, OSError) as error:
        cause = source.scrubbed(str(error.__cause__ or error))
        raise StreamEngineError(f"The worker on {source} failed: {cause}.") from None
    finally:
        log.info("%s records.", f"{tally.records:,}")
        for line in tally.totals():
            log.warning("%s", line)


def _serve(
    source: Address, sink: Address, partitions: int, interval: float, options: ClusterOptions, tally: Tally
) -> bool:
    """Whether it was asked to stop. Quix gives up an application whose commit a rebalance has overtaken."""
    consumer = source.settings(_CONSUMER, {"enable.auto.commit": False})
    app = Application(
        source.brokers,
        consumer_group=consumer.pop("group.id", f"stream-engine.{source.topic}.{sink.topic}"),
        auto_offset_reset="latest" if starts_at_end(source) else "earliest",
        commit_interval=interval,
        consumer_extra_config=_numbers(consumer),
        producer_extra_config=sink.settings(_PRODUCER | source.security),
        state_dir=options.state,
        consumer_poll_timeout=_POLL_SECONDS,
        loglevel=None,
        auto_recover_from_source_offset_out_of_range=False,  # it would delete every model of the partition
    )
    ticks = app.topic(source.topic, value_deserializer="bytes")
    config = TopicConfig(partitions, ticks.broker_config.replication_factor)
    forecasts = app.topic(sink.topic, key_serializer="str", value_serializer="bytes", config=config)
    attach(app.dataframe(ticks), options, "forecasts", tally).to_topic(forecasts)
    log.info("Joining the group %r on %s.", app.config.consumer_group, source)
    try:
        app.run()
    except (CheckpointConsumerCommitError, PartitionLost):
        return False
    return True


def _numbers(settings: dict[str, object]) -> dict[str, object]:
    """Quix does arithmetic with some intervals."""
    return {n: int(str(v)) if n.endswith(".ms") else v for n, v in settings.items()}


def _topics(addresses: Sequence[str], options: ClusterOptions) -> tuple[Address, Address, ClusterOptions]:
    sources, sinks = [*addresses, *dict(options.sources)], [*options.to, *dict(options.sinks)]
    if len(sources) != 1 or len(sinks) != 1 or {*map(scheme_of, sources + sinks)} != {"kafka"}:
        raise UsageError(
            "A cluster has one source and one sink: kafka://HOST/TICKS --to kafka://HOST/FORECASTS."
        )
    source, sink = Address(sources[0]), Address(sinks[0])
    if source.brokers != sink.brokers or source.topic == sink.topic:
        raise UsageError(f"--to must name another topic on the source's brokers, {source.brokers}.")
    for _, reading in options.sources:
        names = [field.name for field in fields(ColumnOptions)] + ["items"]
        options = replace(options, **{name: getattr(reading, name) for name in names})
    for _, writing in options.sinks:
        options = replace(options, format=writing.format, publish=writing.publish)
    if options.publish != "every":
        raise UsageError(
            "--publish latest cannot work in a cluster, which publishes every record; leave it out."
        )
    return source, sink, options


class _Relay(logging.Handler):
    """Quix's warnings, as lines of our log."""

    def __init__(self, address: Address) -> None:
        super().__init__(logging.WARNING)
        self._address = address

    def emit(self, record: logging.LogRecord) -> None:
        log.warning("%s.", self._address.scrubbed(record.getMessage()))
