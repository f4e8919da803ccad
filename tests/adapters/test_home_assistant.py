"""Retained records and discovery. `make homeassistant` gives such messages to Home Assistant's own code."""

import json
import re
from pathlib import Path

import pytest
from stream_engine.adapters.formats.text import Encoder
from stream_engine.adapters.mqtt.sink import MqttSink
from support.brokers import Broker
from support.command import finish, records_in, run, started, wait_for_log
from support.hub import Hub
from support.streams import batches_of, engine_for, json_lines, processed, sine_ticks, stamp

from stream_engine import UsageError
from stream_engine.engine.ports import Writing

DISCOVERY = "out?discovery=homeassistant"


@pytest.fixture
def broker(tmp_path):
    with Broker("mosquitto", tmp_path) as broker:
        yield broker


def retained(broker):
    with broker.client("#") as client:
        client.publish("end", [0])
        return (hub := Hub(client)).until(lambda: "end" in hub.latest)


def replay(broker, ticks, *options, to=DISCOVERY):
    Path("ticks.jsonl").write_bytes(json_lines(ticks))
    done = run("run", "ticks.jsonl", "--to", f"{broker.url}/{to}", *options)
    assert done.returncode == 0, done.stderr
    return retained(broker)


def test_a_retained_record_is_the_last_and_is_back_at_once_after_a_restart(broker):
    assert list(replay(broker, sine_ticks(40), to="out").latest) == ["end"]
    last = replay(broker, sine_ticks(40), "--state", "state", to="out?retain=true").latest["out/a"]
    assert json.loads(last)["seq"] == 40
    broker.restart()  # with no persistence
    assert replay(broker, sine_ticks(40), "--state", "state", to="out?retain=true").latest["out/a"] == last


def test_a_device_has_the_next_value_and_the_dated_curve_in_few_digits(broker):
    hub = replay(broker, sine_ticks(200), to=f"{DISCOVERY}&unit=°C")
    (entity,), exact = hub.entities.values(), json.loads(hub.latest["out/a"])["channels"]["value"]
    assert (entity["unit_of_measurement"], entity["device_class"]) == ("°C", "temperature")
    assert entity["state"] == entity["forecast"][0]["value"]
    assert [point["datetime"] for point in entity["forecast"]] == [stamp(200 + step) for step in range(12)]
    for part in ("value", "lower", "upper"):
        assert [point[part] for point in entity["forecast"]] == pytest.approx(exact[part], abs=0.001)
    assert not re.search(r"\.\d{5}", hub.latest[entity["state_topic"]])
    assert hub.availability == "online"  # a replay's forecasts outlast it


def test_a_long_curve_is_thinned_to_fit_the_recorder(broker):
    hub = replay(broker, sine_ticks(50), "--horizon", 1000)
    (entity,) = hub.entities.values()
    assert 10_000 < len(hub.latest[entity["state_topic"]]) < 15_000
    assert stamp(1040) < entity["forecast"][-1]["datetime"] <= stamp(1049)


def test_names_that_look_alike_stay_apart_and_are_no_part_of_topics_or_templates(broker):
    names = ["a/b", "a_b", "A b", "температура", "湿度", "{{ 1 }}'\"+#"]
    hub = replay(broker, [{"key": key, "time": stamp(0)} | dict.fromkeys(names, 1) for key in names])
    entities = hub.entities
    assert {*entities} == {f"{key} forecast {channel} next" for key in names for channel in names}
    for field in ("unique_id", "state_topic"):
        assert len({own[field] for own in entities.values() if re.fullmatch("[a-z0-9_/]+", own[field])}) == 36
    assert {own["value_template"] for own in entities.values()} == {"{{ value_json.state }}"}
    assert len(replay(broker, [{"key": "a/b", "value": 1}], to=f"other/{DISCOVERY}").devices) == 7


def test_alerts_are_problems_and_a_limit_has_its_expected_time(broker):
    ticks = [
        {"key": "disk", "time": stamp(60 * i), "used": 50 + i / 24 + i % 3 / 100} for i in range(24 * 30)
    ]
    entities = replay(broker, ticks, "--alert", "used > 85 within 14d", "--alert", "used < 0").entities
    problems = {name: own["state"] for name, own in entities.items() if own.get("device_class") == "problem"}
    assert problems == {"disk forecast used > 85 within 14d": "ON", "disk forecast used < 0": "OFF"}
    expected = entities["disk forecast used > 85 within 14d expected"]["state"]
    assert stamp(60 * 24 * 34) < expected < stamp(60 * 24 * 36)
    assert entities["disk forecast used > 85 within 14d"]["expected"] == expected


def test_a_live_run_tells_all_again_and_says_when_it_is_gone(broker):
    command = ["run", f"{broker.url}/#", "--value", "state", "--to", f"{broker.url}/{DISCOVERY}"]
    with started(*command, "--alert", "silent 1s") as process:
        with broker.client("homeassistant/#") as client:
            wait_for_log(process, "Subscribed")
            client.publish("meter", [{"state": 5}])
            hub = Hub(client)
            hub.until(lambda: hub.entities.get("meter forecast silent 1s", {}).get("state") == "ON")
            told, hub.latest = hub.latest, {}
            client.publish("homeassistant/status", [b"online"])
            hub.until(lambda: told.items() <= hub.latest.items())
        broker.restart()
        with broker.client("homeassistant/#") as client:
            (hub := Hub(client)).until(lambda: hub.latest == told)
            client.publish(hub.devices[0]["availability_topic"], [b"offline"], retain=True)  # a late will
            hub.until(lambda: hub.availability == "offline").until(lambda: hub.availability == "online")
            process.kill()
            hub.until(lambda: hub.availability == "offline")
    with broker.client("homeassistant/#") as client, started(*command) as process:
        (hub := Hub(client)).until(lambda: hub.availability == "online")
        finish(process)
    assert retained(broker).availability == "offline"
    assert [key["key"] for key in records_in(run("state", "list", "--json").stdout)] == ["meter"]


@pytest.mark.parametrize("format", ["nested", "flat", "long", "influx"])
def test_no_format_is_read_back_as_ticks(format):
    records = [one for batch in batches_of(sine_ticks(40)) for one in processed(engine_for(), batch)]
    assert (texts := Encoder(format, "all").texts(records))
    assert [batch.ticks for batch in batches_of(texts)] == [[]]


@pytest.mark.parametrize(
    ("query", "events", "said"),
    [
        ("discovery=openhab", False, "discovery=homeassistant"),
        ("unit=W", False, "add discovery=homeassistant"),
        ("discovery=homeassistant&discovery_prefix=a/%23", False, "a plain topic"),
        ("discovery=homeassistant", True, "for the address of --to"),
    ],
)
def test_a_wrong_option_is_refused(query, events, said):
    with pytest.raises(UsageError, match=said):
        MqttSink(f"mqtt://127.0.0.1/out?{query}", Writing(1, events=events))
