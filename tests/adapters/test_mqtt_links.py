"""The MQTT adapters against real brokers, over links that fail."""

import asyncio

import pytest
from stream_engine.adapters import live
from stream_engine.adapters.mqtt import connection, sink
from support.brokers import KINDS, Broker, Relay
from support.command import PATIENCE
from support.live import Follower, until
from support.streams import batches_of, engine_for, processed

from stream_engine import StreamEngineError
from stream_engine.engine.ports import Writing


@pytest.fixture(params=KINDS)
def broker(request, tmp_path):
    with Broker(request.param, tmp_path) as running:
        yield running


@pytest.fixture
def mosquitto(tmp_path):
    with Broker("mosquitto", tmp_path) as running:
        yield running


async def publish(broker, messages, topic="in/a", **options):
    with broker.client() as client:
        await asyncio.to_thread(client.publish, topic, messages, **options)


async def subscribed(caplog, times):
    await until(lambda: caplog.text.count("Subscribed") >= times)


@pytest.fixture(autouse=True)
def _log(caplog):
    caplog.set_level("INFO")


def records(values):
    return processed(engine_for(horizon=1), batches_of(values)[0])


async def test_a_source_resubscribes_when_the_broker_restarts(broker, caplog):
    async with Follower(f"{broker.url}/in/#") as run:
        broker.stop()
        await until(lambda: any(batch.down for batch in run.batches))
        assert not run.source.connected
        broker.start()
        await subscribed(caplog, 2)
        await publish(broker, [1, 2])
        assert await run.up_to(2) == [1, 2]
        assert run.source.connected


async def test_a_retained_tick_is_learnt_once_over_reconnects_and_restarts(mosquitto, caplog):
    await publish(mosquitto, [1], retain=True)
    with Relay(mosquitto) as relay:
        async with Follower(f"{relay.url}/in/#") as run:
            await run.up_to(1)
            for times in (2, 3, 4):
                relay.cut()
                await subscribed(caplog, times)
        async with run:
            await subscribed(caplog, 5)
            await publish(mosquitto, [2], retain=True)
            assert await run.up_to(2) == [1, 2]


@pytest.mark.parametrize("options", ["", "?protocol=3.1.1", "?qos=2"])
async def test_what_was_journalled_but_not_acknowledged_is_not_learnt_twice(mosquitto, options):
    async with Follower(f"{mosquitto.url}/in/#{options}", acknowledging=False) as run:
        await publish(mosquitto, [7] * 3, qos=2)
        await until(lambda: len(run.values) == 3)
        run.reading = False
        await publish(mosquitto, [7] * 4, qos=2)  # received, and lost with the process
        await until(lambda: run.source.unacknowledged == 7)
    await publish(mosquitto, [7] * 2)
    async with run:  # takes the rest, and again ends before it acknowledges
        await until(lambda: len(run.values) >= 9)
    run.acknowledging = True
    async with run:
        await publish(mosquitto, [7, 8])
        assert await run.up_to(8) == [7] * 10 + [8]
        await until(lambda: run.source.unacknowledged == 0)


async def test_acknowledgements_that_the_link_swallows_cause_no_repeats(mosquitto):
    with Relay(mosquitto) as relay:
        async with Follower(f"{relay.url}/in/#", acknowledging=False) as run:
            await publish(mosquitto, [7] * 50)
            await until(lambda: len(run.values) == 50)
            relay.passing = False
            await run.source.acknowledge(run.batches[-1])
            await publish(mosquitto, [7] * 5 + [8])
            relay.cut()
            relay.passing = True
            assert await run.up_to(8) == [7] * 55 + [8]


async def test_settled_messages_leave_the_cursor(mosquitto):
    async with Follower(f"{mosquitto.url}/in/#") as run:
        await publish(mosquitto, range(100))
        await until(lambda: run.source._link.settled == 100)
        await publish(mosquitto, [100])
        await run.up_to(100)
    assert sum(type(mark) is int for mark in run.cursor.values()) == 1


