"""The source, through the contract that the pipeline uses."""

import asyncio
import random
from contextlib import aclosing, asynccontextmanager

import msgspec
import pytest
from confluent_kafka import KafkaError
from stream_engine.adapters.kafka import messages, reader
from stream_engine.adapters.kafka.client import Link
from stream_engine.adapters.messages.decoder import Message
from support.command import PATIENCE
from support.streams import summarise

from stream_engine.engine.ports import Reading
from stream_engine.errors import StreamEngineError, UsageError
from stream_engine.runtime.assembly import source_for

NOON = 1_704_456_000_000  # 2024-01-05, in milliseconds
SHORTER = "partition shorter than it was: only what is new in it is learnt"


def offsets(cursor):
    return [position[0] for position in cursor or ()]


class Feed:
    def __init__(self, source, batches):
        self.source, self._batches, self.cursor = source, batches, None

    async def until(self, enough):
        batches = []
        async with asyncio.timeout(PATIENCE):
            while not batches or not enough(batches):
                batches.append(batch := await anext(self._batches))
                self.cursor = msgspec.msgpack.decode(msgspec.msgpack.encode(batch.cursor)) or self.cursor
        self.last = batch
        return summarise(batches)

    async def rows(self, count):
        return await self.until(lambda batches: sum(len(t.values) for b in batches for t in b.ticks) >= count)

    async def values(self, count):
        return [fields["value"] for *_, fields in (await self.rows(count)).rows]


@asynccontextmanager
async def opened(url, identity=None, cursor=None, **reading):
    source = source_for(url, Reading(**reading))
    if identity:
        source.resume(identity, cursor)
    async with source, aclosing(source.batches()) as batches:
        try:
            yield Feed(source, batches)
        finally:
            source.stop()


async def test_the_message_gives_the_key_and_time_that_its_payload_lacks(kafka):
    topic = kafka.topic(1)
    kafka.send(topic, [1.5, None, b"\0junk"], key="pump", timestamp=NOON)
    kafka.send(topic, [2.5], timestamp=NOON + 1000)
    kafka.send(topic, [3.5], key=b"\xff", timestamp=NOON + 2000)
    kafka.send(topic, [{"key": "own", "time": "2020-01-01T00:00:00Z", "value": 4.5}], key="other")
    async with opened(kafka.url(topic)) as feed:
        read = await feed.rows(4)
    assert read.rows == [
        ("pump", "2024-01-05T12:00:00", {"value": 1.5}),
        (topic, "2024-01-05T12:00:01", {"value": 2.5}),
        ("\\xff", "2024-01-05T12:00:02", {"value": 3.5}),
        ("own", "2020-01-01T00:00:00", {"value": 4.5}),
    ]
    assert read.faults.total() == 2
    assert offsets(feed.cursor) == [6]


async def test_only_what_is_acknowledged_is_committed_and_the_state_outranks_the_group(kafka):
    url = kafka.url(topic := kafka.topic(1), "group.id=g")
    kafka.send(topic, [1, 2])
    async with opened(url, "me") as feed:
        await feed.rows(2)
        await feed.source.acknowledge(feed.last)
        kafka.send(topic, [3])
        await feed.rows(1)
    assert kafka.committed("g", topic, 1) == 2
    kafka.send(topic, [4])
    async with opened(url, "me", feed.cursor) as feed:
        assert await feed.values(1) == [4]
    async with opened(url, "me", [0]) as feed:  # offset 0 is a place like any other
        assert await feed.values(4) == [1, 2, 3, 4]
    async with opened(url) as feed:
        assert await feed.values(2) == [3, 4]


async def test_latest_is_fixed_before_the_first_tick(kafka):
    url = kafka.url(topic := kafka.topic(2), "auto.offset.reset=latest")
    kafka.send(topic, [1], partition=0)
    async with opened(url, "me") as feed:
        await feed.until(bool)
    kafka.send(topic, [2], partition=1)
    async with opened(url, "me", feed.cursor) as feed:
        assert await feed.values(1) == [2]


async def test_a_batch_never_ends_inside_a_message(kafka):
    kafka.send(topic := kafka.topic(1), [list(range(50))])
    async with opened(kafka.url(topic), batch_values=10) as feed:
        assert len(await feed.values(1)) == 50
        assert offsets(feed.last.cursor) == [1]


