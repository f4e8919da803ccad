"""`run` between two topics, with state, beside a river loop: python benchmarks/kafka_run.py [TICKS]"""

import sys
import time
from collections import defaultdict, deque
from contextlib import closing
from pathlib import Path

import numpy as np
from confluent_kafka import Consumer, Producer, TopicPartition
from kafka_rig import KEYS, PARTITIONS, Command, Kafka, backlog_cost, broker, filled, ticks
from msgspec.json import encode
from processes import running

RATE, SECONDS = 1000, 6
WARM_TICKS = 100 * KEYS  # as in mqtt.py. At its 32nd tick, the first key waits for the kernel to be loaded
RIVER_TICKS = 50_000  # its cost a tick does not change
# A real broker answers a fetch as soon as it has a message. The mock sleeps out the whole wait.
PROMPT = {"fetch.wait.max.ms": 1}


def contenders(kafka: Kafka) -> dict[str, Command]:
    engine = str(Path(sys.executable).with_name("stream-engine"))
    river = str(Path(__file__).resolve().with_name("kafka_river.py"))
    return {
        "river loop": lambda source, sink: [sys.executable, river, kafka.brokers, source, sink],
        "stream-engine": lambda source, sink: [
            *(engine, "run", kafka.url(source, "fetch.wait.max.ms=1"), "--to", kafka.url(sink))
        ],
    }


def latencies(kafka: Kafka, command: Command) -> np.ndarray:
    """Seconds from a tick's `produce` to its forecast's arrival at a consumer, once the keys are warm."""
    source, sink = kafka.topic(PARTITIONS), kafka.topic(PARTITIONS)
    shared = {"bootstrap.servers": kafka.brokers, "socket.nagle.disable": True}
    producer, consumer = (
        Producer(shared | {"linger.ms": 0}),
        Consumer(shared | PROMPT | {"group.id": "timer"}),
    )
    waiting, sent, delays = deque(ticks(WARM_TICKS + RATE * SECONDS)), defaultdict(deque), []

    def send() -> None:
        tick = waiting.popleft()
        sent[tick["key"].encode()].append(time.perf_counter())
        producer.produce(source, encode(tick), tick["key"])

    def receive() -> None:
        if (message := consumer.poll(0.001)) is not None and not message.error():
            delays.append(time.perf_counter() - sent[message.key()].popleft())
        producer.poll(0)

    with closing(consumer), running(command(source, sink)):
        consumer.assign([TopicPartition(sink, partition, 0) for partition in range(PARTITIONS)])
        for _ in range(WARM_TICKS):
            send()
        while len(delays) < WARM_TICKS:
            receive()
        delays.clear()
        start, count = time.perf_counter(), len(waiting)
        while len(delays) < count:
            while waiting and count - len(waiting) < (time.perf_counter() - start) * RATE:
                send()
            receive()
    return np.array(delays)


def main(count: int) -> None:
    with broker() as kafka:
        source, rates, tails = filled(kafka, count), [], []
        print(f"{KEYS} keys; a backlog of {count:,} ticks, then {RATE:,} ticks/s")
        for (name, command), most in zip(contenders(kafka).items(), (RIVER_TICKS, count), strict=True):
            cost = backlog_cost(kafka, command, source, min(count, most))
            middle, tail = np.percentile(latencies(kafka, command), [50, 99]) * 1000
            rates.append(cost.rate)
            tails.append(tail)
            print(
                f"{name:14}{cost.rate:8,.0f} ticks/s ({cost.rate / rates[0]:.1f}×), "
                f"{cost.cpu * 1e6:5.1f} µs CPU; "
                f"latency p50 {middle:.1f} ms, p99 {tail:.1f} ms ({tail / tails[0]:.1f}×)"
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) // KEYS * KEYS if len(sys.argv) > 1 else 400_000)
