"""`--format long` and `--format influx` say what the nested records do, and real databases take them."""

import csv
import json
import random
import time

import numpy as np
import pyarrow.parquet
import pytest
from line_protocol_parser import parse_line
from stream_engine.adapters.formats.text import Encoder
from support.brokers import Broker
from support.command import PATIENCE, records_in, run, wait_until
from support.servers import influxdb, victoria_metrics
from support.streams import as_json, batches_of, engine_for, json_lines, processed, save, sine_ticks, stamp

from stream_engine.engine.options import KeyOptions

# Each key, and its tag in the database.
ODD = {
    'a b,c=d "é" 水': 'a b,c=d "é" 水',
    "x value=1 1\nforecast,key=y": "x value=1 1%0Aforecast,key=y",
    "C:\\": "C:%5C",
    "D:\\data\\ old": "D:\\data%5C old",
    "null": "null",
}


def nanoseconds(text):
    return int(np.datetime64(text.rstrip("Z"), "ns").astype(int))


@pytest.fixture(scope="module")
def batch():
    """Keys of two horizons and widths, with a channel that is often missing."""
    ticks = sine_ticks(50, "abc")
    for n, tick in enumerate(ticks):
        tick |= {"more": n % 5} if tick["key"] == "b" and n % 4 else {}
    engine = engine_for(
        horizon=3, quantile=(0.1,), total="1h", keys=(("c", KeyOptions(horizon=2, moments=True)),)
    )
    return [records for part in batches_of(ticks) for records in processed(engine, part)]


def steps_of(record):
    for name, channel in record["channels"].items():
        runs = {
            field: channel[field] for field in ("value", "lower", "upper", "mean", "std") if field in channel
        }
        runs |= {f"q{p}": run for p, run in channel.get("quantiles", {}).items()}
        for step in range(len(channel["value"])):
            target = record["step"] and nanoseconds(record["time"]) + int(record["step"] * (step + 1)) * 10**9
            yield name, target, {"ahead": step + 1} | {field: run[step] for field, run in runs.items()}


def test_long_has_a_row_for_each_step(batch):
    rows = iter(as_json(batch, "long"))
    for record in as_json(batch):
        for name, target, fields in steps_of(record):
            row, channel = next(rows), record["channels"][name]
            assert row.items() >= (fields | {"channel": name, "observed": channel["observed"]}).items()
            assert (row["key"], row["seq"], row["time"]) == (record["key"], record["seq"], record["time"])
            assert (row["target_time"] and nanoseconds(row["target_time"])) == target
            assert row.get("total_value_2") == channel.get("totals", [{}, {}])[1].get("value")
    assert next(rows, None) is None


def test_line_protocol_has_a_point_for_each_target_time(batch):
    def point(measurement, time, fields, **tags):
        known = {name: value for name, value in fields.items() if value is not None}
        found = {"measurement": measurement, "tags": tags, "fields": known, "time": time}
        return [found] if time and known.keys() & {"value", "observed"} else []

    for record, (key, text) in zip(as_json(batch), Encoder("influx", "all").keyed_texts(batch), strict=True):
        expected = []
        for name, channel in record["channels"].items():
            tags, now = (
                {"key": key, "channel": name},
                {n: channel[n] for n in ("observed", "skill", "surprise")},
            )
            expected += point("forecast", nanoseconds(record["time"]), now, **tags)
            for own, target, fields in steps_of(record):
                expected += point("forecast", target, fields, **tags) * (own == name)
            for period, total in zip(("current", "next"), channel.get("totals", []), strict=False):
                sums = {n: total[n] for n in ("value", "lower", "upper")}
                end = total["end"] and nanoseconds(total["end"])
                expected += point("forecast_total", end, sums, period=period, **tags)
        assert list(map(parse_line, text.split(b"\n"))) == expected


def test_the_targets_of_ticks_with_jitter_coincide():
    jitter = random.Random(1)
    ticks = [
        {"time": 1.7e9 + 17 + 60 * i + round(jitter.uniform(-1, 1), 3), "value": i % 7} for i in range(100)
    ]
    engine, encoder = engine_for(horizon=5), Encoder("influx", "all")
    texts = [
        text
        for n in range(0, 100, 7)
        for text in encoder.texts(processed(engine, *batches_of(ticks[n : n + 7])))
    ]
    times = sorted({parse_line(line)["time"] for text in texts[30:] for line in text.split(b"\n")})
    assert np.diff(times).tolist() == [60 * 10**9] * 74


def test_ticks_with_no_dates_get_a_warning_that_says_what_to_do():
    done = run("run", "-", "--format", "influx", stdin=b"1\n2\n")
    assert (done.stdout, "--every" in done.stderr) == (b"", True)


