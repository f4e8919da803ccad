"""Follow the Perturbed Leader beside exact eigenvectors: its regret, and a switch of subspace."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from stream_engine import EigenTracker

SIZE, KEPT, SEEDS = 64, 4, 3
LENGTHS = 500, 2000, 8000, 32000, 128000
HALF, STRIDE = 3000, 100  # ticks on each side of the switch, and between measurements


def regime(ticks: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Ticks from a few factors over noise in every channel, and their covariance."""
    loadings = np.linalg.qr(random.normal(size=(SIZE, KEPT)))[0] * np.linspace(2, 1, KEPT)
    values = random.normal(size=(ticks, KEPT)) @ loadings.T + random.normal(0, 0.2, (ticks, SIZE))
    return values, loadings @ loadings.T + 0.2**2 * np.eye(SIZE)


def regret(length: int, options: dict, seed: int) -> float:
    """Per round, on ticks of unit length, with no forgetting."""
    values = regime(length, np.random.default_rng([seed, 1]))[0]
    tracker = EigenTracker(SIZE, KEPT, rounds=length, centre=False, seed=seed, **options)
    tracker.update_many(values / np.linalg.norm(values, axis=1, keepdims=True))
    return tracker.regret


def captured(options: dict | None, seed: int) -> list[float]:
    """The share of the best variance, through a switch. With no options, numpy's on the last 500 ticks."""
    random, shares = np.random.default_rng([seed, 1]), []
    tracker, recent = EigenTracker(SIZE, KEPT, seed=seed, **options or {}), np.empty((0, SIZE))
    for values, covariance in (regime(HALF, random), regime(HALF, random)):
        best = np.linalg.eigvalsh(covariance)[-KEPT:].sum()
        for part in values.reshape(-1, STRIDE, SIZE):
            if options is None:
                recent = np.vstack([recent, part])[-500:]
                vectors = np.linalg.eigh(np.cov(recent.T))[1][:, -KEPT:].T
            else:
                tracker.update_many(part)
                vectors = tracker.vectors
            shares.append(np.trace(vectors @ covariance @ vectors.T) / best)
    return shares


def run(figures: Path) -> str:
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    lines = ["| regret per round, T = | " + " | ".join(f"{length:,}" for length in LENGTHS) + " |"]
    lines.append("| --- " * (1 + len(LENGTHS)) + "|")
    for name, marker, options in (
        ("as published, power", "o-", {}),
        ("as published, Lanczos", "x--", {"oracle": "lanczos"}),
        (f"c / {SIZE}, power", "s-", {"perturbation": 1 / SIZE}),
    ):
        regrets = [np.mean([regret(length, options, seed) for seed in range(SEEDS)]) for length in LENGTHS]
        left.loglog(LENGTHS, regrets, marker, label=name)
        lines.append(f"| {name} | " + " | ".join(f"{each:.2g}" for each in regrets) + " |")
    left.set(xlabel="rounds, T", ylabel="regret per round", title="With no forgetting")
    left.legend()

    lines += ["", f"| share of the best variance | mean of {HALF:,} ticks after a switch | at their end |"]
    lines.append("| --- | --- | --- |")
    for name, options in {
        "as published": {"rounds": 2 * HALF},
        "forgetting, published c": {"perturbation": 1.0},
        "forgetting (default)": {},
        "forgetting, Lanczos": {"oracle": "lanczos"},
        "numpy eigh, last 500 ticks": None,
    }.items():
        shares = np.mean([captured(options, seed) for seed in range(SEEDS)], axis=0)
        right.plot(
            STRIDE * np.arange(1, len(shares) + 1), shares, "--" if "Lanczos" in name else "-", label=name
        )
        lines.append(f"| {name} | {shares[HALF // STRIDE :].mean():.3f} | {shares[-1]:.3f} |")
    right.set(xlabel="tick", ylabel="share of the best variance", title=f"{KEPT} of {SIZE} dimensions switch")
    right.legend(fontsize="x-small", loc="lower left")
    figure.savefig(figures / "eigenvectors.png", dpi=80)
    return "\n".join(lines)
