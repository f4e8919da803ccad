"""`make homeassistant`: Home Assistant's own schemas, templates and entities take what runs publish."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support.brokers import Broker
from support.command import PATIENCE, finish, run
from support.hub import SOLAR_KWH, Hub, house
from support.streams import json_lines, stamp


def as_home_assistant_sees(messages):
    command = [os.environ["HOMEASSISTANT_PYTHON"], Path(__file__).with_name("entities.py")]
    done = subprocess.run(
        command, input=json.dumps(messages), capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_recipe(tmp_path):
    with Broker("mosquitto", tmp_path) as broker, broker.client("#") as client, house(broker) as process:
        (hub := Hub(client)).until(lambda: len(hub.entities) == 9 and hub.availability)
        finish(process)
    entities = as_home_assistant_sees(hub.latest)
    assert float(entities["home/solar forecast tomorrow"]["state"]) == pytest.approx(SOLAR_KWH, rel=0.1)
    assert len(entities["home/load forecast next"]["forecast"]) == 96
    assert [entities[f"home/load forecast Overload{end}"]["state"] for end in ("", " expected")] == [
        "off",
        None,
    ]

    config = next(topic for topic in hub.latest if topic.endswith("/config"))
    with pytest.raises(AssertionError, match="Invalid MQTT device discovery payload"):
        as_home_assistant_sees(hub.latest | {config: hub.latest[config].replace('"origin"', '"other"')})


def test_odd_names_a_long_curve_a_young_key_and_a_firing_alert(tmp_path):
    name = "{{ 1 / 0 }} '\"+#\n温度" * 9
    ticks = [{"key": name, "time": stamp(60 * i), "used": 50 + i / 24, name: i % 5} for i in range(720)]
    Path("ticks.jsonl").write_bytes(json_lines([*ticks, {"key": "young", "used": 1.5}]))
    options = ["--horizon", 500, "--total", "day", "--alert", "used > 85 within 14d", "--alert", "anomaly"]
    with Broker("mosquitto", tmp_path) as broker:
        done = run(
            "run", "ticks.jsonl", "--to", f"{broker.url}/out?discovery=homeassistant&unit=used=%", *options
        )
        assert done.returncode == 0, done.stderr
        with broker.client("homeassistant/#") as client:
            client.publish("homeassistant/end", [0])
            (hub := Hub(client)).until(lambda: "homeassistant/end" in hub.latest)
    entities = as_home_assistant_sees(hub.latest)
    assert entities.keys() == hub.entities.keys()
    assert [entities["young forecast used next"][part] for part in ("state", "unit", "lower")] == [
        "1.5",
        "%",
        None,
    ]
    assert entities[f"{name} forecast used > 85 within 14d"]["state"] == "on"
    assert entities[f"{name} forecast used > 85 within 14d expected"]["state"][:9] in (
        "2024-02-0",
        "2024-02-1",
    )
