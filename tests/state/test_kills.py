"""The real process, a real broker, and kill -9."""

import signal
import threading
from functools import partial
from itertools import takewhile
from pathlib import Path

from support.brokers import Broker
from support.command import PATIENCE, records_in, run, started, wait_for_log
from support.kills import survive_kills
from support.runs import without_repeats
from support.streams import forecasts, sine_ticks

from stream_engine.engine.options import DEFAULT_STATE
from stream_engine.state.store import Store


def test_kills_and_broker_restarts_under_load_change_no_forecast(tmp_path):
    ticks = sine_ticks(1050, keys="abcdef")
    for tick in ticks[::6]:
        del tick["time"]  # so it is dated on arrival, and a redelivery that was learnt again would show
    settings = (
        f"allow_anonymous true\nmax_queued_messages 0\npersistence true\npersistence_location {tmp_path}/"
    )
    up = threading.Lock()

    with Broker("mosquitto", tmp_path, settings=settings) as broker:

        def publish(some):
            for start in range(0, len(some), 25):
                with up, broker.client() as client:
                    client.publish("ticks", some[start : start + 25])

        def restart_broker(turn):
            if turn in (3, 11):
                with up:
                    broker.restart()

        arguments = ["run", f"{broker.url}/ticks", "--horizon", 3, "--record", "ticks.rec"]
        arguments += ["--alert", "value > 0.5", "--alert", "silent 1s", "--alert-to", "events.jsonl"]
        with started(*arguments) as process:  # the broker keeps ticks only once it has the subscription
            wait_for_log(process, "Subscribed")
            process.send_signal(signal.SIGTERM)
            process.wait(PATIENCE)
        survived = survive_kills(arguments, tmp_path / "out.jsonl", ticks, publish, between=restart_broker)

    replayed = records_in(run("run", "ticks.rec", "--alert-to", "replayed.jsonl").stdout)
    assert len(replayed) == len(ticks)
    assert Path("events.jsonl").read_text() == Path("replayed.jsonl").read_text() != ""
    assert without_repeats(replayed) == survived
    for (key, _), record in survived.items():
        if key == "a":
            record["time"] = record["last_seen"] = None
    assert survived == without_repeats(forecasts(ticks))


def test_kills_change_no_forecast_though_nats_redelivers_late(tmp_path):
    ticks = sine_ticks(100, keys="abc")
    with Broker("nats", tmp_path) as broker, broker.client() as client:
        arguments = ["run", f"{broker.url}/ticks", "--horizon", 3]
        with started(*arguments) as process:
            wait_for_log(process, "Subscribed")
            process.send_signal(signal.SIGTERM)
            process.wait(PATIENCE)
        # NATS sends new ticks before those that a kill lost, so only the order may differ.
        survived = survive_kills(
            arguments, tmp_path / "out.jsonl", ticks, partial(client.publish, "ticks"), 4
        )
    assert sorted((r["key"], r["time"]) for r in survived.values()) == sorted(
        (r["key"], r["time"]) for r in forecasts(ticks)
    )


def test_a_password_reaches_neither_the_state_nor_the_recording_nor_the_log(tmp_path):
    with Broker("mosquitto", tmp_path) as broker, broker.client("out/#") as client:
        address = broker.url.replace("//", "//me:hunter2@")
        with started("run", f"{address}/in", "--to", f"{address}/out", "--record", "ticks.rec") as process:
            log = b"".join(takewhile(lambda line: b"Subscribed" not in line, process.stderr))
            client.publish("in", [1, 2])
            client.receive(2)
            process.kill()
            log += process.stderr.read()
    with Store.snapshot(Path(DEFAULT_STATE)) as store:
        stored = repr([store.head(), *store.backlog(store.head())]).encode()
    assert b"127.0.0.1" in stored
    assert b"hunter2" not in log + stored + Path("ticks.rec").read_bytes()


def test_a_record_that_a_kill_tore_is_removed_from_a_redirected_output():
    Path("out.jsonl").write_bytes(b'{"seq":0}\n{"key":"stdin","se')
    with (
        Path("out.jsonl").open("ab") as output,
        started("run", "-", "--state", "s", stdout=output) as process,
    ):
        process.communicate(b"1\n", PATIENCE)
    assert [record["seq"] for record in records_in(Path("out.jsonl").read_bytes())] == [0, 1]
