import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from support.command import COMMAND, run, wait_until
from support.served import served

from stream_engine.cli.display import chart


def test_each_series_shows_what_it_is_there_for():
    done = run(
        "demo", variables={"COLUMNS": "80", "PYTHONIOENCODING": "utf-8", "PATH": str(Path(COMMAND).parent)}
    )
    assert done.returncode == 0
    assert "Warning" not in done.stderr
    assert b"  stream-engine demo --http" in done.stdout
    assert max(map(len, done.stdout.decode().splitlines())) <= 80
    panels = [panel.splitlines() for panel in done.stdout.decode().split("\n\n")[:4]]
    origins = [
        re.fullmatch(r"(\w+): .* \((simulated|made up|real).*\)", title).groups() for title, *_ in panels
    ]
    assert origins == [("chaos", "simulated"), ("home", "made up"), ("disk", "made up"), ("price", "real")]
    chaos, home, disk, price = (" ".join(line[46:].strip() for line in lines) for _, *lines in panels)

    def figures(pattern, text):
        return [float(each) for each in re.search(pattern.replace("#", r"([-+]?\d+\.?\d*)"), text).groups()]

    assert figures("error is #% lower", chaos)[0] > 75
    _, lower, upper = figures(r"add up to # kWh \(# to #\)", home)
    expected = (24 * 0.3 + 1.9 * 2.5 * np.sqrt(np.pi)) * np.exp(0.3**2 / 2)
    assert 0.7 * expected < lower < expected < upper < 1.3 * expected
    assert 76 < figures("fired on .* used is # and should pass 95", disk)[0] < 88  # it rises by 1 a day
    skill, broken = figures(r"skill #%.* broken on #%", price)
    assert abs(skill) < 5
    assert 0.4 < broken < 2.5


def test_the_commands_that_it_suggests_work_from_outside_its_environment(tmp_path):
    shown = run("demo", variables={"PATH": str(tmp_path)}).stdout.decode()
    assert f"  {shlex.quote(COMMAND)} demo --http" in shown


def test_a_terminal_that_has_only_ascii_gets_its_charts_in_that():
    shown = run("demo", variables={"PYTHONIOENCODING": "ascii"}).stdout.decode("ascii")
    assert "***" in shown
    assert "\\" not in shown


def test_the_live_page_gets_the_same_quantiles_totals_and_alert():
    with served("demo") as demo:
        wait_until(lambda: len(demo.json("/keys")["keys"]) == 4)
        assert any(b"'used > 95 within 14d' is firing" in line for line in demo.process.stderr)
        home, price = (demo.json(f"/forecasts/{key}")["channels"] for key in ("home", "price"))
    assert [*home["kWh"]["quantiles"], *price["IBM"]["quantiles"]] == ["0.25", "0.75", "0.01", "0.99"]
    assert home["kWh"]["totals"][1]["value"] == pytest.approx(16.3, rel=0.2)


def test_a_chart_has_the_past_the_limit_and_then_the_fan():
    fan = np.tile([0.0, -4, 4], (8, 1))
    drawn = chart(np.zeros(9), fan, 8, 16, 4, ascii_only=True)
    assert drawn.plain.splitlines() == [
        "     8 ----|----",
        "           |....",
        "       ****|****",
        "    -4     |....",
    ]
