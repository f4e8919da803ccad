"""The MQTT adapters against real brokers, over links that fail."""

import asyncio
from contextlib import closing
from urllib.parse import unquote
from zlib import crc32

import pytest
from stream_engine.adapters import live
from stream_engine.adapters.mqtt import connection, sink
from stream_engine.adapters.mqtt.link import Framer, delivery, framed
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


@pytest.fixture(params=["mosquitto", "nats"])
def keeper(request, tmp_path):
    """A broker that keeps sessions."""
    with Broker(request.param, tmp_path) as running:
        yield running


def strict(folder, setting):
    return Broker("mosquitto", folder, settings=f"allow_anonymous true\n{setting}")


async def publish(broker, messages, topic="in/a", **options):
    with broker.client() as client:
        await asyncio.to_thread(client.publish, topic, messages, **options)


async def subscribed(caplog, times):
    await until(lambda: caplog.text.count("Subscribed") >= times)


@pytest.fixture(autouse=True)
def _log(caplog):
    caplog.set_level("INFO")


def trades(*prices):
    """All at one time, so that those of one price are equal."""
    return [{"time": "2025-03-14T00:00:00Z", "value": price} for price in prices]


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


async def test_a_retained_tick_is_learnt_once_over_reconnects_and_restarts(keeper, caplog):
    await publish(keeper, [1], retain=True)
    with Relay(keeper) as relay:
        async with Follower(f"{relay.url}/in/#") as run:
            await run.up_to(1)
            for times in (2, 3, 4):
                relay.cut()
                await subscribed(caplog, times)
        async with run:
            await subscribed(caplog, 5)
            await publish(keeper, [2], retain=True)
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


@pytest.mark.parametrize("ticks", [trades(7, 7, 7, 8), [7, 7, 7, 8]], ids=["timed", "bare"])
async def test_equal_ticks_are_each_learnt_once_over_a_restart(keeper, ticks):
    async with Follower(f"{keeper.url}/in/#", acknowledging=False) as run:
        await publish(keeper, ticks)
        await run.up_to(8)
    run.acknowledging = True
    async with run:
        await publish(keeper, [9])  # which NATS sends before the others come again
        await until(lambda: run.faults.total() >= 4 and 9 in run.values and not run.source.unacknowledged)
        await publish(keeper, [ticks[0], 10])
        assert await run.up_to(10) == [7, 7, 7, 8, 9, 7, 10]


async def test_what_nats_sends_again_on_a_live_link_is_learnt_once(tmp_path):
    with Broker("nats", tmp_path) as nats:
        async with Follower(f"{nats.url}/in/#", acknowledging=False) as run:
            await publish(nats, [*trades(7, 7), 7, 7, 8])
            await until(lambda: run.faults["message dropped: the broker sent it again"] >= 10)
    assert run.values == [7, 7, 7, 7, 8]


async def test_a_cursor_of_the_first_release_still_tells_repeats(mosquitto):
    async with Follower(f"{mosquitto.url}/in/#", acknowledging=False) as run:
        await publish(mosquitto, [b"7", b"7"])
        await until(lambda: len(run.values) == 2)
    run.cursor = {0: "in/#", 1: crc32(b"in/a7"), 2: crc32(b"in/a7")}
    async with run:
        await publish(mosquitto, [7, 8])
        assert await run.up_to(8) == [7, 7, 7, 8]
    assert (run.cursor[1], run.cursor[2]) == (None, None)


@pytest.mark.parametrize("options", ["", "?protocol=3.1.1"])
async def test_a_session_that_the_broker_lost_is_counted(mosquitto, caplog, options):
    async with Follower(f"{mosquitto.url}/in/#{options}") as run:
        await until(lambda: run.cursor)
    async with run:
        await subscribed(caplog, 2)
        assert not run.faults
        mosquitto.restart()
        await until(lambda: run.faults)
    mosquitto.restart()
    async with run:
        await until(lambda: run.faults.total() == 2)
    assert [reason.partition(":")[0] for reason in run.faults] == ["session lost"]


