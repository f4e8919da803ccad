"""Options that become a key's settings: quantiles, bounds by name, seasons and the zone."""

import numpy as np
import pytest
from support.streams import batches_of, engine_for, forecasts, processed, stamp

from stream_engine import Forecaster, UsageError
from stream_engine.engine.options import EngineOptions, KeyOptions, RunOptions, from_keywords
from stream_engine.engine.plan import Recipe, make_plan

RIVER = "river:SNARIMAX(p=2,d=1,q=0)"


def settings_of(engine, key="topic"):
    return engine.keys.resident[key].model.learner.settings


def test_a_key_forecasts_as_a_forecaster_with_those_settings_does():
    values = np.random.default_rng(0).uniform(1, 9, 80).round(3)
    options = {"quantile": (0.9, 0.1, 0.9), "moments": True, "min": ("0",), "max": ("10",), "season": ("7",)}
    engine = engine_for(horizon=3, every="tick", **options)
    (records,) = processed(engine, *batches_of([{"value": value} for value in values]))
    wanted = Forecaster(3, quantiles=(0.9, 0.1), moments=True, bounds=(0, 10), season=7).update_many(values)
    for field in ("value", "lower", "quantiles", "mean", "std"):
        np.testing.assert_array_equal(getattr(records.forecast, field)[:, :, 0], getattr(wanted, field))


@pytest.mark.parametrize("model", ["auto", RIVER])
def test_bounds_follow_a_channel_by_name_as_others_come_and_go(model):
    noise = np.random.default_rng(1).normal(0, 0.3, 200).tolist()
    ticks = [{"helper": 1.0, "free": 200.0 - i, "Tank": 200.0 - i + noise[i]} for i in range(200)]
    engine = engine_for(horizon=20, model=model, min=("tank=0",), quantile=(0.01,))
    forecasts(ticks[:100], engine, inputs=("helper",))
    (records,) = processed(
        engine, *batches_of([{"new": 5.0} | tick for tick in ticks[100:]], inputs=("free",))
    )
    tank, last = records.channels.index("Tank"), records.forecast
    assert 0 <= last.value[-1, :, tank].min() < 0.5
    assert last.lower[-1, :, tank].min() == last.quantiles[-1, :, tank].min() == 0
    free = forecasts(ticks, engine_for(horizon=20, model=model, min=("tank=0",)))[-1]["channels"]["free"]
    assert min(free["value"]) < -5


def test_a_season_given_as_a_time_is_counted_in_each_keys_step_wherever_batches_end():
    ticks = [{"key": f"{n}m", "time": stamp(i * n), "value": i * n % 30} for i in range(90) for n in (1, 5)]
    options = {"horizon": 3, "season": ("30m", "1d")}
    engine, stored = engine_for(**options), {}
    whole = forecasts(ticks, engine)
    assert (settings_of(engine, "1m").season, settings_of(engine, "5m").season) == ((30,), (6,))
    parts = []
    for start in range(0, len(ticks), 7):
        parts += forecasts(ticks[start : start + 7], engine := engine_for(stored.get, **options))
        stored |= dict(engine.changes())
    assert parts == whole
    forecasts(ticks, engine := engine_for(every="10m", **options))
    assert settings_of(engine, "1m").season == (3, 144)


def test_bounds_and_seasons_outlast_a_change_of_step():
    ticks = [{"time": stamp(1440 * i), "a": i % 9} for i in range(200)]
    options = {"horizon": 3, "min": ("a=0",), "season": ("12mo",)}
    forecasts(ticks[:150], first := engine_for(every="1d", **options))
    forecasts(ticks[150:], second := engine_for(dict(first.changes()).get, every="1mo", **options))
    assert (settings_of(second).bounds, settings_of(second).season) == (((0, None),), (12,))


def test_codes_are_missing_before_bars_are_made():
    rows = [(4, 0), (-999, 2), (0, -999), (float(np.float32(-99.9)), 4)]
    ticks = [{"time": stamp(i), "a": a, "B": b} for i, (a, b) in enumerate([*rows, (1, 1)])]
    missing = ("-999", "-99.9", "b=0")
    found = forecasts(ticks, engine_for(missing=missing))
    assert [[c["observed"] for c in r["channels"].values()] for r in found[:4]] == [
        *([4, None], [None, 2], [0, None], [None, 4])
    ]
    (bar,) = forecasts(ticks, engine_for(missing=missing, every="4m", agg=("tick-mean",)))
    assert [channel["observed"] for channel in bar["channels"].values()] == [2, 3]


def test_the_zone_is_stored_with_the_options_and_keys_may_have_their_own():
    options = RunOptions(timezone="Europe/Rome", keys=(("ny/*", KeyOptions(timezone="America/New_York")),))
    plan = Recipe.from_bytes(Recipe.of(make_plan(options)).to_bytes()).plan()
    assert [plan.rule(key).settings.timezone for key in ("a", "ny/a")] == ["Europe/Rome", "America/New_York"]


def test_python_gives_numbers_and_tables():
    given = {"quantile": np.float64(0.5), "min": 0, "max": {"a": 1.5}, "season": [12, "1d"]}
    wanted = EngineOptions(quantile=(0.5,), min=("0",), max=("a=1.5",), season=("12", "1d"))
    assert from_keywords(EngineOptions, given, "run") == wanted


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"quantile": (99.0,)}, "between 0 and 1"),
        ({"min": ("a=low",)}, "--min 'a=low' is not a number"),
        ({"max": ("nan",)}, "--max 'nan' is not a number"),
        ({"min": ("5",), "max": ("a=2",)}, "--min 5 is not below --max 2 for 'a'"),
        ({"season": ("1",)}, "season must be a whole number from 2"),
        ({"season": ("1h",), "every": "tick"}, "give --season as a number of ticks"),
        ({"season": ("1h",), "every": "1h"}, "--season 1h must be 2 to"),
        ({"timezone": "Mars"}, "'Mars' is unknown"),
    ],
)
def test_what_cannot_be_meant_is_refused(options, said):
    with pytest.raises(UsageError, match=said):
        engine_for(**options)
