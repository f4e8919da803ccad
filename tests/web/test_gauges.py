"""Forecasts and alerts in `/metrics` and `/forecasts`."""

import math
import shutil
import subprocess
from datetime import datetime

import pytest
from support.command import run
from support.served import served
from support.streams import stamp

ODD = 'tank/"full"\\\n水'
RULE = "level > 95 within 2h"
# One tank gains a point in 5 minutes, and will pass 95 in 75. The others are steady.
TICKS = [
    {"key": key, "time": stamp(i), "level": (20 + i / 5 if key == ODD else 30) + 0.05 * math.sin(i * i)}
    | ({"flow": 1} if key == "tank/steady" else {})
    for i in range(301)
    for key in ("other", ODD, "tank/steady", "zone")
]


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def labelled(server, name):
    return {labels[1:]: value for labels, value in server.metrics().items() if labels[0] == name}


@pytest.fixture(scope="module")
def server():
    options = [
        "--gauge",
        "tank/*",
        "--gauge-ahead",
        "2",
        "--gauge-ahead",
        "10m",
        "--total",
        "1h",
        "--quantile",
        "0.99",
        "--no-state",
    ]
    with served("run", "-", "--alert", RULE, *options) as server:
        server.send(TICKS)
        yield server


def test_the_chosen_keys_and_steps_have_their_latest_forecasts(server):
    records = server.json("/forecasts")
    assert [record["key"] for record in records] == ["other", ODD, "tank/steady", "zone"]
    forecasts, totals = {}, {}
    for record in records[1:3]:
        for name, channel in record["channels"].items():
            runs = {stat: channel[stat] for stat in ("value", "lower", "upper")}
            for stat, steps in (runs | {"q0.99": channel["quantiles"]["0.99"]}).items():
                forecasts |= {
                    (ahead, name, record["key"], stat): steps[n] for ahead, n in (("2", 1), ("10m", 9))
                }
            for period, total in zip(("current", "next"), channel["totals"], strict=True):
                totals |= {(name, record["key"], period, s): total[s] for s in runs if total[s] is not None}
    assert labelled(server, "forecast") == forecasts
    assert labelled(server, "forecast_period") == totals


def test_the_time_until_a_limit_is_a_gauge_and_in_the_forecasts(server):
    left, (standing,) = labelled(server, "limit_seconds"), server.json("/forecasts")[1]["alerts"]
    assert left[RULE, ODD, "expected"] == pytest.approx(75 * 60, rel=0.2)
    assert left[RULE, ODD, "expected"] == pytest.approx(
        seconds(standing["expected"]) - seconds(stamp(300)), abs=1
    )
    assert left[RULE, "other", "expected"] == math.inf
    assert {key for (_, key), firing in labelled(server, "alert_firing").items() if firing} == {ODD}
    assert (standing["alert"], standing["firing"], standing["channel"]) == (RULE, True, "level")


def test_promtool_finds_no_fault(server):
    if not shutil.which("promtool"):
        pytest.skip("promtool is not on the PATH")
    text = server.get("/metrics").text.encode()
    done = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True)
    assert done.returncode == 0, done.stderr


def test_the_cap_leaves_out_whole_keys_and_counts_them():
    with served("run", "-", "--no-state", "--gauge", "*", "--max-gauges", 22) as server:
        server.send(TICKS[:200])
        assert {(ahead, key) for ahead, _, key, _ in labelled(server, "forecast")} == {
            (ahead, key) for ahead in ("1", "12") for key in ("other", ODD)
        }
        assert server.metrics()["keys_without_gauges",] == 2


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ("--gauge a", "add --http"),
        ("--http 0 --gauge-ahead 1", "add --gauge"),
        ("--http 0 --gauge a --gauge-ahead 13", "12"),
        ("--http 0 --gauge a --every 1m --gauge-ahead 1h", "lengthen --horizon"),
    ],
)
def test_gauges_that_could_never_appear_are_refused(options, remedy):
    done = run("run", "-", *options.split())
    assert (done.returncode, remedy in done.stderr) == (2, True)
