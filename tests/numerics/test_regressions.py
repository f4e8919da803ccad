import numpy as np
import pytest

from stream_engine.numerics import regressions
from stream_engine.numerics.compile import entry
from stream_engine.numerics.simd import WIDTH, load, store


@entry
def fit(system, rows, weights, keep, coefficients):
    features = len(coefficients) // WIDTH
    for t in range(len(rows)):
        regressions.add_row(system, rows[t], features, load(weights[t], 0), keep)
    regressions.solve(system, features, coefficients)


@entry
def interpolate(knots, values, steps):
    for first in range(0, len(steps), WIDTH):
        store(steps, first, regressions.between(knots, values, 0, first))


def solved(rows, weights, keep, ridges):
    coefficients = ridges.ravel().copy()
    fit(
        np.zeros(regressions.system_size(len(ridges))),
        rows.reshape(len(rows), -1),
        weights,
        keep,
        coefficients,
    )
    return coefficients.reshape(ridges.shape)


@pytest.mark.parametrize("features", [1, 5, regressions.MOST_FEATURES])
def test_each_lane_is_its_own_weighted_ridge_regression(features):
    random = np.random.default_rng(features)
    rows = random.normal(size=(200, features + 1, WIDTH)) * 10.0 ** random.integers(-6, 6, (features + 1, 1))
    weights, ridges = random.random((200, WIDTH)), random.random((features, WIDTH))
    found = solved(rows, weights, 0.99, ridges)
    for lane in range(WIDTH):
        x, y, w = rows[:, :-1, lane], rows[:, -1, lane], weights[:, lane] * 0.99 ** np.arange(200)[::-1]
        gram = x.T * w @ x
        expected = np.linalg.solve(gram + np.diag(ridges[:, lane] * np.diag(gram)), x.T * w @ y)
        np.testing.assert_allclose(found[:, lane], expected, rtol=1e-7)


def test_a_feature_that_is_zero_or_repeats_another_gets_no_coefficient():
    x = np.random.default_rng(0).normal(size=(50, WIDTH))
    found = solved(np.stack([x, 0 * x, x, 3 * x], axis=1), np.ones((50, WIDTH)), 1.0, np.zeros((3, WIDTH)))
    np.testing.assert_allclose(found.T, [[3, 0, 0]] * WIDTH, atol=1e-12)


@pytest.mark.parametrize("horizon", [1, 8, 12, 288])
def test_steps_between_the_knots_are_interpolated_in_logarithms(horizon):
    knots = regressions.knots_for(horizon)
    assert (knots.steps[0], knots.steps[-1]) == (1, max(horizon, WIDTH))
    steps = np.zeros(knots.shares.shape[1])
    interpolate(knots, np.log(knots.steps), steps)
    np.testing.assert_allclose(steps[:horizon], np.log(np.arange(1, horizon + 1)), atol=1e-12)
