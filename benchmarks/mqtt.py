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
from typing import NamedTuple

import numpy as np
from processes import ENGINE, running, usage
from stream_engine.adapters.mqtt.link import framed, publish_packet
from timing import sensor_like

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

from support.brokers import Broker

KEYS = 100
RATES = 100, 1000  # ticks a second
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
        self._tail, self._buffer = b"", memoryview(bytearray(1 << 20))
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
            size, now = link.recv_into(self._buffer), time.perf_counter()
            if link is self._subscriber:
                data = self._tail + self._buffer[:size]
                self._tail = data[-40:]
                for key, seq in (map(int, found) for found in _RECORD.findall(data)):
                    for _ in range(seq - self._seqs[key]):
                        self.delays.append(now - self._waiting[key].popleft())
                        self._seqs[key] += 1
                        self.answered += 1


class Figures(NamedTuple):
    rate: float  # ticks a second, flat out
    cpu: dict[int, float]  # the share of a core, by each of `RATES`
    tail: dict[int, float]  # p99 latency


def measure(name: str, command: list[str], load: Load, ahead: int, seconds: float) -> Figures:
    cpu, tail, lines = {}, {}, []
    with closing(load), running(command) as process:
        next(line for line in process.stderr if b"Subscribed" in line)
        load.settle(process, WARM_TICKS)
        for rate in RATES:
            load.delays, before = [], usage(process)
            load.paced(rate, seconds)
            load.settle(process)
            after, (middle, tail[rate]) = usage(process), np.percentile(load.delays, [50, 99]) * 1000
            cpu[rate] = (after.cpu - before.cpu) / seconds
            lines.append(
                f"  at {rate:5,} ticks/s: latency p50 {middle:.2f} ms, p99 {tail[rate]:.2f} ms; "
                f"{cpu[rate]:.1%} of a core; {after.resident / 1e6:.0f} MB resident; "
                f"{(after.written - before.written) / 1e6 * 3600 / seconds:,.0f} MB/h to disk"
            )
        first, before, start = load.answered, usage(process), time.perf_counter()
        load.flat_out(ahead, seconds)
        load.settle(process)
        done, after = load.answered - first, usage(process)
        rate = done / (time.perf_counter() - start)
    each = (after.cpu - before.cpu) / done * 1e6
    print(f"{name}: {rate:,.0f} ticks/s, {each:.0f} µs CPU each, {after.peak / 1e6:.0f} MB at most")
    print(*lines, sep="\n")
    return Figures(rate, cpu, tail)


def trickle(command: list[str], load: Load, seconds: float) -> None:
    """Too short for a checkpoint, or for the database to take the small commits."""
    with closing(load), running(command) as process:
        next(line for line in process.stderr if b"Subscribed" in line)
        load.settle(process, WARM_TICKS)
        load.paced(1, 3)
        before = usage(process)
        load.paced(1, seconds)
        written = usage(process).written - before.written
    print(f"At a tick a second: {written / 1e6 * 3600 / seconds:.1f} MB/h to disk")


def main(folder: Path, seconds: float) -> None:
    with Broker("mosquitto", folder, settings="allow_anonymous true\nmax_queued_messages 0") as broker:

        def engine(name: str, *options: str) -> tuple[list[str], Load]:
            command = [ENGINE, "run", f"{broker.url}/{name}/in", "--to", f"{broker.url}/{name}/out", *options]
            return command, Load(broker.port, f"{name}/in", f"{name}/out")

        script = [sys.executable, str(Path(__file__).resolve().with_name("mqtt_river.py")), str(broker.port)]
        load = Load(broker.port, "river/in", "river/out")
        river = measure("river script", [*script, "river/in", "river/out"], load, RIVER_AHEAD, seconds)
        for publish in ("every", "latest"):
            own = measure(f"--publish {publish}", *engine(publish, "--publish", publish), AHEAD, seconds)
            cpu = " and ".join(f"{own.cpu[rate] / river.cpu[rate]:.2f}× at {rate:,}" for rate in RATES)
            tail = own.tail[RATES[-1]] / river.tail[RATES[-1]]
            print(f"  over the script: ticks/s {own.rate / river.rate:.1f}×; CPU {cpu}; p99 {tail:.1f}×")
        trickle(*engine("slow"), 8 * seconds)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch), float(sys.argv[1]) if len(sys.argv) > 1 else 5)