async def test_each_cursor_covers_exactly_the_messages_of_its_batch(kafka):
    kafka.send(topic := kafka.topic(1), [{"value": n} if n != 250 else b"junk" for n in range(500)])
    async with opened(kafka.url(topic), batch_values=100) as feed:
        seen = 0
        while seen < 500:
            read = await feed.until(bool)
            seen += len(read.rows) + read.faults.total()
            assert offsets(feed.cursor) == [seen]


async def test_an_expired_offset_is_a_counted_gap(mock_kafka):
    topic = mock_kafka.topic(1)
    for value in range(14):  # the mock keeps 5 MiB
        mock_kafka.send(topic, [{"value": value, "padding": "x" * 500_000}])
    async with opened(mock_kafka.url(topic), "me", [1]) as feed:
        read = await feed.until(lambda batches: offsets(batches[-1].cursor) == [14])
    first = read.rows[0][2]["value"]
    assert first > 1
    assert read.faults == {"message lost: Kafka deleted it before it was read": first - 1}
    assert len(read.rows) == 14 - first


async def test_a_topic_that_was_made_anew_is_read_from_its_start(kafka):
    kafka.send(topic := kafka.topic(1), [1, 2])
    async with opened(kafka.url(topic), "me", [1000]) as feed:
        read = await feed.rows(2)
    assert [*read.faults] == [SHORTER]


@pytest.mark.parametrize(
    ("kept", "added", "restamped"),
    [(15, 0, False), (15, 2, False), (15, 0, True), (15, 2, True), (0, 17, False)],
)
async def test_in_a_log_that_lost_its_end_only_what_is_new_is_learnt(kafka, kept, added, restamped):
    def log(values, shift=0):
        topic = kafka.topic(1)
        for value in values:
            kafka.send(topic, [{"time": NOON + value, "value": value}], timestamp=NOON + value + shift)
        return topic

    async with opened(kafka.url(log(range(20))), "me") as feed:
        await feed.rows(20)
    new = [*range(100, 100 + added)]
    topic = log([*range(kept), *new], shift=1000 * restamped)
    async with opened(kafka.url(topic), "me", feed.cursor) as feed:
        read = await feed.until(lambda _: offsets(feed.cursor) == [kept + added])
        assert ([row[2]["value"] for row in read.rows], read.faults) == (new, {SHORTER: 1})
        kafka.send(topic, [200])
        assert await feed.values(1) == [200]


async def test_with_only_an_offset_a_log_that_is_a_little_shorter_is_read_from_its_end(kafka):
    kafka.send(topic := kafka.topic(1), range(15))
    async with opened(kafka.url(topic), "me", [20]) as feed:
        assert not (await feed.until(lambda _: offsets(feed.cursor) == [15])).rows
        kafka.send(topic, [200])
        assert await feed.values(1) == [200]


async def test_the_newer_group_protocol_can_be_chosen(kafka):
    kafka.send(topic := kafka.topic(1), [1])
    async with opened(kafka.url(topic, "group.protocol=consumer"), "me") as feed:
        assert await feed.values(1) == [1]


async def test_a_pause_longer_than_the_session_loses_and_repeats_nothing(kafka):
    limits = "group.id=g&session.timeout.ms=200&heartbeat.interval.ms=50&max.poll.interval.ms=200"
    kafka.send(topic := kafka.topic(1), [1])
    async with opened(kafka.url(topic, limits)) as feed:
        assert await feed.values(1) == [1]
        kafka.send(topic, [2])
        await asyncio.sleep(1.5)
        kafka.send(topic, [3])
        assert await feed.values(2) == [2, 3]


async def test_a_second_run_in_the_group_takes_no_ticks_away_and_is_told_so(kafka, caplog):
    url = kafka.url(topic := kafka.topic(), "group.id=g")
    async with opened(url, "one") as one:
        await one.until(bool)
        await one.source.acknowledge(one.last)
        kafka.send(topic, [{"key": str(n), "value": n} for n in range(20)])
        before = await one.values(20)
        async with opened(url, "two") as two:
            kafka.send(topic, [{"key": str(n), "value": n} for n in range(20, 40)])
            assert sorted(before + await one.values(20)) == sorted(await two.values(40)) == [*range(40)]
    caplog.clear()
    async with opened(url, "two"):
        assert "Runs do not share a topic" in caplog.text


