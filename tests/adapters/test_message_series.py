"""Which series a message belongs to, which of its fields is its time, and which are left out."""

import asyncio
import gzip
import uuid

import msgspec
import pytest
from stream_engine.adapters.messages.decoder import Decoder, Message
from support.brokers import Broker
from support.command import records_in, run
from support.live import Follower, until
from support.streams import json_lines, payload, read_file, save, summarise

from stream_engine.cluster.step import keyed_batches
from stream_engine.engine.ports import Reading

NOON, SECONDS = "2023-11-15T12:00:00", 1_700_049_600


def read(*messages, topic="t", subscription="", **options):
    """The same whether the messages come one at a time, each to a new run, or many at once."""

    def decode(batch):
        decoder = Decoder(Reading(**options), subscription=subscription)
        return summarise(list(decoder.decode(Message(payload(message), topic) for message in batch)))

    result = decode(messages)
    keys = [key for key, _, _ in result.rows]
    assert [key for message in messages for key, _, _ in decode([message]).rows] == keys
    assert [row[:2] for row in decode(messages * 40).rows] == [row[:2] for row in result.rows] * 40
    return result


def keys(*labels, **options):
    return [key for key, _, _ in read(*(label | {"x": 1.5} for label in labels), **options).rows]


@pytest.mark.parametrize("field", ["sensor_id", "deviceId", "symbol", "station_name", "room", "id", "mac"])
def test_each_id_on_a_topic_gets_a_key_and_the_log_says_so(field):
    result = read({field: "a", "x": 1}, {field: "b", "x": 2})
    assert result.rows == [("t/a", "NaT", {"x": 1}), ("t/b", "NaT", {"x": 2})]
    assert "'t/a'; --key none" in result.notes
    assert keys({field: "a"}, {field: "b"}, keys=("none",)) == ["t", "t"]
    assert keys({field: "a"}, {field: "b"}, ignored=(field,)) == ["t", "t"]


@pytest.mark.parametrize("field", ["sensor_id", "node"])
def test_an_id_may_be_a_number(field):
    rows = read(*({field: label, "x": 1} for label in (0, 7, "7", 7.0))).rows
    assert rows == [(key, "NaT", {"x": 1}) for key in ("t/0", "t/7", "t/7", "t/7")]


def test_a_bare_id_that_is_a_number_is_pointed_out():
    assert "add --key id" in read({"id": 7, "x": 1}).notes


def test_several_ids_are_joined_in_an_order_of_their_own():
    labels = (
        {"store_id": 1, "item": "tea"},
        {"item": "tea", "store_id": 1},
        {"device": {"id": "a", "name": "b"}},
    )
    assert keys(*labels) == ["t/tea/1", "t/tea/1", "t/a"]
    assert keys(*labels[:2], keys=("store_id", "item")) == ["1/tea"] * 2
    assert keys({"a": "p", "b": "q"}, keys=("b", "a")) == ["q/p"]


@pytest.mark.parametrize(
    "label",
    [
        {"id": str(uuid.UUID(int=7))},
        {"id": 17},
        {"id": "msg-17"},
        {"id": "deadbeef"},
        {"trade_id": 17},
        {"message_id": "a"},
        {"unique_id": 17},
        {"api": {"key": "secret"}},
        {"sensor": 21},
        {"sensor": "ON"},
        {"meter": "1.5 kWh"},
        {"sensor_id": None},
    ],
)
def test_a_messages_own_id_or_a_reading_makes_no_key(label):
    assert keys(label) == ["t"]


@pytest.mark.parametrize(
    ("topic", "label"),
    [
        ("a", {"sensor_id": "a"}),
        ("home/kitchen/temperature", {"room": "kitchen"}),
        ("v3/farm/devices/n1/up", {"ids": {"device_id": "n1", "dev_eui": "70B3"}}),
        ("app/1/device/70b3d57e/event/up", {"deviceInfo": {"deviceName": "n1", "devEui": "70B3D57E"}}),
        ("ticks/btcusd", {"symbol": "BTC-USD"}),
    ],
)
def test_a_topic_that_names_the_device_stays_its_key(topic, label):
    assert keys(label, topic=topic) == [topic]
    assert keys(dict.fromkeys(["sensor_id"], "other"), topic=topic) == [f"{topic}/other"]


