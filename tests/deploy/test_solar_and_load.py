"""The recipe for Home Assistant, from its own file."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from support.brokers import Broker
from support.command import finish, records_in, run
from support.hub import LOAD_KWH, RECIPE, SOLAR_KWH, Hub, house, watts


def test_the_manual_shows_the_file_as_it_is():
    assert RECIPE.read_text() in (RECIPE.parents[1] / "docs" / "home.md").read_text()


def test_tomorrows_solar_and_load_are_there_before_the_first_live_tick(tmp_path):
    with Broker("mosquitto", tmp_path) as broker, broker.client("#") as client, house(broker) as process:
        hub = Hub(client)
        hub.until(lambda: len(hub.entities) == 9 and hub.availability == "online")
        client.publish("home/load", [500])
        log = finish(process)
    entities = hub.entities
    for key, entity, energy in (("solar", "solar", SOLAR_KWH), ("load", "house", LOAD_KWH)):
        tomorrow, curve = (entities[f"home/{key} forecast {name}"] for name in ("tomorrow", "next"))
        assert (tomorrow["state"], tomorrow["unit_of_measurement"]) == (pytest.approx(energy, rel=0.1), "kWh")
        start = datetime.fromisoformat(tomorrow["start"]).astimezone(ZoneInfo("Europe/Rome"))
        assert (start.hour, start.minute) == (0, 0)
        times = [datetime.fromisoformat(point["datetime"]) for point in curve["forecast"]]
        assert times == [times[0] + step * timedelta(minutes=30) for step in range(96)]
        errors = [
            p["value"] - watts(entity, t.timestamp() - 900)
            for p, t in zip(curve["forecast"], times, strict=True)
        ]
        assert sum(map(abs, errors)) / 96 < 80
    assert [entities[f"home/load forecast {name}"]["state"] for name in ("Overload", "Meter silent")] == [
        "OFF"
    ] * 2
    assert sum(topic.startswith("forecasts/") for topic in hub.topics) <= 4  # not the history's 2,700
    assert "Not in the state" not in log
    keys = records_in(run("state", "list", "home-state", "--json").stdout)
    assert [(key["key"], key["channels"]) for key in keys] == [
        ("home/load", ["value"]),
        ("home/solar", ["value"]),
    ]
