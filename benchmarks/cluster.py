"""What a worker of `stream-engine cluster` spends on a tick and key: python benchmarks/cluster.py [TICKS]"""

import sys
import time
import tracemalloc

import pyarrow as pa
from kafka_rig import KEYS, PARTITIONS, TESTS, backlog_cost, broker, filled, ticks
from msgspec.json import encode
from stream_engine.adapters.formats.json import texts
from stream_engine.adapters.messages.decoder import Decoder, Message

from stream_engine.engine.core import Engine
from stream_engine.engine.options import EngineOptions
from stream_engine.engine.plan import make_plan
from stream_engine.engine.ports import Reading


def tick_cost(count: int) -> None:
    with broker() as kafka:

        def command(source: str, sink: str) -> list[str]:
            kafka.create(f"changelog__{sink}--{source}--forecasts", PARTITIONS)
            program = [sys.executable, "-P", str(TESTS / "support" / "quix.py"), "cluster"]
            return [*program, kafka.url(source, f"group.id={sink}"), "--to", kafka.url(sink)]

        cost = backlog_cost(kafka, command, filled(kafka, count), count)
    print(f"one worker, {KEYS} keys: {cost.rate:,.0f} ticks/s, {cost.cpu * 1e6:.1f} µs CPU a tick")
    print(f"its peak memory: {cost.memory / 1e6:.0f} MB")


def key_cost(count: int) -> None:
    """Of one-channel keys whose windows are full."""
    messages = [Message(encode(tick), "") for tick in ticks(count)]
    plan, batches = make_plan(EngineOptions()), list(Decoder(Reading()).decode(messages))
    engine = Engine(plan)
    for batch in batches:
        *_, records = engine.process(batch)
    start = time.process_time()
    stored = dict(engine.changes())
    saving = time.process_time() - start
    compressed = sum(len(pa.compress(data, "lz4")) for data in stored.values())

    tracemalloc.start()
    restored = Engine(plan, stored.get)
    restored.wake(stored, batch.remarks)
    held, _ = tracemalloc.get_traced_memory()
    memory, size, packed = (
        total / KEYS / 1e3 for total in (held, sum(map(len, stored.values())), compressed)
    )
    print(f"a key: {memory:.0f} KB in memory, {size:.0f} KB stored, {packed:.0f} KB with lz4")
    print(f"encoding it: {saving / KEYS * 1e6:.0f} µs")
    print(f"a record: {len(texts(records, 'nested')[-1])} bytes")


if __name__ == "__main__":
    wanted = int(sys.argv[1]) // KEYS * KEYS if len(sys.argv) > 1 else 400_000
    tick_cost(wanted)
    key_cost(wanted)
