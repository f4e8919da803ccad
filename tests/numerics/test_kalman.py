from typing import NamedTuple

import numpy as np
from filterpy.kalman import KalmanFilter
from numba import njit

from stream_engine.numerics import kalman


class Filter(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray
    transition: np.ndarray
    process: np.ndarray
    work: np.ndarray


@njit
def run(state, observation, noise, values):
    smallest = np.inf
    for value in values:
        kalman.predict(state)
        if not np.isnan(value):
            kalman.correct(state, observation, noise, value)
        for i in range(len(state.mean)):
            smallest = min(smallest, state.covariance[i, i])
    return smallest


def unfactored(factors):
    upper = np.triu(factors, 1) + np.eye(len(factors))
    return upper * np.diag(factors) @ upper.T


def test_filter_matches_filterpy_through_missing_values():
    random = np.random.default_rng(0)
    process = np.triu(random.normal(size=(3, 3)), 1) + np.diag([0.5, 0.1, 0.02])
    state = Filter(np.zeros(3), np.eye(3), 0.4 * random.normal(size=(3, 3)), process, np.zeros((4, 6)))
    observation, values = random.normal(size=3), random.normal(size=200)
    values[random.random(200) < 0.2] = np.nan
    run(state, observation, 0.3, values)

    peer = KalmanFilter(3, 1)
    peer.F, peer.H, peer.Q, peer.R = state.transition, observation[None], unfactored(process), np.eye(1) * 0.3
    for value in values:
        peer.predict()
        peer.update(None if np.isnan(value) else value)
    np.testing.assert_allclose(state.mean, np.ravel(peer.x), atol=1e-10)
    np.testing.assert_allclose(unfactored(state.covariance), peer.P, atol=1e-10)


def test_covariance_stays_positive_definite_over_a_million_nearly_exact_measurements():
    transition = np.array([[1.0, 1], [0, 1]])
    state = Filter(np.zeros(2), 1e8 * np.eye(2), transition, np.diag([0, 1e-16]), np.zeros((3, 4)))
    assert run(state, np.array([1.0, 0]), 1e-12, np.arange(1e6)) > 0
    assert np.linalg.eigvalsh(unfactored(state.covariance)).min() > 0
    np.testing.assert_allclose(state.mean, [999_999, 1])
