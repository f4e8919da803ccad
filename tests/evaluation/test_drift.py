import asyncio

import numpy as np
import pytest
from histories import noisy_wave, saved
from support.command import run

from stream_engine import Forecaster
from stream_engine.engine.core import Engine
from stream_engine.engine.options import BacktestOptions
from stream_engine.evaluation.drift import Detector, DriftWatcher
from stream_engine.runtime.assembly import assemble
from stream_engine.runtime.pipeline import Pipeline
from stream_engine.runtime.stats import RunStats

RANDOM = np.random.default_rng(11)
TICKS = np.arange(20_000)
STEADY = {
    "wave": noisy_wave(20_000),
    "exact wave": np.sin(TICKS / 5),
    "slow wave": np.sin(TICKS / 300) + RANDOM.normal(0, 0.01, 20_000),
    "noise": RANDOM.normal(size=20_000),
    "walk": RANDOM.normal(size=20_000).cumsum(),
    "lone spikes": noisy_wave(20_000) + 1e4 * (TICKS % 3000 == 2999),
    "constant": np.ones(20_000),
    "ramp": TICKS / 10,
}
LATER = TICKS[:4000] >= 2000
CHANGED = {
    "noise triples": noisy_wave(4000, noise=np.where(LATER, 0.6, 0.2)),
    "period changes": np.sin(TICKS[:4000] / np.where(LATER, 2, 6)) + RANDOM.normal(0, 0.05, 4000),
    "level shifts": RANDOM.normal(size=4000) + 5 * LATER,
    "wave shifts": noisy_wave(4000) + 30 * LATER,
    "wakes up": np.where(LATER, noisy_wave(4000), 0),
}


def changes(values, parts=1):
    forecast, detector = Forecaster().update_many(values), Detector()
    expected = np.where(forecast.ready, forecast.value[:, 0], np.nan)
    batches = np.array_split(np.arange(len(values)), parts)
    return [int(rows[row]) for rows in batches for row, _ in detector.add(values[rows], expected[rows])]


@pytest.mark.parametrize("name", STEADY)
def test_a_steady_series_has_no_change(name):
    assert changes(STEADY[name]) == []


@pytest.mark.parametrize("name", CHANGED)
def test_a_change_is_found_once_and_soon_whatever_the_batches(name):
    (row,) = changes(CHANGED[name])
    assert 2000 <= row < 2150
    assert changes(CHANGED[name], parts=571) == [row]


def test_run_logs_a_change_on_request(tmp_path):
    arguments = ["run", saved(tmp_path, heat=CHANGED["noise triples"]), "--to", tmp_path / "out.jsonl"]
    assert "Drift in key 'history', channel 'heat', by seq 20" in run(*arguments, "--drift").stderr
    assert "Drift" not in run(*arguments).stderr


def test_the_watcher_counts_every_change_and_logs_a_few(tmp_path, caplog):
    values, keys = CHANGED["level shifts"][1500:2200], [f"k{n}" for n in range(30)]
    path = saved(tmp_path, key=keys * len(values), value=values.repeat(30))
    options = BacktestOptions(key=("key",), horizon=1)
    (sources, plan), stats = assemble([(str(path), options)], options), RunStats()
    caplog.set_level("INFO", "stream_engine")
    asyncio.run(Pipeline(sources, Engine(plan), [DriftWatcher(stats, 100)], stats).run())
    assert stats.drifts == 30
    assert caplog.text.count("the level moved") == 20
    assert "Drift in 10 more places." in caplog.text
