"""What the default model makes of awkward streams."""

import numpy as np
import pytest
from series import coverage, error, logistic, noise, relative_error, ringing, sine, walk

from stream_engine import Forecaster
from stream_engine.numerics.systems import chaotic_orbit


def run(series, inputs=None, **settings):
    return Forecaster(**settings).update_many(series, inputs)


def test_a_missing_value_among_the_first_leaves_the_last_value():
    np.testing.assert_array_equal(run([1, 2, None, 4, 5]).value[:, 0], [1, 2, 2, 4, 5])


@pytest.mark.parametrize("missing", [slice(1, None, 2), slice(None), slice(0, 2000)])
def test_a_channel_is_learnt_whatever_another_lacks(missing):
    series = np.column_stack([sine(), sine(seed=1, period=31)])
    holed = series.copy()
    holed[missing, 1] = np.nan
    errors = error(series, run(holed), 2500)
    assert errors[0] < 1.05 * error(series[:, 0], run(series[:, 0]), 2500)
    assert np.isnan(errors[1]) if missing == slice(None) else errors[1] < 0.06


@pytest.mark.parametrize("seen", [[1, 0], [1, 1, 0], [1, 0, 0, 0], [1] * 6 + [0] * 4])
def test_a_phase_that_is_never_seen_is_forecast_too(seen):
    series = sine(period=61)
    holed = np.where(np.resize(seen, len(series)), series, np.nan)
    assert error(series, run(holed), 2000) < 0.07


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("width", [1, 4])
def test_rare_bursts_are_expected_to_end(seed, width):
    random = np.random.default_rng(seed)
    starts = (random.random(6000) < 0.005) * random.uniform(10, 100, 6000)
    series = np.convolve(starts, np.ones(width), "same") + 0.01 * noise(6000, seed)
    forecast = run(series, level=0.8)
    assert relative_error(series, forecast, 1000) < 0.8
    assert coverage(series, forecast, 1000).mean() == pytest.approx(0.8, abs=0.05)


def test_sparse_counts_are_forecast_about_as_well_as_by_their_median():
    series = np.random.default_rng(0).poisson(0.3, 4000).astype(float)
    assert error(series, run(series), 1000) < 1.02 * series[1000:].mean()


@pytest.mark.parametrize("at", [0, 5, 16, 40, 1500])
def test_one_spike_is_not_learnt(at):
    series = sine()
    spiked = series.copy()
    spiked[at] = 1e6
    forecast, start = run(spiked), max(at, 150)
    assert error(series, forecast, start, start + 50) < 2 * error(series, run(series), start, start + 50)
    assert at < 100 or forecast.surprise[at] > 6


@pytest.mark.parametrize("jump", [1, 10, 1e6])
def test_a_lasting_level_shift_is_followed(jump):
    series = sine() + jump * (np.arange(3000) >= 1500)
    forecast = run(series)
    assert error(series, forecast, 1550, 1750) < 2 * error(series, forecast, 1200, 1400)


def test_a_sine_is_learnt_after_a_long_silence():
    series = np.r_[np.zeros(100_000), sine(1500)]
    forecast = run(series)
    assert np.isfinite([forecast.value[40:], forecast.lower[40:], forecast.upper[40:]]).all()
    assert not forecast.value[:100_000].any()
    assert relative_error(series, forecast, 100_500) < 0.15
    assert coverage(series, forecast, 100_500).mean() > 0.85


def test_channels_of_very_different_sizes_are_learnt_alike():
    series = np.column_stack([sine(), ringing()])
    np.testing.assert_allclose(run(series * [1e-6, 1e6]).skill[-1], run(series).skill[-1], atol=0.01)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("length", [20, 40, 80])
def test_a_few_noisy_points_near_one_give_forecasts_near_one(seed, length):
    forecaster = Forecaster()
    forecaster.update_many(1 + 0.01 * noise(length, seed))
    assert np.abs(forecaster.forecast(200).value - 1).max() < 0.1


@pytest.mark.parametrize("start", [0.5, 1.3, -40.0])
def test_a_cubic_model_stays_bounded_from_any_start(start):
    forecaster = Forecaster(model="rrc", lags=2, degree=3, horizon=1000)
    forecaster.update_many(logistic([3.9] * 3000))
    forecast = forecaster.update_many([start] * 3)
    assert np.abs(forecast.value).max() < 3 * max(abs(start), 1)


