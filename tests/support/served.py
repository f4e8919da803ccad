"""A run with `--http`, and a plain client for it."""

import http.client
import json
import re
import subprocess
from contextlib import closing, contextmanager
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from .command import PATIENCE, started, wait_until
from .streams import json_lines


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str


class Served:
    def __init__(self, process):
        self.process = process
        found = (re.search(r"page is at (http://([^/]+))/", line.decode()) for line in process.stderr)
        self.url, self.authority = next(filter(None, found)).groups()

    def get(self, path, **headers):
        with closing(http.client.HTTPConnection(self.authority, timeout=PATIENCE)) as connection:
            connection.request("GET", path, headers=headers)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode())

    def json(self, path):
        return json.loads(self.get(path).text)

    def metrics(self):
        """By name and label values, such as `metrics["skill", "min"]`."""
        return {
            (sample.name.removeprefix("stream_engine_"), *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(self.get("/metrics").text)
            for sample in family.samples
        }

    def send(self, messages):
        """To standard input. Returns once the server has seen as many more records."""
        expected = self.seen() + len(messages)
        self.process.stdin.write(json_lines(messages))
        self.process.stdin.flush()
        wait_until(lambda: self.seen() == expected)

    def seen(self):
        return sum(record["seq"] for record in self.json("/forecasts"))


@contextmanager
def served(*arguments, **more):
    """The command, on a free port of 127.0.0.1. Its records are thrown away, unless `stdout` is given."""
    with started(*arguments, "--http", 0, **{"stdout": subprocess.DEVNULL} | more) as process:
        yield Served(process)
