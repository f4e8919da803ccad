"""Forecasts for which the inputs' future is known."""

import numpy as np
import pytest
from scipy.signal import lfilter
from series import noise, walk

from stream_engine import Forecaster

HOURS = np.arange(1524)
TIMES = np.datetime64("2026-01-05T00") + HOURS
SUN = np.clip(np.sin((HOURS % 24 - 6) / 12 * np.pi), 0, None) * np.random.default_rng(0).uniform(
    0, 1000, 1524
)
POWER = 4 * SUN + 20 * noise(1524, 1)
OUTDOORS = 15 + 6 * np.sin(HOURS * np.pi / 12) + lfilter([1.5], [1, -0.97], noise(1524, 2))


def trained(values, inputs, ticks=1500, times=None, **settings):
    forecaster = Forecaster(horizon=24, **settings)
    forecaster.learn(values[:ticks], inputs[:ticks], None if times is None else times[:ticks])
    return forecaster


def errors(values, inputs, times=None, origins=range(1200, 1500, 60)):
    """The mean error with the inputs' future, and that without."""
    misses = []
    for origin in origins:
        forecaster, ahead = trained(values, inputs, origin, times), slice(origin, origin + 24)
        misses.append([forecaster.forecast(inputs=u).value - values[ahead] for u in (inputs[ahead], None)])
    return np.abs(misses).mean(axis=(0, 2))


@pytest.mark.parametrize("ticks", [100, 1500])
def test_an_input_acts_on_its_own_step(ticks):
    forecast = trained(POWER, SUN, ticks).forecast(inputs=SUN[ticks : ticks + 24])
    np.testing.assert_allclose(forecast.value, 4 * SUN[ticks : ticks + 24], atol=100)


@pytest.mark.parametrize(
    "effect",
    [
        np.abs(OUTDOORS - 15),
        np.roll(OUTDOORS, 17),
        lfilter([0.1], [1, -0.9], np.maximum(15 - OUTDOORS, 0)) * 2,
        OUTDOORS * (1 + np.cos(HOURS * np.pi / 12)),
    ],
    ids=["heat and cold", "delayed", "smoothed", "by the time of day"],
)
def test_effects_need_not_be_linear_or_prompt(effect):
    informed, _ = errors(effect + 0.5 * noise(1524, 3), OUTDOORS, TIMES)
    assert informed < 0.6  # the noise alone gives 0.4


def test_a_promotion_multiplies_the_weekdays_sales():
    promotion = np.random.default_rng(0).random(1524) < 0.2
    expected = 100 * np.array([1, 1, 1, 1, 2, 3, 0.5])[HOURS % 7] * (1 + promotion)
    sales, days = expected * np.exp(0.03 * noise(1524)), np.datetime64("2020-01-06") + HOURS
    forecast = trained(sales, promotion, 300, days).forecast(inputs=promotion[300:324])
    np.testing.assert_allclose(forecast.value, expected[300:324], rtol=0.06)
    np.testing.assert_array_equal(forecast.times, days[300:324])


@pytest.mark.parametrize("origins", [range(20, 200, 20), range(1200, 1500, 60)])
def test_useless_inputs_do_no_harm(origins):
    informed, blind = errors(walk(1524), np.c_[OUTDOORS, SUN, noise(1524, 5).cumsum()], origins=origins)
    assert informed < 1.03 * blind


def test_the_distribution_is_that_of_the_noise():
    forecaster = trained(POWER, SUN, quantiles=(0.9, 0.1, 0.5), moments=True)
    forecast = forecaster.forecast(inputs=SUN[:240] + 100)
    expected = 4 * (SUN[1500:] + 100)
    near = forecaster.forecast(inputs=SUN[1500:] + 100)
    np.testing.assert_allclose(near.mean, expected, atol=30)
    assert near.std.mean() == pytest.approx(20, rel=0.3)
    assert (near.upper - near.lower).mean() == pytest.approx(2 * 1.645 * 20, rel=0.3)
    high, low, median = forecast.quantiles.T
    assert (np.diff([forecast.lower, low, median, high, forecast.upper], axis=0) >= 0).all()
    np.testing.assert_array_equal(median, forecast.value)


def test_each_channel_has_its_own_effect_and_bounds():
    values = np.c_[np.maximum(POWER, 0), -POWER]
    forecaster = trained(values, SUN, bounds=[(0, 5000), (None, None)])
    forecast = forecaster.forecast(inputs=[0, 500, 1500])
    np.testing.assert_allclose(forecast.value, [[0, 0], [2000, -2000], [5000, -6000]], atol=150)
    assert (forecast.lower[:, 0].min(), forecast.upper[:, 0].max()) == (0, 5000)


@pytest.mark.parametrize("transform", ["log", "log-all"])
def test_a_transform_keeps_the_channels_units(transform):
    price = np.exp(0.2 * noise(1524))
    sales = 100 / price**2 * np.exp(0.01 * noise(1524, 1))
    forecast = trained(sales, price, transform=transform).forecast(inputs=[1, 0.8, 1.25])
    np.testing.assert_allclose(forecast.value, [100, 156.25, 64], rtol=0.03)


