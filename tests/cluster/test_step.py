"""The step inside a user's own application."""

import signal

import pytest
from confluent_kafka import KafkaError
from quixstreams import Application
from quixstreams.models import TopicAdmin
from quixstreams.sinks import BatchingSink, SinkBackpressureError
from support import quix
from support.command import PATIENCE
from support.runs import without_repeats
from support.streams import engine_for, forecasts, sine_ticks

from stream_engine.cluster import forecast, shards
from stream_engine.cluster.shards import PartitionLost
from stream_engine.engine.keys.series import Series
from stream_engine.errors import UsageError

OFFSET_COMMIT = 8  # the request's number in Kafka's protocol


@pytest.fixture
def application(mock_kafka, monkeypatch, tmp_path):
    monkeypatch.setattr(TopicAdmin, "inspect_topics", quix.inspect_topics)
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # Quix would keep the test run's signals

    def make(topic, folder="state", interval=1000, **how):
        app = Application(
            mock_kafka.brokers,
            consumer_group="g",
            auto_offset_reset="earliest",
            commit_interval=interval,
            state_dir=tmp_path / folder,
            consumer_poll_timeout=0.05,
            consumer_extra_config={"session.timeout.ms": 3000, "heartbeat.interval.ms": 200},
            loglevel=None,
        )
        return app, app.dataframe(app.topic(topic, **how))

    return make


def collect(app, count):
    return without_repeats(app.run(count=count, timeout=PATIENCE))


@pytest.mark.parametrize(
    "options", [{"horizon": 3, "total": "30m"}, {"horizon": "6m", "every": "2m", "agg": ("mean",)}]
)
def test_a_worker_with_an_empty_disk_carries_on_from_the_changelog(
    mock_kafka, application, monkeypatch, options
):
    monkeypatch.setattr(shards, "PIECE_BYTES", 1000)
    ticks, topic, records = sine_ticks(120, keys="abc"), mock_kafka.topic(), {}
    for folder, start, end in (("one", 0, 240), ("two", 240, 360)):
        expected = without_repeats(forecasts(ticks[:end], engine_for(**options)))
        mock_kafka.send(topic, ticks[start:end])
        app, frame = application(topic, folder)
        forecast(frame, **options)
        records |= collect(app, len(expected) - len(records))
        assert records == expected


def test_a_derived_bar_carries_on_in_another_worker(mock_kafka, application):
    ticks, topic, records = sine_ticks(41), mock_kafka.topic(), {}
    for folder, start, end in (("one", 0, 22), ("two", 22, 41)):
        mock_kafka.send(topic, ticks[start:end])
        app, frame = application(topic, folder)
        forecast(frame, every="5m", value="range=max(value)-min(value)")
        records |= collect(app, 4)
    bars = [[tick["value"] for tick in ticks[start : start + 5]] for start in range(0, 40, 5)]
    assert [r["channels"]["range"]["observed"] for r in records.values()] == [max(b) - min(b) for b in bars]


def test_a_key_is_encoded_once_a_commit_and_later_steps_have_state(mock_kafka, application, monkeypatch):
    encoded, to_bytes = [], Series.to_bytes
    monkeypatch.setattr(Series, "to_bytes", lambda series: encoded.append(series.key) or to_bytes(series))
    mock_kafka.send(topic := mock_kafka.topic(), sine_ticks(50, keys="abc"))

    def number(record, state):
        state.set("seen", state.get("seen", 0) + 1)
        return record | {"seen": state.get("seen")}

    app, frame = application(topic)
    forecast(frame, model="naive", value="value").apply(number, stateful=True)
    assert [record["seen"] - record["seq"] for record in collect(app, 150).values()] == [0] * 150
    assert sorted(encoded) == ["a", "b", "c"]


def test_ticks_that_are_read_again_after_a_refused_commit_are_learnt_once(mock_kafka, application):
    ticks, written, refusals = sine_ticks(40, keys="abc"), [], [SinkBackpressureError(0.1)]
    mock_kafka.send(topic := mock_kafka.topic(), ticks)
    app, frame = application(topic, interval=0.2)

    class Reluctant(BatchingSink):
        def write(self, batch):
            if refusals:
                raise refusals.pop()
            written.extend(item.value for item in batch)
            if len(written) >= len(ticks):
                app.stop()

    forecast(frame, horizon=3).sink(Reluctant())
    app.run(timeout=PATIENCE)
    assert without_repeats(written) == without_repeats(forecasts(ticks))


@pytest.mark.parametrize(("partitions", "series"), [(4, {"a"}), (1, {"a", "b", "c"})])
def test_a_series_that_could_be_split_is_skipped_aloud(mock_kafka, application, caplog, partitions, series):
    topic = mock_kafka.topic(partitions)
    mock_kafka.create(f"changelog__g--{topic}--forecasts", partitions)
    mock_kafka.send(topic, [{"key": "b", "value": 1}], key=None, partition=0)
    mock_kafka.send(topic, [{"key": "c", "value": 1}, b"junk", None, 1], key="a", partition=0)
    app, frame = application(topic, value_deserializer="bytes")
    forecast(frame, model="naive")
    assert {key for key, _ in collect(app, len(series))} == series
    assert ("not its message's Kafka key" in caplog.text) == (partitions > 1)


def test_a_worker_that_has_been_replaced_writes_nothing_to_the_changelog(mock_kafka, application):
    mock_kafka.send(topic := mock_kafka.topic(), sine_ticks(5))
    app, frame = application(topic)
    forecast(frame, model="naive")
    mock_kafka.call("push_request_errors_array", OFFSET_COMMIT, 1, [KafkaError.UNKNOWN_MEMBER_ID])
    with pytest.raises(PartitionLost):
        collect(app, 5)
    assert mock_kafka.length(f"changelog__g--{topic}--forecasts") == mock_kafka.committed("g", topic) == 0


def test_mistakes_are_named(mock_kafka, application):
    _, frame = application(mock_kafka.topic())
    with pytest.raises(UsageError, match="no option 'horizn'"):
        forecast(frame, horizn=3)
    forecast(frame)
    with pytest.raises(UsageError, match="a `store` of its own"):
        forecast(frame, horizon=3)


def test_events_come_among_the_records_and_a_standing_alert_outlives_its_worker(mock_kafka, application):
    topic, events = mock_kafka.topic(), []
    for folder, value in (("one", 9), ("two", 9), ("three", 1)):
        mock_kafka.send(topic, [{"key": "a", "value": value}] * 30)
        app, frame = application(topic, folder)
        forecast(frame, alert="value > 5")
        rows = app.run(count=30 + (folder != "two"), timeout=PATIENCE)
        events += [(folder, row["status"]) for row in rows if "alert" in row]
    assert events == [("one", "firing"), ("three", "resolved")]
