"""Servers on 127.0.0.1 that take posts: real databases, a real ntfy, and a webhook that a test scripts."""

import http.client
import json
import shutil
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlencode

import pytest

from .brokers import free_port
from .command import PATIENCE, wait_until


class Server:
    def __init__(self):
        self.authority = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.authority}"

    def ask(self, path, method="GET", **query):
        with closing(http.client.HTTPConnection(self.authority, timeout=PATIENCE)) as connection:
            connection.request(method, f"{path}?{urlencode(query)}")
            return connection.getresponse().read().decode()

    @contextmanager
    def running(self, program, *arguments):
        if not shutil.which(program):
            pytest.skip(f"{program} is not on the PATH")

        def answers():
            assert process.poll() is None, f"{program} did not start"
            with suppress(OSError):
                return self.ask("/ping") is not None

        quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        with subprocess.Popen([program, *map(str, arguments)], **quiet) as process:
            try:
                wait_until(answers)
                yield self
            finally:
                process.kill()


class InfluxDB(Server):
    def query(self, text, database):
        """Each row, with its series' tags, and its time in nanoseconds."""
        (result,) = json.loads(self.ask("/query", "POST", q=text, db=database, epoch="ns"))["results"]
        assert "error" not in result, result
        return [
            series.get("tags", {}) | dict(zip(series["columns"], row, strict=True))
            for series in result.get("series", [])
            for row in series["values"]
        ]


def influxdb(folder):
    server = InfluxDB()
    (folder / "influxdb.conf").write_text(
        f'reporting-disabled = true\nreporting-enabled = false\nbind-address = "127.0.0.1:{free_port()}"\n'
        f'[meta]\ndir = "{folder}/meta"\n[data]\ndir = "{folder}/data"\nwal-dir = "{folder}/wal"\n'
        f'[monitor]\nstore-enabled = false\n[http]\nbind-address = "{server.authority}"\n'
    )
    return server.running("influxd", "-config", folder / "influxdb.conf")


def victoria_metrics(folder):
    server = Server()
    return server.running(
        "victoria-metrics", f"-storageDataPath={folder}", f"-httpListenAddr={server.authority}"
    )


class Ntfy(Server):
    def messages(self, topic):
        return [json.loads(line) for line in self.ask(f"/{topic}/json", poll=1).splitlines()]


def ntfy(folder):
    server = Ntfy()
    (folder / "ntfy.yml").write_text(
        f'listen-http: "{server.authority}"\nvisitor-request-limit-burst: 100000\n'
    )
    return server.running("ntfy", "serve", "--config", folder / "ntfy.yml")


class Post(NamedTuple):
    path: str
    headers: http.client.HTTPMessage
    body: bytes
    at: float


class Webhook(ThreadingHTTPServer):
    """`answer` gives each post a status, or a status and headers; or None, to hang up."""

    def __init__(self, answer=lambda post: 204):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.posts, self.taken = answer, [], []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def records(self):
        return [record for post in self.taken for record in json.loads(post.body)]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.posts.append(post := Post(self.path, self.headers, body, time.monotonic()))
        if (answer := self.server.answer(post)) is None:
            return
        status, headers = answer if isinstance(answer, tuple) else (answer, {})
        if status < 300:
            self.server.taken.append(post)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(self.path.encode() * (status != 204))  # as many servers' error pages do

    def log_message(self, *_):
        pass
