"""Questions about a routine that the window is too short to hold."""

import numpy as np
import pytest
from series import noise, office, walk

from stream_engine import Forecaster

MINUTES, TIMES = office(60, 37)
SATURDAY, MONDAY = 33 * 1440, 35 * 1440


def learnt(values, ticks, times=TIMES, **settings):
    forecaster = Forecaster(**settings)
    forecaster.learn(values[:ticks], times=times[:ticks])
    return forecaster


def test_the_office_opens_on_monday_and_not_on_saturday():
    assert learnt(MINUTES, SATURDAY).crossing(above=60, within=1440).probability < 0.02
    monday = learnt(MINUTES, MONDAY).crossing(above=60, within=1440)
    assert monday.probability > 0.98
    assert monday.expected == pytest.approx(9 * 60, abs=5)


@pytest.mark.parametrize("ticks", [SATURDAY, MONDAY + 453])
def test_far_steps_follow_the_week_with_the_ticks_own_noise(ticks):
    forecast, truth = learnt(MINUTES, ticks, moments=True).forecast(2000), MINUTES[ticks : ticks + 2000]
    assert np.abs(forecast.value - truth).mean() < 3.3  # the noise alone gives 2.4
    assert np.mean((forecast.lower <= truth) & (truth <= forecast.upper)) == pytest.approx(0.9, abs=0.05)
    assert np.median(forecast.std) == pytest.approx(3, rel=0.2)
    np.testing.assert_array_equal(forecast.times, TIMES[ticks : ticks + 2000])


@pytest.mark.parametrize(("step", "horizon"), [(60, 12), (300, 288), (900, 96)])
@pytest.mark.parametrize(("day", "mean"), [(33, 10), (35, 40)])
def test_a_days_total_is_that_of_its_weekday(step, horizon, day, mean):
    (values, times), steps = office(step, 36), 86_400 // step
    value, lower, upper = learnt(values, day * steps, times, horizon=horizon).total(0, steps)
    assert value == pytest.approx(mean * steps, rel=0.06)
    assert 0.8 * value < lower < mean * steps < upper < 1.2 * value


def test_a_total_is_the_same_however_the_forecaster_came_to_its_state():
    values, times = office(300, 35)
    asked, plain = Forecaster(), learnt(values, None, times)
    for part in np.array_split(np.arange(len(values)), 23):
        asked.learn(values[part], times=times[part])
        asked.total(0, 288)
    assert asked.total(0, 288) == plain.total(0, 288) == Forecaster.from_bytes(plain.to_bytes()).total(0, 288)


def test_each_channel_is_forecast_in_its_own_way():
    values = np.c_[MINUTES, walk(len(MINUTES)), np.full(len(MINUTES), np.nan)]
    forecaster = learnt(values, MONDAY)
    assert forecaster.forecast(720).value[-1, :2] == pytest.approx([100, values[MONDAY, 1]], abs=15)
    assert forecaster.total(0, 1440).value[0] == pytest.approx(40 * 1440, rel=0.05)
    assert forecaster.crossing(above=[60, 1e4, 0], within=720).probability[:2] == pytest.approx(
        [1, 0], abs=0.02
    )


@pytest.mark.parametrize("seed", [1, 9, 16])
def test_the_mean_of_a_logarithms_cell_is_made_good(seed):
    values = np.where(MINUTES > 55, 100, 10) * np.exp(0.6 * noise(len(MINUTES), seed))
    total = learnt(values, MONDAY + 1440, transform="log").total(0, 1440)
    assert total.value == pytest.approx(40 * 1440 * np.exp(0.18), rel=0.06)


def test_closed_hours_are_passed_over():
    opened = MINUTES > 55
    values = 50 + 20 * np.cos(np.arange(opened.sum()) * np.pi / 240) + noise(opened.sum())
    forecast = learnt(values, 25 * 480, TIMES[opened]).forecast(700)
    assert np.abs(forecast.value - values[25 * 480 :][:700]).mean() < 1.2
