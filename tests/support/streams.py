"""Made-up ticks, and short cuts from messages or files to what the engine makes of them."""

import asyncio
import json
import math
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from stream_engine.adapters.formats.json import texts
from stream_engine.adapters.messages.decoder import Decoder, Message

from stream_engine.engine.core import Engine
from stream_engine.engine.options import EngineOptions
from stream_engine.engine.plan import make_plan
from stream_engine.engine.ports import Reading
from stream_engine.runtime.assembly import source_for

START = datetime(2024, 1, 5, tzinfo=UTC)


def stamp(minutes):
    return f"{START + timedelta(minutes=minutes):%Y-%m-%dT%H:%M:%S}Z"


def sine_ticks(count, keys=("a",)):
    """A noisy sine a minute for each key, at very different scales."""
    noise = random.Random(0)
    return [
        {"key": key, "time": stamp(i), "value": round(100**k * (math.sin(i / 4) + noise.gauss(0, 0.02)), 5)}
        for i in range(count)
        for k, key in enumerate(keys)
    ]


def payload(message):
    return message if isinstance(message, bytes) else json.dumps(message).encode()


def json_lines(messages):
    return b"".join(payload(message) + b"\n" for message in messages)


def batches_of(messages, **reading):
    return list(Decoder(Reading(**reading)).decode(Message(payload(m), "topic") for m in messages))


def engine_for(load=None, **options):
    return Engine(make_plan(EngineOptions(**options)), load)


def processed(engine, batch):
    return [records for part in engine.process(batch) for records in part]


def as_json(records, format="nested"):
    return [json.loads(text) for text in texts(records, format)] if records else []


def forecasts(messages, engine=None, **reading):
    """The records, as JSON has them, that these messages give."""
    engine = engine or engine_for(horizon=3)
    return [
        record for batch in batches_of(messages, **reading) for record in as_json(processed(engine, batch))
    ]


class Read(NamedTuple):
    rows: list  # (key, time, {channel: number, or None if missing}) in the order of the source
    faults: Counter
    notes: str


def summarise(batches):
    rows, faults = [], Counter()
    for batch in batches:
        faults += batch.remarks.faults
        placed = {}
        for ticks in batch.ticks:
            for position, time, values in zip(
                ticks.positions, ticks.times, ticks.values.tolist(), strict=True
            ):
                numbers = [None if math.isnan(value) else value for value in values]
                fields = dict(zip(ticks.channels + ticks.inputs, numbers, strict=True))
                placed[position] = (ticks.key, str(time).removesuffix(".000000000"), fields)
        rows += [placed[position] for position in sorted(placed)]
    return Read(rows, faults, " ".join(text for batch in batches for _, text in batch.remarks.notes))


def read_file(path, **reading):
    async def collect():
        async with source_for(str(path), Reading(**reading)) as source:
            return [batch async for batch in source.batches()]

    return summarise(asyncio.run(collect()))


def save(folder, content, name="data.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name
