"""Alerts through the whole command: where their events go, and what a kill leaves of them."""

import asyncio
import csv
import json
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from support.brokers import Broker
from support.command import finish, records_in, run, started, wait_for_log, wait_until
from support.live import until
from support.runs import Collector, Feed
from support.streams import save, stamp

from stream_engine import forecasts
from stream_engine.cli.commands import app
from stream_engine.engine.options import RunOptions
from stream_engine.engine.plan import make_plan
from stream_engine.errors import UsageError
from stream_engine.runtime import outlets, pace
from stream_engine.runtime.alerting import FunctionSink
from stream_engine.runtime.jobs import Job

VALUES = [1] * 30 + [9] * 30 + [1] * 30
BOTH = [("firing", "a"), ("firing", "b"), ("resolved", "a"), ("resolved", "b")]


def ticks(values=VALUES, keys="ab", start=0):
    return [{"key": key, "time": stamp(i), "used": v} for i, v in enumerate(values, start) for key in keys]


def table(folder):
    return save(folder, "key,time,used\n" + "".join("{key},{time},{used}\n".format(**t) for t in ticks()))


def written(name):
    return records_in(Path(name).read_bytes()) if Path(name).exists() else []


def brief(events):
    return [(event["status"], event["key"]) for event in events]


def test_events_go_to_the_log_by_default(tmp_path):
    done = run("run", table(tmp_path), variables={"STREAM_ENGINE_ALERT": "used > 5"})
    assert len(records_in(done.stdout)) == 180
    assert f"Warning: Alert 'used > 5' is firing at {stamp(30)}. a: used is 9" in done.stderr
    assert done.stderr.count("is resolved") == 2


def test_standard_output_has_only_events_unless_it_is_named_for_records_too(tmp_path):
    arguments = "run", table(tmp_path), "--alert", "used > 5", "--alert-to", "-"
    events = records_in(run(*arguments).stdout)
    assert brief(events) == BOTH
    names = "alert status key channel seq time observed probability expected earliest latest message"
    assert [*events[0]] == names.split()
    mixed = records_in(run(*arguments, "--to", "-", "--publish", "latest").stdout)
    assert [line for line in mixed if "alert" in line] == events
    assert len(mixed) == 6


def test_each_alert_in_a_file_has_its_own_sinks(tmp_path):
    config = f"""
    source = "{table(tmp_path)}"
    to = "records.jsonl"
    alert_to = "usual.jsonl"
    alert = "used > 8"

    [[alerts]]
    rule = "used > 5"
    name = "=full"
    match = "b"
    for = "10m"
    clear = 3
    probability = 0.9
    to = ["own.csv", "own.jsonl"]
    """
    done = run("run", "--config", save(tmp_path, config, "job.toml"))
    assert (done.returncode, "Alert" in done.stderr) == (0, False), done.stderr
    assert (len(written("records.jsonl")), brief(written("usual.jsonl"))) == (180, BOTH)
    firing, _ = written("own.jsonl")
    assert (firing["alert"], firing["key"], firing["time"]) == ("=full", "b", stamp(40))
    row, _ = csv.DictReader(Path("own.csv").read_text().splitlines())
    assert (row["alert"], row["seq"], row["message"]) == ("'=full", "41", firing["message"])


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ("alert = 'anomaly'\nalert_to = 'a.parquet'", "end the name in .jsonl or .csv"),
        ("alert = 'anomaly'\nalert_to = 'a.jsonl'\nto = 'a.jsonl'", "also another output"),
        ("alert = 'anomaly'\nalert_to = 'notes.jsonl'", "something other than alerts' events"),
        ("[[alerts]]\nmatch = 'a'", 'each needs a line rule = "..."'),
        ("[[alerts]]\nrule = 'anomaly'\nfro = '1m'", "did you mean 'for'"),
        ("[[alerts]]\nrule = 'anomaly'\nfor = true", "for must be DURATION"),
    ],
)
def test_mistakes(tmp_path, config, said):
    Path("notes.jsonl").write_text('{"a": 1}\n')
    with pytest.raises(UsageError, match=said):
        app(
            ["run", str(table(tmp_path)), "--config", str(save(tmp_path, config, "j.toml"))],
            standalone_mode=False,
        )
    assert Path("notes.jsonl").read_text() == '{"a": 1}\n'


async def test_a_program_gets_events_by_a_function(tmp_path):
    heard = []

    async def hear(event):
        heard.append((event.status, event.key))

    alerts = [{"rule": "used > 5", "for": 60, "to": "own.jsonl"}]
    assert len([record async for record in forecasts(table(tmp_path), alerts=alerts, on_alert=hear)]) == 180
    assert heard == BOTH == brief(written("own.jsonl"))