@pytest.mark.parametrize(
    ("topic", "ids"), [("site/1/floor/2", (1, 2)), ("link/north/south", ("north", "south"))]
)
def test_ids_that_are_all_in_the_topic_stay_apart(topic, ids):
    assert len(set(keys(*({"sensor_id": label} for label in ids), topic=topic))) == 2


def test_the_cluster_keeps_the_series_under_a_kafka_key():
    messages = [Message(payload({"sensor_id": label, "x": 1}), key) for key, label in ("aa", "ga", "gb")]
    result = summarise([batch for m in messages for batch in keyed_batches(Decoder(Reading()), [m])])
    assert ([key for key, _, _ in result.rows], result.faults) == (["a", "g/a", "g/b"], {})


@pytest.mark.parametrize(
    ("topics", "expected"), [("z/%23", ["z/hall/a", "z/hall/b"]), ("z/hall/set", ["z/hall/set"])]
)
async def test_the_keys_of_a_subscription(tmp_path, topics, expected):
    with Broker("mosquitto", tmp_path) as broker, broker.client() as client:
        async with Follower(f"mqtt://127.0.0.1:{broker.port}/{topics}") as feed:
            await asyncio.to_thread(client.publish, "z/hall/set", [{"x": 1}])
            await asyncio.to_thread(client.publish, "z/hall", [{"sensor_id": n, "x": 1} for n in "ab"])
            await until(lambda: len(summarise(feed.batches).rows) >= len(expected))
    assert [key for key, _, _ in summarise(feed.batches).rows] == expected


def test_a_pipe_gives_the_same_keys_after_a_restart(tmp_path):
    for order, seq in (("ab", 1), ("ba", 2)):
        lines = json_lines({"sensor_id": label, "x": ord(label)} for label in order)
        done = run("run", "-", "--model", "naive", "--state", tmp_path, stdin=lines)
        found = [(r["key"], r["seq"], r["channels"]["x"]["observed"]) for r in records_in(done.stdout)]
        assert sorted(found) == [("a", seq, 97), ("b", seq, 98)]
        assert "each gets a key" in done.stderr


def watched(messages, stored=()):
    """Their keys, which are the same in one run, and in a new run for each few messages."""
    results = []
    for size in (len(messages), 1, 40):
        cursor, found = {}, []
        for start in range(0, len(messages), size):
            decoder = Decoder(Reading(), remembers=True)
            decoder.series.resume(msgspec.msgpack.decode(msgspec.msgpack.encode(cursor)), stored)
            part = [Message(payload(message | {"x": 1.5}), "t") for message in messages[start : start + size]]
            for batch in decoder.decode(part):
                cursor |= batch.cursor or {}
                found += [key for key, _, _ in summarise([batch]).rows]
        results.append(found)
    assert results[0] == results[1] == results[2]
    return results[0]


