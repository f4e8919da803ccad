"""The Compose file's broker and forecaster, run from their own commands but outside containers."""

import getpass
import os
import shutil
import socket
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import yaml
from support.brokers import Client, free_port
from support.command import run, wait_until
from support.served import served

DEPLOY = Path(__file__).parents[2] / "deploy"
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
LOGIN = ("gateway", "a $ecret: 'with' %s marks")


def rehomed(text, folder):
    """With the test's folder and user in place of the container's."""
    for path in ("/etc/mosquitto", "/var/lib/mosquitto"):
        text = text.replace(path, str(folder))
    return text.replace("chown mosquitto:", "touch").replace("$$", "$")


@contextmanager
def mosquitto(folder, port):
    if not shutil.which("mosquitto"):
        pytest.skip("mosquitto is not on the PATH")
    settings = (DEPLOY / "mosquitto.conf").read_text().replace("listener 1883", f"listener {port} 127.0.0.1")
    (folder / "mosquitto.conf").write_text(f"user {getpass.getuser()}\n{rehomed(settings, folder)}")
    command = [rehomed(part, folder) for part in SERVICES["mosquitto"]["command"]]
    variables = os.environ | {"MQTT_PASSWORD": LOGIN[1]}

    def listening():
        assert process.poll() is None, "the broker did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, env=variables, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(listening)
            yield
        finally:
            process.terminate()


def connected(port):
    return closing(Client(port, login=LOGIN))


@contextmanager
def gateway(port):
    service = SERVICES["stream-engine"]
    variables = {
        name: value.replace("//mosquitto/", f"//127.0.0.1:{port}/")
        for name, value in service["environment"].items()
        if name != "STREAM_ENGINE_HTTP"
    }
    variables["STREAM_ENGINE_MQTT_PASSWORD"] = LOGIN[1]
    mounts = {inside: DEPLOY / outside for outside, inside, *_ in (v.split(":") for v in service["volumes"])}
    command = [mounts.get(part, part) for part in service["command"]]
    with served(*command, variables=variables) as server:
        wait_until(lambda: server.get("/healthz").status == 200)
        yield server


@pytest.mark.parametrize("login", ["", "gateway:wrong@"])
def test_the_broker_refuses_a_client_without_the_password(tmp_path, login):
    with mosquitto(tmp_path, port := free_port()):
        done = run("run", f"mqtt://{login}127.0.0.1:{port}/sensors/#", "--no-state")
    assert done.returncode == 1
    assert "refused the login" in done.stderr


def test_the_gateway_forecasts_each_sensor_two_hours_ahead(tmp_path):
    start = (int(time.time()) // 300 - 20) * 300
    with mosquitto(tmp_path, port := free_port()), gateway(port), connected(port) as client:
        client.subscribe("forecasts/#")
        for sensor in ("hall", "meter/power", "roof/rain"):
            ticks = [{"time": start + 100 * step, "value": step} for step in range(5)]
            client.publish(f"sensors/{sensor}", ticks)
        first = {}
        while len(first) < 3:
            first = dict(client.receive(1)) | first
    channels = {topic: record["channels"]["value"] for topic, record in first.items()}
    assert {topic: channel["observed"] for topic, channel in channels.items()} == {
        "forecasts/sensors/hall": 2,
        "forecasts/sensors/meter/power": 1,
        "forecasts/sensors/roof/rain": 3,
    }
    record = first["forecasts/sensors/hall"]
    assert record["step"] * len(record["channels"]["value"]["value"]) == 2 * 3600


def test_a_backlog_past_the_stock_limit_outlasts_a_restart_of_both(tmp_path):
    port, now = free_port(), time.time()
    with mosquitto(tmp_path, port):
        with gateway(port):
            pass
        with connected(port) as client:
            client.publish("sensors/hall", [{"time": now, "value": step} for step in range(3000)])
    with mosquitto(tmp_path, port), gateway(port) as server:
        wait_until(lambda: server.json("/healthz")["ticks"] == 3000)
        assert server.json("/healthz")["rejects"] == 0


def test_prometheus_scrapes_the_port_that_is_served():
    (job,) = yaml.safe_load((DEPLOY / "prometheus.yml").read_text())["scrape_configs"]
    port = SERVICES["stream-engine"]["environment"]["STREAM_ENGINE_HTTP"].split(":")[1]
    assert job["static_configs"] == [{"targets": [f"stream-engine:{port}"]}]