def test_events_reach_kafka(kafka, tmp_path):
    topic = kafka.topic()
    run("run", table(tmp_path), "--alert", "used > 5", "--alert-to", kafka.url(topic))
    with kafka.reading(topic) as output:
        assert sorted(brief(output.wait_for(4).values())) == BOTH


def test_a_pipe_that_goes_quiet_is_silent():
    with started("run", "-", "--alert", "silent 0.5s", "--alert-to", "-") as process:
        for status in ("firing", "resolved"):
            process.stdin.write(b"1\n")
            process.stdin.flush()
            assert json.loads(process.stdout.readline())["status"] == status


def test_a_kill_neither_loses_an_event_nor_repeats_one(tmp_path):
    with Broker("mosquitto", tmp_path) as broker, broker.client("alerts/#") as client:
        arguments = ["run", f"{broker.url}/#", "--alert", "used > 5", "--record", "ticks.rec"]
        arguments += ["--alert-to", "events.jsonl", "--alert-to", f"{broker.url}/alerts", "--to", "r.jsonl"]
        received = []
        for turn, value in enumerate([1, 9, 9, 1]):
            with started(*arguments) as process:
                if not turn:
                    wait_for_log(process, "Subscribed")
                client.publish("in", ticks([value] * 30, start=30 * turn))  # at times while it is away
                wait_until(lambda turn=turn: b'"seq":%d,' % (30 * turn + 30) in read("r.jsonl"))
                if turn % 2:
                    received += client.receive(2)
                    wait_until(lambda turn=turn: len(written("events.jsonl")) == turn + 1)
                    wait_until(lambda: b"/alerts" in read("stream-engine-state/notified"))
                if turn == 3:
                    assert "an alert's event, which is never learnt" in finish(process)
    assert brief(written("events.jsonl")) == BOTH
    assert received == [(f"alerts/{event['key']}", event) for event in written("events.jsonl")]
    assert records_in(run("run", "ticks.rec", "--alert-to", "-").stdout) == written("events.jsonl")


def read(name):
    return Path(name).read_bytes() if Path(name).exists() else b""


def test_silence_does_not_count_while_the_broker_is_down(tmp_path):
    with Broker("mosquitto", tmp_path) as broker:
        arguments = "run", f"{broker.url}/in", "--alert", "silent 3s", "--alert-to", "events.jsonl"
        arguments += "--record", "ticks.rec", "--to", "r.jsonl"
        with started(*arguments, stdout=subprocess.DEVNULL) as process:
            wait_for_log(process, "Subscribed")
            with broker.client() as client:
                client.publish("in", ticks([1], "a"))
            wait_until(lambda: read("r.jsonl"))
            broker.stop()
            time.sleep(4)
            assert written("events.jsonl") == []
            broker.start()
            wait_until(lambda: read("events.jsonl"))
        with started(*arguments) as process, broker.client() as client:
            wait_for_log(process, "Subscribed")
            client.publish("in", ticks([1], "a", 1))
            wait_until(lambda: len(written("events.jsonl")) > 1)
            finish(process)
    assert brief(written("events.jsonl"))[:2] == [("firing", "a"), ("resolved", "a")]
    assert records_in(run("run", "ticks.rec", "--alert-to", "-").stdout) == written("events.jsonl")


async def test_a_sink_that_is_cut_off_keeps_no_event_from_the_others(monkeypatch):
    monkeypatch.setattr(outlets, "STUCK_AFTER", 0.05)
    monkeypatch.setattr(pace, "LONGEST_PAUSE", 0)  # so a checkpoint is always due
    heard, database = [], Collector(accepts=10)
    options = RunOptions(horizon=3, alert=("used > 5",))
    job = Job([Feed(ticks(), 4)], make_plan(options), options, None)
    job.add(database)
    job.routes = {FunctionSink(lambda event: heard.append((event.status, event.key))): lambda _: True}
    with ExitStack() as resources:
        pipeline = job.open(resources)
        running = asyncio.create_task(pipeline.run())
        try:
            await until(lambda: heard == BOTH)
            assert len(database.records) < 60
        finally:
            database.accepts = 1000
        await until(lambda: len(database.records) == 180)
        pipeline.stop()
        await running
    assert [(record["seq"], record["key"]) for record in database.records] == [
        (seq, key) for seq in range(1, 91) for key in "ab"
    ]