ONE_SERIES = {
    "one device": lambda n: {"device": "th01", "name": "Boiler", "id": 7},
    "a tracker": lambda n: {"location": ["home", "work", "road"][n // 5 % 3]},
    "a counter that restarts": lambda n: {"id": n % 20},
    "trades at one time": lambda n: {"id": 1000 + n, "time": SECONDS + n // 3},
    "messages sent again": lambda n: {"id": 7 * (n % 5), "time": SECONDS + n % 5},
    "uuids": lambda n: {"id": str(uuid.UUID(int=n))},
    "products that never recur": lambda n: {"product": f"p{n}"},
}


@pytest.mark.parametrize("form", ONE_SERIES)
def test_one_series_keeps_its_topic_whatever_its_labels_do(form):
    assert set(watched([{"time": SECONDS + n} | ONE_SERIES[form](n) for n in range(400)])) == {"t"}


@pytest.mark.parametrize(
    ("field", "a", "b"),
    [("device", "a", "b"), ("name", "a", "b"), ("tag", "TT101", "PT102"), ("room", "hall", "den")],
)
def test_a_second_label_at_the_same_time_is_a_second_series(field, a, b):
    messages = [{field: label, "time": SECONDS + n} for n in range(50) for label in (a, b)]
    assert watched(messages) == ["t", f"t/{b}"] * 50


@pytest.mark.parametrize("ids", [(11524, 3311), (1, 2), ("28-0316a2", "28-0417b3")])
def test_ids_that_recur_are_series_and_none_inherits_anothers_tick(ids):
    messages = [{"model": "Tower", "id": label, "channel": "A"} for label in ids]
    own = [f"t/{label}" for label in ids]
    assert watched(messages * 50) == ["t", "t", *own * 49]
    assert watched(messages[:1] * 60 + messages * 30) == ["t"] * 60 + ["t", own[1]] * 30


def test_places_that_take_turns_are_series():
    assert watched([{"room": room} for room in "ab" * 50])[4:] == ["t/a", "t/b"] * 48


def test_a_history_under_the_topic_goes_on_with_the_first_id():
    messages = [{"sensor_id": label} for label in "ab" * 50]
    assert watched(messages) == ["t/a", "t/b"] * 50
    assert watched(messages, stored={"t"}) == ["t", "t/b"] * 50


async def test_a_topics_first_device_keeps_it_after_a_restart(tmp_path):
    with Broker("mosquitto", tmp_path) as broker, broker.client() as client:
        feed = Follower(f"{broker.url}/t")
        for count, order in ((2, "ab"), (4, "ba")):
            async with feed:
                await asyncio.to_thread(client.publish, "t", [{"device": n, "x": ord(n)} for n in order])
                await until(lambda count=count: len(summarise(feed.batches).rows) >= count)
    assert {(key, row["x"]) for key, _, row in summarise(feed.batches).rows} == {("t", 97), ("t/b", 98)}


def test_a_pipes_history_and_labels_are_kept_in_the_state(tmp_path):
    def keys_of(*labels):
        lines = json_lines(label | {"x": 1} for label in labels)
        done = run("run", "-", "--model", "naive", "--state", tmp_path, stdin=lines)
        return [record["key"] for record in records_in(done.stdout)]

    assert keys_of({"id": 1}, {"id": 2}, {"id": 1}) == ["stdin", "stdin", "1"]
    assert keys_of({"id": 2}, {"sensor_id": "a"}) == ["2", "stdin"]


@pytest.mark.parametrize("field", ["sensor_id", "firm"])
@pytest.mark.parametrize(("labels", "length"), [("a", 9), ("ab", 9), ("ab", 2500)])
def test_a_file_is_keyed_as_a_table_is(tmp_path, field, labels, length):
    ticks = [{"time": SECONDS + n, field: label, "x": n / 7} for label in labels for n in range(length)]
    found = {key for key, _, _ in read_file(save(tmp_path, json_lines(ticks), "f.jsonl")).rows}
    assert found == ({"f"} if labels == "a" else {"a", "b"})


def test_the_tables_of_several_files_stay_apart(tmp_path):
    table = {"time": [SECONDS], "x": [1]}
    for place in ("oslo", "rome"):
        save(tmp_path, payload({"hourly": table, "daily": table}), f"{place}.json")
    found = {key for key, _, _ in read_file(tmp_path / "*.json").rows}
    assert found == {"oslo/hourly", "oslo/daily", "rome/hourly", "rome/daily"}


def test_senml_records_that_differ_in_unit_are_different_series():
    pack = [{"bn": "van", "bt": SECONDS, "bu": "Cel", "v": 4}, {"u": "%RH", "v": 60}, {"u": "Cel", "v": 5}]
    assert [(key, fields["value"]) for key, _, fields in read(pack).rows] == [
        ("van/Cel", 4),
        ("van/%RH", 60),
        ("van/Cel", 5),
    ]
    named = [{"bn": "van/", "n": "load", "u": "kg", "v": 4}, {"n": "load", "u": "%", "v": 60}]
    assert [key for key, _, _ in read(named).rows] == ["van/load", "van/load/%"]


def test_senml_ignores_unknown_labels_unless_they_must_be_understood():
    pack = [{"bn": "van/", "bt": SECONDS, "n": "temp", "v": 4, "quality": 3}, {"n": "door", "vlo": "1:2"}]
    assert read(pack).rows == [("van/temp", NOON, {"value": 4})]
    assert read([pack[0] | {"scale_": 10}]).rows == []


def test_counters_upkeep_and_ignored_fields_are_no_channels():
    message = {"x": 1, "y": 2, "f_cnt": 3, "linkquality": 90, "update": {"progress": 5}, "aux": {"a": 1}}
    assert read(message).rows[0][2] == {"x": 1, "y": 2, "aux.a": 1}
    assert read(message, ignored=("Y", "aux")).rows[0][2] == {"x": 1}
    assert read(message, values=("linkquality",)).rows[0][2] == {"linkquality": 90}
    assert read(b"m x=1,y=2", ignored=("y",)).rows[0][2] == {"fields.x": 1}


@pytest.mark.parametrize("topic", ["z/lamp/set", "z/lamp/get", "z/hall/lamp/set/brightness"])
def test_commands_are_learnt_only_from_a_subscription_to_them(topic):
    assert read(5, topic=topic, subscription="z/#").rows == []
    assert read(5, topic=topic, subscription=topic).rows == [(topic, "NaT", {"value": 5})]
    assert read(5, topic="z/sunset", subscription="z/#").rows


@pytest.mark.parametrize(
    "times",
    [
        {"received_at": f"{NOON}Z", "radio": {"timestamp": 900_000_000}},
        {"received_at": f"{NOON}Z", "radio": {"timestamp": 5}},
        {"received_at": f"{NOON}Z"},
        {"timestamp": 123_456, "time": f"{NOON}Z"},
        {"received_at": "2023-11-16T00:00:00Z", "reading": {"timestamp": SECONDS}},
        {"received_at": "2025-01-01T00:00:00Z", "reading": {"time": f"{NOON}Z"}},
        {"created_at": "2020-01-01T00:00:00Z", "reading": {"timestamp": SECONDS}},
    ],
)
def test_a_counter_gives_way_to_a_date_and_a_measurements_own_time_does_not(times):
    assert read(times | {"x": 1}).rows == [("t", NOON, {"x": 1})]


def test_a_files_time_may_have_any_name_if_it_moves(tmp_path):
    ticks = [{"built": "2020-01-01", "created_at": f"2023-11-15T12:0{n}:00", "x": n} for n in range(3)]
    rows = read_file(save(tmp_path, json_lines(ticks), "f.jsonl")).rows
    assert [time for _, time, _ in rows] == [tick["created_at"] for tick in ticks]


@pytest.mark.parametrize("zeros", [0, 3, 6, 9])
def test_line_protocol_is_read_as_telegrafs_json_is(zeros):
    line = rb'my\ air,z=1,room=a\,b t=-1.5e1,n=60i,u=7u,on=true,note="x \"y\", z=1" %d' % (
        SECONDS * 10**zeros
    )
    fields = {"t": -15, "n": 60, "u": 7}
    metric = {"name": "my air", "tags": {"room": "a,b", "z": "1"}, "fields": fields, "timestamp": SECONDS}
    ((key, time, channels),) = read(line).rows
    assert (key, time, list(channels)) == ("my air,room=a,b,z=1", NOON, ["fields.t", "fields.n", "fields.u"])
    assert read(line).rows == read(metric).rows


def test_a_bad_line_spoils_no_other():
    result = read(b"# note\na x=1\r\n\na x=oops\nb x=2\n", b"# note", b"temp=21 hum=40")
    assert [key for key, _, _ in result.rows] == ["a", "b"]
    assert result.faults.total() == 2


POINTS = "# export\n" + "".join(f"air,r=a {f}={n} {SECONDS + n}\n" for f in "xy" for n in range(3))


@pytest.mark.parametrize("name", ["f.txt", "f.lp.gz", "f"])
def test_a_file_of_points_is_known_by_its_shape_and_their_fields_are_joined(tmp_path, name):
    result = read_file(save(tmp_path, gzip.compress(POINTS.encode()) if "gz" in name else POINTS, name))
    expected = [("air,r=a", f"{NOON[:-1]}{n}", {"fields.x": n, "fields.y": n}) for n in range(3)]
    assert (result.rows, result.faults) == (expected, {})


def test_piped_points_are_messages():
    done = run("run", "-", "--model", "naive", stdin=b"air,r=a x=1,y=2\nair,r=b x=3,y=4\nair,r=a x=5,y=6\n")
    assert [record["key"] for record in records_in(done.stdout)] == ["air,r=a", "air,r=b", "air,r=a"]
