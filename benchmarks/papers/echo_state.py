"""The two experiments of Budhiraja et al., for each activation, on the chaotic and the controlled system."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from reservoirpy.nodes import RLS, Reservoir
from scipy.integrate import solve_ivp
from timing import best_times, sensor_like

from stream_engine import Forecaster, identify
from stream_engine.numerics.systems import financial_system, integrate

from .peers import free_run, nrmse, observer_runs

STEP, TRAIN, TEST, EARLY = 0.1, 7500, 2500, 250
ACTIVATIONS = "linear", "nonlinear", "quadratic", "tanh"
START, SYSTEM = np.array([2.0, 3.0, 2.0]), financial_system(3, 0.1, 1)


def controlled_orbit(strength: float = 0.2, delay: float = 2.0) -> np.ndarray:
    """With f₁ (x(t) - x(t - τ₁)) added to the interest rate's slope, solved one delay at a time."""
    pieces, before, times = [], lambda _: START, STEP * np.arange(round(delay / STEP))
    for _ in range((TRAIN + TEST) // len(times)):

        def slope(t, state, before=before):
            return SYSTEM(t, state) + np.array([strength * (state[0] - before(t)[0]), 0, 0])

        before = solve_ivp(
            slope, (0, delay), before(delay), "DOP853", dense_output=True, rtol=1e-10, atol=1e-10
        ).sol
        pieces.append(before(times).T)
    return np.vstack(pieces)


def worst_channel(estimate: np.ndarray, truth: np.ndarray) -> float:
    return max(nrmse(estimate[TRAIN:, c], truth[TRAIN:, c]) for c in range(truth.shape[1]))


def row(name: str, x: np.ndarray, run: np.ndarray, observers: list[float]) -> str:
    errors = [nrmse(run[:EARLY], x[TRAIN : TRAIN + EARLY]), nrmse(run, x[TRAIN:]), *observers]
    return f"| {name} | " + " | ".join(f"{error:.1e}" for error in errors) + " |"


def tick_cost() -> list[str]:
    series, learner, runner = (
        sensor_like(6000),
        Reservoir(400, sr=0.9, seed=0),
        Reservoir(400, sr=0.9, seed=0),
    )
    ticks, readout = (series[:, None] - 20) / 3, RLS(1e-2)
    readout.partial_fit(learner.run(ticks[:5]), ticks[1:6])

    def ours():
        forecaster = Forecaster(model="esn", units=400)
        for value in series.tolist():
            forecaster.update(value)

    def learning():
        for t in range(500):
            readout.partial_fit(learner.step(ticks[t])[None], ticks[t + 1][None])

    def running():
        for tick in ticks:
            readout.step(runner.step(tick))

    times = best_times({"ours": ours, "learning": learning, "running": running}, repeats=3)
    return [
        "",
        "| a streamed tick, 400 units | µs |",
        "| --- | --- |",
        f"| `Forecaster.update`: learns, and forecasts 12 steps | {times['ours'] / 6000 * 1e6:.1f} |",
        f"| reservoirpy with RLS: learns, and forecasts 1 step | {times['learning'] / 500 * 1e6:.0f} |",
        f"| reservoirpy with a fixed readout: learns nothing | {times['running'] / 6000 * 1e6:.1f} |",
    ]


def run(figures: Path) -> str:
    lines = [
        f"| NRMSE | free run, {EARLY} steps | {TEST:,} steps | from X | from Y | from Z |",
        "| --- " * 6 + "|",
    ]
    figure = Figure((10, 6), layout="constrained")
    orbits = {
        "chaotic": integrate(SYSTEM, START, STEP * np.arange(TRAIN + TEST)),
        "controlled": controlled_orbit(),
    }
    for panels, (system, x) in zip(figure.subplots(4, 2, sharex=True).T, orbits.items(), strict=True):
        tasks = [(x[:, c], np.delete(x, c, axis=1)) for c in range(3)]
        for panel, activation in zip(panels, ACTIVATIONS, strict=True):
            options = {"model": "esn", "activation": activation}
            free = identify(x[:TRAIN], **options).simulate(TEST)
            observers = [
                worst_channel(identify(u[:TRAIN], y[:TRAIN], **options).predict(u), y) for u, y in tasks
            ]
            lines.append(row(f"{system}, {activation}", x, free, observers))
            panel.plot(x[TRAIN:, 0], "g", free[:, 0], "r:")
            panel.set(title=f"{system}, {activation}: interest rate")
        scaled = (x - x.mean(axis=0)) / x.std(axis=0)
        runs = [
            free_run(
                Reservoir(400, leak, 0.9, scale, 1.0, bias=0.5, seed=0), 1e-10, scaled[:TRAIN], TEST, 300
            )
            * x.std(axis=0)
            + x.mean(axis=0)
            for leak in (0.3, 1.0)
            for scale in (0.1, 0.3)
        ]
        free = min(runs, key=lambda each: nrmse(each[:EARLY], x[TRAIN : TRAIN + EARLY]))
        observers = [min(worst_channel(each, y) for each in observer_runs(u, y[:TRAIN])) for u, y in tasks]
        lines.append(row(f"{system}, reservoirpy (tanh)", x, free, observers))
    figure.savefig(figures / "echo_state.png", dpi=70)
    return "\n".join(lines + tick_cost())
