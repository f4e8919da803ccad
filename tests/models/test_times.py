"""Times: how they are read, which follow, and the routines learnt from them. pandas is the oracle."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from series import assert_same, noise

from stream_engine import Forecaster, UsageError
from stream_engine.models.settings import Settings


def opening_hours(days):
    minutes = pd.date_range("2026-01-05", periods=days * 96, freq="15min")
    return minutes[(minutes.day_of_week < 5) & (minutes.hour >= 9) & (minutes.hour < 17)]


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2026-01-05", periods=90, freq="h"),
        pd.date_range("2021-01-01", periods=90, freq="MS"),
        pd.date_range("2021-01-31", periods=90, freq="ME"),
        pd.date_range("2001-01-01", periods=90, freq="QS"),
        pd.date_range("1950-01-01", periods=90, freq="YS"),
        pd.date_range("2026-01-05", periods=90, freq="W"),
        pd.bdate_range("2026-01-05", periods=90),
        opening_hours(19),
        pd.date_range("2026-03-26", periods=90, freq="h", tz="Europe/Rome"),
        pd.date_range("2026-08-20", periods=90, freq="D", tz="Europe/Rome"),
    ],
    ids=[
        "hours",
        "months",
        "month ends",
        "quarters",
        "years",
        "weeks",
        "weekdays",
        "opening",
        "summer",
        "days",
    ],
)
def test_the_steps_ahead_follow_the_pattern_of_the_times(times):
    forecaster = Forecaster(horizon=40, timezone=times.tz and "Europe/Rome")
    forecaster.learn(noise(len(times) - 40), times=times[:-40])
    np.testing.assert_array_equal(forecaster.forecast().times, times[-40:].tz_localize(None).to_numpy())


def test_a_holiday_is_no_habit():
    days = pd.bdate_range("2026-01-05", periods=60).drop(pd.Timestamp("2026-03-09"))
    forecast = Forecaster().update_many(noise(47), times=days[:47])
    np.testing.assert_array_equal(forecast.times[-1], days[47:].to_numpy())


def test_times_mean_the_same_however_they_are_given():
    aware = pd.date_range(
        "2026-10-22", periods=200, freq="30min", tz="Europe/Rome"
    )  # through the repeated hour
    values, local = np.sin(aware.hour.to_numpy() / 4) + 0.1 * noise(200), aware.tz_localize(None)
    expected = Forecaster(timezone="Europe/Rome").update_many(values, times=aware)
    seconds = [time.timestamp() for time in aware]
    for times in (local, local.to_numpy(), pd.Series(aware), list(aware.tz_convert(UTC)), seconds):
        forecast = Forecaster(timezone=ZoneInfo("Europe/Rome")).update_many(values, times=times)
        assert_same([forecast], expected)
        np.testing.assert_array_equal(forecast.seconds, expected.seconds)
    singly = Forecaster(timezone="Europe/Rome")
    ahead = [
        singly.update(value, time=time).seconds
        for value, time in zip(values, local.to_pydatetime(), strict=True)
    ]
    np.testing.assert_array_equal(ahead, expected.seconds)


@pytest.mark.parametrize(
    ("times", "words"),
    [
        (["soon", "later"], "times must be"),
        ([1.7e18, 1.8e18], "seconds since"),
        ([datetime(2026, 1, 1)], "one time each"),
    ],
)
def test_bad_times_name_the_remedy(times, words):
    with pytest.raises(UsageError, match=words):
        Forecaster().update_many([1, 2], times=times)


def office(start, days, freq, zone=None):
    times = pd.date_range(
        start, pd.Timestamp(start) + pd.Timedelta(days=days), freq=freq, tz=zone, inclusive="left"
    )
    busy = (times.day_of_week < 5) & (times.hour >= 7) & (times.hour < 16)
    return times, 5 + 20.0 * busy + 0.5 * noise(len(times))


def test_a_week_is_known_from_a_window_of_a_day_and_a_half():
    times, values = office("2026-01-05", 28, "1min")
    forecaster, now = Forecaster(horizon=90), 26 * 1440 + 6 * 60  # a Saturday morning
    forecaster.learn(values[: now - 1440], times=times[: now - 1440])
    assert forecaster.forecast().value[80] == pytest.approx(25, abs=3)
    forecaster.learn(values[now - 1440 : now], times=times[now - 1440 : now])
    assert forecaster.forecast().value[80] == pytest.approx(5, abs=3)


@pytest.mark.parametrize("change", ["settings", "columns"])
def test_profiles_survive_a_rebuild(change):
    times, values = office("2026-01-05", 27, "5min")
    forecaster, now = Forecaster(horizon=144, window=1024), 26 * 288
    forecaster.learn(values[:now], times=times[:now])
    if change == "settings":
        forecaster = Forecaster.from_bytes(
            forecaster.to_bytes(), Settings(horizon=144, window=1024, level=0.8)
        )
    else:
        forecaster.rearrange([0])
    assert forecaster.forecast().value.ravel()[130] < 15  # the window has no weekend in it


def test_a_routine_follows_the_local_clock_into_winter_time():
    times, values = office("2026-09-07", 50, "h", "Europe/London")
    forecaster = Forecaster(horizon=24, timezone="Europe/London")
    forecaster.learn(values[:-24], times=times[:-24])
    assert np.abs(forecaster.forecast().value - values[-24:]).max() < 4


def test_the_last_day_of_the_month_has_its_own_effect():
    times = pd.date_range("2023-01-01", "2026-02-28")
    values = 50 + 40.0 * times.is_month_end + 10 * (times.day_of_week == 2) + 2 * noise(len(times))
    forecaster = Forecaster(horizon=7)
    forecaster.learn(values[:-7], times=times[:-7])
    assert np.abs(forecaster.forecast().value - values[-7:]).max() < 9


@pytest.mark.parametrize("cut", [20, 50, 400, 1500])
def test_a_dated_forecaster_is_saved_exactly(cut):
    times = opening_hours(70)
    values, forecaster = np.sin(times.hour.to_numpy()) + 0.2 * noise(len(times)), Forecaster(horizon=30)
    forecaster.learn(values[:cut], times=times[:cut])
    loaded = Forecaster.from_bytes(forecaster.to_bytes())
    assert_same(
        [loaded.update_many(values[cut:], times=times[cut:])],
        forecaster.update_many(values[cut:], times=times[cut:]),
    )


def test_a_summer_dip_is_expected_in_the_second_year():
    days = np.datetime64("2022-01-01") + np.arange(620)
    of_year = (days - days.astype("M8[Y]")).astype(int)
    shape = (1 - 0.5 * np.exp(-(((of_year - 220) / 20) ** 2))) * np.where(np.is_busday(days), 1, 0.6)
    riders = 1000 * shape * np.random.default_rng(0).normal(1, 0.01, 620)
    origins = np.arange(550, 605)
    truth, errors = riders[origins[:, None] + np.arange(1, 15)], []
    for first in (0, 300):  # with last summer, and without
        forecast = Forecaster(14).update_many(riders[first:], times=days[first:])
        errors.append(np.abs(forecast.value[origins - first] / truth - 1).mean())
    assert errors[0] < errors[1] / 2


@pytest.mark.parametrize("horizon", [12, 48])
def test_a_counter_is_not_thrown_when_its_first_day_and_week_come_round(horizon):
    counter = np.random.default_rng(0).poisson(5, 2400).cumsum().astype(float)
    times = np.datetime64("2025-01-06", "s") + 300 * np.arange(2400)
    value = Forecaster(horizon).update_many(counter, times=times).value
    for step in (1, horizon):
        assert np.abs(value[200:-step, step - 1] - counter[200 + step :]).max() < 15 * np.sqrt(step)


def test_two_years_of_months_have_a_forecast_however_they_are_fed():
    months = np.datetime64("2021-01") + np.arange(36)
    sales = 200 + 2 * np.arange(36) + np.resize([-20, -25, -5, 0, 10, 25, 40, 35, 5, -10, -25, 30], 36)
    whole, single = Forecaster().update_many(sales[:25], times=months[:25]), Forecaster()
    assert whole.ready.tolist() == [False] * 7 + [True] * 18
    assert np.abs(whole.value[-1, :11] - sales[25:]).mean() < 8
    for t in range(25):
        np.testing.assert_array_equal(single.update(sales[t], time=months[t]).upper, whole.upper[t])
