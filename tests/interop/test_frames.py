import numpy as np
import pandas as pd
import polars as pl
import pytest

from stream_engine import Forecaster, UsageError, identify, to_pandas, to_polars

COLUMNS = {"heat": np.sin(np.arange(200) / 3).tolist(), "flow": np.cos(np.arange(200) / 3).tolist()}
COLUMNS["heat"][100] = None
TABLE = np.array([*COLUMNS.values()], float).T
HOURS = pd.date_range("2026-01-01", periods=200, freq="h", tz="Europe/Rome")
GIVEN = {
    "list": (COLUMNS["heat"], TABLE[:, 0]),
    "pandas series": (pd.Series(COLUMNS["heat"], HOURS, "Float64"), TABLE[:, 0]),
    "pandas frame": (pd.DataFrame(COLUMNS, HOURS), TABLE),
    "pandas nullable frame": (pd.DataFrame(COLUMNS, dtype="Float64"), TABLE),
    "pandas Arrow frame": (pd.DataFrame(COLUMNS, dtype="double[pyarrow]"), TABLE),
    "polars series": (pl.Series(COLUMNS["heat"]), TABLE[:, 0]),
    "polars frame": (pl.DataFrame(COLUMNS), TABLE),
}


@pytest.mark.parametrize("kind", GIVEN)
def test_every_container_gives_what_an_array_does(kind):
    given, array = GIVEN[kind]
    np.testing.assert_array_equal(
        Forecaster().update_many(given).upper, Forecaster().update_many(array).upper
    )
    np.testing.assert_allclose(*(identify(x, lags=2, degree=1).simulate(5) for x in (given, array)))


@pytest.mark.parametrize("library", [pd, pl])
def test_a_column_of_times_is_not_taken_for_a_channel(library):
    frame = library.DataFrame({"time": HOURS.tz_convert(None).to_numpy(), "flow": COLUMNS["flow"]})
    for learn in (Forecaster().update_many, identify):
        with pytest.raises(UsageError, match="column of times"):
            learn(frame)


def test_a_frame_has_a_row_for_each_tick_channel_and_step():
    given = pd.DataFrame(COLUMNS, HOURS)
    forecast = Forecaster(horizon=3).update_many(given)
    frame = to_pandas(forecast, like=given).set_index(["tick", "channel", "ahead"])
    assert len(frame) == 200 * 2 * 3
    assert frame.loc[HOURS[150], "flow", 3].to_dict() == {
        **{field: getattr(forecast, field)[150, 2, 1] for field in ("value", "lower", "upper")},
        **{field: getattr(forecast, field)[150, 1] for field in ("skill", "surprise", "model")},
        "ready": True,
    }


@pytest.mark.parametrize(("tick", "names"), [(1.0, ["value"]), ([1.0, 2.0], ["1", "2"])])
def test_one_forecast_makes_a_polars_frame_with_nulls(tick, names):
    frame = to_polars(Forecaster(horizon=2).update(tick))
    assert frame["channel"].to_list() == np.repeat(names, 2).tolist()
    assert frame["value"].to_list() == np.repeat(tick, 2).tolist()
    assert frame["lower"].null_count() == len(frame)


def test_like_must_fit():
    forecast = Forecaster().update_many(TABLE[:, 0])
    assert set(to_pandas(forecast, like=pl.Series("heat", COLUMNS["heat"]))["channel"]) == {"heat"}
    with pytest.raises(UsageError, match="200 tick"):
        to_pandas(forecast, like=pd.DataFrame(COLUMNS))


@pytest.mark.parametrize("freq", ["h", "B", "ME"])
def test_the_dates_of_like_give_the_targets(freq):
    times = pd.date_range("2026-03-20", periods=203, freq=freq, tz="Europe/Rome")
    dated, forecaster = pd.DataFrame(COLUMNS, times[:200]), Forecaster(horizon=3)
    forecaster.learn(dated)
    assert to_pandas(forecaster.forecast(), like=dated)["target_time"].tolist() == times[200:].tolist() * 2
    for like in (dated, pl.from_pandas(dated.reset_index())):
        frame = to_polars(forecaster.forecast(), like=like)
        assert frame["target_time"].to_list() == times[200:].tolist() * 2
        assert frame["channel"].to_list() == ["heat"] * 3 + ["flow"] * 3


@pytest.mark.parametrize(
    ("past", "given", "plain"),
    [
        (TABLE[:, 0], pd.NA, np.nan),
        (TABLE, pd.NA, None),
        (TABLE, [pd.NA, 0.5], [np.nan, 0.5]),
        (TABLE, pd.Series([pd.NA, 0.5], dtype=object), [np.nan, 0.5]),
    ],
)
def test_pandas_na_is_a_missing_value(past, given, plain):
    one, other = Forecaster(), Forecaster()
    one.learn(past), other.learn(past)
    np.testing.assert_array_equal(one.update(given).upper, other.update(plain).upper)
