"""Maximum-likelihood Q and R beside statsmodels, and the innovations form beside the dense objective."""

import time
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.linalg import block_diag
from statsmodels.tsa.statespace.mlemodel import MLEModel

from stream_engine import EigenTracker, KalmanFilter

SIZES = (1, 1), (2, 2), (4, 2), (4, 4)  # states, channels
TICKS, SEEDS = 1000, 3


def random_system(states: int, channels: int, seed: int) -> tuple[np.ndarray, ...]:
    """A stable A, with C and full Q and R."""
    random = np.random.default_rng(seed)
    A, process = random.normal(size=(2, states, states))
    noise = random.normal(size=(channels, channels))
    A *= 0.95 / np.abs(np.linalg.eigvals(A)).max()
    Q, R = (root @ root.T / len(root) + 0.1 * np.eye(len(root)) for root in (process, noise))
    return A, random.normal(size=(channels, states)), Q, R


def simulate(A, C, Q, R, ticks: int, seed: int, missing: float = 0.0) -> np.ndarray:
    random = np.random.default_rng([seed, 1])
    states = random.multivariate_normal(np.zeros(len(A)), Q, ticks)
    for t in range(1, ticks):
        states[t] += A @ states[t - 1]
    values = states @ C.T + random.multivariate_normal(np.zeros(len(C)), R, ticks)
    return np.where(random.random(values.shape) < missing, np.nan, values)


class Peer(MLEModel):
    """The same model in statsmodels, with triangular roots of Q and R as its parameters."""

    def __init__(self, values: np.ndarray, A: np.ndarray, C: np.ndarray) -> None:
        # Its prior is for the first row and ours for the step before, so it gets an empty row first.
        super().__init__(np.vstack([np.full(len(C), np.nan), values]), k_states=len(A))
        self["transition"], self["design"], self["selection"] = A, C, np.eye(len(A))
        self.ssm.initialize_known(np.zeros(len(A)), np.eye(len(A)))
        self.free = np.nonzero(block_diag(np.tri(len(A)), np.tri(len(C))))

    @property
    def start_params(self) -> np.ndarray:
        return np.eye(self.k_states + self.k_endog)[self.free]

    def update(self, params, **options):
        params, n = super().update(params, **options), self.k_states
        root = np.zeros((n + self.k_endog,) * 2, params.dtype)
        root[self.free] = params
        self["state_cov"], self["obs_cov"] = root[:n] @ root[:n].T, root[n:] @ root[n:].T

    def best_log_likelihood(self) -> float:
        with warnings.catch_warnings(action="ignore"):
            return self.loglike(self.fit(disp=False, maxiter=500, return_params=True))


def dense_objective(values: np.ndarray, A, C, Q, R) -> float:
    """ln det P + Yᵀ P⁻¹ Y from a known start at zero, with every eigenpair of P found by the tracker.

    P is the sum of g gᵀ over the responses g of the whole record to each independent shock.
    """
    ticks = len(values)
    lagged = sum(np.kron(np.eye(ticks, k=-k), C @ np.linalg.matrix_power(A, k)) for k in range(ticks))
    process, noise = (np.kron(np.eye(ticks), np.linalg.cholesky(each)) for each in (Q, R))
    present = ~np.isnan(values.ravel())
    shocks, record = np.hstack([lagged @ process, noise])[present].T, values.ravel()[present]
    size = len(record)
    tracker = EigenTracker(
        size, size, rounds=len(shocks), oracle="lanczos", iterations=size, perturbation=0, centre=False
    )
    tracker.update_many(shocks)
    eigenvalues = tracker.eigenvalues * len(shocks)
    return float(np.sum(np.log(eigenvalues) + (tracker.vectors @ record) ** 2 / eigenvalues))


def innovations_objective(values: np.ndarray, A, C, Q, R) -> float:
    kalman = KalmanFilter(A, C, Q, R, covariance=0)
    kalman.update_many(values)
    return -2 * kalman.log_likelihood - np.isfinite(values).sum() * np.log(2 * np.pi)


def race(states: int, channels: int, seed: int, missing: float) -> tuple[float, float, float]:
    """Our CPU seconds, statsmodels', and how far our log-likelihood is above its."""
    A, C, Q, R = random_system(states, channels, seed)
    values = simulate(A, C, Q, R, TICKS, seed, missing)
    start = time.process_time()
    ours = KalmanFilter.fit(values, A, C, covariance=1).log_likelihood
    middle = time.process_time()
    theirs = Peer(values, A, C).best_log_likelihood()
    return middle - start, time.process_time() - middle, ours - theirs


def compare_fits() -> list[str]:
    race(1, 1, 0, 0.0)  # loads both sides' compiled code
    lines = [
        "| states, channels | missing | fit, ms | statsmodels, ms | times sooner (least) | worst gap |",
        "| --- | --- | --- | --- | --- | --- |",
    ]
    for states, channels in SIZES:
        for missing in (0.0, 0.1):
            ours, theirs, gaps = np.transpose(
                [race(states, channels, seed, missing) for seed in range(SEEDS)]
            )
            lines.append(
                f"| {states}, {channels} | {missing:.0%} "
                f"| {ours.mean() * 1e3:.1f} | {theirs.mean() * 1e3:.0f} "
                f"| {theirs.sum() / ours.sum():.0f} ({min(theirs / ours):.0f}) | {gaps.min():+.0e} |"
            )
    return lines


def compare_objectives(axes) -> float:
    A, C, Q, R = random_system(3, 2, seed=0)
    values, factors = simulate(A, C, Q, R, 12, seed=0, missing=0.1), np.geomspace(0.05, 20, 15)
    dense = np.array([dense_objective(values, A, C, factor * Q, R) for factor in factors])
    innovations = np.array([innovations_objective(values, A, C, factor * Q, R) for factor in factors])
    axes.semilogx(factors, innovations, label="innovations")
    axes.semilogx(factors, dense, "o", label="dense, through FPL")
    axes.set(xlabel="Q / true Q", ylabel="ln det P + Y′P⁻¹Y", title="Two forms of one objective")
    axes.legend()
    return np.abs(dense / innovations - 1).max()


def follow_a_change(axes) -> None:
    random, true_noise = np.random.default_rng(0), np.repeat([1.0, 9.0], 3000)
    values = random.normal(0, 0.1**0.5, 6000).cumsum() + random.normal(0, true_noise**0.5)
    kalman, estimates = KalmanFilter(1, 1, window=1000, refit_every=100), []
    for part in values.reshape(-1, 100):
        kalman.update_many(part)
        estimates.append((kalman.Q.item(), kalman.R.item()))
    axes.semilogy(np.arange(100, 6001, 100), estimates, label=["Q", "R"])
    axes.semilogy(np.column_stack([np.full(6000, 0.1), true_noise]), "k:", label=["truth", None])
    axes.set(xlabel="tick", ylabel="variance", title="Estimates on a window of 1,000 ticks")
    axes.legend()


def run(figures: Path) -> str:
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    difference = compare_objectives(left)
    follow_a_change(right)
    figure.savefig(figures / "kalman-tuning.png", dpi=80)
    note = (
        f"Each row is {SEEDS} systems of {TICKS:,} ticks with full Q and R. The gap is our "
        "log-likelihood less that of statsmodels. The dense objective through FPL and the innovations "
        f"form differ by at most {difference:.0e} of their value."
    )
    return "\n".join([*compare_fits(), "", note])
