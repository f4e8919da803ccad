"""The RRC paper's experiments, with no settings given, and the same on systems that it does not use."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from stream_engine import identify
from stream_engine.numerics.systems import (
    chaotic_orbit,
    financial_system,
    integrate,
    lorenz,
    periodic_orbit,
    rossler,
)

from .peers import best, nrmse, nvar_runs, sindy_runs

LYAPUNOV_STEPS = 44  # 1.1 time units of Lorenz-63
SYSTEMS = {
    "Lorenz-63": (lorenz, (0.01, 0.025)),
    "Rössler": (rossler, (0.1, 0.25)),
    "financial, chaotic": (financial_system(3, 0.1, 1), (0.05, 0.1)),
    "financial, periodic": (financial_system(0.5, 0.1, 0.1), (0.01, 0.1)),
}


def free_runs(figures: Path) -> list[str]:
    figure, lines = Figure((10, 5), layout="constrained"), []
    panels = figure.subplots(2, 1)
    for panel, (name, x, split) in zip(
        panels, [("chaotic", chaotic_orbit(), 6000), ("periodic", periodic_orbit(), 800)], strict=True
    ):
        train, truth = x[:split], x[split:]
        run = identify(train).simulate(len(truth))
        peers = [nrmse(best(runs(train, len(truth)), truth), truth) for runs in (nvar_runs, sindy_runs)]
        errors = " | ".join(f"{error:.1e}" for error in [nrmse(run, truth), *peers])
        lines.append(f"| {name} orbit, {len(truth):,} steps | {errors} |")
        panel.plot(x, "g", linewidth=2)
        panel.plot(np.arange(split, len(x)), run, "r:")
        panel.set(title=f"{name}: the orbit (green) and the free run (red)")
    figure.savefig(figures / "orbits.png", dpi=80)
    return lines


def patterns(figures: Path) -> None:
    model = identify(chaotic_orbit()[:6000], lags=1, degree=3, delta=1e-5, epsilon=1e-5)
    figure = Figure((10, 3.5), layout="constrained")
    panels = figure.subplot_mosaic([["Ŵ", "R"], ["W = Ŵ R", "R"]])
    for panel, matrix in zip(
        panels, (model.coupling, model.compression, model.coupling @ model.compression), strict=True
    ):
        panels[panel].spy(matrix, markersize=5)
        panels[panel].set(title=panel)
    figure.savefig(figures / "patterns.png", dpi=80)


def lorenz_forecasts() -> str:
    """Each peer keeps the one setting with the best median."""
    x = integrate(lorenz, (17.7, 12.9, 43.9), 5 + 0.025 * np.arange(10 * 444))
    errors = []
    for trial in np.split(x, 10):
        train, truth = trial[:400], trial[400:]
        runs = [
            identify(train).simulate(LYAPUNOV_STEPS),
            *nvar_runs(train, LYAPUNOV_STEPS),
            *sindy_runs(train, LYAPUNOV_STEPS),
        ]
        with np.errstate(all="ignore"):
            errors.append([np.sqrt(np.mean((run - truth) ** 2) / x.var(axis=0).sum()) for run in runs])
    ours, nvar, sindy = (
        part.min() for part in np.split(np.median(np.nan_to_num(errors, nan=np.inf), axis=0), [1, 10])
    )
    return f"| Lorenz-63, one Lyapunov time, median of 10 | {ours:.1e} | {nvar:.1e} | {sindy:.1e} |"


def robustness() -> list[str]:
    """How far 5,000-step runs stray from the mean, where 1 is as far as the true orbit does."""
    random, lines = (
        np.random.default_rng(0),
        ["", "| 1,000 ticks, 3 starts, 2 steps | farthest, clean | with 1% noise |", "| --- | --- | --- |"],
    )
    for name, (system, steps) in SYSTEMS.items():
        farthest = []
        for step in np.repeat(steps, 3):
            x = integrate(system, random.normal([0, 2, 1]), 20 + step * np.arange(6000))
            mean, reach = x.mean(axis=0), np.abs(x - x.mean(axis=0)).max(axis=0)
            runs = [
                identify(x[:1000] + random.normal(0, noise * x.std(axis=0), (1000, 3))).simulate(5000)
                for noise in (0, 0.01)
            ]
            farthest.append([(np.abs(run - mean) / reach).max() for run in runs])
        lines.append(f"| {name} | " + " | ".join(f"{each:.2f}" for each in np.max(farthest, axis=0)) + " |")
    return lines


def run(figures: Path) -> str:
    patterns(figures)
    x = periodic_orbit()
    rate = nrmse(identify(x[:800, 1:], x[:800, 0]).predict(x[:, 1:])[800:], x[800:, 0])
    header = ["| NRMSE | `identify` | reservoirpy NVAR | pysindy |", "| --- | --- | --- | --- |"]
    inferred = f"| interest rate from the other two | {rate:.1e} | | |"
    return "\n".join([*header, *free_runs(figures), inferred, lorenz_forecasts(), *robustness()])
