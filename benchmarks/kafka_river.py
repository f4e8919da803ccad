"""What a user would write instead, with no state: python benchmarks/kafka_river.py BROKERS SOURCE SINK"""

import json
import sys
from collections import defaultdict

from confluent_kafka import Consumer, Producer
from river.time_series import SNARIMAX


def relay(brokers: str, source: str, sink: str) -> None:
    shared = {"bootstrap.servers": brokers, "socket.nagle.disable": True}
    own = {"group.id": sink, "auto.offset.reset": "earliest", "fetch.wait.max.ms": 1}
    consumer, producer = Consumer(shared | own), Producer(shared)
    models = defaultdict(lambda: SNARIMAX(8, 1, 0))
    consumer.subscribe([source])
    while True:
        if (message := consumer.poll(1)) is not None and not message.error():
            tick = json.loads(message.value())
            model = models[tick["key"]]
            model.learn_one(tick["value"])
            producer.produce(sink, json.dumps(tick | {"forecast": model.forecast(12)}), tick["key"])
            producer.poll(0)


if __name__ == "__main__":
    relay(*sys.argv[1:])
