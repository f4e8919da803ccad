"""The step: gathers a moment's messages, forecasts them as a batch, and passes the records on."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextvars import copy_context
from typing import Any

import msgspec
from quixstreams import message_context
from quixstreams.core.stream import StreamFunction, VoidExecutor
from quixstreams.dataframe import StreamingDataFrame
from quixstreams.sinks import BaseSink

from ..adapters.formats.text import Encoder
from ..adapters.kafka.messages import PartitionCheck, message
from ..adapters.messages.decoder import Decoder, Message
from ..engine.alerts.events import Event
from ..engine.batch import Batch
from ..engine.options import RoutedAlertOptions, StepOptions, digits_of, from_keywords
from ..engine.plan import Plan, make_plan
from ..engine.records import count
from ..errors import UsageError
from ..runtime.assembly import reading_for
from ..runtime.stats import RunStats
from .shards import Shard, Shards

LINGER_SECONDS = 0.05  # the most that a message waits for company while others keep coming
_MOST_WAITING = 8192

_encode = msgspec.json.Encoder().encode

_STRAY = "tick skipped: its series is not its message's Kafka key, so other workers may have part of it"


def forecast(frame: StreamingDataFrame, *, store: str = "forecasts", **options: Any) -> StreamingDataFrame:
    """Replace each message by its records, keyed by their series: dicts, or text for line protocol.

    `options` are those of `stream-engine run`, such as `horizon=24, value=("temperature",)`.
    The events of any alerts come among the records, and are the dicts that have the field "alert".
    """
    chosen = from_keywords(StepOptions, options, "cluster")
    if any(isinstance(own, RoutedAlertOptions) and own.to for _, own in chosen.alerts):
        raise UsageError("The step passes events on among its records; leave out each alert's `to`.")
    decode = bytes.decode if chosen.format == "influx" else msgspec.json.decode
    return attach(frame, chosen, store, RunStats()).apply(decode)


def plan_for(options: StepOptions) -> Plan:
    if options.join:
        raise UsageError(
            "--join cannot work in a cluster, where its keys may be with different workers; "
            "send their values as the fields of one key, or use `stream-engine run`."
        )
    digits_of(options.digits)
    plan = make_plan(options, options.named_columns)
    if plan.silent:
        raise UsageError(
            "The alert `silent` cannot work in a cluster, whose workers know a key only by its messages; "
            "use `stream-engine run`."
        )
    reading_for(options, plan)
    return plan


def attach(
    frame: StreamingDataFrame,
    options: StepOptions,
    store: str,
    stats: RunStats,
    notify: Callable[[Event], None] | None = None,
) -> StreamingDataFrame:
    """Like `forecast`, with each record as bytes. Events go to `notify`, if it is given."""
    step = _Step(frame, options, store, stats, notify)
    frame.processing_context.dataframe_registry.register_periodic_task(step.on_turn)
    frame.processing_context.sink_manager.register(_BeforeCommit(step.on_commit))
    return frame.__dataframe_clone__(stream=frame.stream.add_function(step))


class _Step(StreamFunction):
    """A batch costs the engine little more than one tick does, so ticks are not forecast one by one."""

    expand = True

    def __init__(
        self,
        frame: StreamingDataFrame,
        options: StepOptions,
        store: str,
        stats: RunStats,
        notify: Callable[[Event], None] | None,
    ) -> None:
        plan, self._notify = plan_for(options), notify
        self._decoder = Decoder(reading_for(options, plan))
        self._shards = Shards(frame, store, plan)
        self._encoder, self._stats = Encoder(options.format or "nested", digits_of(options.digits)), stats
        self._partitioned = any(topic.broker_config.num_partitions != 1 for topic in frame.topics)
        self._partition_check = PartitionCheck("and each partition makes a series of its own from its part")
        self._count = self._counted = 0
        self._due = 0.0

    def get_executor(self, *child_executors: VoidExecutor) -> VoidExecutor:
        self._pass_on = self._resolve_branching(*child_executors)
        return self._take

    def on_turn(self) -> None:
        """Called after each poll of the consumer, whether or not it gave a message."""
        idle, self._counted = self._count == self._counted, self._count
        if self._count and (idle or self._count >= _MOST_WAITING or time.monotonic() > self._due):
            self._release()

    def on_commit(self) -> None:
        self._release()
        self._shards.save()

    def _take(self, value: Any, key: Any, timestamp: int, headers: Any) -> None:
        place = message_context()
        shard = self._shards.enter(place.partition)
        if not shard.waiting:
            shard.context = copy_context()
        if not self._count:
            self._due = time.monotonic() + LINGER_SECONDS
        unkeyed = "" if self._partitioned else place.topic
        shard.waiting.append(message(unkeyed, _bytes(key), _bytes(value), timestamp))
        self._count += 1

    def _release(self) -> None:
        self._count = self._counted = 0
        for partition, shard in self._shards.open().items():
            if messages := shard.waiting:
                shard.waiting = []
                shard.context.run(self._forecast, partition, shard, messages)

    def _forecast(self, partition: int, shard: Shard, messages: list[Message]) -> None:
        decoder = self._decoder
        batches = keyed_batches(decoder, messages) if self._partitioned else decoder.decode(messages)
        timestamp = (messages[-1].arrival or 0) // 10**6
        for batch in batches:
            for ticks in batch.ticks:
                self._partition_check.check(ticks.key, partition)
            for records in shard.engine.process(batch):
                self._stats.records += count(records)
                for key, text in self._encoder.keyed_texts(records):
                    self._pass_on(text, key, timestamp, None)
            for event in shard.engine.take_events():
                if self._notify:
                    self._notify(event)
                else:
                    self._pass_on(self._encoder.event_text(event), event.key, timestamp, None)
            self._stats.add(batch.remarks)


class _BeforeCommit(BaseSink):
    """Quix flushes sinks in the order they were added, then the changelog, then the offsets."""

    def __init__(self, call: Callable[[], None]) -> None:
        super().__init__(on_client_connect_success=lambda: None)
        self._call = call

    def add(self, *_: Any, **__: Any) -> None:
        """It is given no messages."""

    def flush(self) -> None:
        self._call()


def _bytes(part: Any) -> bytes | None:
    """A key or a value, however the application has deserialized it."""
    if part is None or isinstance(part, bytes):
        return part
    return part.encode(errors="backslashreplace") if isinstance(part, str) else _encode(part)


def keyed_batches(decoder: Decoder, messages: list[Message]) -> Iterator[Batch]:
    """Only the ticks that Kafka is sure to send to one worker: those of series under their message's key.

    A message's `topic` is its Kafka key, and empty if it has none.
    """
    by_key: dict[str, list[Message]] = defaultdict(list)
    for each in messages:
        by_key[each.topic].append(each)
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