def test_gaps_and_fault_codes_in_the_past_are_passed_over():
    power, sun = POWER.copy(), SUN.copy()
    power[::7], power[700], sun[::11], sun[900:903] = np.nan, 1e9, np.nan, -99999
    forecast = trained(power, sun).forecast(inputs=SUN[1500:])
    np.testing.assert_allclose(forecast.value, 4 * SUN[1500:], atol=60)


def test_a_step_whose_input_is_unknown_gets_the_forecast_without_inputs():
    forecaster, future = trained(POWER, SUN), SUN[1500:].copy()
    blind, future[2:] = forecaster.forecast(), np.nan
    forecast = forecaster.forecast(inputs=future)
    np.testing.assert_allclose(forecast.value[:2], 4 * future[:2], atol=60)
    np.testing.assert_allclose(forecast.upper[8:], blind.upper[8:], atol=1)
    np.testing.assert_array_equal(forecaster.forecast(inputs=future * np.nan).value, blind.value)


def test_a_long_horizon_is_followed_to_its_end_and_changes_nothing():
    forecaster, future = trained(2 * np.roll(OUTDOORS, 5), OUTDOORS), np.tile(OUTDOORS, 3)
    before = forecaster.to_bytes()
    np.testing.assert_allclose(forecaster.forecast(inputs=future).value[5:], 2 * future[:-5], atol=0.5)
    assert forecaster.to_bytes() == before


@pytest.mark.parametrize("ticks", [1, 15, 16, 31, 40, 400])
@pytest.mark.parametrize("values", [np.zeros(1524), np.full(1524, np.nan), 1e-170 * POWER, 1e90 * POWER, SUN])
def test_odd_histories_give_a_number_wherever_the_plain_forecast_does(values, ticks):
    inputs = np.c_[SUN, SUN, np.ones(1524), np.full(1524, np.nan), HOURS == 3]
    forecaster = trained(values, inputs, ticks, TIMES, moments=True)
    informed, blind = forecaster.forecast(inputs=inputs[ticks : ticks + 24]), forecaster.forecast()
    for field in ("value", "lower", "std"):
        np.testing.assert_array_equal(*(np.isfinite(getattr(each, field)) for each in (informed, blind)))


def test_a_rare_event_may_have_any_size():
    event = HOURS % 151 == 146  # next at 1505
    forecast = trained(5 + 0.1 * noise(1524) + 50 * event, event).forecast(inputs=event[1500:])
    np.testing.assert_allclose(forecast.value, 5 + 50 * event[1500:], atol=1)


def test_an_effect_that_has_ended_is_dropped():
    u = noise(1524, 1)
    informed, blind = errors(3 * u * (HOURS < 1150) + noise(1524, 2), u)
    assert informed < 1.03 * blind


def holiday(days, closed=True, per_day=96):
    """The last of `days` at a shop that sells 100 by day and 10 at night, and is shut on all of those."""
    ticks = np.arange((days[-1] + 1) * per_day)
    flag, hours = np.isin(ticks // per_day, days), ticks % per_day * 24 // per_day
    values = 10 + 90 * ((hours >= 9) & (hours < 17) & ~(flag & closed)) + 3 * noise(len(ticks))
    forecaster, times = Forecaster(horizon=per_day), TIMES[0] + ticks * np.timedelta64(86_400 // per_day, "s")
    forecaster.learn(values[:-per_day], flag[:-per_day], times[:-per_day])
    return forecaster.forecast(inputs=flag[-per_day:]), values[-per_day:]


@pytest.mark.parametrize("closed", [True, False])
@pytest.mark.parametrize(("days", "per_day"), [((30, 44), 96), ((50, 99), 24), ((14, 17), 288)])
def test_one_holiday_shows_what_the_next_will_do(days, per_day, closed):
    forecast, truth = holiday(days, closed, per_day)
    assert np.abs(forecast.value - truth).mean() < 5  # the noise alone gives 2.4


@pytest.mark.parametrize("days", [(3, 44), (22, 44)], ids=["forgotten", "only its evening is remembered"])
def test_the_band_admits_what_an_unknown_holiday_may_do(days):
    forecast, _ = holiday(days)
    assert forecast.lower[48] < 12
    assert forecast.value[48] == pytest.approx(100, abs=10)


def test_a_band_with_no_width_on_the_floor_has_no_wild_tail():
    power = 1000 * np.sin((HOURS % 24 - 6) / 12 * np.pi).clip(0).round(3)
    for ticks in range(400, 424, 3):
        forecaster = Forecaster(horizon=2, quantiles=(0.99,), moments=True)
        forecaster.learn(power[:ticks], OUTDOORS[:ticks], TIMES[:ticks])
        forecast = forecaster.forecast(inputs=OUTDOORS[ticks : ticks + 2])
        np.testing.assert_allclose(forecast.quantiles[:, 0], power[ticks : ticks + 2], atol=20)
        assert forecast.std.max() < 10