def test_coverage_recovers_after_the_noise_grows_fivefold():
    series = sine(4000, 0) + noise(4000) * np.where(np.arange(4000) < 2500, 0.05, 0.25)
    assert coverage(series, run(series), 2700, 3000).mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("model", ["auto", "rrc"])
def test_the_refit_recovers_from_a_change_of_law_within_a_quarter_of_the_window(model):
    series = logistic([3.9] * 3000 + [3.7] * 1000)
    forecast = run(series, model=model)
    assert relative_error(series, forecast, 2500, 2980) < 1e-6
    assert relative_error(series, forecast, 3500) < 1e-3


def test_an_exact_law_is_stated_in_its_fewest_terms():
    forecaster = Forecaster()
    forecaster.update_many(logistic([3.9] * 300))
    assert forecaster.equations() == "x[t+1] = 3.9·x[t] - 3.9·x[t]^2"


def test_a_bad_refit_leaves_the_old_model_in_service():
    forecaster = Forecaster(model="rrc", lags=1, degree=2, window=512)
    series = logistic([3.9] * 1000)
    forecaster.update_many(series)
    # Fill the window with noise, so that every challenger is fitted to it and held to the old law.
    state = forecaster._stream.state
    history, rrc = state.context.window.history, state.candidates.rrc.service
    head, before = history.clock["head"][0], rrc.model.coupling.copy()
    history.values[0, head + 170 :] = np.random.default_rng(0).random(history.values.shape[1] - head - 170)
    refits = rrc.plan["refits"][0]
    rrc.plan["due"] = 0
    forecaster.update(3.9 * series[-1] * (1 - series[-1]))
    assert rrc.plan["refits"][0] == refits + 1
    np.testing.assert_array_equal(rrc.model.coupling, before)


def test_there_is_no_interval_after_four_ticks():
    forecast = run([1.0, 1.1, 0.9, 1.0])
    assert not forecast.ready.any()
    assert np.isnan([forecast.lower, forecast.upper]).all()


@pytest.mark.parametrize("level", [0.5, 0.8, 0.95])
@pytest.mark.parametrize("series", [walk(12_000), ringing(12_000)], ids=["walk", "ringing"])
def test_every_step_is_covered_at_its_level(series, level):
    np.testing.assert_allclose(coverage(series, run(series, level=level, horizon=40), 1000), level, atol=0.03)


def test_surprise_is_the_rarity_of_a_tick():
    surprise = run(walk(60_000)).surprise[1000:]
    for rarity in (1, 2, 3):
        assert np.mean(surprise > rarity) == pytest.approx(10.0**-rarity, rel=0.35)


def test_the_default_model_finds_the_law_of_the_chaotic_financial_system():
    orbit = chaotic_orbit()
    forecast = run(orbit)
    assert (relative_error(orbit, forecast, 1000) < 1e-3).all()
    assert (forecast.model[1000:] == "rrc").mean() > 0.8


@pytest.mark.parametrize("others", [3, 9])
def test_a_channel_keeps_its_own_law_among_unrelated_ones(others):
    series = np.column_stack([logistic([3.9] * 3000), *(ringing(3000, seed) for seed in range(others))])
    forecaster = Forecaster()
    assert relative_error(series, forecaster.update_many(series), 1000)[0] < 1e-9
    assert forecaster.equations().startswith("x1[t+1] = 3.9·x1[t] - 3.9·x1[t]^2\n")


@pytest.mark.parametrize("lead", [12, 40])
def test_a_leading_channel_or_input_is_used(lead):
    leader = walk(4000 + lead)
    series = np.column_stack([leader[:-lead] + 0.1 * noise(4000, 1), leader[lead:], walk(4000, 2)])
    together = relative_error(series, run(series), 1000)
    assert together[0] < 0.2
    assert (together[1:] < 1.02).all()
    assert relative_error(series[:, 0], run(series[:, 0], series[:, 1:]), 1000) < 0.2


def test_a_season_keeps_its_phase_across_a_huge_gap():
    pattern, forecaster = noise(24), Forecaster()
    forecaster.update_many(np.tile(pattern, 60) + 0.01 * noise(1440))
    forecaster.skip(24 * 10**12 + 5)
    np.testing.assert_allclose(forecaster.update(pattern[5]).value, pattern[6:18], atol=0.1)
