"""reservoirpy and pysindy on the papers' tasks. Each gets several settings, and is scored on its best."""

import warnings
from itertools import product

import numpy as np
import pysindy
from reservoirpy.nodes import NVAR, Reservoir, Ridge


def nrmse(estimate: np.ndarray, truth: np.ndarray) -> float:
    """The root mean squared error over the root of the mean channel variance; infinite if it diverged."""
    with np.errstate(all="ignore"):
        error = np.sqrt(np.mean((estimate - truth) ** 2) / truth.var(axis=0).mean())
    return float(error) if error < 1e3 else np.inf


def best(runs: list[np.ndarray], truth: np.ndarray) -> np.ndarray:
    return min(runs, key=lambda run: nrmse(run, truth))


def free_run(features: NVAR | Reservoir, ridge: float, x: np.ndarray, steps: int, warmup: int) -> np.ndarray:
    run, tick = np.full((steps, x.shape[1]), np.nan), x[-1]
    with warnings.catch_warnings(action="ignore"):
        readout = Ridge(ridge, solver="svd").fit(features.run(x[:-1]), np.diff(x, axis=0), warmup=warmup)
        for t in range(steps):
            run[t] = tick = tick + readout.step(features.step(tick))
            if not np.abs(tick).max() < 1e6:
                break
    return run


def nvar_runs(x: np.ndarray, steps: int) -> list[np.ndarray]:
    return [
        free_run(NVAR(lags, 2), ridge, x, steps, lags)
        for lags, ridge in product((1, 2, 3), (1e-6, 1e-10, 1e-14))
    ]


def fit_sindy(x: np.ndarray, degree: int, threshold: float) -> pysindy.DiscreteSINDy:
    model = pysindy.DiscreteSINDy(pysindy.STLSQ(threshold, alpha=1e-12), pysindy.PolynomialLibrary(degree))
    with warnings.catch_warnings(action="ignore"):
        return model.fit(x, t=1)


def sindy_runs(x: np.ndarray, steps: int) -> list[np.ndarray]:
    """The fitted polynomial is iterated here, since pysindy's own `simulate` takes a millisecond a step."""
    runs = []
    for degree, threshold in product((2, 3, 4), (1e-4, 1e-6, 1e-9)):
        model, run = fit_sindy(x, degree, threshold), [x[-1]]
        powers, coefficients = model.feature_library.powers_, np.asarray(model.coefficients())
        with np.errstate(all="ignore"):
            for _ in range(steps):
                run.append(coefficients @ np.prod(run[-1] ** powers, axis=1))
        runs.append(np.array(run[1:]))
    return runs


def observer_runs(x: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    """Estimates of y for all of x, from 400 units trained on as many ticks as y has."""
    runs, drive = [], ((x - x.mean()) / x.std())[:, None]
    for leak, scale in product((0.1, 0.3), (0.3, 1.0)):
        states = Reservoir(400, leak, 0.9, scale, 1.0, bias=0.5, seed=0).run(drive)
        runs += [
            Ridge(ridge, solver="svd").fit(states[: len(y)], y, warmup=300).run(states)
            for ridge in (1e-8, 1e-12)
        ]
    return runs
