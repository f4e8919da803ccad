"""What a user would write instead: python benchmarks/mqtt_river.py PORT SOURCE SINK"""

import asyncio
import json
import socket
import sys
from collections import Counter, defaultdict

import aiomqtt
from river.time_series import SNARIMAX


async def relay(port: int, source: str, sink: str) -> None:
    models, counts = defaultdict(lambda: SNARIMAX(8, 1, 0)), Counter()
    prompt = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
    async with aiomqtt.Client("127.0.0.1", port, socket_options=prompt) as client:
        await client.subscribe(source, qos=1)
        print("Subscribed", file=sys.stderr)
        async for message in client.messages:
            tick = json.loads(message.payload)
            model = models[key := tick["key"]]
            model.learn_one(tick["value"])
            counts[key] += 1
            record = {"key": key, "seq": counts[key], "time": tick["time"], "value": model.forecast(12)}
            await client.publish(f"{sink}/{key}", json.dumps(record), qos=1)


if __name__ == "__main__":
    asyncio.run(relay(int(sys.argv[1]), *sys.argv[2:]))
