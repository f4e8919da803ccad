"""The whole command between real brokers."""

import subprocess

import pytest
import trustme
from support.brokers import KINDS, Broker, free_port
from support.command import finish, records_in, run, started, wait_for_log
from support.streams import save, sine_ticks, stamp


@pytest.mark.parametrize(
    ("kind", "options"),
    [("amqtt", ""), ("nats", ""), ("mosquitto", "?protocol=5"), ("mosquitto", "?protocol=3.1.1&qos=0")],
)
def test_ticks_through_a_broker_give_the_forecasts_of_the_file(tmp_path, kind, options):
    ticks = sine_ticks(200, keys=["plant/boiler", "pump"])
    del ticks[300:310]  # a dropout
    path = save(tmp_path, "key,time,value\n" + "".join("{key},{time},{value}\n".format(**t) for t in ticks))
    expected = records_in(run("run", path).stdout)
    assert len(expected) == len(ticks)
    assert expected[-1]["ready"]

    with (
        Broker(kind, tmp_path) as broker,
        broker.client("forecasts/#") as client,
        started(
            "run", f"{broker.url}/ticks/#{options}", "--to", f"{broker.url}/forecasts{options}"
        ) as process,
    ):
        wait_for_log(process, "Subscribed")
        client.publish("ticks/all", [*ticks[:99], b"garbage", *ticks[99:]])
        assert client.receive(len(ticks)) == [(f"forecasts/{record['key']}", record) for record in expected]
        assert "1 x message skipped" in finish(process)


@pytest.mark.parametrize(("kind", "format"), [("amqtt", "flat"), ("mosquitto", "nested")])
def test_odd_keys_get_valid_topics_and_forecasts_are_not_learnt(tmp_path, kind, format):
    with (
        Broker(kind, tmp_path) as broker,
        broker.client("out/#") as client,
        started("run", f"{broker.url}/#", "--to", f"{broker.url}/out", "--format", format) as process,
    ):
        wait_for_log(process, "Subscribed")
        client.publish("in", [{"key": "a+#\0", "value": 1}])
        wait_for_log(process, "forecast record")
        client.publish("room/1", [21.5])
        (odd, _), (plain, record) = client.receive(2)
        assert (odd, plain) == ("out/a%2B%23%00", "out/room/1")
        assert record["time"].endswith("Z")
        assert "2 records." in finish(process)


@pytest.mark.parametrize("kind", KINDS)
def test_tls_needs_a_trusted_certificate(tmp_path, kind):
    authority, ca, server = trustme.CA(), tmp_path / "ca.pem", tmp_path / "server.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(server)
    with Broker(kind, tmp_path, tls=server) as broker, broker.client("out/#", ca=ca) as client:
        untrusted = run("run", "-", "--to", f"{broker.url}/out", stdin=b"1\n")
        assert (untrusted.returncode, untrusted.stderr.count("\n")) == (1, 1)
        assert "tls_ca" in untrusted.stderr
        assert run("run", "-", "--to", f"{broker.url}/out?tls_ca={ca}", stdin=b"2\n").returncode == 0
        assert client.receive(1)[0][1]["channels"]["value"]["observed"] == 2


@pytest.mark.parametrize(("password", "status"), [("right-s3cret", 0), ("wrong-s3cret", 1)])
def test_a_login_is_used_and_never_shown(tmp_path, password, status):
    broker = Broker("mosquitto", tmp_path, settings=f"password_file {tmp_path}/users")
    subprocess.run(["mosquitto_passwd", "-c", "-b", tmp_path / "users", "me", "right-s3cret"], check=True)
    with broker:
        done = run("run", "-", "--to", broker.url.replace("//", f"//me:{password}@") + "/out", stdin=b"1\n")
    assert done.returncode == status
    assert ("refused the login" in done.stderr) == bool(status)
    assert "s3cret" not in done.stderr


def test_a_broker_that_is_not_there_is_one_line():
    done = run("run", f"mqtt://me:s3cret@127.0.0.1:{(port := free_port())}/#", "--no-state")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert f"Cannot connect to mqtt://127.0.0.1:{port}" in done.stderr
    assert "s3cret" not in done.stderr


def test_a_client_certificate_is_presented(tmp_path):
    authority, ca, server = trustme.CA(), tmp_path / "ca.pem", tmp_path / "server.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(server)
    mine = authority.issue_cert("me.example", common_name="me")
    mine.cert_chain_pems[0].write_to_path(tmp_path / "me.pem")
    mine.private_key_pem.write_to_path(tmp_path / "me.key")
    settings = f"cafile {ca}\nrequire_certificate true\nuse_identity_as_username true"
    with Broker("mosquitto", tmp_path, tls=server, settings=settings) as broker:
        to = f"{broker.url}/out?tls_ca={ca}"
        without = run("run", "-", "--to", to, stdin=b"1\n")
        assert (without.returncode, without.stderr.count("\n")) == (1, 1)
        assert "tls_cert" in without.stderr
        to += f"&tls_cert={tmp_path}/me.pem&tls_key={tmp_path}/me.key"
        assert run("run", "-", "--to", to, stdin=b"1\n" * 500).returncode == 0


def test_records_that_the_broker_refuses_are_in_the_totals(tmp_path):
    path = save(tmp_path, "key,value\n" + f"small,1\n{'long' * 125},2\n" * 3)
    settings = "allow_anonymous true\nmessage_size_limit 500"
    with Broker("mosquitto", tmp_path, settings=settings) as broker, broker.client("out/#") as client:
        done = run("run", path, "--key", "key", "--horizon", 1, "--to", f"{broker.url}/out")
        assert [topic for topic, _ in client.receive(3)] == ["out/small"] * 3
    assert done.returncode == 0
    assert "3 x record not delivered: too large for the broker" in done.stderr
    assert "a record of 'longlong" in done.stderr


def test_a_weather_forecast_on_a_topic_of_its_own_outlasts_a_restart(tmp_path):
    heat = [i * i % 23 for i in range(205)]
    weather = [{"time": stamp(60 * i), "heat": value, "wind": 1} for i, value in enumerate(heat)]
    ticks = [{"time": stamp(60 * i), "load": 100 + 3 * heat[i], "heat": heat[i]} for i in range(201)]
    with Broker("mosquitto", tmp_path) as broker, broker.client("forecasts/#") as client:
        command = (
            "run",
            f"{broker.url}/home/#",
            "--to",
            f"{broker.url}/forecasts",
            "--state",
            tmp_path / "state",
        )
        options = "--value", "load", "--future", "heat", "--horizon", 4
        with started(*command, *options) as process:
            wait_for_log(process, "Subscribed")
            client.publish("home/meter", ticks[:199])
            client.publish("home/weather", [weather[200:]])
            client.publish("home/meter", ticks[199:200])
            client.receive(200)
            assert "skipped" not in finish(process)
        with started(*command, *options) as process:
            wait_for_log(process, "Subscribed")
            client.publish("home/meter", ticks[200:])
            *_, (_, record) = client.receive(1)
    assert record["seq"] == 201
    assert record["channels"]["load"]["value"] == pytest.approx([100 + 3 * h for h in heat[201:]], abs=2)
