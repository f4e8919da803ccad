"""Bars through the real command."""

import json
import signal

from support.command import records_in, run, started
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
