"""`--digits`, against Python's own rounding of the full numbers."""

import csv
import json
import math

from stream_engine.adapters.formats.json import texts
from support.command import run
from support.streams import batches_of, engine_for, json_lines, processed, sine_ticks

TICKS = [tick | {"value": tick["value"] + 104_000 * (tick["key"] == "b")} for tick in sine_ticks(80, "abc")]


def channels(digits):
    engine = engine_for(horizon=3, quantile=(0.25,), moments=True)
    records = processed(engine, *batches_of(TICKS))
    short, whole = (
        [json.loads(text)["channels"]["value"] for text in texts(records, "nested", d)]
        for d in (digits, "all")
    )
    return zip(short[-60:], whole[-60:], strict=True)


def runs(channel):
    return [
        *(channel[name] for name in ("value", "lower", "upper", "mean", "std")),
        channel["quantiles"]["0.25"],
    ]


def test_a_number_of_digits_is_of_significant_ones():
    for short, whole in channels(3):
        assert runs(short) == [[float(f"{x:.3g}") for x in run] for run in runs(whole)]
        assert short["skill"] == float(f"{whole['skill']:.3g}")


def test_auto_keeps_what_the_interval_can_tell_apart():
    for short, whole in channels("auto"):
        places = [
            2 - math.floor(math.log10(b - a)) for a, b in zip(whole["lower"], whole["upper"], strict=True)
        ]
        assert runs(short) == [list(map(round, run, places)) for run in runs(whole)]


def test_it_reaches_csv_and_a_wrong_one_is_refused(tmp_path):
    ticks = json_lines({"value": value} for value in (0, 1234.5678, 1e-7 / 3))
    assert run("run", "-", "--digits", 3, "--to", tmp_path / "out.csv", stdin=ticks).returncode == 0
    rows = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert [row["observed"] for row in rows] == ["0.0", "1230.0", "3.33e-8"]
    done = run("run", "-", "--digits", 0, stdin=ticks)
    assert (done.returncode, "from 1 to 15" in done.stderr) == (2, True)
