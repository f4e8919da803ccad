"""Memory and disk writes of a gateway with 100 sensors over MQTT: python benchmarks/edge.py [SECONDS]

Each sensor sends a tick a second, after enough history to fill its window. Needs Linux and mosquitto, and a
TMPDIR on a disk. The kernel's count of bytes leaves out what the file system adds for its own journal.
"""

import signal
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from processes import usage
from timing import sensor_like

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.brokers import Broker
from support.command import wait_until
from support.served import served

KEYS, HISTORY = 100, 2100
START = 1_700_000_000
SETTINGS = "allow_anonymous true\nmax_queued_messages 0"


def measure(folder: Path, seconds: int, *options: str) -> None:
    series = [sensor_like(HISTORY + seconds, seed).round(2).tolist() for seed in range(KEYS)]

    def tick(key: int, step: int) -> dict:
        return {"time": START + step, "value": series[key][step]}

    with Broker("mosquitto", folder, settings=SETTINGS) as broker, broker.client() as client:
        command = ("run", f"{broker.url}/sensors/#", "--to", f"{broker.url}/forecasts", *options)
        with served(*command, "--publish", "latest", cwd=folder) as server:
            wait_until(lambda: server.get("/healthz").status == 200)
            for key in range(KEYS):
                client.publish(f"sensors/{key}", [[tick(key, step) for step in range(HISTORY)]])
                wait_until(lambda key=key: server.json("/healthz")["ticks"] == (key + 1) * HISTORY)
            server.process.send_signal(signal.SIGTERM)
            server.process.wait()
        stored = sum(path.stat().st_size for path in (folder / "stream-engine-state").iterdir())

        with served(*command, cwd=folder) as server:
            wait_until(lambda: server.get("/healthz").status == 200)
            written, start = usage(server.process).written, time.monotonic()
            for count in range(seconds * KEYS):
                time.sleep(max(start + count / KEYS - time.monotonic(), 0))
                client.publish(f"sensors/{count % KEYS}", [tick(count % KEYS, HISTORY + count // KEYS)])
            written = usage(server.process).written - written
            hourly = written / (time.monotonic() - start) * 3600
            wait_until(lambda: server.json("/healthz")["ticks"] == seconds * KEYS)
            peak = usage(server.process).peak
    print(
        f"{' '.join(options) or 'defaults':24}{peak / 1e6:4.0f} MB resident at most (target 250); "
        f"the journal writes {hourly / 1e6:.0f} MB an hour; a checkpoint of all keys is {stored / 1e6:.0f} MB"
    )


if __name__ == "__main__":
    for options in ((), ("--commit-interval", "10s")):
        with TemporaryDirectory() as scratch:
            measure(Path(scratch), int(sys.argv[1]) if len(sys.argv) > 1 else 120, *options)
