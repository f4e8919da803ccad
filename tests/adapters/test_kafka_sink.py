import asyncio

import pytest
from confluent_kafka import KafkaError
from stream_engine.adapters.kafka import sink as kafka_sink
from support.command import PATIENCE, wait_until
from support.runs import without_repeats
from support.streams import as_json, batches_of, engine_for, processed, sine_ticks

from stream_engine.engine.ports import Writing
from stream_engine.errors import StreamEngineError
from stream_engine.runtime.assembly import sink_for

PRODUCE = 0  # the request's number in Kafka's protocol


@pytest.fixture(scope="module")
def records():
    (batch,) = batches_of(sine_ticks(30, keys=["a", "é/\0"]))
    return processed(engine_for(model="naive"), batch)


@pytest.mark.parametrize("query", ["", "acks=1", "queue.buffering.max.messages=7"])
async def test_records_are_keyed_by_their_series(kafka, records, query):
    async with sink_for(kafka.url(topic := kafka.topic(), query), Writing(12)) as sink:
        await sink.write(records)
    with kafka.reading(topic) as output:
        assert output.wait_for(60) == without_repeats(as_json(records))


async def test_a_write_waits_out_an_outage(mock_kafka, records):
    async with sink_for(mock_kafka.url(topic := mock_kafka.topic()), Writing(12)) as sink:
        with mock_kafka.outage():
            writing = asyncio.create_task(sink.write(records))
            await asyncio.to_thread(wait_until, lambda: not sink.connected)
            assert not writing.done()
        await asyncio.wait_for(writing, PATIENCE)
        assert sink.connected
    with mock_kafka.reading(topic) as output:
        assert len(output.wait_for(60)) == 60


async def test_a_stopping_run_gives_up_on_a_dead_broker(mock_kafka, records, monkeypatch):
    monkeypatch.setattr(kafka_sink, "PATIENCE", 0.2)
    async with sink_for(mock_kafka.url(mock_kafka.topic()), Writing(12)) as sink:
        sink.stop()
        with mock_kafka.outage(), pytest.raises(StreamEngineError, match="not answering"):
            await sink.write(records)


async def test_a_refused_record_fails_the_write(mock_kafka, records):
    async with sink_for(mock_kafka.url(mock_kafka.topic(1)), Writing(12)) as sink:
        mock_kafka.call("push_request_errors_array", PRODUCE, 1, [KafkaError.TOPIC_AUTHORIZATION_FAILED])
        with pytest.raises(StreamEngineError, match=r"refused a record.*access rules"):
            await sink.write(records)


async def test_a_record_that_is_too_large_stops_no_other_key(kafka, caplog):
    wide = {"key": "wide"} | {f"field{n}": 1.5 for n in range(40)}
    batches = batches_of([wide, {"key": "narrow", "value": 1}] * 3)
    async with sink_for(kafka.url(topic := kafka.topic(1), "message.max.bytes=2000"), Writing(12)) as sink:
        await sink.write(processed(engine_for(model="naive"), *batches))
    assert sink.remarks.faults == {"record not delivered: too large for Kafka": 3}
    assert "a record of 'wide'" in caplog.text
    with kafka.reading(topic, 1) as output:
        assert [*output.wait_for(3)] == [("narrow", 1), ("narrow", 2), ("narrow", 3)]


async def test_of_a_batch_that_the_broker_returns_only_the_record_at_fault_is_left_out(mock_kafka, records):
    async with sink_for(mock_kafka.url(topic := mock_kafka.topic(1), "linger.ms=1000"), Writing(12)) as sink:
        mock_kafka.call("push_request_errors_array", PRODUCE, 2, [KafkaError.MSG_SIZE_TOO_LARGE] * 2)
        await sink.write(records)
    assert sink.remarks.faults.total() == 1
    with mock_kafka.reading(topic, 1) as output:
        assert len(output.wait_for(59)) == 59
