"""`stream-engine cluster`, as several processes."""

import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
from support import quix
from support.command import PATIENCE, run, wait_until
from support.runs import without_repeats
from support.streams import engine_for, forecasts, sine_ticks

from stream_engine.cli.commands import app
from stream_engine.errors import UsageError

QUICK = "group.id=g&session.timeout.ms=4000&heartbeat.interval.ms=200"
KEYS = "abcdefgh"


@contextmanager
def worker(kafka, source, sink, folder, *options):
    command = [
        sys.executable,
        "-P",
        quix.__file__,
        "cluster",
        kafka.url(source, QUICK),
        "--to",
        kafka.url(sink),
    ]
    with (
        folder.with_suffix(".log").open("w") as log,
        subprocess.Popen([*command, "--state", folder, *options], stderr=log) as process,
    ):
        try:
            yield process
        finally:
            process.kill()
            print(folder.with_suffix(".log").read_text())


def test_a_worker_joins_and_one_is_killed_and_the_forecasts_are_those_of_one_process(kafka, tmp_path):
    ticks, sent = sine_ticks(3000, keys=KEYS), 0
    source, sink = kafka.topic(), kafka.topic()

    def feed():
        nonlocal sent
        kafka.send(source, ticks[sent : (sent := sent + 40)])
        output.wait_for(min(sent, len(ticks)))

    with ExitStack() as stack:
        output = stack.enter_context(kafka.reading(sink))
        options = ("--horizon", "3", "--commit-interval", "2s")
        first = stack.enter_context(worker(kafka, source, sink, tmp_path / "first", *options))
        for _ in range(20):
            feed()
        second = stack.enter_context(worker(kafka, source, sink, tmp_path / "second", *options))
        wait_until(lambda: feed() or any((tmp_path / "second").rglob("CURRENT")))  # it has partitions
        for _ in range(20):
            feed()
        wait_until(lambda: kafka.committed("g", source) == sent)
        while kafka.committed("g", source) == sent:
            feed()
        first.kill()
        for _ in range(10):
            feed()
        second.send_signal(signal.SIGTERM)
        assert second.wait(PATIENCE) == 0
        output.count()
    assert sent < len(ticks)
    assert output.records == without_repeats(forecasts(ticks[:sent], engine_for(horizon=3)))
    assert output.records["h", sent // len(KEYS)]["ready"]
    assert kafka.committed("g", source) == sent


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("{0}/a --to {0}/b --every 1s --join both=x,y", "--join cannot work"),
        ("{0}/a --to {0}/b --publish latest", "--publish latest cannot work"),
        ("{0}/a --to out.jsonl", "one source and one sink"),
        ("{0}/a --to {0}/a", "another topic"),
    ],
)
def test_what_cannot_work_across_partitions_is_refused(arguments, said):
    with pytest.raises(UsageError, match=said):
        app(["cluster", *arguments.format("kafka://127.0.0.1:1").split()], standalone_mode=False)


def test_an_unknown_topic_is_one_line(kafka):
    done = run("cluster", kafka.url("nowhere"), "--to", kafka.url("out"))
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "create it" in done.stderr


def test_a_record_that_is_too_large_stops_no_other_key(kafka, tmp_path):
    source, sink = kafka.topic(), kafka.topic()
    wide = {"key": "wide"} | {f"field{n}": 1.2345678 for n in range(50)}
    kafka.send(source, [wide, {"key": "a", "value": 1}], partition=0)
    options = ("--model", "naive", "--horizon", "2000")
    with kafka.reading(sink) as output, worker(kafka, source, sink, tmp_path / "one", *options) as process:
        assert [*output.wait_for(1)] == [("a", 1)]
        process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE) == 0
    assert "1 x record not delivered: too large" in (tmp_path / "one.log").read_text()


def test_alerts_go_to_a_topic_of_their_own(kafka, tmp_path):
    source, sink, alerts = kafka.topic(), kafka.topic(), kafka.topic()
    kafka.send(source, [{"key": key, "value": value} for value in (1, 9, 9) for key in "ab"])
    options = "--alert", "value > 5", "--alert-to", kafka.url(alerts)
    with worker(kafka, source, sink, tmp_path / "one", *options), kafka.reading(alerts) as output:
        found = {place: event["status"] for place, event in output.wait_for(2).items()}
    assert found == {("a", 2): "firing", ("b", 2): "firing"}


@pytest.mark.parametrize(
    ("options", "said"),
    [("silent", "cannot work in a cluster"), ("anomaly --alert-to a.csv", "another topic")],
)
def test_alerts_that_a_cluster_refuses(options, said):
    arguments = f"cluster kafka://127.0.0.1:1/in --to kafka://127.0.0.1:1/out --alert {options}"
    with pytest.raises(UsageError, match=said):
        app(arguments.split(), standalone_mode=False)
