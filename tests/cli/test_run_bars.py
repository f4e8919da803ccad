"""Bars through the real command."""

import json
import signal
from datetime import datetime
from itertools import chain, pairwise

import pandas as pd
import pytest
from support.brokers import Broker
from support.command import records_in, run, started, wait_for_log
from support.venue import Venue, trade


def observed(record):
    return {name: channel["observed"] for name, channel in record["channels"].items()}


def test_a_quiet_bar_of_standard_input_closes_by_the_clock():
    with started("run", "-", "--every", "200ms", "--model", "naive") as process:
        process.stdin.write(b"5\n")
        process.stdin.flush()
        assert [observed(json.loads(process.stdout.readline())) for _ in range(2)] == [{"value": 5}] * 2


def test_files_with_options_of_their_own_are_joined_by_time(tmp_path):
    for name, header in ("in", "time,value"), ("out", "when,value"):
        rows = "".join(f"{1_700_000_000 + second},{second}\n" for second in range(100))
        (tmp_path / f"{name}.csv").write_text(f"{header}\n{rows}")
    (config := tmp_path / "job.toml").write_text(
        f"""
        sources = [
            {{ address = '{tmp_path / "in.csv"}', name = "room" }},
            {{ address = '{tmp_path / "out.csv"}', name = "yard", time = "when" }},
        ]
        """
    )
    done = run("run", "--config", config, "--every", "10s", "--join", "both=room,yard", "--model", "naive")
    assert list(map(observed, records_in(done.stdout))) == [{"room": n, "yard": n} for n in range(9, 100, 10)]


def test_the_trades_that_a_stopped_run_missed_are_not_filled_in(tmp_path):
    def prices(numbers, count):
        with Venue([trade("binance", "BTCUSDT", n, n, seconds=17e8 + 3600 * n) for n in numbers]) as server:
            options = ["--every", "1h", "--model", "naive", "--state", tmp_path]
            with started("run", f"binance://BTCUSDT?url={server.url}&silence=10m", *options) as process:
                found = [observed(json.loads(process.stdout.readline()))["price"] for _ in range(count)]
                process.send_signal(signal.SIGINT)
                assert process.wait() == 0
                return found

    assert prices([1, 2], 1) == [1]
    assert prices([8, 9], 2) == [2, 8]


def test_a_quiet_sensor_has_its_bars_after_the_broker_restarts(tmp_path):
    options = ["--every", "1s", "--model", "naive"]
    with Broker("mosquitto", tmp_path) as broker, started("run", f"{broker.url}/room", *options) as process:
        wait_for_log(process, "Subscribed")
        with broker.client() as client:
            client.publish("room", [21])
        records = (json.loads(line) for line in process.stdout)
        first = next(records)
        broker.restart()
        times = pairwise(chain([first], records))
        after = next(later for earlier, later in times if seconds(later) - seconds(earlier) > 1)
    assert (observed(after), after["filled"], after["last_seen"]) == ({"value": 21}, True, first["last_seen"])


def seconds(record):
    return datetime.fromisoformat(record["time"]).timestamp()


def test_a_growing_file_and_its_recording_give_whole_bars(tmp_path):
    options, found = ["--every", "1h", "--agg", "sum", "--model", "naive"], []
    for rows in 18, 48:
        lines = "".join(f"{1_700_006_400 + 300 * row},1\n" for row in range(rows))
        (path := tmp_path / "meter.csv").write_text(f"time,value\n{lines}")
        found += records_in(run("run", path, *options, "--state", "state", "--record", "ticks").stdout)
    assert list(map(observed, found)) == [{"value": 12}] * 4
    assert records_in(run("run", "ticks").stdout) == found


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_file_is_added_to_in_the_steps_that_its_stored_key_keeps(tmp_path, kind):
    source, output = tmp_path / "in.csv", tmp_path / f"out.{kind}"

    def replay(hours, horizon="48h"):
        source.write_text("time,v\n" + "".join(f"{1_700_006_400 + 3600 * hour},1\n" for hour in hours))
        return run(
            "run", source, "--horizon", horizon, "--model", "naive", "--state", tmp_path / "s", "--to", output
        )

    def written():
        return getattr(pd, f"read_{kind}")(output)

    assert "is 24 steps of 2h;" in replay(range(0, 20, 2)).stderr
    done = replay(range(20, 60))
    assert done.returncode == 0
    assert "48 steps of 1h for a new key" in done.stderr
    assert "Key 'in' has a horizon of 24 steps of 2h" in done.stderr
    assert written().step.tolist() == [7200] * 30
    assert written().value_24.notna().all()
    assert "has other columns" in replay(range(60, 80), "7d").stderr
    assert len(written()) == 30
