"""`state` and `explain`, as a user runs them."""

import re
from pathlib import Path

import numpy as np
import pytest
from support.command import records_in, run
from support.runs import Feed, completed, running
from support.streams import forecasts, save, sine_ticks

from stream_engine import Forecaster, UsageError
from stream_engine.cli.explain import explain_job
from stream_engine.engine.options import DEFAULT_STATE, ExplainOptions
from stream_engine.state import upkeep

TICKS = sine_ticks(100, keys="ab")
STATE = Path(DEFAULT_STATE)


def logistic(count):
    values = [0.3]
    while len(values) < count:
        values.append(3.9 * values[-1] * (1 - values[-1]))
    return values


@pytest.fixture
def explained(capsys):
    def explain(path, **options):
        explain_job([str(path)], ExplainOptions(**options))
        return capsys.readouterr().out

    return explain


async def test_a_live_run_can_be_listed_and_backed_up():
    await completed(TICKS[:100])
    async with running(Feed([*TICKS[:160], {"key": "new\x1b", "x": 1, "y": 2}], 10)) as live:
        await live.until(lambda: len(live.sink.records) == 61)
        assert [line.split() for line in run("state", "list").stdout.decode().splitlines()] == [
            ["key", "seq", "step", "channels"],
            ["a", "80", "60", "value"],
            ["b", "80", "60", "value"],
            ["new\\x1b", "1", "tick", "x,", "y"],
        ]
        assert run("state", "backup", STATE, "copy").returncode == 0
    restored = await completed([*TICKS[:160], {}, *TICKS[160:]], state="copy")
    assert restored[-40:] == forecasts(TICKS)[160:]
    with pytest.raises(UsageError, match="exists"):
        upkeep.back_up(STATE, Path("copy"))


async def test_a_reset_forgets_a_key_in_the_journal_too_and_keeps_the_rest():
    await completed(TICKS[:100])
    async with running(Feed(TICKS[:160], 10)) as live:
        await live.until(lambda: len(live.sink.records) == 60)
    assert run("state", "reset", STATE, "a").stdout == b"Forgot 1 key.\n"
    records = await completed(TICKS)
    assert [record for record in records if record["key"] == "a"] == forecasts(TICKS[160::2])
    assert [record for record in records if record["key"] == "b"] == forecasts(TICKS[1::2])[50:]
    with pytest.raises(UsageError, match="no key 'c'"):
        upkeep.reset(STATE, ["c"])


def test_a_file_is_learnt_once_until_its_key_is_reset(tmp_path):
    path = save(tmp_path, "x\n" + "\n".join(map(str, logistic(50))))

    def replay():
        return len(records_in(run("run", path, "--state", "kept").stdout))

    assert (replay(), replay()) == (50, 0)
    assert run("state", "reset", "--state", "kept").returncode == 2
    assert run("state", "reset", "--state", "kept", "--all").returncode == 0
    assert replay() == 50
    assert not STATE.exists()


@pytest.mark.parametrize("command", [["state", "list"], ["state", "reset", "--all"], ["explain", "."]])
def test_with_no_state_a_command_says_so_and_makes_none(command):
    done = run(*command)
    assert (done.returncode, [*Path().iterdir()]) == (2, [])
    assert "There is no state" in done.stderr


def test_a_file_a_saved_forecaster_and_a_state_give_one_equation_in_the_users_names(tmp_path, explained):
    values = logistic(1500)
    of_file = explained(save(tmp_path, "fish\n" + "\n".join(map(repr, values))), lags=1, degree=2)
    (equation,) = re.findall(r"rrc: (.*)", of_file)
    assert "3.9" in equation
    assert "fish" in equation

    forecaster = Forecaster(lags=1, degree=2)
    forecaster.update_many(values)
    forecaster.save("model")
    assert equation in explained("model", value=("fish",))
    assert run("run", tmp_path / "data.csv", "--state", "kept", "--lags", 1, "--degree", 2).returncode == 0
    assert explained("kept") == of_file


async def test_a_state_is_explained_with_its_journal(explained):
    async with running(Feed(TICKS, 10)) as live:
        await live.until(lambda: len(live.sink.records) == len(TICKS))
        text = explained(STATE, only=("b",))
    assert re.findall(r"Key '(\w)'.*after (\d+) ticks", text) == [("b", "100")]
    with pytest.raises(UsageError, match="no key 'c'"):
        explained(STATE, only=("c",))


def test_a_wide_file_shows_its_factors(tmp_path, explained):
    noise = np.random.default_rng(0)
    table = np.sin(np.arange(600) / 5)[:, None] + noise.normal(0, 0.05, (600, 24))
    np.savetxt(
        path := tmp_path / "wide.csv",
        table,
        delimiter=",",
        header=",".join(f"s{c}" for c in range(24)),
        comments="",
    )
    assert float(re.search(r"factor1: ([\d.]+)% of the variance; s\d+", explained(path))[1]) > 95


def test_sources_and_sinks_of_one_file_may_change_their_order(tmp_path):
    paths = {name: save(tmp_path, f"{name}\n1.5\n2.5\n", f"{name}.csv") for name in "xy"}
    sources = [f'[[sources]]\naddress = "{path}"\nvalue = "{name}"\n' for name, path in paths.items()]
    sinks = '[[sinks]]\naddress = "all.jsonl"\n[[sinks]]\naddress = "last.jsonl"\npublish = "latest"\n'
    for order in (sources, sources[::-1]):
        Path("run.toml").write_text("".join(order) + sinks)
        assert run("run", "--config", "run.toml", "--state", "kept").returncode == 0
    every, latest = (records_in(Path(name).read_bytes()) for name in ("all.jsonl", "last.jsonl"))
    assert sorted((record["key"], record["seq"]) for record in every) == [
        ("x", 1),
        ("x", 2),
        ("y", 1),
        ("y", 2),
    ]
    assert sorted((record["key"], record["seq"]) for record in latest) == [("x", 2), ("y", 2)]
