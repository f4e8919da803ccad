import numpy as np
import pytest
from papers.kalman_tuning import Peer, random_system, simulate
from scipy.linalg import block_diag

from stream_engine import KalmanFilter
from stream_engine.numerics import filtering
from stream_engine.numerics.score import new_smoother, score

TREND = np.array([[1.0, 1], [0, 1]]), np.array([[1.0, 0]])


def test_the_score_is_the_gradient_of_statsmodels_likelihood():
    A, C, Q, R = random_system(3, 4, seed=0)
    values = simulate(A, C, Q, R, 200, 0, missing=0.2)
    state, smoother, peer = filtering.new_filter(A, C), new_smoother(200, 4, 3), Peer(values, A, C)
    filtering.restart(state, np.zeros(3), np.eye(3))
    filtering.set_noise(state, Q, R)
    score(state, smoother, values)
    root = np.linalg.cholesky(block_diag(Q, R))
    ours = -block_diag(smoother.process_gradient, smoother.noise_gradient) @ root
    np.testing.assert_allclose(ours[peer.free], peer.score(root[peer.free]), atol=1e-6)


@pytest.mark.parametrize("missing", [0.0, 0.2])
@pytest.mark.parametrize(
    "system",
    [
        random_system(1, 1, seed=5),
        random_system(2, 3, seed=6),
        random_system(3, 1, seed=7),
        (*TREND, np.diag([0, 1e-6]), np.eye(1)),
        (*TREND, np.diag([1, 1e-2]), np.zeros((1, 1))),
    ],
)
def test_fit_reaches_the_likelihood_of_statsmodels(system, missing):
    values = simulate(*system, 300, 0, missing)
    fitted = KalmanFilter.fit(values, *system[:2], covariance=1)
    assert fitted.log_likelihood > Peer(values, *system[:2]).best_log_likelihood() - 1e-2
    assert np.linalg.eigvalsh(block_diag(fitted.Q, fitted.R))[0] > -1e-12


def test_fit_finds_true_variances_that_are_far_apart():
    values = 1e6 + simulate(*TREND, np.diag([1e-1, 1e-5]), np.eye(1), 20_000, 1)
    fitted = KalmanFilter.fit(values, *TREND, diagonal=True)
    np.testing.assert_allclose(fitted.Q, np.diag([1e-1, 1e-5]), rtol=0.3)
    np.testing.assert_allclose(fitted.R, 1, rtol=0.05)


def test_fit_ignores_the_units_of_each_channel_and_state():
    A, C, _, _ = system = random_system(2, 2, seed=1)
    values, channels, states = simulate(*system, 500, 1, 0.1), np.array([1e-9, 1e7]), np.array([1e5, 1e-4])
    plain = KalmanFilter.fit(values, A, C)
    scaled = KalmanFilter.fit(values * channels, A * states[:, None] / states, C * channels[:, None] / states)
    np.testing.assert_allclose(scaled.Q / np.outer(states, states), plain.Q, atol=1e-3)
    np.testing.assert_allclose(scaled.R / np.outer(channels, channels), plain.R, atol=1e-3)


def test_a_channel_given_twice_changes_no_estimate():
    values = changing_noise()[:1500]
    once, twice = (
        KalmanFilter.fit(values, 1, 1),
        KalmanFilter.fit(np.column_stack([values] * 2), 1, [[1], [1]]),
    )
    np.testing.assert_allclose(twice.Q, once.Q, rtol=0.02)
    np.testing.assert_allclose(twice.R, once.R.item(), rtol=0.02)


def test_a_noiseless_line_is_continued():
    forecast = KalmanFilter.fit(3.0 * np.arange(100), *TREND).forecast(2)
    np.testing.assert_allclose([forecast.lower.ravel(), forecast.upper.ravel()], [[300, 303]] * 2, atol=1e-3)


def changing_noise():
    random = np.random.default_rng(0)
    return random.normal(0, 0.5, 3000).cumsum() + random.normal(0, np.repeat([1.0, 4.0], 1500))


def test_the_rolling_estimate_is_the_fit_of_the_window_and_follows_a_change():
    values, kalman = changing_noise(), KalmanFilter(1, 1, window=1000, refit_every=500)
    for stop, truth in ((1500, 1), (3000, 16)):
        kalman.update_many(values[stop - 1500 : stop])
        np.testing.assert_allclose(kalman.R, KalmanFilter.fit(values[stop - 1000 : stop], 1, 1).R, rtol=1e-9)
        np.testing.assert_allclose(kalman.R, truth, rtol=0.2)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_the_rolling_filter_ignores_units(unit):
    plain, scaled = (
        KalmanFilter(*TREND, window=400).update_many(changing_noise() * each) for each in (1, unit)
    )
    np.testing.assert_allclose(scaled / unit, plain, atol=1e-2)


def test_a_dead_channel_keeps_its_variances_while_the_other_is_tuned():
    values = np.column_stack([changing_noise()[:1000], np.full(1000, np.nan)])
    kalman = KalmanFilter(np.eye(2), np.eye(2), Q=[9, 7], R=[9, 5], window=1000)
    kalman.update_many(values)
    np.testing.assert_allclose([kalman.Q, kalman.R], [np.diag([0.25, 7]), np.diag([1, 5])], rtol=0.3)
    kalman.update_many(np.full((2000, 2), np.nan))
    assert np.isfinite(kalman.forecast().upper).all()
