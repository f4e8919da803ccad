"""The Kalman filter for several channels, with correlated noise and any of them missing.

The channels that are present are whitened, so that each can be taken in as one scalar measurement.
"""

import math
from typing import NamedTuple

import numpy as np

from . import wide_kalman as kalman
from .arrays import Flags, Floats, Records, records
from .compile import entry, inlined, kernel
from .simd import WIDTH, load, store
from .vectors import add_scaled, copy, fill

LARGEST = 1e100  # a value beyond this counts as missing, since sums of its square would overflow
NOISE_FLOOR = 1e-12  # Bierman's update divides by the noise, so an exact channel is given this share
_STILL = 1e-14  # a relative change in the covariance that is only rounding


class Filter(NamedTuple):
    """What `wide_kalman` works on is held as its columns."""

    mean: Floats  # one column
    covariance: Floats  # factors
    transition: Floats  # n columns of A
    process: Floats  # factors of Q
    work: Floats  # 2n + 1 columns
    observation: Floats  # (m, n) C
    noise: Floats  # (m, m) R
    present: Flags  # (m,) the channels that the next two are made for
    whitener: Floats  # (m, m) unit lower triangular W, which makes W R Wᵀ diagonal
    whitened: Floats  # m columns: the rows of W C
    channels: Records  # (m,) in whitened terms
    gains: Floats  # m columns of P c
    previous: Floats  # the last tick's covariance
    status: Records  # (1,)


def new_filter(transition: Floats, observation: Floats) -> Filter:
    m, n = observation.shape
    columns = kalman.new_columns(n, n)
    columns[:, :n] = transition.T
    return Filter(
        mean=kalman.new_columns(1, n),
        covariance=kalman.new_columns(n + 1, n),
        transition=columns,
        process=kalman.new_columns(n + 1, n),
        work=kalman.new_columns(2 * n + 1, n),
        observation=observation,
        noise=np.zeros((m, m)),
        present=np.zeros(m, bool),
        whitener=np.zeros((m, m)),
        whitened=kalman.new_columns(m, n),
        channels=records(m, noise=float, innovation=float, variance=float, deviance=float),
        gains=kalman.new_columns(m, n),
        previous=kalman.new_columns(n + 1, n),
        status=records(1, deviance=float, settled=bool),
    )


@entry
def restart(state: Filter, mean: Floats, covariance: Floats) -> None:
    copy(state.mean[0, : len(mean)], mean)
    kalman.factorise(covariance, state.covariance)
    state.status[0].settled = False


@entry
def set_noise(state: Filter, process: Floats, noise: Floats) -> None:
    """Use this Q and R from the next tick on. The diagonal of R must be positive."""
    kalman.factorise(process, state.process)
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
        copy(state.whitened[i, : len(state.transition)], state.observation[i])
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
    now, before, n, still = state.covariance, state.previous, len(state.transition), True
    for j in range(n):
        still &= abs(now[n, j] - before[n, j]) <= _STILL * now[n, j]
    for j in range(n * still):
        for i in range(j):
            still &= (now[j, i] - before[j, i]) ** 2 * now[n, j] <= _STILL**2 * now[n, i]
    for first in range(0, now.size, WIDTH):
        store(before, first, load(now, first))
    return still


@inlined
def step(state: Filter, tick: Floats) -> None:
    """Predict and correct. Once the covariance stops changing, so do the gains, and only the mean moves."""
    status = state.status[0]
    same = same_channels(state, tick)
    if not same:
        whiten(state, tick)
    settled = same and status.settled
    kalman.predict_mean(state.mean, state.transition, state.work)
    if not settled:
        kalman.predict_covariance(state.covariance, state.transition, state.process, state.work)
    for i in range(len(tick)):
        if not state.present[i]:
            continue
        channel, rows, gains, value = state.channels[i], state.whitened, state.gains, tick[i]
        for j in range(i):
            if state.present[j]:
                value += state.whitener[i, j] * tick[j]
        if not settled:
            channel.variance = kalman.correct_covariance(
                state.covariance, rows, gains, i, channel.noise, state.work
            )
            channel.deviance = math.log(2 * math.pi * channel.variance)
        channel.innovation = kalman.correct_mean(state.mean, rows, gains, i, channel.variance, value)
        status.deviance += channel.deviance + channel.innovation**2 / channel.variance
    if not settled:
        status.settled = _has_settled(state) and same


@entry
def run(state: Filter, ticks: Floats, means: Floats) -> bool:
    """Filter (ticks, m) into (ticks, n) `means`. Returns whether the state is still finite."""
    for t in range(len(ticks)):
        step(state, ticks[t])
        copy(means[t], state.mean[0])
    finite, n = True, len(state.transition)
    for j in range(n):
        finite &= math.isfinite(state.mean[0, j] + state.covariance[n, j])
    return finite
