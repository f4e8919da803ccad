"""The whole command between Kafka topics."""

import pytest
from support.brokers import free_port
from support.command import finish, records_in, run, started, wait_for_log
from support.runs import without_repeats
from support.streams import json_lines, sine_ticks


def test_ticks_through_kafka_give_the_forecasts_of_a_pipe(kafka):
    ticks = sine_ticks(200, keys="abcde")
    expected = without_repeats(records_in(run("run", "-", "--no-state", stdin=json_lines(ticks)).stdout))
    source, sink = kafka.topic(), kafka.topic()
    kafka.send(source, ticks[:500])
    with (
        started("run", kafka.url(source, "group.id=g"), "--to", kafka.url(sink), "--no-state") as process,
        kafka.reading(sink) as output,
    ):
        output.wait_for(500)
        kafka.send(source, [b"garbage", *ticks[500:]])
        assert output.wait_for(1000) == expected
        wait_for_log(process, "message skipped")
        finish(process)
    assert kafka.committed("g", source) == 1001


@pytest.mark.parametrize("format", ["nested", "flat"])
def test_its_own_forecasts_are_not_learnt(kafka, format):
    kafka.send(topic := kafka.topic(), [{"key": "a", "value": 1}])
    with started(
        "run", kafka.url(topic), "--to", kafka.url(topic), "--format", format, "--no-state"
    ) as process:
        wait_for_log(process, "forecast record")
        assert "1 record for 1 key" in finish(process)


def test_a_broker_that_is_not_there_is_one_line():
    done = run("run", f"kafka://me:s3cret@127.0.0.1:{free_port()}/t", "--no-state")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "Connection refused" in done.stderr
    assert "s3cret" not in done.stderr