@pytest.mark.parametrize("most_held", [messages.MOST_HELD_BYTES, 10_000])
async def test_the_backlog_of_a_spread_key_comes_in_order(kafka, monkeypatch, caplog, most_held):
    monkeypatch.setattr(messages, "MOST_HELD_BYTES", most_held)
    monkeypatch.setattr(reader, "_AT_ONCE", 50)
    topic, chance = kafka.topic(), random.Random(1)
    for value in range(1000):
        kafka.queue(topic, value, partition=chance.randrange(3), timestamp=NOON + value)
    kafka.send(topic, [])
    async with opened(kafka.url(topic)) as feed:
        assert await feed.values(1000) == [*range(1000)]
    assert caplog.text.count("are in several partitions") == 1


@pytest.mark.parametrize("joined", [False, True])
async def test_a_series_from_several_partitions_is_merged_by_its_own_times(kafka, joined):
    topic = kafka.topic(3)
    for partition in range(3):  # loaded one after the other, so their timestamps say nothing
        ticks = [{"time": NOON + n, "value": n} for n in range(partition, 600, 3)]
        kafka.send(topic, ticks, partition=partition, key=str(partition) if joined else None)
    async with opened(kafka.url(topic), joined=joined) as feed:
        assert await feed.values(600) == [*range(600)]


@pytest.mark.parametrize("seed", range(20))
def test_the_merge_keeps_each_partition_in_order_whatever_its_timestamps(seed):
    chance, merged, taken = random.Random(seed), messages.Merge(), []
    for offset in range(200):
        merged.add(chance.randrange(3), [(chance.randrange(offset + 1), offset, Message(b"1", "k"))])
        taken += merged.take(chance.sample(range(3), chance.randrange(4)))
    taken += merged.take(())
    assert sorted(offset for _, _, offset, _ in taken) == [*range(200)]
    for partition in range(3):
        offsets = [offset for _, place, offset, _ in taken if place == partition]
        assert offsets == sorted(offsets)


async def test_a_partition_that_is_added_is_read_from_its_start(kafka, monkeypatch):
    monkeypatch.setattr(reader, "_SURVEY_SECONDS", 0.1)
    monkeypatch.setattr(Link, "open", lambda _: 1)  # the mock cannot add one, so hide one at first
    kafka.send(topic := kafka.topic(2), [1, 2], partition=1)
    async with opened(kafka.url(topic, "auto.offset.reset=latest")) as feed:
        assert await feed.values(2) == [1, 2]
    assert offsets(feed.cursor) == [0, 2]


async def test_an_outage_is_reported_and_loses_nothing(mock_kafka):
    mock_kafka.send(topic := mock_kafka.topic(1), [1])
    async with opened(mock_kafka.url(topic)) as feed:
        assert await feed.values(1) == [1]
        with mock_kafka.outage():
            await feed.until(lambda batches: batches[-1].down)
            assert not feed.source.connected
        mock_kafka.send(topic, [2])
        assert await feed.values(1) == [2]
        mock_kafka.send(topic, [3])
        assert await feed.values(1) == [3]
        assert feed.source.connected


async def test_a_topic_that_is_unknown_or_forbidden_is_named(mock_kafka):
    mock_kafka.call("topic_set_error", secret := mock_kafka.topic(), KafkaError.TOPIC_AUTHORIZATION_FAILED)
    for topic, remedy in (("nowhere", "create it"), (secret, "access rules")):
        with pytest.raises(StreamEngineError, match=f"{topic}: .*{remedy}"):
            async with opened(mock_kafka.url(topic)):
                pass


@pytest.mark.parametrize(
    ("query", "kind", "said"),
    [
        ("security.protocol=sasl_plaintext", StreamEngineError, "check sasl.username"),
        ("", StreamEngineError, "security.protocol"),
        ("sasl.pasword=s3cret", UsageError, "sasl.pasword"),
        ("ssl.ca.location=missing.pem", UsageError, "ssl.ca.location"),
        ("stats_cb=1", UsageError, "Python code"),
    ],
)
async def test_a_failed_login_or_a_wrong_setting_is_explained(mock_kafka, capfd, query, kind, said):
    with pytest.raises(kind, match=said) as raised:
        async with opened(f"kafka://me:s3cret@{mock_kafka.brokers}/t?{query}"):
            pass
    assert "s3cret" not in str(raised.value)
    assert not capfd.readouterr().err


async def test_a_time_with_no_zone_can_be_journalled(kafka):
    kafka.send(topic := kafka.topic(1), [{"time": "2024-01-05T12:00:00", "value": 1}])
    async with opened(kafka.url(topic), "me", timezone="Europe/Paris") as feed:
        assert (await feed.rows(1)).rows[0][1] == "2024-01-05T11:00:00"
