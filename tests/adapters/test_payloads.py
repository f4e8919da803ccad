"""What real senders publish."""

import pytest
from stream_engine.adapters.messages.decoder import Decoder, Message
from support.command import records_in, run
from support.streams import json_lines, payload, read_file, save, summarise

from stream_engine import UsageError
from stream_engine.engine.ports import Reading

ARRIVAL = "2027-01-15T08:00:00"


def live(*messages, topic="topic", **reading):
    arrived = (Message(payload(message), topic, 1_800_000_000 * 10**9) for message in messages)
    return summarise(list(Decoder(Reading(**reading)).decode(arrived)))


def test_zigbee2mqtt():
    message = {"temperature": 21.4, "state": "ON", "last_seen": "2024-01-14T18:03:15Z", "battery": None}
    assert live(message, topic="z2m/hall").rows == [("z2m/hall", ARRIVAL, {"temperature": 21.4})]


@pytest.mark.parametrize(
    "topic", ["zigbee2mqtt/bridge/info", "z/bridge/response/x", "homeassistant/a/b/config"]
)
def test_a_hubs_own_topics_are_learnt_only_on_request(topic):
    skipped = live(*[{"channel": 11}] * 40, topic=topic)
    assert (skipped.rows, skipped.faults.total()) == ([], 40)
    assert live({"channel": 11}, topic=topic, values=("channel",)).rows
    assert live({"strain": 11}, topic="site/bridge/span1").rows


TASMOTA = {"Time": "2024-07-14T18:03:15", "ENERGY": {"TotalStartTime": "2023-01-01T00:00:00", "Power": 41.5}}


@pytest.mark.parametrize(("zone", "time"), [(None, ARRIVAL), ("Europe/Rome", "2024-07-14T16:03:15")])
def test_a_live_time_with_no_zone_gives_way_to_arrival_unless_one_is_set(zone, time):
    result = live(TASMOTA, timezone=zone)
    assert result.rows == [("topic", time, {"ENERGY.Power": 41.5})]
    assert ("--timezone" in result.notes) == (zone is None)


def test_the_zone_applies_to_a_files_times_that_name_none_through_the_repeated_hour(tmp_path):
    times = [f"2024-10-27T02:{minute}:00" for minute in (10, 50, 10, 50)] + ["2024-10-27T02:00:00Z"]
    path = save(tmp_path, json_lines({"time": time, "value": 1} for time in times), "a.jsonl")
    found = [time[11:16] for _, time, _ in read_file(path, timezone="Europe/Rome").rows]
    assert found == ["00:10", "00:50", "01:10", "01:50", "02:00"]


def metric(cpu, usage):
    return {
        "fields": {"usage": usage},
        "name": "cpu",
        "tags": {"host": "a", "cpu": cpu},
        "timestamp": 17 * 10**8,
    }


def test_a_telegraf_series_is_its_name_and_tags():
    assert live(metric("0", 1), {"metrics": [metric("1", 2), metric("0", 3)]}).rows == [
        (f"cpu,cpu={cpu},host=a", "2023-11-14T22:13:20", {"fields.usage": usage})
        for cpu, usage in [(0, 1), (1, 2), (0, 3)]
    ]
    ((key, _, fields),) = live(metric("0", 1), keys=("host",), values=("usage",)).rows
    assert (key, fields) == ("a", {"usage": 1})


def test_telegraf_fields_that_come_one_by_one_are_one_tick():
    metrics = [metric("0", 0) | {"fields": {f"f{i}": i}} for i in range(200)]
    rows = live({"metrics": [*metrics, metrics[5] | {"timestamp": 17 * 10**8 + 10}]}).rows
    first, later = (fields for _, _, fields in rows)
    assert (first, later["fields.f5"]) == ({f"fields.f{i}": i for i in range(200)}, 5)


def test_a_live_time_of_day_gives_way_to_arrival():
    assert live({"time": "18:03:15", "value": 1}).rows == live({"value": 1}).rows != []


def test_utc_may_be_spelt_out_or_in_lower_case():
    rows = live(*({"time": f"2023-11-14 22:13:20{zone}", "value": 1} for zone in ("Z", "z", " UTC"))).rows
    assert [time for _, time, _ in rows] == ["2023-11-14T22:13:20"] * 3


def test_senml_carries_its_base_fields_forward_and_is_sorted():
    pack = [
        {"bn": "dev1:", "bt": 1.7e9, "bv": 20, "n": "temp", "u": "Cel", "v": 1.5},
        {"n": "temp", "t": -5.001, "v": 1.25},
        {"n": "door", "vb": True},
        {"bn": "dev2:", "bv": 0, "n": "energy", "t": 1, "s": 7},
    ]
    result = live(pack)
    assert result.rows == [
        ("dev1:temp", "2023-11-14T22:13:14.999000000", {"value": 21.25}),
        ("dev1:temp", "2023-11-14T22:13:20", {"value": 21.5}),
        ("dev2:energy", "2023-11-14T22:13:21", {"value": 7}),
    ]
    assert result.faults == {"message skipped: no number to forecast": 1}


def test_senml_with_no_base_counts_from_its_arrival_and_its_topic():
    assert live([{"n": "temp", "v": 2}, {"n": "temp", "t": -60, "v": 1}]).rows == [
        ("topic/temp", "2027-01-15T07:59:00", {"value": 1}),
        ("topic/temp", ARRIVAL, {"value": 2}),
    ]


@pytest.mark.parametrize(("time", "value"), [("T", "p"), ("data.trades.T", "data.trades.p")])
def test_items_may_take_their_key_from_the_envelope(time, value):
    trades = [{"T": 1700000000000 + 1000 * i, "t": 5, "p": f"{i}.5"} for i in range(2)]
    message = {"arg": {"symbol": "A"}, "data": [{"trades": trades}]}
    options = {"items": "data.trades", "keys": ("arg.symbol",), "time": time, "values": (value,)}
    result = live(message, {"event": "pong"}, {"data": {"trades": []}}, **options)
    assert result.rows == [("A", f"2023-11-14T22:13:2{i}", {value: i + 0.5}) for i in range(2)]
    assert result.faults == {"message skipped: no field 'data.trades', which --items names": 1}


def test_rows_are_read_by_column_number():
    result = live({"key": "A", "rows": [[1700000000, 9, 2.5]]}, items="rows", time="1", values=("3",))
    assert result.rows == [("A", "2023-11-14T22:13:20", {"3": 2.5})]


def test_bars_from_a_file_with_no_times_are_refused(tmp_path):
    with pytest.raises(UsageError, match="need times"):
        read_file(save(tmp_path, "1\n2\n", "a.jsonl"), needs_times=True)


def test_a_piped_table_gives_the_records_of_its_file(tmp_path):
    table = "Logger 7\nwhen;level\n" + "".join(f"2024-01-{day};{day},5\n" for day in range(10, 30))
    piped = run("run", "-", "--name", "tank", "--model", "naive", stdin=table.encode())
    assert len(records_in(piped.stdout)) == 20
    assert piped.stdout == run("run", save(tmp_path, table, "tank.csv"), "--model", "naive").stdout
    wrong = run("run", "-", "--value", "depth", stdin=table.encode())
    assert (wrong.returncode, "Cannot read standard input: --value" in wrong.stderr) == (2, True)
