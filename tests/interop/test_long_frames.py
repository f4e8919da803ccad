from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

from stream_engine import Forecaster, UsageError, backtest_frame, forecast_frame

FAN = ["value", "lower", "upper"]


def wave(count, period=12, seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.2, count)
    return 50 + 10 * np.sin(2 * np.pi * np.arange(count) / period) + noise


def long(times, *ids, period=12):
    parts = [
        pd.DataFrame({"unique_id": name, "ds": times, "y": wave(len(times), period, seed)})
        for seed, name in enumerate(ids or "a")
    ]
    return pd.concat(parts, ignore_index=True)


MONTHS = pd.date_range("2010-01-01", periods=120, freq="MS")


def test_each_series_gets_what_a_forecaster_gives_it_whatever_the_order_of_rows():
    frame = long(MONTHS, "b", "a")
    settings = {"level": 0.8, "quantiles": [0.99, 0.01], "moments": True}
    made = forecast_frame(frame.sample(frac=1, random_state=0), 5, **settings)
    assert list(made) == ["unique_id", "ds", *FAN, "q0.99", "q0.01", "mean", "std"]
    assert made["unique_id"].tolist() == ["a"] * 5 + ["b"] * 5
    assert made.index.tolist() == list(range(10))
    own = Forecaster(5, **settings).update_many(frame["y"][:120], times=MONTHS)
    expected = [own.value, own.lower, own.upper, *own.quantiles.transpose(2, 0, 1), own.mean, own.std]
    np.testing.assert_allclose(made.iloc[5:, 2:], np.array(expected)[:, -1].T)


@pytest.mark.parametrize("count", [4, 60])
@pytest.mark.parametrize("zone", [None, "America/New_York", "+05:30"])
@pytest.mark.parametrize(
    "freq",
    ["250ms", "15min", "h", "6h", "D", "2D", "W-WED", "4W", "MS", "ME", "2MS", "QS", "QE-NOV", "YS", "YE"],
)
def test_the_times_ahead_are_those_of_pandas(freq, zone, count):
    times = pd.date_range(end="2026-03-08 12:00", periods=count + 14, freq=freq, tz=zone)
    made = forecast_frame(long(times[:count]), 14)
    pd.testing.assert_series_equal(made["ds"], pd.Series(times[count:], name="ds"))


@pytest.mark.parametrize("freq", ["B", "bh", "BME", "BMS", "BQE", "WOM-3FRI", "LWOM-THU"])
def test_business_calendars_are_followed_past_missing_rows(freq):
    times = pd.date_range("2026-02-02 09:00", periods=130, freq=freq, tz="Europe/Rome")
    made = forecast_frame(long(times[:100].delete([20, 41, 42, 97])), 30)
    assert made["ds"].tolist() == times[100:].tolist()


def test_a_market_that_opens_on_sunday_evening():
    hours = pd.date_range("2026-02-01", "2026-03-20", freq="h", tz="America/New_York")
    hours = hours[(hours.tz_localize(None) + pd.Timedelta("7h")).day_of_week < 5]
    frame = long(hours[:-300].tz_convert("UTC"))
    assert forecast_frame(frame, 300, timezone="America/New_York")["ds"].tolist() == hours[-300:].tolist()


def test_rows_that_are_missing_by_chance_close_no_weekday():
    days, random = pd.date_range("2020-01-01", periods=400), np.random.default_rng(0)
    frame = pd.concat(
        long(days[(random.random(400) < 0.3) | (days == days[-1])]).assign(unique_id=n) for n in range(40)
    )
    assert set(forecast_frame(frame, 7)["ds"]) == set(days[-7:] + pd.Timedelta("7D"))


def test_times_past_the_end_of_their_type_are_refused():
    with pytest.raises(UsageError, match="too far"):
        forecast_frame(long(pd.date_range("2200", periods=9, freq="YS", unit="ns")), 100)


def test_the_thirtieth_comes_back_after_february():
    times = [pd.Timestamp("2025-01-30") + pd.DateOffset(months=k) for k in range(16)]
    assert forecast_frame(long(times[:14]), 2)["ds"].tolist() == times[14:]


@pytest.mark.parametrize(
    "times",
    [
        pd.Series(range(0, 250, 5), dtype="int32"),
        pd.Series(range(1970, 2020), dtype="Int64"),
        pd.Series(np.arange(50) / 4),
        pd.Series(MONTHS[:50]).astype("M8[s]"),
        pd.Series(MONTHS[:50]).astype("M8[ns]"),
        pd.Series(MONTHS[:50]).astype("timestamp[us][pyarrow]"),
        pd.Series(MONTHS[:50]).astype("date32[pyarrow]"),
        pd.Series(MONTHS[:50].date),
        pd.Series(pd.period_range("2001Q1", periods=50, freq="Q")),
        pd.Series(pd.period_range("2001-01-01", periods=50, freq="W")),
    ],
    ids=lambda times: str(times.dtype),
)
def test_pandas_columns_keep_their_types(times):
    frame = long(times).astype({"unique_id": "category", "y": "Float32"})
    assert_frame_equal(forecast_frame(frame[:-3], 3).iloc[:, :2], frame.iloc[-3:, :2].reset_index(drop=True))
    tested = backtest_frame(frame, 3, 1)
    assert_frame_equal(tested[list(frame)], frame[-3:].reset_index(drop=True))
    assert tested["cutoff"].dtype == times.dtype


