import json
import signal

import numpy as np
import pytest
from support.command import run, started, wait_for_log


@pytest.fixture
def prices(tmp_path):
    closes = (100 + np.random.default_rng(1).normal(size=800).cumsum()).round(2)
    days = np.busday_offset("2020-01-06", np.arange(800))
    rows = [f"{day},{c - 0.1},{c + 1},{c - 1},{c},1000\n" for day, c in zip(days, closes, strict=True)]
    (path := tmp_path / "prices.csv").write_text("Date,Open,High,Low,Close,Volume\n" + "".join(rows[::-1]))
    return path


def test_a_price_file_needs_no_options(prices):
    done = run("backtest", prices)
    lines = done.stdout.decode().splitlines()
    assert done.returncode == 0
    assert [line.split()[0] for line in lines[2:15]] == [*map(str, range(1, 13)), "all"]
    assert lines[-1].startswith("prices / Close: The forecast is no better than the last value")


def test_models_are_compared_side_by_side_and_the_file_is_described_once(prices):
    models = ["naive", "river:HoltWinters(alpha=0.05)"]
    arguments = ["backtest", prices, "--horizon", 2, "--model", models[0], "--model", models[1]]
    done = run(*arguments, "--json")
    (channel,) = json.loads(done.stdout)["channels"]
    naive, smoothed = channel["models"]
    assert [naive["model"], smoothed["model"]] == models
    assert (naive["verdict"], smoothed["verdict"]) == ("noise", "worse")
    assert naive["overall"]["count"] == smoothed["overall"]["count"]
    assert naive["overall"]["direction"]["hit_rate"] is None
    assert done.stderr.count("'Close'") == 1
    assert ["skill", "ahead", "time", *models] in [
        line.split() for line in run(*arguments).stdout.decode().splitlines()
    ]


def test_a_config_file_gives_the_source_and_the_model(prices, tmp_path):
    (config := tmp_path / "job.toml").write_text(f'source = "{prices}"\nmodel = "kalman"\nhorizon = 3\n')
    (result,) = json.loads(run("backtest", "--config", config, "--json").stdout)["channels"][0]["models"]
    assert (result["model"], len(result["steps"])) == ("kalman", 3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-"], "backtest reads files"),
        (["--model", "auto", "--model", "prophet"], "no model 'prophet'"),
        (["--report", "prices.csv"], "end its name in .html"),
        (["--report", "nowhere/report.html"], "no folder"),
    ],
)
def test_a_mistake_is_refused_before_any_work(prices, arguments, cause):
    done = run("backtest", prices, *arguments)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (2, b"")
    assert cause in line


def test_an_interrupted_backtest_claims_no_results(tmp_path):
    (path := tmp_path / "long.csv").write_text("heat\n" + "1\n2\n4\n" * 200_000)
    with started("backtest", path, "--model", "river:HoltWinters(0.5)", "--horizon", 400) as process:
        wait_for_log(process, "channels")
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate()
    assert (process.returncode, output) == (1, b"")
    assert b"Interrupted" in errors


def test_the_results_outlive_a_page_that_cannot_be_written(prices, tmp_path):
    (tmp_path / "taken.html").mkdir()
    done = run("backtest", prices, "--json", "--report", tmp_path / "taken.html")
    assert (done.returncode, len(json.loads(done.stdout)["channels"])) == (1, 1)
    assert "Cannot write" in done.stderr.splitlines()[-1]


def test_many_keys_end_with_a_pooled_score_and_the_worst(tmp_path):
    values = np.random.default_rng(0).normal(size=(30, 120))
    rows = [f"k{key},{value}\n" for key, series in enumerate(values) for value in series]
    (path := tmp_path / "many.csv").write_text("key,y\n" + "".join(rows))
    arguments = "backtest", path, "--key", "key", "--horizon", 2
    lines, found = run(*arguments).stdout.decode().splitlines(), json.loads(run(*arguments, "--json").stdout)
    (pooled,) = found["pooled"]
    assert (found["format"], len(found["channels"]), len(lines)) == (2, 30, 18)
    assert lines[4].split()[:3] == ["auto", "30", f"{pooled['skill']:+.1%}"]
    assert [line.split()[0] for line in lines[-10:]] == [key for key, _ in pooled["worst"]]
    each = run(*arguments, "--each").stdout.decode().splitlines()
    assert each[-17:] == lines[1:]
    assert sum(", model auto (" in line for line in each) == 30


@pytest.mark.parametrize("bars", [[], ["--every", "1h", "--agg", "sum"]])
def test_totals_are_scored_on_whole_days(tmp_path, bars):
    times = np.arange("2024-01-01", "2024-02-10", 30, dtype="M8[m]")
    values = np.random.default_rng(0).gamma(2, size=len(times))
    values[20 * 48 + 6 : 20 * 48 + 12] = np.nan
    rows = [f"{time},{value}\n" for time, value in zip(times, values, strict=True) if value == value]
    (path := tmp_path / "load.csv").write_text("time,load\n" + "".join(rows))
    arguments = ["backtest", path, "--horizon", 1, "--total", "day", *bars]
    score = json.loads(run(*arguments, "--json").stdout)["channels"][0]["models"][0]["totals"]
    days = (np.nansum if bars else np.sum)(values.reshape(-1, 48), axis=1)  # an empty bar's sum is zero
    changes = np.diff(days[1:-1])  # the first two have no interval, and the last may not be over
    assert score["count"] == np.isfinite(changes).sum()
    assert score["naive_rmse"] == pytest.approx(np.sqrt(np.nanmean(changes**2)))
    assert score["rmse"] < score["naive_rmse"]
    assert score["coverage"] > 0.75
