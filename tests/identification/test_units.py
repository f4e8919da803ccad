import numpy as np
import pytest
from numba import njit
from series import logistic, noise

from stream_engine import identify
from stream_engine.numerics import reservoir
from stream_engine.numerics.systems import financial_system, integrate

step = njit(reservoir.step)
FUNCTIONS = {
    "linear": lambda x: 0.76159 + 0.41997 * x,
    "quadratic": lambda x: 0.76159 + 0.41997 * x - 0.31958 * x**2,
    "nonlinear": lambda x: 0.76159 - 0.31958 * x**2,
    "tanh": np.tanh,
    "sine": np.sin,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "relu": lambda x: np.maximum(x, 0),
    "square": np.square,
    "log": lambda x: np.sign(x) * np.log1p(np.abs(x)),
    "exp": np.exp,
}


@pytest.mark.parametrize("name", reservoir.FUNCTIONS)
def test_the_sparse_step_matches_the_dense_equation(name):
    random = np.random.default_rng(0)
    intake = reservoir.draw_intake(random, np.array([1, 3, 9.0]), 50, 0.8)
    recurrence = reservoir.draw_recurrence(random, 50, 0.1, 0.9)
    layer = reservoir.new_reservoir(intake, recurrence, 0.3, name)
    drive, state, jitter = np.array([1, 0.5, -1.5]), noise(50), 0.01 * noise(50, 1)
    expected = 0.7 * state + 0.3 * FUNCTIONS[name](drive @ intake[:, :50] + recurrence @ state + jitter)
    layer.work[:50] = jitter
    step(layer, drive, state, state)
    np.testing.assert_allclose(state, expected, rtol=1e-12, atol=1e-13)


def test_weights_are_drawn_as_the_paper_says():
    random = np.random.default_rng(0)
    recurrence = reservoir.draw_recurrence(random, 200, 0.05, 0.8)
    assert np.abs(np.linalg.eigvals(recurrence)).max() == pytest.approx(0.8, rel=1e-3)
    assert len(np.unique(np.abs(recurrence))) == 2
    assert np.mean(recurrence != 0) == pytest.approx(0.05, rel=0.1)
    intake = reservoir.draw_intake(random, np.full(20, 0.3), 160, 0.25)
    assert 0.29 < np.abs(intake).max() <= 0.3
    assert np.mean(intake != 0) == pytest.approx(0.25, rel=0.1)


def test_the_readout_is_the_ridge_solution():
    u, y = noise((2, 300))
    model = identify(u, y, model="hammerstein", lags=1, units=10, input_scale=1.0, ridge=1e-3)
    u, y = (u - u.mean()) / u.std(), (y - y.mean()) / y.std()
    drive = np.c_[np.ones(300), np.zeros(300), u]
    design = np.c_[drive, np.sin(drive @ model._fit.layer.intake[:, :10])]
    expected = np.linalg.solve(design.T @ design / 300 + 1e-3 * np.eye(13), design.T @ y / 300)
    np.testing.assert_allclose(model.coupling[0], expected, atol=1e-9)


@pytest.mark.parametrize("extra", [{}, {"feedback": 0.05, "noise": 1e-5}])
def test_an_observer_regenerates_the_other_channels(extra):
    x = integrate(financial_system(3, 0.1, 1), (2, 3, 2), 0.1 * np.arange(4000))
    model = identify(x[:3000, 0], x[:3000, 1:], model="esn", units=200, leak=0.1, input_scale=0.3, **extra)
    errors = model.predict(x[:, 0])[3000:] - x[3000:, 1:]
    assert (errors.std(axis=0) < 0.03 * x[:, 1:].std(axis=0)).all()


def test_square_units_learn_the_slides_toy_model():
    x = logistic([3.8] * 310)
    np.testing.assert_allclose(
        identify(x[:300], model="hammerstein", activation="square").simulate(10), x[300:], atol=1e-7
    )
