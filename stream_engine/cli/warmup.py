"""`stream-engine warmup`: uses every compiled feature once on made-up data, which fills the disk cache."""

import compileall
import logging
import os
import pkgutil
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, cast

import numpy as np

from ..adapters.formats.json import texts
from ..engine.alerts.novelty import scanner
from ..engine.batch import Batch, Ticks
from ..engine.core import Engine
from ..engine.options import EngineOptions
from ..engine.plan import make_plan
from ..errors import StreamEngineError, UsageError
from ..estimation.eigen_tracker import EigenTracker
from ..estimation.kalman_filter import KalmanFilter
from ..evaluation.risk import RiskCard
from ..evaluation.scorecard import FAN, Scorecard
from ..identification.model import identify
from ..models.forecaster import Forecaster
from ..models.step import advance
from ..numerics import cache
from ..web import spikiness

log = logging.getLogger(__name__)

_TIMES = np.arange(200.0)
_VALUES = np.sin(_TIMES[:, None] / [3, 5]) + np.random.default_rng(0).normal(0, 0.1, (len(_TIMES), 2))
_ADAPTERS = "stream_engine.adapters"  # an editable install has them outside the package's folder
_LIBRARIES_TESTS = re.compile(r"[/\\]tests[/\\]")


def warm_up() -> None:
    folder = cast("Any", advance).stats.cache_path
    if not os.access(folder, os.W_OK):
        raise StreamEngineError(
            "There is no folder to keep the kernels in; run this as the owner of the installation."
        )
    logging.getLogger(cache.__name__).setLevel(logging.WARNING)  # its estimate is for a run's kernels alone
    log.info("Compiling ahead of time. The first time takes a few minutes.")
    for name, task in (*KERNELS.items(), ("bytecode", _bytecode)):
        began = time.monotonic()
        task()
        log.info("Ready: %s, in %.0f s.", name, time.monotonic() - began)


def _engine() -> None:
    ticks = Ticks("key", np.arange(len(_TIMES)), _TIMES, _VALUES, ("a", "b"))
    Forecaster().update(0.0)  # a young stream has a kernel of its own
    for every in ("auto", "2s", "1mo"):
        engine = Engine(make_plan(EngineOptions(every=every)))
        for batch in (Batch([ticks]), Batch(down=True, end=True)):
            for records in engine.process(batch):
                texts(records, "nested")


def _known_inputs() -> None:
    sun = np.random.default_rng(0).random(300)
    forecaster = Forecaster()
    forecaster.learn(4 * sun + 0.01 * sun[::-1], sun)
    forecaster.forecast(inputs=sun[:12])


def _limits() -> None:
    engine = Engine(make_plan(EngineOptions(alert=("a > 1.5 within 30",))))
    list(engine.process(Batch([Ticks("key", np.arange(len(_TIMES)), _TIMES, _VALUES, ("a", "b"))])))
    forecaster = Forecaster()
    forecaster.learn(_VALUES)
    forecaster.crossing(above=1.5, within=30)


def _backtest() -> None:
    Scorecard(1).add(np.zeros(1, np.int64), np.zeros(1), np.zeros((1, 1), FAN))
    RiskCard(1, [0.5]).add(np.zeros(1, np.int64), np.zeros(1), np.zeros((1, 1, 1)), np.zeros((1, 1)))


def _identification() -> None:
    x, y = _VALUES.T
    for options in ({"degree": 2}, {"model": "esn", "units": 8}, {"model": "hammerstein", "units": 8}):
        identify(x, lags=2, **cast("Any", options)).simulate(2)
        identify(x, y, lags=2, **cast("Any", options)).predict(x)


def _estimation() -> None:
    KalmanFilter.fit(_VALUES[:, 0], A=1, C=1).forecast()
    EigenTracker(channels=2, count=1).update_many(_VALUES)


KERNELS: dict[str, Callable[[], object]] = {
    "forecasting": _engine,
    "known inputs": _known_inputs,
    "anomalies": scanner,
    "limits": _limits,
    "live page": spikiness.adder,
    "backtest": _backtest,
    "identify": _identification,
    "KalmanFilter and EigenTracker": _estimation,
}


def import_everything() -> None:
    """All modules of ours whose extras are installed."""
    for package in map(import_module, ("stream_engine", _ADAPTERS)):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.", lambda _: None):
            with suppress(ModuleNotFoundError, UsageError):
                import_module(module.name)


def _bytecode() -> None:
    """Of each package in use, whole, since they import parts late. Slim images lack even Python's own."""
    import_everything()
    for name, module in list(sys.modules.items()):
        if "." not in name or name == _ADAPTERS:
            facts = getattr(module, "__dict__", {})  # some modules import more when asked for an attribute
            for folder in facts.get("__path__", ()):
                compileall.compile_dir(folder, rx=_LIBRARIES_TESTS, quiet=2)
            if source := facts.get("__file__"):
                compileall.compile_file(source, quiet=2)