async def test_a_session_shorter_than_was_asked_for_is_counted():
    async def grant_a_day(reader, writer):  # as RabbitMQ does
        with closing(writer):
            await reader.read(1000)
            writer.write(framed(0x20, b"\0\0\5\x11" + (86_400).to_bytes(4)))
            writer.write(framed(0x90, (await reader.read(1000))[2:4] + b"\0\1"))
            await reader.read(1000)

    async with await asyncio.start_server(grant_a_day, "127.0.0.1") as server:
        _, port = server.sockets[0].getsockname()
        async with Follower(f"mqtt://127.0.0.1:{port}/in?protocol=5") as run:
            await until(lambda: run.faults)
    ((reason, example),) = run.batches[0].remarks.examples.items()
    assert reason.startswith("session shortened")
    assert "86,400 s instead of 604,800 s" in example


async def test_settled_messages_leave_the_cursor(keeper):
    async with Follower(f"{keeper.url}/in/#") as run:
        await publish(keeper, range(100))
        await until(lambda: run.source._link.settled == 100)
        await publish(keeper, [100])
        await run.up_to(100)
    assert sum(type(mark) is tuple for mark in run.cursor.values()) <= 1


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
    assert run.faults == {"message dropped: its topic does not match the filter": 1}


async def test_a_sink_hears_the_answers_to_its_pings_while_its_records_wait(monkeypatch):
    monkeypatch.setattr(connection, "KEEPALIVE", 1)
    links = []

    async def confirm_at_the_third_ping(reader, writer):
        with closing(writer):
            links.append(await reader.read(1000))
            writer.write(framed(0x20, b"\0\0"))
            framer, pings, packets = Framer(), 0, []
            while data := await reader.read(1 << 16):
                for first, body in framer.feed(data):
                    if first == 0xC0:
                        pings += 1
                        writer.write(framed(0xD0, b""))
                    elif first == 0x32:
                        packets.append(delivery(first, body, False).packet)
                while packets and pings >= 3:
                    writer.write(framed(0x40, packets.pop(0).to_bytes(2)))

    async with await asyncio.start_server(confirm_at_the_third_ping, "127.0.0.1") as server:
        _, port = server.sockets[0].getsockname()
        async with sink.MqttSink(f"mqtt://127.0.0.1:{port}/out?protocol=3.1.1", Writing(1)) as out:
            await asyncio.wait_for(out.write(records(range(33))), PATIENCE)
    assert len(links) == 1


async def test_a_silent_link_is_noticed_and_loses_nothing_that_the_broker_kept(keeper, monkeypatch):
    monkeypatch.setattr(connection, "KEEPALIVE", 1)
    with Relay(keeper) as relay:
        async with Follower(f"{relay.url}/in/#") as run:
            relay.passing = False
            await publish(keeper, [1, 2, 3])
            await until(lambda: not run.source.connected)
            relay.passing = True
            assert await run.up_to(3) == [1, 2, 3]


@pytest.mark.parametrize("kind", ["mosquitto", "nats"])
async def test_a_burst_beyond_the_brokers_queue_arrives_whole(tmp_path, kind):
    with Broker(kind, tmp_path, ack_wait="1h") as broker:  # so that a slow machine brings no repeats
        async with Follower(f"{broker.url}/in/#") as run:
            with broker.client() as client:
                client.publish("in/a", range(3000))  # blocks the event loop, as a stalled process would
            assert await run.up_to(2999) == list(range(3000))


async def test_a_huge_message_is_skipped_and_acknowledged(mosquitto):
    async with Follower(f"{mosquitto.url}/in/#") as run:
        await publish(mosquitto, [1, b"1" * 5_000_000, 2])
        assert await run.up_to(2) == [1, 2]
        await until(lambda: run.source._link.settled == 3)
    assert list(run.faults.elements()) == ["message skipped: larger than 1,048,576 bytes"]


async def test_a_full_backlog_leaves_the_ticks_with_the_broker(keeper, monkeypatch):
    monkeypatch.setattr(live, "BACKLOG_BYTES", 1000)
    async with Follower(f"{keeper.url}/in/#") as run:
        run.reading = False
        await publish(keeper, range(50))
        await until(lambda: not run.source.connected)
        monkeypatch.undo()
        run.reading = True
        await until(lambda: len(run.values) >= 50)
        assert (sorted(run.values) if keeper.kind == "nats" else run.values) == list(range(50))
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
    if broker.kind == "nats" and "2" in options:
        options = "?qos=0"  # NATS 2.9 has no QoS 2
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


