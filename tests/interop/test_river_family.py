import numpy as np
import pytest
from river import linear_model, preprocessing, time_series

from stream_engine import Forecaster, UsageError
from stream_engine.interop.river_family import river_family
from stream_engine.interop.river_spec import build
from stream_engine.models.settings import Settings

ARIMA = "SNARIMAX(p=2,d=1,q=0)"


def wave(count, seed=0):
    return (np.sin(np.arange(count) / 3) + np.random.default_rng(seed).normal(0, 0.05, count))[:, None]


def learner(model=ARIMA, saved=None):
    return river_family(model)(Settings(horizon=4), saved)


@pytest.mark.parametrize("model", [ARIMA, "HoltWinters(0.3, beta=0.1)", time_series.HoltWinters(alpha=0.5)])
def test_forecasts_are_rivers_own(model):
    values, own = wave(200), build(model) if isinstance(model, str) else model.clone()
    forecast = learner(model).update_many(values)
    for tick, value in enumerate(values[:, 0]):
        own.learn_one(value)
        if tick:
            assert forecast.value[tick, :, 0].tolist() == own.forecast(4)
    assert forecast.model[-1, 0] == "river"


def test_intervals_cover_and_batches_do_not_matter():
    values, piecemeal = wave(1500), learner()
    whole = learner().update_many(values)
    parts = [piecemeal.update_many(part).upper for part in np.array_split(values, 37)]
    np.testing.assert_array_equal(np.concatenate(parts), whole.upper)
    inside = (whole.lower[500:-4, 3] <= values[504:]) & (values[504:] <= whole.upper[500:-4, 3])
    assert 0.86 < inside.mean() < 0.95
    assert np.isfinite(whole.lower[whole.ready]).all()
    assert np.isnan(whole.lower[~whole.ready]).all()
    targets = np.lib.stride_tricks.sliding_window_view(values[-256:, 0], 4)
    own, naive = np.abs(whole.value[-257:-4, :, 0] - targets), np.abs(values[-257:-4] - targets)
    assert whole.skill[-1, 0] == pytest.approx(1 - own.sum() / naive.sum(), abs=0.03)


def test_inputs_explain_the_next_tick():
    driver = np.random.default_rng(1).normal(size=(1000, 1))
    values = np.roll(driver, 1)
    forecast = learner("SNARIMAX(1,0,0)").update_many(values, driver)
    assert np.abs(forecast.value[800:-1, 0] - values[801:]).mean() < 0.05


@pytest.mark.parametrize(
    "model",
    [
        ARIMA,
        "SNARIMAX(4,0,2,regressor=LinearRegression(optimizer=optim.SGD(1e9)))",
        "HoltWinters(0.3,0.1,0.1,seasonality=4,multiplicative=True)",
    ],
)
def test_bad_values_and_divergence_do_not_stop_the_stream(model):
    values = 1e6 * wave(400)
    values[1:9], values[100:104, 0] = 0, [np.nan, np.inf, -1e308, 1e90]
    forecast = learner(model).update_many(values)
    assert np.isfinite(forecast.value).all()
    assert np.isfinite(forecast.skill).all()


def test_a_model_does_not_run_away_on_its_own_guesses_in_a_gap():
    values = 1.05 ** np.arange(140.0)[:, None]
    values[100:] = np.nan
    forecast = learner("HoltWinters(0.5,0.5)").update_many(values)
    assert forecast.value[-1, 0, 0] == pytest.approx(values[99, 0], rel=0.01)


@pytest.mark.parametrize("gap", [3, 10**9 + 3])
def test_a_season_keeps_its_phase_across_a_gap(gap):
    seasonal = learner("HoltWinters(0.2,0.01,0.3,seasonality=5)")
    seasonal.update_many(np.arange(500.0)[:, None] % 5)
    seasonal.skip(gap)
    path = seasonal.update_many(np.array([[3.0]])).value[0, :, 0]
    np.testing.assert_allclose(np.diff(path), np.diff([4, 0, 1, 2]), atol=0.1)


def test_the_stored_window_serves_river_and_our_own_models():
    values, first = wave(301), learner()
    first.update_many(values[:300])
    saved = first.to_bytes()
    expected = first.update_many(values[300:])
    np.testing.assert_array_equal(learner(saved=saved).update_many(values[300:]).upper, expected.upper)
    ours = Forecaster.from_bytes(saved, Settings(horizon=4))
    assert ours.explain().ticks == 300
    assert learner(saved=ours.to_bytes()).rebuilt

    first.rearrange([None, 0])
    assert [channel.skill > 0 for channel in first.explain(["new", "old"]).channels] == [False, True]


def test_a_spelling_can_hold_a_pipeline():
    model = build("time_series.SNARIMAX(2, 0, 1, regressor=StandardScaler() | LinearRegression(l2=.5))")
    regressor = preprocessing.StandardScaler() | linear_model.LinearRegression(l2=0.5)
    assert repr(model) == repr(time_series.SNARIMAX(2, 0, 1, regressor=regressor))


@pytest.mark.parametrize(
    ("spelling", "cause"),
    [
        ("", "syntax"),
        ("SNARIMAX", "missing 3 required"),
        ("Prophet()", "Prophet is not an estimator"),
        ("print('hello')", "print is not an estimator"),
        ("HoltWinters(alpha=1/3)", "1 / 3 is not a plain value"),
        ("HoltWinters(alpha='high')", "cannot learn"),
        ("LinearRegression()", "not a river forecaster"),
        ("(" * 2000, "over 1,000 characters"),
    ],
)
def test_a_wrong_spelling_is_explained(spelling, cause):
    with pytest.raises(UsageError, match=cause):
        river_family(spelling)