@pytest.mark.parametrize("kind", [pl.Date, pl.Datetime("ms"), pl.Datetime("ns", "Asia/Tokyo")], ids=str)
def test_polars_and_arrow_get_their_own_kind_of_frame(kind):
    frame = pl.from_pandas(long(MONTHS, "a", "b")).cast({"ds": kind, "unique_id": pl.Enum(["a", "b"])})
    past, rest = frame.filter(pl.col("ds").dt.year() < 2019), frame.filter(pl.col("ds").dt.year() == 2019)
    made = forecast_frame(past.reverse())
    assert made.select("unique_id", "ds").equals(rest.select("unique_id", "ds"))
    assert made.schema["ds"] == kind
    assert (made["value"] - rest["y"]).abs().mean() < 0.6
    assert forecast_frame(past.lazy()).equals(made)
    table = forecast_frame(past.to_arrow())
    assert isinstance(table, pa.Table)
    assert pl.from_arrow(table).drop("unique_id").equals(made.drop("unique_id"))
    assert backtest_frame(frame, windows=1)["value"].equals(made["value"])


def test_other_names_iso_text_and_a_lone_series():
    frame = pd.DataFrame({"month": MONTHS.strftime("%Y-%m-%d"), "value": wave(120)})
    made = backtest_frame(frame, 2, 1, time_col="month", target_col="value")
    assert list(made) == ["month", "cutoff", "value", "value_forecast", "lower", "upper"]
    assert made["month"].tolist() == MONTHS[-2:].tolist()
    made = forecast_frame(frame.assign(shop=7), 1, id_col="shop", time_col="month", target_col="value")
    assert made.iloc[0, :2].tolist() == [7, pd.Timestamp("2020-01-01")]


def test_missing_rows_are_missing_values_and_repeated_rows_count_once():
    frame = long(pd.date_range("2026-01-01", periods=400, freq="h"), period=24)
    lost = np.r_[50:57, 200, 390:395]
    holed = frame.assign(y=frame["y"].mask(frame.index.isin(lost)))
    assert_frame_equal(forecast_frame(pd.concat([frame.drop(lost), frame[:9]])), forecast_frame(holed))


def test_a_stray_date_costs_nothing():
    frame = long(pd.date_range("2026-01-01", periods=300, freq="s"))
    frame.loc[0, "ds"] = pd.Timestamp("1970-01-01")
    made = forecast_frame(frame[:-12])
    assert made["ds"].tolist() == frame["ds"][-12:].tolist()
    assert np.abs(made["value"].to_numpy() - frame["y"][-12:]).mean() < 1


def test_short_series_take_the_frame_s_schedule_and_have_intervals_from_eight_values():
    days = pd.bdate_range(end="2026-01-09", periods=60)
    parts = [long(days[-count:], f"{count:02}") for count in (1, 3, 20, 60)]
    frame = pl.from_pandas(pd.concat([*parts, long(days, "none").assign(y=np.nan)]))
    made = forecast_frame(frame, 1)
    assert made["ds"].dt.date().to_list() == [date(2026, 1, 12)] * 5
    assert made["value"][:2].to_list() == [part["y"].iloc[-1] for part in parts[:2]]
    assert (made["lower"] < made["value"]).to_list() == [None, None, True, True, None]


def test_each_series_has_its_own_step():
    frame = pd.concat([long(MONTHS[:5], "m"), long(pd.date_range("2026-01-01", periods=40), "d")])
    assert forecast_frame(frame, 1)["ds"].tolist() == [pd.Timestamp("2026-02-10"), MONTHS[5]]


@pytest.mark.parametrize(
    ("freq", "then"), [("B", "2026-02-02"), ("15min", "2026-01-30 00:15"), ("1q", "2026-04-30")]
)
def test_freq_gives_the_step_of_a_single_row(freq, then):
    assert forecast_frame(long([pd.Timestamp("2026-01-30")]), 1, freq=freq)["ds"][0] == pd.Timestamp(then)


def test_each_window_is_the_forecast_from_its_cutoff():
    frame = long(MONTHS, "a", "b").drop([110, 113])
    tested = backtest_frame(frame, 4, 3)
    assert list(tested) == ["unique_id", "ds", "cutoff", "y", *FAN]
    assert tested["ds"].tolist() == frame.groupby("unique_id").tail(12)["ds"].tolist()
    for (name, cutoff), window in tested.groupby(["unique_id", "cutoff"]):
        past = frame[(frame["unique_id"] == name) & (frame["ds"] <= cutoff)]
        expected = forecast_frame(past, 4).merge(window[["ds"]])
        np.testing.assert_allclose(window[FAN][: len(expected)], expected[FAN])
    assert backtest_frame(frame, 4, 2, step=1)["cutoff"].unique().tolist() == MONTHS[[114, 115]].tolist()


