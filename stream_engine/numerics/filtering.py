"""The Kalman filter for several channels, with correlated noise and any of them missing.

The channels that are present are whitened, so that each can be taken in as one scalar measurement.
"""

import math
from typing import NamedTuple

import numpy as np

from . import kalman
from .arrays import Flags, Floats, Records, records
from .compile import entry, inlined, kernel
from .vectors import add_scaled, copy, fill

LARGEST = 1e100  # a value beyond this counts as missing, since sums of its square would overflow
NOISE_FLOOR = 1e-12  # Bierman's update divides by the noise, so an exact channel is given this share
_STILL = 1e-14  # a relative change in the covariance that is only rounding


class Filter(NamedTuple):
    mean: Floats  # (n,)
    covariance: Floats  # (n, n) factored
    transition: Floats  # (n, n) A
    process: Floats  # (n, n) factored Q
    work: Floats  # (n + 1, 2n)
    observation: Floats  # (m, n) C
    noise: Floats  # (m, m) R
    present: Flags  # (m,) the channels that the next two are made for
    whitener: Floats  # (m, m) unit lower triangular W, which makes W R Wᵀ diagonal
    whitened: Floats  # (m, n) W C
    channels: Records  # (m,) in whitened terms
    gains: Floats  # (m, n) P c
    previous: Floats  # (n, n) the last tick's covariance
    status: Records  # (1,)


def new_filter(transition: Floats, observation: Floats) -> Filter:
    m, n = observation.shape
    return Filter(
        mean=np.zeros(n),
        covariance=np.zeros((n, n)),
        transition=transition,
        process=np.zeros((n, n)),
        work=np.zeros((n + 1, 2 * n)),
        observation=observation,
        noise=np.zeros((m, m)),
        present=np.zeros(m, bool),
        whitener=np.zeros((m, m)),
        whitened=np.zeros((m, n)),
        channels=records(m, noise=float, innovation=float, variance=float, deviance=float),
        gains=np.zeros((m, n)),
        previous=np.zeros((n, n)),
        status=records(1, deviance=float, settled=bool),
    )


@kernel
def _factorise(matrix: Floats, factors: Floats) -> None:
    """U D Uᵀ of a positive semidefinite matrix."""
    for j in range(len(matrix) - 1, -1, -1):
        for i in range(j, -1, -1):
            rest = matrix[i, j]
            for k in range(j + 1, len(matrix)):
                rest -= factors[i, k] * factors[k, k] * factors[j, k]
            if i == j:
                factors[j, j] = rest if rest > 1e-14 * matrix[j, j] else 0.0
            else:
                factors[i, j] = rest / factors[j, j] if factors[j, j] > 0 else 0.0


def unfactored(factors: Floats) -> Floats:
    upper = np.triu(factors, 1) + np.eye(len(factors))
    return upper * np.diag(factors) @ upper.T


@entry
def restart(state: Filter, mean: Floats, covariance: Floats) -> None:
    copy(state.mean, mean)
    _factorise(covariance, state.covariance)
    state.status[0].settled = False


@entry
def set_noise(state: Filter, process: Floats, noise: Floats) -> None:
    """Use this Q and R from the next tick on. The diagonal of R must be positive."""
    _factorise(process, state.process)
    for i in range(len(noise)):
        copy(state.noise[i], noise[i])
    fill(state.present, False)
    state.status[0].settled = False


@inlined
def same_channels(state: Filter, tick: Floats) -> bool:
    same = True
    for i in range(len(tick)):
        same &= state.present[i] == (abs(tick[i]) <= LARGEST)
    return same


@kernel
def whiten(state: Filter, tick: Floats) -> None:
    """Take from each channel present in `tick` the part of its noise that the earlier ones explain."""
    whitener = state.whitener
    for i in range(len(tick)):
        state.present[i] = abs(tick[i]) <= LARGEST
        fill(whitener[i], 0.0)
        if not state.present[i]:
            continue
        whitener[i, i], left = 1.0, state.noise[i, i]
        copy(state.whitened[i], state.observation[i])
        for j in range(i):
            if state.present[j]:
                shared = 0.0
                for k in range(j + 1):
                    shared += whitener[j, k] * state.noise[i, k]
                slope = shared / state.channels[j].noise
                add_scaled(whitener[i], -slope, whitener[j])
                add_scaled(state.whitened[i], -slope, state.whitened[j])
                left -= slope * shared
        state.channels[i].noise = max(left, NOISE_FLOOR * state.noise[i, i])


@inlined
def _has_settled(state: Filter) -> bool:
    now, before, still = state.covariance, state.previous, True
    for j in range(len(now)):
        still &= abs(now[j, j] - before[j, j]) <= _STILL * now[j, j]
        before[j, j] = now[j, j]
        for i in range(j):
            still &= (now[i, j] - before[i, j]) ** 2 * now[j, j] <= _STILL**2 * now[i, i]
            before[i, j] = now[i, j]
    return still


@inlined
def step(state: Filter, tick: Floats) -> None:
    """Predict and correct. Once the covariance stops changing, so do the gains, and only the mean moves."""
    status = state.status[0]
    same = same_channels(state, tick)
    if not same:
        whiten(state, tick)
    settled = same and status.settled
    if settled:
        kalman.predict_mean(state)
    else:
        kalman.predict(state)
    for i in range(len(tick)):
        if not state.present[i]:
            continue
        channel, row, value = state.channels[i], state.whitened[i], tick[i]
        for j in range(i):
            if state.present[j]:
                value += state.whitener[i, j] * tick[j]
        if settled:
            channel.innovation = kalman.correct_mean(state.mean, row, state.gains[i], channel.variance, value)
        else:
            channel.innovation, channel.variance = kalman.correct(state, row, channel.noise, value)
            channel.deviance = math.log(2 * math.pi * channel.variance)
            copy(state.gains[i], state.work[0])
        status.deviance += channel.deviance + channel.innovation**2 / channel.variance
    if not settled:
        status.settled = _has_settled(state) and same


@entry
def run(state: Filter, ticks: Floats, means: Floats) -> bool:
    """Filter (ticks, m) into (ticks, n) `means`. Returns whether the state is still finite."""
    for t in range(len(ticks)):
        step(state, ticks[t])
        copy(means[t], state.mean)
    finite = True
    for j in range(len(state.mean)):
        finite &= math.isfinite(state.mean[j] + state.covariance[j, j])
    return finite
