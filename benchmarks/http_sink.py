"""A piped backlog to an HTTP server, with state: python benchmarks/http_sink.py [TICKS]

The server only counts what it is sent. The script posts each forecast as it is made, on one connection.
"""

import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from processes import ENGINE, running, usage
from soak import pour

KEYS = 100
RIVER_TICKS = 10_000  # its cost a tick does not change
RIVER = """
import collections, http.client, json, sys
from river.time_series import SNARIMAX

models, link = collections.defaultdict(lambda: SNARIMAX(8, 1, 0)), http.client.HTTPConnection(sys.argv[1])
for seq, tick in enumerate(map(json.loads, sys.stdin)):
    model = models[tick["key"]]
    model.learn_one(tick["value"])
    link.request("POST", "/", json.dumps(tick | {"seq": seq, "forecast": model.forecast(12)}))
    link.getresponse().read()
"""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    records = 0

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        Handler.records += body.count(b" observed=" if self.path == "/write" else b'"seq":')
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def cost(command: list[str], ticks: int) -> tuple[float, float]:
    """Ticks a second and CPU seconds a tick, from a fifth of the records on, so that start-up is left out."""
    Handler.records, marks = 0, []
    with running(command, stdin=subprocess.PIPE) as process:
        threading.Thread(target=pour, args=(process.stdin, ticks, KEYS), daemon=True).start()
        for target in (ticks // 5, ticks):
            while Handler.records < target and usage(process):
                time.sleep(0.01)
            marks.append((Handler.records, time.perf_counter(), usage(process).cpu))
    done, wall, cpu = (after - before for before, after in zip(*marks, strict=True))
    return done / wall, cpu / done


def main(ticks: int) -> None:
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host, rates = f"127.0.0.1:{server.server_port}", []
        engine = [ENGINE, "run", "-", "--state", "state", "--to"]
        for name, command, count in (
            ("river script", [sys.executable, "-c", RIVER, host], RIVER_TICKS),
            ("JSON", [*engine, f"http://{host}/hook"], ticks),
            ("line protocol", [*engine, f"http://{host}/write"], ticks),
        ):
            rate, cpu = cost(command, count)
            rates.append(rate)
            print(f"{name:14}{rate:8,.0f} ticks/s ({rate / rates[0]:4.1f}×), {cpu * 1e6:5.1f} µs CPU")
        server.shutdown()


if __name__ == "__main__":
    main(int(sys.argv[1]) // KEYS * KEYS if len(sys.argv) > 1 else 300_000)
