"""What a worker of `stream-engine cluster` spends on a tick and key: python benchmarks/cluster.py [TICKS]"""

import sys
import time
import tracemalloc

import pyarrow as pa
from kafka_rig import KEYS, PARTITIONS, TESTS, backlog_cost, broker, filled, ticks
from msgspec.json import encode
from stream_engine.adapters.formats.json import texts
from stream_engine.adapters.messages.decoder import Decoder, Message

from stream_engine.cluster.step import keyed_batches
from stream_engine.engine.batch import Remarks
from stream_engine.engine.core import Engine
from stream_engine.engine.options import EngineOptions
from stream_engine.engine.plan import make_plan
from stream_engine.engine.ports import Reading

PLAN = make_plan(EngineOptions())
TIMED = 25_600  # ticks


def worker_cost(count: int) -> None:
    with broker() as kafka:

        def command(source: str, sink: str) -> list[str]:
            kafka.create(f"changelog__{sink}--{source}--forecasts", PARTITIONS)
            program = [sys.executable, "-P", str(TESTS / "support" / "quix.py"), "cluster"]
            return [*program, kafka.url(source, f"group.id={sink}"), "--to", kafka.url(sink)]

        cost = backlog_cost(kafka, command, filled(kafka, count), count)
    print(
        f"one worker on a backlog, {KEYS} keys: {cost.rate:,.0f} ticks/s, {cost.cpu * 1e6:.1f} µs CPU a tick"
    )
    print(f"its peak memory: {cost.memory / 1e6:.0f} MB")


def forecast(engine: Engine, messages: list[Message], at_once: int) -> bytes:
    """The step without Quix and Kafka. Returns the last record."""
    decoder = Decoder(Reading())
    for start in range(0, len(messages), at_once):
        for batch in keyed_batches(decoder, messages[start : start + at_once]):
            for records in engine.process(batch):
                last = texts(records, "nested")[-1]
    return last


def restored(stored: dict[str, bytes]) -> Engine:
    engine = Engine(PLAN, stored.get)
    engine.wake(stored, Remarks())
    return engine


def key_cost(count: int) -> None:
    """Of one-channel keys whose windows are full."""
    messages, engine = [Message(encode(tick), tick["key"]) for tick in ticks(count + TIMED)], Engine(PLAN)
    print(f"a record: {len(forecast(engine, messages[:count], 10_000))} bytes")
    start = time.process_time()
    stored = dict(engine.changes())
    print(f"encoding a key: {(time.process_time() - start) / KEYS * 1e6:.0f} µs")

    tracemalloc.start()
    engine = restored(stored)
    memory = tracemalloc.get_traced_memory()[0] / KEYS / 1e3
    tracemalloc.stop()
    size = sum(map(len, stored.values())) / KEYS / 1e3
    packed = sum(len(pa.compress(data, "lz4")) for data in stored.values()) / KEYS / 1e3
    print(f"a key: {memory:.0f} KB in memory, {size:.0f} KB stored, {packed:.0f} KB with lz4")

    for each in (1, 4, 128):
        engine, start = restored(stored), time.process_time()
        forecast(engine, messages[count:], each * KEYS)
        cost = (time.process_time() - start) / TIMED
        print(f"the step alone, {each} of each key's ticks in a batch: {cost * 1e6:.1f} µs a tick")


if __name__ == "__main__":
    wanted = int(sys.argv[1]) // KEYS * KEYS if len(sys.argv) > 1 else 400_000
    worker_cost(wanted)
    key_cost(wanted)