def test_a_known_future_acts_on_its_own_step():
    frame = long(pd.date_range("2025-01-01", periods=300), "a", "b", period=7)
    frame["offer"] = np.tile(np.random.default_rng(1).random(300) < 0.3, 2)
    frame["y"] += 30 * frame["offer"]
    ahead = frame.groupby("unique_id").tail(14)
    past, future = frame.drop(ahead.index), ahead.drop(columns="y")
    made = forecast_frame(past, 14, future=future[::-1])
    assert np.abs(made["value"].to_numpy() - ahead["y"]).mean() < 2
    assert_frame_equal(forecast_frame(past, 14, future=future[["ds", "offer"]][:14]), made)
    np.testing.assert_allclose(backtest_frame(frame, 14, 1, future="offer")[FAN], made[FAN])
    with pytest.raises(UsageError, match="times ahead of 'b', which start at 2025-10-14"):
        forecast_frame(past, 14, future=future[:14])


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (lambda f: f.drop(columns="ds"), {}, "no column 'ds'.*time_col"),
        (lambda f: f, {"id_col": "shop"}, "no column 'shop'"),
        (lambda f: f.assign(y="many"), {}, "'y' must hold numbers"),
        (lambda f: f.assign(ds=f["ds"].dt.strftime("%d/%m/%Y")), {}, "'01/01/2010'; parse it"),
        (lambda f: f.assign(ds=f["ds"].shift()), {}, "no time in 1 row"),
        (lambda f: f.assign(unique_id=f["unique_id"].shift()), {}, "no unique_id in 1 row"),
        (lambda f: pd.concat([f, f[3:4].assign(y=0)]), {}, "different values.*2010-04-01.* of 'a'"),
        (lambda f: f[:0], {}, "no rows"),
        (lambda f: f[:1], {}, "give freq"),
        (lambda f: f["y"].to_numpy(), {}, "not ndarray"),
        (lambda f: f, {"freq": "fortnight"}, "freq 'fortnight' is unknown"),
        (lambda f: f, {"h": 3}, "no argument 'h'"),
        (lambda f: f, {"level": [80, 95]}, "level must lie between 0 and 1"),
        (lambda f: f, {"horizon": 0}, "horizon must be"),
        (lambda f: f, {"inputs": "y"}, "cannot be an input"),
    ],
)
def test_a_mistake_is_named(change, arguments, message):
    for function in (forecast_frame, backtest_frame):
        with pytest.raises(UsageError, match=message):
            function(change(long(MONTHS)), **arguments)


@pytest.mark.parametrize("count", [5, 61])
@pytest.mark.parametrize("days", [(1, 15), (15, 31), (1, 16), (1, 11, 21)])
def test_a_few_days_of_each_month(days, count):
    times = pd.DatetimeIndex([month + pd.DateOffset(day=day) for month in MONTHS for day in days])
    count += len(days) - 2
    frame = long(times[:count].delete([30, 31] * (count > 30)))
    assert forecast_frame(frame, 30)["ds"].tolist() == times[count : count + 30].tolist()


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize(
    ("freq", "form"), [("MS", "%Y%m"), ("QS", "%Y%m"), ("B", "%Y%m%d"), ("ME", "%Y%m%d")]
)
def test_dates_that_are_written_as_numbers(kind, freq, form):
    numbers = pd.date_range("2020-01-01", periods=70, freq=freq).strftime(form).astype("int32")
    frame = kind(long(numbers[:40]))
    made = forecast_frame(frame, 30)["ds"]
    assert (made.to_list(), made.dtype) == (numbers[40:].tolist(), frame["ds"].dtype)
    assert backtest_frame(frame, 2, 1, freq=1)["cutoff"].to_list() == [numbers[37]] * 2


@pytest.mark.parametrize(
    ("freq", "meant"),
    [
        *(("M", "ME"), ("Q", "QE"), ("A", "YE"), ("15T", "15min"), ("15m", "15min"), ("BME", "BME")),
        *(
            ("SMS", "SMS"),
            (pd.offsets.SemiMonthEnd(), "SME"),
            (pd.offsets.Day(), "D"),
            (pd.Timedelta("2h"), "2h"),
        ),
    ],
)
def test_freq_is_spelt_as_other_libraries_take_it(freq, meant):
    times = pd.date_range("2020-01-01", periods=12, freq=meant)
    assert forecast_frame(long(times[:4]), 8, freq=freq)["ds"].tolist() == times[4:].tolist()


@pytest.mark.parametrize("index", ["unique_id", "ds", ["unique_id", "ds"]])
def test_ids_and_times_may_be_in_the_index(index):
    frame = long(MONTHS, "a", "b")
    assert_frame_equal(forecast_frame(frame.set_index(index), 2), forecast_frame(frame, 2))
