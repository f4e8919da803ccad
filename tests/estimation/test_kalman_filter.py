import copy

import filterpy.kalman
import numpy as np
import pytest
from papers.kalman_tuning import Peer, dense_objective, innovations_objective, random_system, simulate

from stream_engine import KalmanFilter, StreamEngineError, UsageError

TREND = [[1, 1], [0, 1]], [1, 0]


@pytest.mark.parametrize("missing", [0.0, 0.01, 0.4])
@pytest.mark.parametrize("size", [(1, 1), (3, 2), (2, 5), (8, 4), (9, 4), (17, 3)])
def test_filter_matches_statsmodels_with_channels_missing_one_by_one(size, missing):
    A, C, Q, R = system = random_system(*size, seed=1)
    values = simulate(*system, 400, 1, missing)
    kalman, peer = KalmanFilter(*system, covariance=1), Peer(values, A, C)
    peer["state_cov"], peer["obs_cov"], peer.ssm.tolerance = Q, R, 0
    expected = peer.ssm.filter()
    np.testing.assert_allclose(kalman.update_many(values), expected.filtered_state.T[1:], atol=1e-9)
    np.testing.assert_allclose(kalman.covariance, expected.filtered_state_cov[..., -1], atol=1e-9)
    assert kalman.log_likelihood == pytest.approx(expected.llf, abs=1e-8)


@pytest.mark.parametrize("R", [np.zeros((2, 2)), np.ones((2, 2)), np.diag([0.0, 2.0])])
def test_singular_noises_and_the_forecast_match_filterpy(R):
    A, C, Q, _ = random_system(4, 2, seed=2)
    Q = Q[:, :3] @ Q[:3]
    kalman, peer = KalmanFilter(A, C, Q, R, covariance=1), filterpy.kalman.KalmanFilter(4, 2)
    peer.F, peer.H, peer.Q, peer.R = A, C, Q, R
    for tick in simulate(A, C, Q, R, 60, 2):
        peer.predict()
        peer.update(tick)
        np.testing.assert_allclose(kalman.update(tick), peer.x.ravel(), atol=1e-6)
    before, forecast = kalman.state, kalman.forecast(3, level=0.95)
    for value, _, upper, covariance in zip(*forecast, strict=True):
        peer.predict()
        np.testing.assert_allclose(value, C @ peer.x.ravel(), atol=1e-6)
        np.testing.assert_allclose(covariance, C @ peer.P @ C.T + R, atol=1e-6)
        np.testing.assert_allclose(upper - value, 1.959964 * np.sqrt(np.diag(covariance)), rtol=1e-6)
    np.testing.assert_array_equal(kalman.state, before)


@pytest.mark.parametrize("states", [5, 11])
def test_states_that_are_known_exactly_match_filterpy(states):
    A, C, Q, R = random_system(states, 2, seed=4)
    unknown = np.arange(states) % 3 != 1
    A[~unknown], Q = np.eye(states)[~unknown], Q * np.outer(unknown, unknown)
    kalman = KalmanFilter(A, C, Q, R, state=np.ones(states), covariance=1.0 * unknown)
    peer = filterpy.kalman.KalmanFilter(states, 2)
    peer.F, peer.H, peer.Q, peer.R, peer.x, peer.P = A, C, Q, R, np.ones(states), np.diag(1.0 * unknown)
    for tick in np.random.default_rng(4).normal(size=(40, 2)):
        peer.predict()
        peer.update(tick)
        np.testing.assert_allclose(kalman.update(tick), peer.x, atol=1e-8)
    np.testing.assert_allclose(kalman.covariance, peer.P, atol=1e-8)


@pytest.mark.parametrize(
    "options", [{}, {"window": 100, "refit_every": 70}, {"window": 40, "refit_every": 90}]
)
def test_any_split_gives_the_same_bits(options):
    system = random_system(2, 2, seed=3)
    values = simulate(*system, 400, 3, missing=0.01)
    whole, pieces, single = (KalmanFilter(*system, **options) for _ in range(3))
    expected = whole.update_many(values)
    parts = [pieces.update_many(part) for part in np.split(values, [1, 70, 70, 141, 399])]
    np.testing.assert_array_equal(np.vstack(parts), expected)
    np.testing.assert_array_equal([single.update(tick) for tick in values], expected)
    assert whole.log_likelihood == pieces.log_likelihood == single.log_likelihood


def test_a_copy_carries_on_alone():
    kalman = KalmanFilter(*TREND, 1, 1)
    kalman.update_many([1.0, 2.0])
    twin = copy.deepcopy(kalman)
    np.testing.assert_array_equal(twin.update(4.0), kalman.update(4.0))


def test_infinite_and_absurd_values_are_missing():
    first, second = KalmanFilter(*TREND, 1, 1), KalmanFilter(*TREND, 1, 1)
    np.testing.assert_array_equal(
        first.update_many([1, np.inf, 1e300, 4]), second.update_many([1, None, np.nan, 4])
    )


def test_covariance_stays_positive_definite_with_exact_measurements():
    kalman = KalmanFilter(*TREND, Q=[0, 1e-16], R=0)
    kalman.update_many(np.arange(1e5))
    np.linalg.cholesky(kalman.covariance)
    np.testing.assert_allclose(kalman.state, [99_999, 1])


@pytest.mark.parametrize("size", [(1, 1), (3, 2)])
def test_the_innovations_form_equals_the_dense_objective_through_fpl(size):
    system = random_system(*size, seed=4)
    values = simulate(*system, 10, 4, missing=0.2)
    assert dense_objective(values, *system) == pytest.approx(
        innovations_objective(values, *system), rel=1e-10
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: KalmanFilter([1, 2], 1, 1, 1), "A must be square"),
        (lambda: KalmanFilter(np.eye(2), [1, 0, 0], 1, 1), "2 column"),
        (lambda: KalmanFilter(np.eye(65), np.ones(65), 1, 1), "1 to 64 states"),
        (lambda: KalmanFilter(np.nan, 1, 1, 1), "A holds NaN"),
        (lambda: KalmanFilter("a", 1, 1, 1), "array of numbers"),
        (lambda: KalmanFilter(*TREND, np.eye(3), 1), r"Q must be of shape \(2, 2\)"),
        (lambda: KalmanFilter(*TREND, [[1, 1], [0, 1]], 1), "Q must be symmetric"),
        (lambda: KalmanFilter(*TREND, [[1, 2e-9], [2e-9, 1e-18]], 1), "Q must be positive semidefinite"),
        (lambda: KalmanFilter(*TREND, 1, -1e-30), "R must be positive semidefinite"),
        (lambda: KalmanFilter(*TREND, 1, 1, state=[1]), "each of 2 state"),
        (lambda: KalmanFilter(*TREND), "give both Q and R"),
        (lambda: KalmanFilter(*TREND, 1, 1, refit_every=5), "give a window"),
        (lambda: KalmanFilter(*TREND, window=3), "window must be"),
        (lambda: KalmanFilter(*TREND, 1, 1).update([1, 2]), "expected 1 channel"),
        (lambda: KalmanFilter(*TREND, 1, 1).forecast(0), "horizon must be"),
        (lambda: KalmanFilter.fit(np.ones(50), *TREND), "channel 0 never changes"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(UsageError, match=message):
        call()


def test_overflow_is_an_error_and_not_a_nan():
    with pytest.raises(StreamEngineError, match="overflowed"):
        KalmanFilter(2, 1, 1, 1).update_many(np.full(2000, np.nan))
