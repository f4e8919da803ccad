"""Small files to backtest, and a way to do so inside the test's process."""

import asyncio

import numpy as np
import pandas as pd

from stream_engine.engine.options import BacktestOptions
from stream_engine.evaluation.report import CHARTED
from stream_engine.evaluation.summary import gather, traces_of
from stream_engine.evaluation.trial import trials
from stream_engine.runtime.pipeline import Pipeline
from stream_engine.runtime.stats import RunStats


def minutes(count):
    return pd.date_range("2026-03-01", periods=count, freq="min")


def noisy_wave(count, seed=0, noise=0.2):
    return np.sin(np.arange(count) * np.pi / 12) * 3 + np.random.default_rng(seed).normal(0, noise, count)


def saved(folder, name="history.csv", **columns):
    pd.DataFrame(columns).to_csv(folder / name, index=False)
    return folder / name


def backtest(path, *models, **options):
    """The results, and the charts' traces."""
    planned = trials([str(path)], BacktestOptions(**options), models, CHARTED)
    for trial in planned:
        sinks = [trial.scorer, trial.alert_scorer]
        asyncio.run(Pipeline(trial.sources, trial.engine, sinks, RunStats()).run())
    return (found := gather(planned)), traces_of(found, planned)
