"""`backtest --alert`: what counts as a hit, a miss and a false alarm."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.command import run
from support.events import series
from support.streams import engine_for, processed, save, stamp

from stream_engine.engine.alerts.events import Event
from stream_engine.evaluation.alerts import AlertScorer, alert_sentence


async def scored(rule, beyond, changes, length=100):
    """`beyond` are the seqs of values over the limit, and `changes` those of its events."""
    engine, scorer, seqs = engine_for(alert=(rule,)), AlertScorer(), np.arange(1, length + 1)
    scorer.alerts = engine.plan.alerts
    for part in np.array_split(seqs, 7):
        await scorer.write(processed(engine, series(60 * part, 9 * np.isin(part, beyond))))
    times = [f"{np.datetime64('2023-11-15T00:00:00') + 60 * seq}Z" for seq in changes]
    await scorer.notify(
        [
            Event(rule, "firing", "a", "value", seq, time, *[None] * 5, "")
            for seq, time in zip(changes, times, strict=True)
        ]
    )
    (found,) = scorer.results()
    return found


@pytest.mark.parametrize(
    ("beyond", "changes", "outcomes"),
    [
        ([20, 21, 23], [14, 30], [("hit", 360)]),
        ([20, 21], [20, 30], [("miss", 0)]),
        ([20, 21, 22], [22, 30], [("miss", -120)]),
        ([20, 60], [], [("miss", None), ("miss", None)]),
        ([5, 60], [20, 30], [("miss", None), ("false alarm", None), ("miss", None)]),
        ([20], [12, 15, 20, 22], [("hit", 480), ("fired", None)]),
        ([20], [12, 15], [("hit", 480)]),
        ([], [95], [("open", None)]),
        ([], [50], [("false alarm", None)]),
        (range(1, 9), [1, 12], [("miss", 0)]),
    ],
)
async def test_outcomes(beyond, changes, outcomes):
    found = await scored("value > 5 within 10m", list(beyond), changes)
    assert [(one.outcome, one.warning) for one in found.occasions] == outcomes


async def test_the_summary():
    found = await scored("value > 5 within 10m", [10, 30, 50], [2, 12, 26, 32, 70, 75])
    assert alert_sentence(found) == (
        "Alert 'value > 5 within 10m' would have fired 3 times on 1 key: 2 hits, 1 miss and 1 false alarm. "
        "The warning time was 6 minutes at the median, and 4 minutes at the least."
    )


def test_the_command(tmp_path):
    rows = [f"<b>,{stamp(i + 500 * (i > 150))},{1 + 8 * (100 <= i < 120)}\n" for i in range(200)]
    arguments = ["backtest", save(tmp_path, "key,time,used\n" + "".join(rows)), "--report", "r.html"]
    arguments += ["--alert", "used > 5", "--alert", "silent", "--alert", "usde > 5"]
    text = run(*arguments).stdout.decode()
    assert "Alert 'used > 5' would have fired 1 time on 1 key: 1 hit, 0 misses and 0 false alarms." in text
    assert "Alert 'usde > 5' watches no key" in text
    assert f"<td>&lt;b&gt;</td><td>{stamp(100)[:16].replace('T', ' ')}</td>" in Path("r.html").read_text()
    limit, silent, _ = json.loads(run(*arguments, "--json").stdout)["alerts"]
    assert (limit["hits"], limit["misses"], limit["false_alarms"], limit["warning_time"]) == (1, 0, 0, 0)
    assert (silent["firings"], silent["hits"], silent["occasions"][0]["resolved"]) == (1, None, stamp(651))
