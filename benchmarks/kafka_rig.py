"""What the Kafka benchmarks share: a broker, ticks for it, and the measuring of a process that relays them.

The broker is librdkafka's mock cluster, unless KAFKA_TEST_BROKER names a real one.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import Consumer, TopicPartition
from processes import running, usage
from timing import sensor_like

TESTS = Path(__file__).parents[1] / "tests"
sys.path.append(str(TESTS))

from support.kafka import Kafka, MockKafka  # noqa: E402

KEYS = 100
PARTITIONS = 16  # the mock keeps 5 MiB of each
START = 1_700_000_000

Command = Callable[[str, str], list[str]]  # from the two topics


class Cost(NamedTuple):
    rate: float  # ticks a second
    cpu: float  # seconds a tick, over all threads
    memory: int  # peak resident bytes


@contextmanager
def broker() -> Iterator[Kafka]:
    if real := os.environ.get("KAFKA_TEST_BROKER"):
        yield Kafka(real)
    else:
        with MockKafka() as mock:
            yield mock


def ticks(count: int) -> list[dict]:
    series = [sensor_like(count // KEYS, seed).round(3).tolist() for seed in range(KEYS)]
    return [
        {"key": f"k{key}", "time": START + 60 * step, "value": series[key][step]}
        for step in range(count // KEYS)
        for key in range(KEYS)
    ]


def filled(kafka: Kafka, count: int) -> str:
    topic, messages = kafka.topic(PARTITIONS), ticks(count)
    for start in range(0, count, 50_000):
        kafka.send(topic, messages[start : start + 50_000])
    return topic


def backlog_cost(kafka: Kafka, command: Command, source: str, count: int) -> Cost:
    """From a tenth of `count` records to all of them, so that start-up is left out."""
    sink, marks = kafka.topic(PARTITIONS), []
    watcher = Consumer({"bootstrap.servers": kafka.brokers, "group.id": "watcher"})
    with closing(watcher), running(command(source, sink)) as process:
        for target in (count // 10, count):
            while (written := _written(watcher, sink)) < target and usage(process):
                time.sleep(0.1)
            marks.append((written, time.perf_counter(), usage(process).cpu))
        peak = usage(process).peak
    done, wall, cpu = (after - before for before, after in zip(*marks, strict=True))
    return Cost(done / wall, cpu / done, peak)


def _written(watcher: Consumer, topic: str) -> int:
    return sum(watcher.get_watermark_offsets(TopicPartition(topic, p), 30)[1] for p in range(PARTITIONS))
