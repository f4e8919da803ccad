"""`--http` on a real run."""

import socket
import subprocess
from urllib.parse import quote

import pytest
from support.brokers import Broker
from support.command import PATIENCE, records_in, run, wait_until
from support.served import served
from support.streams import save, sine_ticks

from stream_engine.errors import UsageError
from stream_engine.web.monitor import parse_address

ODD_KEY = 'plant/é "boiler" 100%?#\n' + "水" * 480


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    output = tmp_path_factory.mktemp("run") / "out.jsonl"
    with served("run", "-", "--no-state", "--to", output) as server:
        server.process.stdin.write(b"{broken\n")
        server.send(sine_ticks(300, ["a", ODD_KEY]))
        wait_until(lambda: server.metrics()["latency_seconds_count",] == 600)
        server.records = records_in(output.read_bytes())
        yield server


def test_the_forecasts_are_the_last_records_that_the_sink_got(running):
    assert running.json("/forecasts") == running.records[-2:]
    assert running.json("/forecasts/" + quote(ODD_KEY)) == running.records[-1]
    assert running.get("/forecasts/nobody").status == 404


def test_the_metrics_count_what_happened_and_name_no_key(running):
    metrics = running.metrics()
    skills = [record["channels"]["value"]["skill"] for record in running.records[-2:]]
    assert metrics["ticks_total",] == metrics["records_total",] == 600
    assert sum(count for name, count in metrics.items() if name[0] == "rejects_total") == 1
    assert (metrics["skill", "min"], metrics["skill", "max"]) == (min(skills), max(skills))
    assert 0.8 < metrics["coverage", "median"] <= 1
    assert metrics["latency_seconds_bucket", "+Inf"] == 600
    assert (metrics["keys",], metrics["healthy",], metrics["lag_seconds",]) == (2, 1, 0)
    assert "boiler" not in running.get("/metrics").text
    assert metrics["refits_total",] > 0


def test_a_working_run_is_healthy(running):
    assert running.get("/healthz").status == 200
    assert running.json("/healthz") == {"status": "ok", "problems": [], "ticks": 600, "rejects": 1, "lag": 0}


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((name, 200) for name in ("localhost", "LOCALHOST:9000", "127.0.0.1:1", "[::1]:80")),
        *((name, 403) for name in ("example.com", "localhost.example.com", "127.0.0.1.example.com:80", "")),
    ],
)
def test_a_loopback_server_answers_only_to_local_names(running, host, status):
    assert running.authority.startswith("127.0.0.1:")
    assert running.get("/forecasts", Host=host).status == status


def test_a_malformed_request_is_refused_and_not_logged():
    with served("run", "-", "--no-state") as server:
        with socket.create_connection(("127.0.0.1", int(server.authority.split(":")[1]))) as link:
            link.sendall(b"GET / NONSENSE\r\n\r\n")
            assert b" 400 " in link.recv(100)
        server.process.stdin.close()
        assert server.process.wait(PATIENCE) == 0
        assert server.process.stderr.read() == b""


def test_it_is_unhealthy_while_the_broker_is_down(tmp_path):
    with Broker("mosquitto", tmp_path) as broker, served("run", f"{broker.url}/in", "--no-state") as server:
        wait_until(lambda: server.get("/healthz").status == 200)
        broker.stop()
        wait_until(lambda: server.get("/healthz").status == 503)
        (problem,) = server.json("/healthz")["problems"]
        assert problem.startswith("source ")
        assert str(broker.port) in problem
        broker.start()
        wait_until(lambda: server.get("/healthz").status == 200)


def test_it_is_unhealthy_while_nobody_reads_its_output(tmp_path):
    ticks = save(tmp_path, "x\n" + "1\n2\n" * 2000)
    with served("run", ticks, stdout=subprocess.PIPE) as server:
        wait_until(lambda: "blocked" in server.get("/healthz").text)
        assert server.get("/healthz").status == 503
        assert len(records_in(server.process.stdout.read())) == 4000


def test_a_port_in_use_gets_one_line_and_costs_no_output_file(tmp_path):
    output = save(tmp_path, "kept", "out.jsonl")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = run("run", save(tmp_path, "x\n1\n2\n"), "--to", output, "--http", port)
    assert (done.returncode, output.read_text()) == (1, "kept")
    assert done.stderr.splitlines() == [
        f"Error: Cannot listen on 127.0.0.1:{port}: address already in use; give --http another port."
    ]


@pytest.mark.parametrize(
    ("text", "host"),
    [
        *((text, "127.0.0.1") for text in ("80", ":80", "localhost:80")),
        ("0.0.0.0:80", "0.0.0.0"),
        ("[::]:80", "::"),
    ],
)
def test_an_address_is_loopback_unless_it_says_otherwise(text, host):
    assert parse_address(text) == (host, 80)


@pytest.mark.parametrize("text", ["", "localhost", "65536", "-1", "::1:80", "http://localhost:80/", "８０"])
def test_a_wrong_address_is_refused(text):
    with pytest.raises(UsageError, match="try 8080"):
        parse_address(text)
