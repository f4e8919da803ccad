"""`run` over mosquitto at QoS 1, with state, beside a river script: python benchmarks/mqtt.py [SECONDS]"""

import re
import select
import socket
import subprocess
import sys
import time
from collections import defaultdict, deque
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from processes import ENGINE, running, usage
from stream_engine.adapters.mqtt.link import framed, publish_packet
from timing import sensor_like

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

from support.brokers import Broker

KEYS = 100
AHEAD = 20_000  # ticks sent and not yet answered, when flat out
RIVER_AHEAD = 500  # the script acknowledges on receipt, so more would only queue inside it
WARM_TICKS = 100 * KEYS
_RECORD = re.compile(rb'"key": ?"k(\d+)", ?"seq": ?(\d+),')
_SERIES = np.column_stack([sensor_like(20_000, seed) for seed in range(KEYS)]).round(3).ravel().tolist()


class Load:
    """A publisher and a subscriber on bare sockets, because a client library would be the bottleneck."""

    def __init__(self, port: int, source: str, sink: str) -> None:
        self.sent = self.answered = 0  # a record answers its key's earlier ticks too
        self.delays: list[float] = []
        self._topic = source.encode()
        self._waiting: dict[int, deque[float]] = defaultdict(deque)
        self._seqs: dict[int, int] = defaultdict(int)
        self._tail = b""
        self._publisher, self._subscriber = self._connect(port), self._connect(port)
        wanted = f"{sink}/#".encode()
        self._subscriber.sendall(framed(0x82, b"\0\1" + len(wanted).to_bytes(2) + wanted + b"\0"))
        self._subscriber.recv(5)

    def flat_out(self, ahead: int, seconds: float) -> None:
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            self._send(min(ahead - self.sent + self.answered, 1000))
            self._receive(0.005)

    def paced(self, rate: float, seconds: float) -> None:
        start, before = time.perf_counter(), self.sent
        while (elapsed := time.perf_counter() - start) < seconds:
            self._send(before + int(elapsed * rate) - self.sent)
            self._receive(1 / rate - elapsed % (1 / rate))

    def settle(self, process: subprocess.Popen, at_least: int = 0) -> None:
        while self.answered < max(self.sent, at_least) and usage(process):
            self._send(min(at_least - self.sent, RIVER_AHEAD - self.sent + self.answered))
            self._receive(0.1)

    def close(self) -> None:
        self._publisher.close()
        self._subscriber.close()

    def _connect(self, port: int) -> socket.socket:
        link = socket.create_connection(("127.0.0.1", port))
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.sendall(framed(0x10, b"\0\4MQTT\4\2\0\0\0\0"))
        link.recv(4)
        return link

    def _send(self, count: int) -> None:
        packets, now = [], time.perf_counter()
        for number in range(self.sent, self.sent + count):
            step, key = divmod(number, KEYS)
            value = _SERIES[number % len(_SERIES)]
            tick = b'{"key":"k%d","time":%d,"value":%a}' % (key, 1_700_000_000 + 60 * step, value)
            packets.append(publish_packet(self._topic, tick, number % 65535 + 1, 1, False))
            self._waiting[key].append(now)
        self.sent += len(packets)
        self._publisher.sendall(b"".join(packets))

    def _receive(self, patience: float) -> None:
        for link in select.select([self._publisher, self._subscriber], [], [], patience)[0]:
            data, now = link.recv(1 << 22), time.perf_counter()
            if link is self._subscriber:
                data, self._tail = self._tail + data, (self._tail + data)[-40:]
                for key, seq in (map(int, found) for found in _RECORD.findall(data)):
                    for _ in range(seq - self._seqs[key]):
                        self.delays.append(now - self._waiting[key].popleft())
                        self._seqs[key] += 1
                        self.answered += 1


def measure(name: str, command: list[str], load: Load, ahead: int, seconds: float) -> float:
    with closing(load), running(command) as process:
        next(line for line in process.stderr if b"Subscribed" in line)
        load.settle(process, WARM_TICKS)
        lines = []
        for rate in (100, 1000):
            load.delays, before = [], usage(process)
            load.paced(rate, seconds)
            load.settle(process)
            after, (middle, tail) = usage(process), np.percentile(load.delays, [50, 99]) * 1000
            lines.append(
                f"  at {rate:5,} ticks/s: latency p50 {middle:.1f} ms, p99 {tail:.1f} ms; "
                f"{(after.cpu - before.cpu) / seconds:.0%} of a core; "
                f"{after.resident / 1e6:.0f} MB resident; "
                f"{(after.written - before.written) / 1e6 * 3600 / seconds:,.0f} MB/h to disk"
            )
        first, before, start = load.answered, usage(process), time.perf_counter()
        load.flat_out(ahead, seconds)
        load.settle(process)
        done, after = load.answered - first, usage(process)
        rate = done / (time.perf_counter() - start)
    cpu = (after.cpu - before.cpu) / done * 1e6
    print(
        f"{name}: {rate:,.0f} ticks/s, {cpu:.0f} µs CPU each, {after.peak / 1e6:.0f} MB at most",
        *lines,
        sep="\n",
    )
    return rate


def main(folder: Path, seconds: float) -> None:
    with Broker("mosquitto", folder, settings="allow_anonymous true\nmax_queued_messages 0") as broker:
        script = [sys.executable, str(Path(__file__).resolve().with_name("mqtt_river.py")), str(broker.port)]
        load = Load(broker.port, "river/in", "river/out")
        river = measure("river script", [*script, "river/in", "river/out"], load, RIVER_AHEAD, seconds)
        for publish in ("every", "latest"):
            source, sink = f"{publish}/in", f"{publish}/out"
            command = [ENGINE, "run", f"{broker.url}/{source}", "--to", f"{broker.url}/{sink}"]
            load = Load(broker.port, source, sink)
            rate = measure(f"--publish {publish}", [*command, "--publish", publish], load, AHEAD, seconds)
            print(f"  {rate / river:.1f}× the script")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch), float(sys.argv[1]) if len(sys.argv) > 1 else 30)
