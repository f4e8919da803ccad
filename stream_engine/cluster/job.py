"""`stream-engine cluster`: checks the options, and keeps one worker going."""

import logging
from collections.abc import Sequence
from dataclasses import fields, replace
from threading import Event

from confluent_kafka import KafkaException
from quixstreams.exceptions import QuixException
from quixstreams.models import TopicConfig

from ..adapters.kafka.address import Address
from ..adapters.kafka.link import partitions_of
from ..engine.addresses import scheme_of
from ..engine.batch import Remarks
from ..engine.durations import SECOND, parse_duration
from ..engine.flow.tally import Tally
from ..engine.options import ClusterOptions, ColumnOptions
from ..engine.wording import counted
from ..errors import StreamEngineError, UsageError
from .step import attach, plan_for
from .worker import Worker

log = logging.getLogger(__name__)


def work(addresses: Sequence[str], options: ClusterOptions) -> None:
    """Until SIGINT or SIGTERM."""
    source, sink, options = _topics(addresses, options)
    plan_for(options)
    interval = parse_duration("--commit-interval", options.commit_interval) / SECOND
    partitions = partitions_of(source)
    logging.getLogger("quixstreams").addHandler(_Relay(source))
    tally, stopping = Tally(), Event()
    try:
        while not stopping.is_set():
            app = Worker(source, sink, interval, options.state, stopping, tally)
            ticks = app.topic(source.topic, value_deserializer="bytes")
            config = TopicConfig(partitions, ticks.broker_config.replication_factor)
            forecasts = app.topic(sink.topic, key_serializer="str", value_serializer="bytes", config=config)
            attach(app.dataframe(ticks), options, "forecasts", tally).to_topic(forecasts)
            app.serve()
    except (QuixException, KafkaException, OSError) as error:
        detail = error.args[0].str() if isinstance(error, KafkaException) else str(error.__cause__ or error)
        cause = source.scrubbed(detail)
        raise StreamEngineError(f"The worker on {source} failed: {cause}.") from None
    finally:
        if tally.records:
            log.info("%s.", counted(tally.records, "record"))
        tally.log_totals()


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
        names = [field.name for field in fields(ColumnOptions)]
        options = replace(options, **{name: getattr(reading, name) for name in names})
    for _, writing in options.sinks:
        options = replace(options, format=writing.format, publish=writing.publish)
    if options.publish != "every":
        raise UsageError(
            "--publish latest cannot work in a cluster, which publishes every record; leave it out."
        )
    return source, sink, options


class _Relay(logging.Handler):
    """Quix's warnings, as lines of our log. An outage makes many a second, so they are rationed."""

    def __init__(self, address: Address) -> None:
        super().__init__(logging.WARNING)
        self._address, self._tally = address, Tally()

    def emit(self, record: logging.LogRecord) -> None:
        remarks = Remarks()
        remarks.note(
            f"{record.module}:{record.lineno}", f"Quix: {self._address.scrubbed(record.getMessage())}."
        )
        self._tally.add(remarks)
