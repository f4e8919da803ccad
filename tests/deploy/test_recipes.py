"""The manual's freezer and disks, run from their own files and queries against real servers."""

import math
import random
import re
import time
import tomllib
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.brokers import Broker
from support.command import finish, wait_until
from support.served import served
from support.servers import influxdb, ntfy

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/home.md").read_text()
HOUR, DAY = 3600, 86400


@contextmanager
def recipe(name, folder, servers, **variables):
    """Only the servers' addresses are changed."""
    text = (ROOT / "deploy" / name).read_text()
    assert text in MANUAL
    with Broker("mosquitto", folder) as broker, broker.client() as client:
        for old, new in ({"mqtt://localhost": broker.url} | servers).items():
            text = text.replace(old, new)
        assert all(host == "127.0.0.1" for host in re.findall(r"://([^:/]+)", text))
        (folder / name).write_text(text)
        with served("run", "--config", folder / name, variables=variables) as run:
            wait_until(lambda: run.get("/healthz").status == 200)

            def publish(topic, messages):
                expected = run.json("/healthz")["ticks"] + len(messages)
                client.publish(topic, messages)
                wait_until(lambda: run.json("/healthz")["ticks"] == expected)

            yield publish
            assert all(secret not in finish(run.process) for secret in variables.values())


def test_no_two_recipes_share_a_state():
    """One would drop what the other has learnt, and publish forecasts for its keys."""
    states = [tomllib.loads(path.read_text()).get("state") for path in ROOT.glob("deploy/*.toml")]
    assert len(set(states)) == len(states) > 1


def test_a_freezer_warns_a_phone_before_it_thaws(tmp_path):
    noise, start = random.Random(0), time.time() // 300 * 300 - 3 * DAY
    # The compressor cycles, and the door is opened now and then. Then it fails, and is mended.
    working = [-19 + math.sin(i / 1.7) + 3 * (i % 97 == 50) + noise.gauss(0, 0.1) for i in range(600)]
    failing = [-19 + 0.14 * i + noise.gauss(0, 0.1) for i in range(45)]
    ticks = [
        {"time": start + 300 * i, "temperature": round(value, 1), "battery": 90, "linkquality": 120}
        for i, value in enumerate(working + failing + working[:150])
    ]
    assert max(failing) < -12.5
    with (
        ntfy(tmp_path) as phone,
        recipe("freezer.toml", tmp_path, {"https://ntfy.sh": phone.url}, NTFY_TOPIC="s3cret") as publish,
    ):
        publish("zigbee2mqtt/freezer", ticks[:600])
        assert phone.messages("s3cret") == []
        publish("zigbee2mqtt/freezer", ticks[600:645])
        wait_until(lambda: phone.messages("s3cret"))
        publish("zigbee2mqtt/freezer", ticks[645:])
        wait_until(lambda: len(phone.messages("s3cret")) > 1)
        warning, relief = phone.messages("s3cret")
    assert (warning["title"], warning["priority"], warning["tags"]) == (
        "The freezer is warming",
        4,
        ["warning"],
    )
    assert re.fullmatch(
        r"zigbee2mqtt/freezer: temperature is -1[\d.]+ and should pass -12 in .*", warning["message"]
    )
    assert relief["title"] == "Resolved: The freezer is warming"


def test_grafanas_queries_give_each_disks_days_until_full(tmp_path):
    noise, start = random.Random(0), int(time.time()) // HOUR * HOUR - 30 * DAY
    table, chart = re.findall(r"```sql\n(.*?)```", MANUAL, re.DOTALL)

    def report(days, data):
        """As Telegraf does. Gives each disk's row of the table, once that has the last whole hour."""
        hours = range(24 * days.start, 24 * days.stop)
        lines = [
            b"disk,host=nas,path=%b used_percent=%.3f,free=1i %d"
            % (path, used + noise.gauss(0, 0.02), (start + HOUR * hour) * 10**9)
            for hour in hours
            for path, used in ((b"/data", data(hour / 24)), (b"/boot", 31))
        ]
        publish("telegraf/nas/disk", lines)
        last = (start + HOUR * (hours.stop - 2)) * 10**9
        wait_until(lambda: sum(row["time"] >= last for row in database.query(table, "forecasts")) == 2)
        return {row["key"].rpartition("=")[2]: row for row in database.query(table, "forecasts")}

    with influxdb(tmp_path) as database:
        database.query("CREATE DATABASE forecasts", "")
        with recipe("disks.toml", tmp_path, {"http://localhost:8086": database.url}) as publish:
            # A point a day from 50 reaches 95 on day 45.
            rows = report(range(15), lambda day: 50 + day)
            assert (rows["/data"]["firing"], rows["/data"]["days"]) == (1, pytest.approx(30, abs=3))
            assert (rows["/boot"]["firing"], rows["/boot"]["days"]) == (0, None)
            assert report(range(15, 20), lambda day: 50 + day)["/data"]["days"] == pytest.approx(25, abs=3)

            future = f"time > {(start + 20 * DAY) * 10**9}"
            line = [
                row
                for row in database.query(chart.replace("$timeFilter", future), "forecasts")
                if "/data" in row["key"]
            ]
            assert len(line) >= 45
            assert line[-1]["lower"] < line[-1]["value"] == pytest.approx(72, abs=1)
            assert line[-1]["value"] < line[-1]["upper"]

            assert report(range(20, 30), lambda _: 40)["/data"]["days"] is None  # it has been cleaned up
        events = database.query("SELECT * FROM forecast_event", "forecasts")
    assert [event["status"] for event in events] == ["firing", "resolved"]
    assert "should pass 95" in events[0]["message"]