def narrow_and_wide(rounds):
    wide = {"key": "wide"} | {f"field{n}": 1.5 for n in range(40)}
    return records([{"key": "a", "value": 1}, wide, {"key": "b", "value": 2}] * rounds)


@pytest.mark.parametrize(
    ("setting", "options", "cause"),
    [
        ("max_packet_size 1500", "", "too large"),
        ("max_packet_size 1500", "?protocol=3.1.1", "hangs up"),
        ("max_packet_size 1500", "?protocol=3.1.1&qos=0", "hangs up"),
        ("message_size_limit 1500", "", "too large"),
        ("message_size_limit 1500", "?qos=2", "too large"),
        ("acl_file acl", "", "not authorised"),
    ],
)
async def test_a_record_that_the_broker_will_not_take_stops_no_other_key(
    tmp_path, caplog, setting, options, cause
):
    (tmp_path / "acl").write_text("topic read #\ntopic out/a\ntopic out/b\n")
    setting = setting.replace(" acl", f" {tmp_path}/acl")
    with strict(tmp_path, setting) as broker, broker.client("out/#") as listener:
        async with asyncio.timeout(PATIENCE), sink.MqttSink(f"{broker.url}/out{options}", Writing(1)) as out:
            await out.write(narrow_and_wide(30))
        arrived = set()
        while len(arrived) < 60:
            arrived |= {(topic, record["seq"]) for topic, record in listener.receive(1)}
    assert arrived == {(f"out/{key}", seq) for key in "ab" for seq in range(1, 31)}
    ((reason, count),) = out.remarks.faults.items()
    assert (cause in reason, count) == (True, 30)
    assert caplog.text.count("a record of 'wide'") == 1


async def test_a_banned_key_is_tried_again(tmp_path, monkeypatch):
    monkeypatch.setattr(sink, "FIRST_BAN", 0)
    with strict(tmp_path, "max_packet_size 1500") as broker, broker.client("out/wide") as listener:
        async with sink.MqttSink(f"{broker.url}/out?protocol=3.1.1", Writing(1)) as out:
            await out.write(narrow_and_wide(2))
            assert out.remarks.faults.total() == 2
            await out.write(records([{"key": "wide", "value": 1}]))
            assert out.remarks is None
        assert listener.receive(1)[0][0] == "out/wide"


async def test_a_replay_of_which_the_broker_took_nothing_fails(tmp_path):
    with strict(tmp_path, "max_packet_size 100") as broker, pytest.raises(StreamEngineError, match="none"):
        async with sink.MqttSink(f"{broker.url}/out", Writing(1)) as out:
            await out.write(records([1]))


async def test_every_broker_takes_every_key(broker):
    keys = ["living room", "sensor.temp", "sensor/temp", "sensor%2Etemp", "*", ">", "a//b/", "é"]
    with broker.client("out/#") as listener:
        async with sink.MqttSink(f"{broker.url}/out", Writing(1)) as out:
            await out.write(records([{"key": key, "value": 1} for key in keys]))
        topics = {record["key"]: topic for topic, record in listener.receive(len(keys))}
    assert len(set(topics.values())) == len(keys)
    assert topics["living room"] == "out/living%20room"
    assert topics["sensor.temp"] == "out/sensor.temp" or broker.kind == "nats"  # before 2.10
    assert unquote(topics["sensor.temp"]) == "out/sensor.temp"


async def test_a_stopping_sink_gives_up_on_a_dead_broker(broker, monkeypatch):
    monkeypatch.setattr(sink, "PATIENCE", 0.2)
    async with sink.MqttSink(f"{broker.url}/out", Writing(1)) as out:
        broker.stop()
        out.stop()
        with pytest.raises(StreamEngineError, match="not answering"):
            await out.write(records([1]))


async def test_a_login_does_not_stall_the_search_for_a_brokers_version(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "TIMEOUT", 10_000)
    with Broker("amqtt", tmp_path) as broker:
        out = sink.MqttSink(broker.url.replace("//", "//me:secret@") + "/out", Writing(1))
        async with asyncio.timeout(PATIENCE), out:
            assert not out._link.mqtt5
