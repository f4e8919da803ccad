"""The MQTT adapters against real brokers, over links that fail."""

import asyncio
from contextlib import aclosing

import pytest
from stream_engine.adapters.mqtt import connection, sink, source
from support.brokers import KINDS, Broker, Relay
from support.command import PATIENCE
from support.streams import batches_of, engine_for, processed, summarise

from stream_engine import StreamEngineError
from stream_engine.engine.ports import Reading, Writing


@pytest.fixture(params=KINDS)
def broker(request, tmp_path):
    with Broker(request.param, tmp_path) as running:
        yield running


@pytest.fixture
def mosquitto(tmp_path):
    with Broker("mosquitto", tmp_path) as running:
        yield running


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def publish(broker, messages, topic="in/a", retain=False):
    with broker.client() as client:
        await asyncio.to_thread(client.publish, topic, messages, retain)


async def read_up_to(ticks, last):
    """The values that a source gives, up to and including `last`."""
    values = []
    async with asyncio.timeout(PATIENCE), aclosing(ticks.batches()) as batches:
        while last not in values:
            values += [fields["value"] for _, _, fields in summarise([await anext(batches)]).rows]
    return values


def records(values):
    return processed(engine_for(horizon=1), batches_of(values)[0])


async def test_a_source_resubscribes_when_the_broker_restarts(broker):
    async with source.MqttSource(f"{broker.url}/in/#", Reading()) as ticks:
        broker.stop()
        broker.start()
        await until(lambda: ticks._subscriptions == 2 and ticks._connection.up.is_set())
        await publish(broker, [1, 2])
        assert await read_up_to(ticks, 2) == [1, 2]


async def test_a_retained_tick_is_learnt_once_over_three_reconnects(broker):
    await publish(broker, [1], retain=True)
    with Relay(broker) as relay:
        async with source.MqttSource(f"{relay.url}/in/#", Reading()) as ticks:
            assert await read_up_to(ticks, 1) == [1]
            for round in (2, 3, 4):
                await asyncio.sleep(0.1)  # lets acknowledgements through, so that nothing is redelivered
                relay.cut()
                await until(lambda n=round: ticks._subscriptions == n and ticks._connection.up.is_set())
            await publish(broker, [2])
            assert await read_up_to(ticks, 2) == [2]


async def test_a_silent_link_is_noticed_and_loses_nothing_that_the_broker_kept(
    mosquitto, monkeypatch, caplog
):
    monkeypatch.setattr(connection, "KEEPALIVE", 1)
    with Relay(mosquitto) as relay:
        async with source.MqttSource(f"{relay.url}/in/#", Reading()) as ticks:
            relay.passing = False
            await publish(mosquitto, [1, 2, 3])
            await until(lambda: "Lost the connection" in caplog.text)
            relay.passing = True
            assert await read_up_to(ticks, 3) == [1, 2, 3]


async def test_a_burst_beyond_the_brokers_queue_arrives_whole(mosquitto):
    async with source.MqttSource(f"{mosquitto.url}/in/#", Reading()) as ticks:
        with mosquitto.client() as client:
            client.publish("in/a", range(3000))  # blocks the event loop, as a stalled process would
        assert await read_up_to(ticks, 2999) == list(range(3000))


async def test_what_overflows_the_backlog_is_counted(broker, monkeypatch):
    monkeypatch.setattr(source, "BACKLOG_BYTES", 1000)
    async with source.MqttSource(f"{broker.url}/in/#", Reading()) as ticks:
        await publish(broker, range(50))
        await until(lambda: ticks._dropped + len(ticks._backlog) == 50)
        ticks.stop()
        result = summarise([batch async for batch in ticks.batches()])
    assert len(result.rows) == 5
    assert result.faults == {"message dropped: the backlog is full": 45}


async def test_a_cut_sink_delivers_everything_once_it_is_mended(broker):
    with Relay(broker) as relay, broker.client("out/#") as listener:
        async with sink.MqttSink(f"{relay.url}/out", Writing(1)) as out:
            relay.passing = False
            writing = asyncio.create_task(out.write(records(range(sink.WINDOW + 50))))
            await until(lambda: len(out._sent) == sink.WINDOW)
            relay.cut()
            relay.passing = True
            await writing
        assert [record["seq"] for _, record in listener.receive(sink.WINDOW + 50)] == [
            *range(1, sink.WINDOW + 51)
        ]


async def test_a_stopping_sink_gives_up_on_a_dead_broker(broker, monkeypatch):
    monkeypatch.setattr(sink, "PATIENCE", 0.2)
    async with sink.MqttSink(f"{broker.url}/out", Writing(1)) as out:
        broker.stop()
        out.stop()
        with pytest.raises(StreamEngineError, match="not answering"):
            await out.write(records([1]))


async def test_a_record_that_the_broker_refuses_is_not_taken_for_delivered(tmp_path):
    (tmp_path / "acl").write_text("topic read #\n")
    with Broker("mosquitto", tmp_path, settings=f"allow_anonymous true\nacl_file {tmp_path}/acl") as strict:
        async with sink.MqttSink(f"{strict.url}/out", Writing(1)) as out:
            with pytest.raises(StreamEngineError, match="access rules"):
                await out.write(records([1]))
