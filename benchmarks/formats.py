"""What it costs to write a record and to read a lone message: python benchmarks/formats.py

Nested JSON is written by filling templates. The plain way, beside it, has msgspec encode `Record` objects.
The other formats follow.
"""

import gc
import json

import msgspec
from stream_engine.adapters.formats.fields import objects
from stream_engine.adapters.formats.json import texts
from stream_engine.adapters.formats.text import Encoder
from stream_engine.adapters.messages.decoder import Decoder, Message
from timing import best_times, sensor_like

from stream_engine.engine.core import Engine
from stream_engine.engine.plan import Plan
from stream_engine.engine.ports import Reading
from stream_engine.engine.records import Records, count

START = 1_700_000_000
MESSAGES = {
    "flat": {"time": START, "value": 1.5},
    "nested": {"time": START, "climate": {"temperature": 21.5, "humidity": 40.5}},
    "with an id": {"time": START, "sensor_id": "a7", "value": 1.5},
    "with an array": {"time": START, "volts": [229.5, 230.5, 231.5]},
}


def last_batch(keys: int, ticks: int) -> list[Records]:
    """The records of `ticks` ticks of each key, once they all have intervals."""
    engine, decoder, values = Engine(Plan()), Decoder(Reading()), sensor_like(50 + ticks).round(3).tolist()
    messages = [
        Message(b'{"time":%d,"value":%a}' % (START + 60 * step, value), f"k{key}")
        for step, value in enumerate(values)
        for key in range(keys)
    ]
    for part in (messages[: 50 * keys], messages[50 * keys :]):
        made = [each for batch in decoder.decode(part) for some in engine.process(batch) for each in some]
    return made


def writing(keys: int, ticks: int) -> None:
    batch, encode = last_batch(keys, ticks), msgspec.json.Encoder().encode
    ways = {"templates": lambda: texts(batch, "nested"), "objects": lambda: [*map(encode, objects(batch))]}
    encoders = {format: Encoder(format, "all") for format in ("flat", "long", "influx")}
    encoders["--digits auto"] = Encoder("nested", "auto")
    ways |= {name: lambda encoder=encoder: [*encoder.texts(batch)] for name, encoder in encoders.items()}
    costs = (f"{name} {seconds / count(batch) * 1e6:6.2f}" for name, seconds in best_times(ways, 20).items())
    print(f"{keys:>4} keys of {ticks:>5} ticks, µs a record:", *costs, sep="  ")


def reading(name: str, content: object) -> None:
    decoder, message = Decoder(Reading()), Message(json.dumps(content).encode(), "plant", START * 10**9)
    seconds = best_times({name: lambda: [decoder.batch(iter([message])) for _ in range(1000)]}, 20)[name]
    print(f"a lone message, {name}: {seconds * 1e3:.1f} µs")


if __name__ == "__main__":
    gc.set_threshold(1_000_000)  # as the command does
    for keys, ticks in ((1, 5000), (100, 50), (500, 2), (1, 1)):
        writing(keys, ticks)
    for name, content in MESSAGES.items():
        reading(name, content)