@pytest.mark.parametrize("other", ["in/b", "in/+"])
async def test_the_same_client_id_with_another_topic_learns_only_that(mosquitto, caplog, other):
    async with Follower(f"{mosquitto.url}/in/#?client_id=me") as run:
        await until(lambda: run.cursor)
    await publish(mosquitto, [1], "in/a/old")
    run.address = f"{mosquitto.url}/{other}?client_id=me"
    async with run:
        await subscribed(caplog, 2)
        await publish(mosquitto, [2], "in/a/old")
        await publish(mosquitto, [3, 4], "in/b")
        assert await run.up_to(4) == [3, 4]


async def test_a_silent_link_is_noticed_and_loses_nothing_that_the_broker_kept(mosquitto, monkeypatch):
    monkeypatch.setattr(connection, "KEEPALIVE", 1)
    with Relay(mosquitto) as relay:
        async with Follower(f"{relay.url}/in/#") as run:
            relay.passing = False
            await publish(mosquitto, [1, 2, 3])
            await until(lambda: not run.source.connected)
            relay.passing = True
            assert await run.up_to(3) == [1, 2, 3]


async def test_a_burst_beyond_the_brokers_queue_arrives_whole(mosquitto):
    async with Follower(f"{mosquitto.url}/in/#") as run:
        with mosquitto.client() as client:
            client.publish("in/a", range(3000))  # blocks the event loop, as a stalled process would
        assert await run.up_to(2999) == list(range(3000))


async def test_a_huge_message_is_skipped_and_acknowledged(mosquitto):
    async with Follower(f"{mosquitto.url}/in/#") as run:
        await publish(mosquitto, [1, b"1" * 5_000_000, 2])
        assert await run.up_to(2) == [1, 2]
        await until(lambda: run.source._link.settled == 3)
    assert list(run.faults.elements()) == ["message skipped: larger than 1,048,576 bytes"]


async def test_a_full_backlog_leaves_the_ticks_with_the_broker(mosquitto, monkeypatch):
    monkeypatch.setattr(live, "BACKLOG_BYTES", 1000)
    async with Follower(f"{mosquitto.url}/in/#") as run:
        run.reading = False
        await publish(mosquitto, range(50))
        await until(lambda: not run.source.connected)
        monkeypatch.undo()
        run.reading = True
        assert await run.up_to(49) == list(range(50))
        assert run.source.can_wait


@pytest.mark.parametrize(("options", "qos"), [("?qos=0", 1), ("", 0)])
async def test_at_qos_0_what_overflows_the_backlog_is_counted(mosquitto, monkeypatch, options, qos):
    monkeypatch.setattr(live, "BACKLOG_BYTES", 1000)
    async with Follower(f"{mosquitto.url}/in/#{options}") as run:
        await until(lambda: run.cursor)
        run.reading = False
        await publish(mosquitto, range(50), qos=qos)
        await until(lambda: run.source.dropped)
        run.reading = True
        await until(lambda: len(run.values) + run.faults["message dropped: the backlog is full"] == 50)
        assert not run.source.can_wait


@pytest.mark.parametrize("options", ["", "?qos=2"])
async def test_a_cut_sink_delivers_everything_once_it_is_mended(broker, options):
    with Relay(broker) as relay, broker.client("out/#") as listener:
        async with sink.MqttSink(f"{relay.url}/out{options}", Writing(1)) as out:
            relay.passing = False
            writing = asyncio.create_task(out.write(records(range(600))))
            await until(lambda: out._sent)
            relay.cut()
            await until(lambda: not out.connected)
            relay.passing = True
            await writing
        seqs = {}  # amqtt may drop a client that takes over its own session, which then sends again
        while 600 not in seqs:
            seqs[listener.receive(1)[0][1]["seq"]] = None
        assert list(seqs) == [*range(1, 601)]


async def test_a_record_too_large_for_the_broker_is_not_sent_for_ever(tmp_path):
    with Broker("mosquitto", tmp_path, settings="allow_anonymous true\nmax_packet_size 100") as strict:
        async with sink.MqttSink(f"{strict.url}/out", Writing(1)) as out:
            with pytest.raises(StreamEngineError, match="over 100 bytes"):
                await out.write(records([1]))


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


async def test_a_login_does_not_stall_the_search_for_a_brokers_version(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "TIMEOUT", 10_000)
    with Broker("amqtt", tmp_path) as broker:
        out = sink.MqttSink(broker.url.replace("//", "//me:secret@") + "/out", Writing(1))
        async with asyncio.timeout(PATIENCE), out:
            assert not out._link.mqtt5
