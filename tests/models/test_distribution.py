"""Quantiles, moments and limits; and short, trending and disturbed series whose answer anyone can see."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.integrate import odeint
from scipy.signal import lfilter
from series import coverage, noise, outcomes, sine, walk

from stream_engine import Forecaster, UsageError
from stream_engine.models.candidates import SLOT_NAMES
from stream_engine.models.scoring.prior import FACTS, MOST_UNITS, load_prior
from stream_engine.numerics.compile import entry
from stream_engine.numerics.simd import WIDTH, exp2, load, log2, store, through_layers
from stream_engine.numerics.systems import lorenz

HOURS = np.datetime64("2026-01-05T00") + np.arange(5000)


def latest(values, horizon, times=None, **given):
    forecaster = Forecaster(horizon, **given)
    forecaster.learn(values, times=times)
    return forecaster.forecast()


@entry
def pass_through(layers, biases, rows, lanes, count):
    through_layers(layers, biases, rows, lanes, count)


@entry
def logs_and_powers(values):
    store(values, 0, log2(load(values, 0)))
    store(values, WIDTH, exp2(load(values, WIDTH)))


@pytest.mark.parametrize("count", [1, 4, 5, 8])
def test_the_network_is_the_product_of_its_layers(count):
    (first, *later), lanes = load_prior(SLOT_NAMES), noise((MOST_UNITS, WIDTH))
    rows, biases = np.arange(5, FACTS + 2 * len(SLOT_NAMES), 3), noise(first.shape[1], 1).astype(np.float32)
    expected = lanes[rows].T @ first[1 + rows] + biases
    for layer in later:
        expected = np.maximum(expected, 0) @ layer[1:] + layer[0]
    expected[count:] = 0
    pass_through((first, *later), biases, rows, lanes.ravel(), count)
    np.testing.assert_allclose(lanes[: expected.shape[1]].T, expected, atol=1e-3)


def test_the_quick_logarithm_and_power_are_close():
    given = np.r_[10.0 ** np.linspace(-30, 30, 8), np.linspace(-99.9, 99, 8)]
    logs_and_powers(found := given.copy())
    np.testing.assert_allclose(found[:8], np.log2(given[:8]), atol=3e-4)
    np.testing.assert_allclose(found[8:], 2 ** given[8:], rtol=3e-4)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    values=st.lists(st.floats(width=64), min_size=1, max_size=30),
    asked=st.lists(st.floats(1e-6, 1 - 1e-6), min_size=1, max_size=8),
    transform=st.sampled_from([None, "log"]),
)
def test_quantiles_come_in_the_order_asked_for_and_never_cross(values, asked, transform):
    series = np.r_[3 + sine(60), np.repeat(values, 5), 3 + sine(60)]
    forecaster = Forecaster(20, 0.8, quantiles=[0.5, 0.9, *asked], moments=True, transform=transform)
    forecast = forecaster.update_many(series)
    quantiles = forecast.quantiles[40:]
    assert np.isfinite([forecast.mean[40:], forecast.std[40:]]).all()
    assert (np.diff(quantiles[..., np.argsort([0.5, 0.9, *asked])]) >= 0).all()
    np.testing.assert_array_equal(quantiles[..., 0], forecast.value[40:])
    np.testing.assert_array_equal(quantiles[..., 1], forecast.upper[40:])


def test_new_fields_take_the_shape_of_the_value():
    forecaster = Forecaster(5, quantiles=(0.9, 0.1, 0.3), moments=True)
    many = forecaster.update_many(noise((40, 2)))
    assert (many.quantiles.shape, many.mean.shape, many.std.shape) == ((40, 5, 2, 3), (40, 5, 2), (40, 5, 2))
    assert forecaster.forecast(9).quantiles.shape == (9, 2, 3)
    assert Forecaster(5, quantiles=[0.5]).update(1.0).quantiles.shape == (5, 1)
    with pytest.raises(UsageError, match="moments=True"):
        _ = Forecaster().update(1.0).mean


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"quantiles": [5, 95]}, "between 0 and 1"),
        ({"bounds": (5, 1)}, "least, greatest"),
        ({"bounds": 0}, "least, greatest"),
        ({"season": 1}, "season must be"),
        ({"timezone": "Mars/Olympus"}, "try UTC"),
    ],
)
def test_a_bad_setting_names_the_remedy(given, words):
    with pytest.raises(UsageError, match=words):
        Forecaster(**given)


@pytest.mark.parametrize("horizon", [3, 70])
def test_learn_leaves_the_state_that_update_many_does(horizon):
    values, filled = np.c_[sine(900, period=24), walk(900)], noise(900, 1) > 1
    values[noise((900, 2), 2) > 2], values[500, 0] = np.nan, 99
    quiet, loud = (Forecaster(horizon, quantiles=[0.2], moments=True) for _ in range(2))
    quiet.learn(values[:800], times=HOURS[:800], filled=filled[:800])
    loud.update_many(values[:800], times=HOURS[:800], filled=filled[:800])
    first, second = (each.update_many(values[800:], filled=filled[800:]) for each in (quiet, loud))
    for field in ("value", "quantiles", "mean", "std", "skill"):
        np.testing.assert_array_equal(getattr(first, field), getattr(second, field))


def test_each_side_of_a_skewed_distribution_is_calibrated():
    law, asked = stats.gamma(2), [0.01, 0.1, 0.25, 0.75, 0.9, 0.99]
    series = law.rvs(8000, random_state=0) - 10
    forecast = Forecaster(3, quantiles=asked, moments=True).update_many(series)
    origins, truth = outcomes(series, forecast, 2000)
    below = (truth[..., None] < forecast.quantiles[origins]).mean(axis=(0, 1))
    np.testing.assert_allclose(stats.norm.ppf(below), stats.norm.ppf(asked), atol=0.13)
    assert forecast.mean[origins].mean() == pytest.approx(law.mean() - 10, abs=0.08)
    assert forecast.std[origins].mean() == pytest.approx(law.std(), rel=0.12)
    assert ((truth - forecast.mean[origins]) ** 2).mean() < ((truth - forecast.value[origins]) ** 2).mean()


def test_the_band_is_narrow_at_night_and_wide_by_day():
    sun = np.maximum(-np.cos(np.arange(1200) / 24 * 2 * np.pi), 0).round(6)
    forecast = latest(sun * np.random.default_rng(0).uniform(200, 1000, 1200), 24, HOURS[:1200])
    width = forecast.upper - forecast.lower
    assert forecast.lower.min() == 0
    assert width[:4].max() < 0.05 * width[12]
    assert 450 < width[12] < 1100


def test_limits_are_those_declared_or_shown():
    swing = 60 + 60 * sine(800, 0.1, period=30)
    shown = Forecaster().update_many(np.clip(swing, 10, 100))
    assert (shown.lower[200:].min(), shown.upper[200:].max()) == (10, 100)
    declared = Forecaster(bounds=[(5, None), (None, 110)]).update_many(np.c_[swing, swing])
    assert (declared.lower[40:, :, 0].min(), declared.upper[40:, :, 1].max()) == (5, 110)
    assert declared.lower[40:, :, 1].min() < 0


def test_a_level_that_has_not_been_passed_is_no_limit():
    assert latest(np.linspace(20, 0.5, 300) + 0.1 * noise(300), 40).value[-1] < -1


@pytest.mark.parametrize("slope", [3, -0.01])
def test_a_line_goes_on_beyond_every_step_that_was_scored(slope):
    forecast = latest(7 + slope * np.arange(50.0), 150)
    np.testing.assert_allclose(forecast.value - 7, slope * np.arange(50, 200), rtol=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_a_line_goes_on_beyond_the_forecasters_own_horizon(seed):
    forecaster = Forecaster()
    forecaster.learn(np.arange(100) + seed / 2 * noise(100, seed))
    np.testing.assert_allclose(forecaster.forecast(200).value, np.arange(100, 300), rtol=0.15)


def test_a_noisy_trend_is_followed_smoothly_with_a_band_that_grows():
    forecast = latest(np.cumsum(0.5 + 0.4 * noise(400)), 200)
    width = forecast.upper - forecast.lower
    assert forecast.value[-1] - forecast.value[0] == pytest.approx(100, rel=0.15)
    assert np.diff(forecast.value).min() > 0
    assert (width > 0.9 * np.maximum.accumulate(width)).all()


def test_a_season_is_learnt_from_three_cycles():
    season = np.tile([0, 9, -6, 4, 12, -8, -11], 4) + 100.0
    values = season + 0.5 * noise(28)
    forecast = latest(values[:21], 7, season=7)
    assert forecast.ready
    assert np.abs(forecast.value - season[21:]).mean() < 2


def test_a_departure_is_followed():
    values = np.r_[sine(1500, period=17), np.linspace(0, 6, 20) + 0.05 * noise(20)]
    assert latest(values, 12).upper[-1] > 6 + 12 * 0.3


@pytest.mark.parametrize("seed", range(4))
def test_the_band_of_a_departure_allows_for_another_pace(seed):
    values = np.r_[sine(1500, period=17), np.linspace(0, 6, 20) + 0.05 * noise(20, seed)]
    forecast = latest(values, 24)
    assert forecast.upper[-1] - forecast.value[-1] > 0.2 * (forecast.value[-1] - values[-1]) > 0.5


@pytest.mark.parametrize(("code", "length"), [(0, 2), (-999, 72)])
def test_a_fault_code_is_not_a_new_level(code, length):
    values, times = 500 + 10 * sine(1200), HOURS[0] + np.arange(1200) * np.timedelta64(5, "m")
    values[1000 : 1000 + length] = code
    forecast = Forecaster().update_many(values, times=times)
    during = 1000 + length - 1
    assert forecast.value[during].min() > 480
    assert forecast.lower[during, 0] <= code + 1
    assert np.abs(forecast.value[during + 3] - values[during + 4 : during + 16]).max() < 3


def test_the_band_covers_both_levels_until_a_jump_is_settled():
    forecast = Forecaster().update_many(walk(600) + 200 * (np.arange(600) >= 500))
    assert (forecast.lower[500:505, 0] < walk(600)[499]).all()
    assert (forecast.upper[500:505, 0] > walk(600)[500:505] + 198).all()
    assert forecast.upper[540, 0] - forecast.lower[540, 0] < 10


def test_counts_that_come_near_zero_every_night_are_never_forecast_below_it():
    hours = np.arange(1500)
    busy = np.maximum(np.sin(hours / 24 * 2 * np.pi) + 0.6, 0) * 150
    hires = 1.0 + np.random.default_rng(0).poisson(4 + busy * np.repeat([1, 0.8, 0.5], 24)[hours % 72])
    forecast = Forecaster(24, quantiles=[0.01]).update_many(hires)
    assert forecast.quantiles[200:].min() >= 0


def test_a_slow_trend_is_kept_far_past_the_horizon():
    random, forecaster = np.random.default_rng(0), Forecaster()
    forecaster.learn(50 + np.arange(1000) / 24 + random.normal(0, 0.5, 1000))
    far = forecaster.forecast(336)
    np.testing.assert_array_equal(far.value[:12], forecaster.forecast().value)
    assert far.value[-1] == pytest.approx(50 + 1335 / 24, abs=1.5)
    assert np.abs(np.diff(far.value[12:])).max() < 0.6


def test_the_mean_under_logarithms_stays_near_the_values_while_the_band_is_still_wide():
    values = np.where(np.arange(600) % 144 // 48 == 1, 100, 10) * np.exp(0.2 * noise(600))
    forecast = Forecaster(144, transform="log", moments=True).update_many(values)
    assert (forecast.mean[40:] < 2 * np.maximum(forecast.value[40:], values.max())).all()


@pytest.mark.parametrize("seed", [0, 3])  # the RRC leads on the second
def test_the_band_of_a_steady_level_stays_narrow_far_past_the_horizon(seed):
    forecaster = Forecaster()
    forecaster.learn(lfilter([1], [1, -0.9], noise(2000, seed)))
    far = forecaster.forecast(400)
    assert (far.upper - far.lower)[100:] == pytest.approx(2 * 1.645 / np.sqrt(1 - 0.81), rel=0.35)


@pytest.mark.parametrize("seed", range(3))
def test_noise_is_forecast_as_noise_further_ahead_than_its_history_is_long(seed):
    forecaster = Forecaster()
    forecaster.learn(noise(600, seed))
    far = forecaster.forecast(2000)
    assert np.abs(far.value).max() < 0.7
    assert (far.upper - far.lower).max() < 2 * 2 * 1.645


def test_the_band_of_a_walk_goes_on_growing_further_ahead_than_its_history_is_long():
    widths = []
    for seed in range(7):
        forecaster = Forecaster()
        forecaster.learn(walk(600, seed))
        far = forecaster.forecast(2000)
        widths.append(far.upper[-1] - far.lower[-1])
    assert 0.6 < np.median(widths) / (2 * 1.645 * np.sqrt(2000)) < 2


@pytest.mark.parametrize(
    ("values", "spread"), [(walk(1500, 2), np.sqrt(300)), (lfilter([1], [1, -0.9], noise(3000)), 2.3)]
)
def test_the_next_step_after_a_long_gap_is_as_unsure_as_a_far_one(values, spread):
    forecast = latest(np.r_[values, np.full(300, np.nan)], 128)
    assert 0.6 < (forecast.upper - forecast.lower)[0] / (2 * 1.645 * spread) < 2


def test_a_flat_stream_that_starts_to_move_gets_a_band_and_stays_among_its_values():
    values = np.zeros(62)
    values[[9, 36, 61]] = 2
    forecast = latest(values, 12)
    assert 0 <= forecast.value.min() <= forecast.value.max() <= 2
    assert (forecast.upper - forecast.lower > 1).all()


def test_a_trend_that_has_stopped_is_not_carried_on():
    values = np.minimum(np.arange(660.0), 600) + 0.3 * noise(660)
    assert latest(values, 100).value == pytest.approx(600, abs=10)


def test_noiseless_chaos_is_covered_as_often_as_asked():
    values = odeint(lorenz, [1, 1, 20], np.arange(6000) * 0.05, tfirst=True)[:, 0]
    assert coverage(values, Forecaster().update_many(values), 2000)[0] == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize(
    "values", [np.isin(np.arange(100), [9, 36, 61]) * 2.0, np.random.default_rng(0).poisson(2, 1500) * 1.0]
)
def test_the_unit_of_a_count_does_not_matter(values):
    plain, scaled = (Forecaster().update_many(values * unit) for unit in (1, 3.7))
    np.testing.assert_allclose(scaled.upper / 3.7, plain.upper, atol=1e-3)


@pytest.mark.parametrize("horizon", [100, 300])
def test_learning_leaves_the_same_state_as_forecasting_at_a_long_horizon(horizon):
    hours = np.arange(900)
    values = 5 + np.sin(hours / 24 * 2 * np.pi) + np.random.default_rng(0).normal(0, 0.2, 900)
    times, pair = (
        np.datetime64("2025-01-01T00") + hours,
        [Forecaster(horizon, moments=True) for _ in range(2)],
    )
    pair[0].learn(values[:800], times=times[:800])
    pair[1].update_many(values[:800], times=times[:800])
    quiet, loud = (each.update_many(values[800:], times=times[800:]) for each in pair)
    for field in ("value", "lower", "upper", "mean"):
        np.testing.assert_array_equal(getattr(quiet, field), getattr(loud, field))
