"""Dates reach the model; closures, months and zones give the right bars and the right targets."""

import numpy as np
import pandas as pd
import pytest
from support.events import ORIGIN, bars, batch, nanoseconds, series, table
from support.streams import engine_for

from stream_engine import Forecaster
from stream_engine.engine.batch import Remarks
from stream_engine.evaluation.segments import Segmenter

DAY = 86_400


def seconds(dates):
    return pd.DatetimeIndex(dates).as_unit("s").asi8 - ORIGIN


def opening(days, hours, step, zone="UTC", start="2025-02-24"):
    """The times of weekdays' ticks in each of these spans of local hours."""
    local = pd.date_range(start, periods=days * DAY // step, freq=f"{step}s")
    hour = local.hour + local.minute / 60
    inside = np.any([(first <= hour) & (hour < last) for first, last in hours], axis=0)
    return seconds(local[inside & (local.day_of_week < 5)].tz_localize(zone))


def prices(count):
    return 100 + np.random.default_rng(0).normal(0, 0.05, count).cumsum()


def assert_targets(found, since):
    """From this time on, each forecast is for the records that then follow."""
    first, horizon = np.searchsorted(found.time, since), found.targets.shape[1]
    following = np.lib.stride_tricks.sliding_window_view(found.time[first + 1 :], horizon)
    assert len(following) > horizon
    np.testing.assert_array_equal(found.targets[first:-horizon], following)


@pytest.mark.parametrize("every", ["auto", "1h"])
def test_the_model_is_told_the_dates(every):
    times = 3600 * np.arange(400)
    values = np.sin(2 * np.pi * times / DAY) + prices(400)
    found = table(engine_for(every=every, timezone="Asia/Tokyo"), series(times, values, end=True))
    alone = Forecaster(timezone="Asia/Tokyo").update_many(values, times=found.time + ORIGIN)
    np.testing.assert_array_equal(found.value, alone.value)


def test_arrival_times_are_not_dates_but_their_records_still_join_the_rest():
    engine = engine_for()
    found = table(engine, batch([(60 * i, i) for i in range(40)], own_times=False), series([2400], [40]))
    assert len(found.time) == 41
    assert np.isnan(engine.keys.resident["a"].model.window().seconds).tolist() == [True] * 40 + [False]


@pytest.mark.parametrize("wrong", [[6], [-6], [80_000], [80_000] * 2, [-80_000] * 3], ids=str)
def test_the_model_keeps_no_wrong_date(wrong):
    engine, true = engine_for(model="naive"), 300.0 * np.arange(100)
    times = true.copy()
    times[50 : 50 + len(wrong)] += 3600 * np.array(wrong)
    table(engine, series(times, prices(100)))
    kept = engine.keys.resident["a"].model.window().seconds - ORIGIN
    assert (kept == true).sum() >= 99 - len(wrong)
    assert ((kept == true) | np.isnan(kept)).all()


SCHEDULES = {
    # Spans of hours, the step, and the days in which the pattern shows itself.
    "exchange": ([(9.5, 16)], 300, 7),
    "lunch break": ([(9, 11.5), (13, 15)], 300, 7),
    "office": ([(9, 17)], 3600, 14),
    "all day": ([(0, 24)], 3600, 14),
    "daily": ([(0, 24)], DAY, 49),
}


@pytest.mark.parametrize("model", ["naive", "river:HoltWinters(alpha=0.3)"])
@pytest.mark.parametrize("barred", [False, True])
@pytest.mark.parametrize("name", SCHEDULES)
def test_targets_pass_over_nights_and_weekends(name, barred, model):
    hours, step, days = SCHEDULES[name]
    times = opening(2 * days + 7, hours, step, "America/New_York")  # the clocks change in the third week
    options = {"every": f"{step}s" if barred else "auto", "timezone": "America/New_York", "model": model}
    engine = engine_for(**options)
    found = table(engine, series(times, prices(len(times)), end=True))
    assert_targets(found, times[0] + days * DAY)
    assert not found.filled[found.time > times[0] + days * DAY].any()
    assert not np.isnan(engine.keys.resident["a"].model.history()).any()


@pytest.mark.parametrize("every", ["auto", "5m"])
def test_a_dropout_in_opening_hours_is_still_bridged_and_a_holiday_is_not(every):
    times = opening(19, [(9.5, 16)], 300)
    lost = np.r_[78 * 7 + 20 : 78 * 7 + 25, 78 * 9 - 30 : 78 * 9]
    kept = np.delete(times, np.r_[lost, 78 * 12 : 78 * 13])
    engine = engine_for(every=every, model="naive", **({} if every == "auto" else {"fill": "missing"}))
    table(engine, series(kept, prices(len(kept)), end=True))
    assert np.flatnonzero(np.isnan(engine.keys.resident["a"].model.history())).tolist() == lost.tolist()


def test_random_dropouts_are_no_closures():
    rng, engine = np.random.default_rng(0), engine_for(model="naive")
    rows = np.flatnonzero((rng.random(2000) > 0.2) | (np.arange(2000) < 20))
    found = table(engine, series(3600 * rows, prices(len(rows))))
    assert len(engine.keys.resident["a"].model.history()) == rows[-1] + 1
    np.testing.assert_array_equal(found.targets[20:, -1], found.time[20:] + 12 * 3600)


@pytest.mark.parametrize("every", ["auto", "5m"])
def test_a_closure_ends_when_ticks_come_in_it(every):
    shut = opening(5, [(9, 17)], 300)
    times = np.r_[shut, shut[-1] + 300 * np.arange(1, 900)]
    found = table(engine_for(every=every, model="naive"), series(times, prices(len(times)), end=True))
    assert_targets(found, shut[-1] + 4 * 3600)


def test_ticks_at_random_times_have_no_targets():
    times = np.random.default_rng(0).exponential(300, 3000).cumsum()
    assert np.isnan(table(engine_for(model="naive"), series(times, prices(3000))).targets).all()


@pytest.mark.parametrize("freq", ["MS", "ME", "QS"])
def test_rows_of_months_have_months_as_targets(freq):
    times = seconds(pd.date_range("2000-01-01", periods=80, freq=freq))
    assert_targets(table(engine_for(model="naive"), series(times, prices(80))), times[35])


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("every", ["auto", "15m"])
def test_closures_depend_on_no_cut_and_no_restart(every, live):
    times = opening(12, [(9, 13)], 900)
    values, store, parts = prices(len(times)), {}, []
    events = [
        series(times[[i]], values[[i]], now=nanoseconds(t) if live else None) for i, t in enumerate(times)
    ]
    if live:
        events = sorted(
            events + [batch(now=t + 10) for t in range(times[0], times[-1], 900)], key=lambda e: e.now
        )
    for start in range(0, len(events), 50):
        engine = engine_for(store.get, every=every)
        engine.wake(store, Remarks())
        parts += [
            records
            for each in events[start : start + 50]
            for part in engine.process(each)
            for records in part
        ]
        store.update(engine.changes())
    whole = table(engine_for(every=every), *(events if live else [series(times, values)]))
    np.testing.assert_array_equal(
        np.concatenate([part.forecast.value[..., 0] for part in parts]), whole.value
    )
    assert_targets(whole, times[0] + 7 * DAY)


@pytest.mark.parametrize("size", [1, 10_000])
def test_a_backtest_follows_the_targets_across_a_night(size):
    times, engine, segmenter = opening(5, [(9, 13)], 900), engine_for(model="naive"), Segmenter()
    parts = [series(part, prices(len(part))) for part in np.split(times, range(size, len(times), size))]
    steps = [s.steps for each in parts for records in engine.process(each) for s in segmenter.split(records)]
    assert (np.diff(np.concatenate(steps))[-32:] == 1).all()


@pytest.mark.parametrize(("every", "first_night"), [("1m", 120), ("5m", 24), ("1h", 10)])
def test_a_market_that_is_shut_has_no_flat_bars_after_its_first_night(every, first_night):
    times = opening(12, [(9.5, 16)], 60)
    found = table(engine_for(every=every, model="naive"), series(times, prices(len(times)), end=True))
    assert found.filled.sum() == first_night


def test_solar_power_that_is_sent_by_day_only_keeps_its_nights():
    times = opening(5, [(6, 18)], 300)
    power = 30 + 1000 * np.sin(np.pi * (times % DAY / 43_200 - 0.5))
    found = table(engine_for(every="5m", model="naive"), series(times, power, end=True))
    assert (np.diff(found.time) == 300).all()


@pytest.mark.parametrize(
    ("every", "freq", "zone"),
    [
        ("1d", "D", "Europe/Rome"),
        ("1d", "D", "Pacific/Auckland"),
        ("1d", "D", "America/Los_Angeles"),
        ("1w", "W-THU", "America/New_York"),
        ("1h", "h", "Asia/Kolkata"),
        ("1h", "h", "Australia/Adelaide"),
        ("6h", "6h", "Asia/Kathmandu"),
        ("1mo", "MS", None),
        ("1mo", "MS", "Europe/Rome"),
        ("3mo", "QS", "America/New_York"),
        ("1y", "YS", "Asia/Tokyo"),
    ],
)
def test_bars_follow_the_local_calendar_as_in_pandas(every, freq, zone):
    count, step = {"h": (24_000, "15min"), "y": (4000, "24h")}.get(every[-1], (24_000, "h"))
    dates = pd.date_range("2023-03-07 05:00", periods=count, freq=step, tz="UTC").tz_convert(zone or "UTC")
    values = np.random.default_rng(0).integers(1, 9, count)
    expected = pd.Series(values, dates).resample(freq, closed="left", label="right").sum()
    engine = engine_for(every=every, agg=("sum",), timezone=zone, model="naive", horizon=3)
    found = table(engine, series(seconds(dates), values, end=True))
    np.testing.assert_array_equal(found.time, seconds(expected.index))
    np.testing.assert_array_equal(found.observed, expected)
    assert_targets(found, found.time[0])


@pytest.mark.parametrize("zone", ["Europe/Rome", "America/New_York", "America/Havana", "America/Santiago"])
@pytest.mark.parametrize("hours", [2, 6, 24])
def test_a_bar_holds_the_ticks_of_its_local_hours_when_the_clocks_change(hours, zone):
    dates = pd.date_range("2024-01-01", "2025-01-01", freq="h", tz=zone, inclusive="left")
    expected = pd.Series(1, dates).groupby(dates.tz_localize(None).floor(f"{hours}h")).sum()
    engine = engine_for(every=f"{hours}h", agg=("sum",), timezone=zone, model="naive")
    found = table(engine, series(seconds(dates), np.ones(len(dates)), end=True))
    np.testing.assert_array_equal(found.observed, expected)


def test_the_wall_clock_closes_a_short_day_at_its_midnight():
    noon, end = seconds(pd.DatetimeIndex(["2024-03-31 12:00", "2024-04-01"], tz="Europe/Rome")).tolist()
    engine = engine_for(every="1d", timezone="Europe/Rome")
    assert bars(engine, batch([(noon, 5)], now=noon), batch(now=end - 1)) == []
    assert bars(engine, batch(now=end + 6)) == [(end, 5)]


@pytest.mark.parametrize("cut", [49, 60, 71])
@pytest.mark.parametrize("zone", ["Europe/Rome", "America/New_York", "Pacific/Auckland"])
def test_an_open_bar_survives_a_change_of_zone(zone, cut):
    store, times, options = {}, 3600 * np.arange(200), {"every": "1d", "agg": ("sum",)}
    engine = engine_for(store.get, **options)
    found = bars(engine, series(times[:cut], np.ones(cut), end=True))
    store.update(engine.changes())
    later = bars(engine_for(store.get, timezone=zone, **options), series(times[cut:], np.ones(200 - cut)))
    stamps = pd.to_datetime([nanoseconds(end) for end, _ in later], utc=True).tz_convert(zone)
    assert (stamps.hour == 0).all()
    assert later[0][0] > found[-1][0]
    assert sum(total for _, total in found + later) == later[-1][0] / 3600


@pytest.mark.parametrize("before", [{}, {"every": "1d", "agg": ("sum",)}], ids=str)
def test_days_are_resampled_to_months(before):
    dates, store = pd.date_range("2020-01-01", "2023-12-31"), {}
    engine = engine_for(store.get, model="naive", **before)
    table(engine, series(seconds(dates[:1000]), np.ones(1000), end=True))
    store.update(engine.changes())
    engine = engine_for(store.get, model="naive", every="1mo", agg=("sum",))
    table(engine, series(seconds(dates[1000:]), np.ones(len(dates) - 1000)))
    history = engine.keys.resident["a"].model.history()[:, 0]
    assert history.tolist() == pd.date_range("2020-01-01", periods=47, freq="MS").days_in_month.tolist()
