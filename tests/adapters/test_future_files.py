"""A `--future` column in a file of its own acts as it does in the meter's file."""

import json
import random
from pathlib import Path

import pytest
from support.command import records_in, run
from support.streams import stamp

PAST, AHEAD = 200, 4
NOISE = random.Random(0)
HEAT = [round(NOISE.gauss(10, 4), 1) for _ in range(PAST + AHEAD)]
LOAD = [round(100 + 5 * heat + NOISE.gauss(0, 0.3), 1) for heat in HEAT[:PAST]] + [""] * AHEAD


def write(name, header, row, rows=PAST + AHEAD):
    Path(name).write_text("\n".join([header, *(f"{stamp(60 * i)},{row(i)}" for i in range(rows)), ""]))


def forecast(*arguments):
    done = run("run", *arguments, "--horizon", AHEAD)
    assert done.returncode == 0, done.stderr
    return records_in(done.stdout)


@pytest.fixture(autouse=True)
def files():
    write("meter.csv", "time,load", lambda i: LOAD[i], PAST)
    write("weather.csv", "date,heat,wind", lambda i: f"{HEAT[i]},{i % 7}")


@pytest.mark.parametrize("options", [[], ["--value", "load", "--time", "time", "--every", "2h"]])
def test_two_files_give_what_one_with_both_columns_gives(options):
    write("both.csv", "time,load,heat", lambda i: f"{LOAD[i]},{HEAT[i]}")
    one = forecast("both.csv", "--name", "meter", "--future", "heat", *options)
    assert forecast("weather.csv", "meter.csv", "--future", "heat", *options) == one


def test_a_section_of_its_own_can_name_a_weather_services_json():
    hourly = {"time": [stamp(60 * i) for i in range(len(HEAT))], "heat": HEAT}
    Path("weather.json").write_text(json.dumps({"latitude": 45.4, "hourly": hourly}))
    Path("run.toml").write_text(
        '[[sources]]\naddress = "meter.csv"\n[[sources]]\naddress = "weather.json"\nfuture = "heat"\n'
    )
    records = forecast("--config", "run.toml")
    assert len(records) == PAST
    assert records[-1]["channels"]["load"]["value"] == pytest.approx(
        [100 + 5 * h for h in HEAT[PAST:]], abs=3
    )


def test_each_site_takes_the_weather_of_its_own_key():
    write("meter.csv", "time,site,load", lambda i: f"a,{LOAD[i]}\n{stamp(60 * i)},b,{LOAD[i]}", PAST)
    write("weather.csv", "time,site,heat", lambda i: f"a,{i % 7}\n{stamp(60 * i)},b,{HEAT[i]}")
    last = {r["key"]: r for r in forecast("meter.csv", "weather.csv", "--future", "heat", "--key", "site")}
    assert last["b"]["channels"]["load"]["value"] == pytest.approx([100 + 5 * h for h in HEAT[PAST:]], abs=3)
    assert last.keys() == {"a", "b"}


def test_a_column_that_no_file_has_is_refused():
    done = run("run", "meter.csv", "weather.csv", "--future", "sun")
    assert (done.returncode, "'sun' is not a column" in done.stderr) == (2, True)
