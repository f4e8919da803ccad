"""A linear Kalman filter in factored form: x' = A x + w, y = c·x + v.

A covariance is held as U D Uᵀ in one matrix: D on the diagonal, and unit upper triangular U above it.
Updates only add or divide positive terms in D, so it stays positive definite where P - K c P would not.

`state` is a record or tuple with mean (n), covariance (n, n), transition (n, n), process (n, n: the
factored Q) and work (n + 1, 2n). A record's shapes are known when compiling, which unrolls these loops.
"""

from .arrays import Floats, Record
from .compile import inlined


@inlined
def predict_mean(state: Record) -> None:
    mean, work = state.mean, state.work
    n = len(mean)
    for i in range(n):
        work[n, i] = mean[i]
    for i in range(n):
        moved = 0.0
        for j in range(n):
            moved += state.transition[i, j] * work[n, j]
        mean[i] = moved


@inlined
def predict(state: Record) -> None:
    """Advance one step, by Thornton's weighted Gram-Schmidt on the rows of [A U | U_Q]."""
    predict_mean(state)
    factors, transition, work = state.covariance, state.transition, state.work
    n = len(state.mean)
    for i in range(n):
        for j in range(n):
            work[i, j] = transition[i, j]
            for k in range(j):
                work[i, j] += transition[i, k] * factors[k, j]
            work[i, n + j] = state.process[i, j] if j > i else 1.0 * (j == i)
    for j in range(n):
        work[n, j], work[n, n + j] = factors[j, j], state.process[j, j]

    for j in range(n - 1, -1, -1):
        variance = 0.0
        for k in range(2 * n):
            variance += work[n, k] * work[j, k] * work[j, k]
        factors[j, j] = variance
        for i in range(j):
            overlap = 0.0
            for k in range(2 * n):
                overlap += work[n, k] * work[i, k] * work[j, k]
            factors[i, j] = overlap / variance if variance > 0 else 0.0
            for k in range(2 * n):
                work[i, k] -= factors[i, j] * work[j, k]


@inlined
def correct_mean(mean: Floats, observation: Floats, gain: Floats, variance: float, value: float) -> float:
    """Move the mean along `gain` (P c) toward one measurement. Returns the innovation."""
    innovation = value
    for j in range(len(mean)):
        innovation -= observation[j] * mean[j]
    for j in range(len(mean)):
        mean[j] += gain[j] * (innovation / variance)
    return innovation


@inlined
def correct(state: Record, observation: Floats, noise: float, value: float) -> tuple[float, float]:
    """Take in one measurement, by Bierman's update. Returns the innovation and its variance.

    P c is left at the start of `work`.
    """
    mean, factors, gain = state.mean, state.covariance, state.work[0]
    variance = noise
    for j in range(len(mean)):
        seen = observation[j]
        for i in range(j):
            seen += factors[i, j] * observation[i]
        gain[j] = factors[j, j] * seen
        before, variance = variance, variance + seen * gain[j]
        factors[j, j] *= before / variance
        for i in range(j):
            above = factors[i, j]
            factors[i, j] -= gain[i] * (seen / before)
            gain[i] += above * gain[j]
    return correct_mean(mean, observation, gain, variance, value), variance