def test_long_files_are_added_to_whatever_the_horizon_and_not_mixed_with_flat_ones(tmp_path):
    ticks, files = sine_ticks(40), [tmp_path / name for name in ("a.csv", "a.parquet", "a.jsonl", "a.lp")]
    sinks = [part for file in files for part in ("--to", file)] + ["--state", tmp_path / "state"]
    for part, horizon in [(ticks[:30], 2), (ticks[30:], 5)]:
        done = run("run", "-", *sinks, "--format", "long", "--horizon", horizon, stdin=json_lines(part))
        assert done.returncode == 0, done.stderr
        with files[3].open("ab") as file:
            file.write(b"forecast,channel=value,key=a value=1.5 17")  # as a kill may leave it
    rows = records_in(files[2].read_bytes())
    assert [row["ahead"] for row in rows] == [1, 2] * 30 + [1, 2, 3, 4, 5] * 10
    for table in (
        csv.DictReader(files[0].read_text().splitlines()),
        pyarrow.parquet.read_table(files[1]).to_pylist(),
    ):
        assert [(list(row), float(row["value"])) for row in table] == [
            (list(row), row["value"]) for row in rows
        ]
    assert min(parse_line(line)["time"] for line in files[3].read_bytes().splitlines()[:-1]) > 10**18
    for file in files[:2]:
        assert "other columns" in run("run", "-", "--to", file, *sinks[-2:], stdin=b"1\n").stderr
    notes = save(tmp_path, "forecast: rain\n", "notes.txt")
    assert "something other" in run("run", "-", "--to", notes, "--format", "influx", stdin=b"1\n").stderr


@pytest.mark.parametrize(("format", "messages"), [("influx", 20), ("long", 60)])
def test_a_broker_gets_what_standard_output_does(tmp_path, format, messages):
    with Broker("mosquitto", tmp_path) as broker, broker.client("out/#") as client:
        options = "--format", format, "--horizon", 3, "--to", f"{broker.url}/out", "--to", "-"
        done = run("run", "-", *options, stdin=json_lines(sine_ticks(20)))
        payloads = [client._received.get(timeout=PATIENCE).payload for _ in range(messages)]
    assert b"\n".join([*payloads, b""]) == done.stdout


def recent_ticks(count, start):
    return [
        {"key": key, "time": start + 60 * i, "in use": 10 * k + np.sin(i * i) + 5 * (i >= 100)}
        for i in range(count)
        for k, key in enumerate(ODD)
    ]


def test_influxdb_returns_the_future_line_and_a_newer_forecast_replaces_it(tmp_path):
    ticks, lines = recent_ticks(103, int(time.time()) - 6000), []
    with influxdb(tmp_path) as server:
        server.query("CREATE DATABASE plant", "")
        for part in (ticks[:500], ticks[500:]):
            sinks = "--to", f"{server.url}/write?db=plant", "--to", "-", "--state", tmp_path / "state"
            done = run("run", "-", *sinks, stdin=json_lines(part))
            for record in records_in(done.stdout)[-len(ODD) :]:
                query = f"SELECT * FROM forecast WHERE time > '{record['time']}'"
                rows = [row for row in server.query(query, "plant") if row["key"] == ODD[record["key"]]]
                names = "ahead", "value", "lower", "upper"
                found = [(row["channel"], row["time"], {name: row[name] for name in names}) for row in rows]
                assert found == list(steps_of(record))
            lines.append({target: fields["value"] for _, target, fields in found})
    assert [lines[0][target] != lines[1][target] for target in lines[0].keys() & lines[1].keys()] == [
        True
    ] * 9


def test_victoria_metrics_takes_the_points(tmp_path):
    ticks = json_lines(recent_ticks(60, int(time.time()) - 3600))
    with victoria_metrics(tmp_path) as server:
        done = run(
            "run", "-", "--alert", "in use > 25", "--to", f"{server.url}/write", "--to", "-", stdin=ticks
        )

        def exported(metric="forecast_upper"):
            server.ask("/internal/force_flush")
            text = server.ask("/api/v1/export", **{"match[]": metric, "end": int(time.time()) + 3600})
            return {row["metric"]["key"]: row for row in map(json.loads, text.splitlines())}

        wait_until(lambda: len(exported()) == len(exported("forecast_alert_firing")) == len(ODD))
        firing = exported("forecast_alert_firing")
        assert [firing[key]["values"][-1] for key in ODD.values()] == [0, 0, 0, 1, 1]
        for record in records_in(done.stdout)[-len(ODD) :]:
            (*_, (_, target, fields)), row = steps_of(record), exported()[ODD[record["key"]]]
            assert (row["timestamps"][-1], row["values"][-1]) == (
                target // 10**6,
                pytest.approx(fields["upper"]),
            )


def test_every_record_has_its_alerts_points_whatever_the_batches():
    values = [*range(60), *[0] * 20]
    ticks = [{"key": key, "time": stamp(n), "used": v} for n, v in enumerate(values) for key in "ab"]

    def points(size):
        engine = engine_for(alert=("used > 55 within 20m", "used > 10", "silent"))
        batches = (one for n in range(0, len(ticks), size) for one in batches_of(ticks[n : n + size]))
        texts = [
            t for one in batches for _, t in Encoder("influx", "all").keyed_texts(processed(engine, one))
        ]
        return [line for line in b"\n".join(texts).splitlines() if line.startswith(b"forecast_alert")]

    assert points(1) == points(14) == points(160)
    high = [b"firing=1i" in line for line in points(160) if rb"alert=used\ >\ 10,key=a" in line]
    assert high == [value > 10 for value in values]
