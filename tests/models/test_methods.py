"""What each optional model and `explain` add to a stream."""

import numpy as np
import pytest
from series import logistic, noise, relative_error, sine, walk

from stream_engine import Forecaster, UsageError
from stream_engine.models.settings import ACTIVATIONS


@pytest.mark.parametrize(
    ("model", "activation"), [(m, a) for m, names in ACTIVATIONS.items() for a in names if a != "linear"]
)
def test_nonlinear_units_learn_what_a_linear_readout_cannot(model, activation):
    series = logistic([3.9] * 3000)
    forecast = Forecaster(1, model=model, activation=activation, lags=1).update_many(series)
    linear = Forecaster(1, model="esn", activation="linear").update_many(series)
    assert relative_error(series, forecast, 2000) < 0.1 * relative_error(series, linear, 2000)
    assert forecast.model[-1] == model


@pytest.mark.parametrize("model", ACTIVATIONS)
def test_the_seed_decides_the_units(model):
    first, same, other = (
        Forecaster(model=model, seed=seed).update_many(sine(300)).value for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, same)
    assert not np.array_equal(first, other)


def plant(length):
    u, y = np.sin(np.cumsum(noise(length))), np.zeros(length)
    for t in range(1, length):
        y[t] = 0.7 * y[t - 1] + u[t - 1] + 0.8 * u[t - 1] ** 2
    return u, y


@pytest.mark.parametrize("model", ["auto", "rrc", "esn", "hammerstein"])
def test_known_future_inputs_drive_the_forecast(model):
    (u, y), forecaster = plant(3100), Forecaster(model=model)
    forecaster.update_many(y[:3000], u[:3000])
    driven, blind = forecaster.forecast(inputs=u[3000:]), forecaster.forecast(100)
    assert np.abs(driven.value - y[3000:]).mean() < 0.3 * np.abs(blind.value - y[3000:]).mean()
    with pytest.raises(UsageError, match="a row for each step"):
        forecaster.forecast(5, inputs=u[:4])


def test_a_log_transform_forecasts_the_logarithms():
    series = np.exp(3 * sine() - 9)  # positive logarithms might be taken in logarithms again
    series[500] = -1
    logs = np.log(np.where(series > 0, series, np.nan))
    forecast, expected = Forecaster(transform="log").update_many(series), Forecaster().update_many(logs)
    assert (forecast.lower[40:] > 0).all()
    np.testing.assert_allclose(forecast.upper[:100], np.exp(expected.upper[:100]), rtol=1e-6)
    assert forecast.skill[-1] == pytest.approx(expected.skill[-1], abs=0.01)


def test_the_streams_equations_are_in_the_users_names_and_units():
    forecaster = Forecaster(lags=1, degree=2)
    assert forecaster.equations() == ""
    forecaster.update_many(100 * logistic([3.9] * 1500))
    assert forecaster.equations(["fish"]) == "fish[t+1] = 3.9·fish[t] - 0.039·fish[t]^2"


def test_explain_names_the_mix_the_seasons_and_the_leaders():
    leader, forecaster = walk(3005), Forecaster()
    forecaster.update_many(np.c_[leader[:-5], np.tile(noise(100, 1), 30) + noise(3000, 2)], leader[5:])
    follower, seasonal = forecaster.explain(["room", "load", "outdoors"]).channels
    assert "outdoors" in follower.related
    assert sum(follower.weights.values()) == pytest.approx(1)
    assert next(iter(seasonal.weights)) == "seasonal"
    assert seasonal.seasons == [100]


def test_explain_gives_a_wide_streams_factors():
    forecaster = Forecaster()
    forecaster.update_many(sine()[:, None] * np.sign(noise(20, 1)) + 0.1 * noise((3000, 20), 2))
    explanation = forecaster.explain()
    assert 0.7 < sum(factor.share for factor in explanation.factors) <= 1
    assert "factor1[t]" in explanation.channels[0].equation
    assert "factor1: " in str(explanation)
