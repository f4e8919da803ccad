"""The checks that every model passes."""

import copy

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from series import assert_same, error, noise, ringing, sine, walk

from stream_engine import Forecaster
from stream_engine.models.settings import MODELS, Settings

pytestmark = pytest.mark.parametrize("model", MODELS)
seeded = settings(derandomize=True, deadline=None, max_examples=12)


def untidy(length, channels):
    series = np.column_stack([ringing(length, seed) for seed in range(channels)])
    series[noise(series.shape, 1) > 2] = np.nan
    series[length // 3, 0] = 1e7
    series[length // 2 :, -1] += 1e4
    return series


@seeded
@given(cuts=st.lists(st.integers(0, 700), max_size=12), channels=st.sampled_from([1, 2, 8]))
def test_any_split_into_batches_gives_the_same_bits(model, cuts, channels):
    series, forecaster = untidy(700, channels), Forecaster(model=model)
    parts = [forecaster.update_many(part) for part in np.split(series, sorted(cuts))]
    assert_same(parts, Forecaster(model=model).update_many(series))


def test_update_is_a_batch_of_one(model):
    series, forecaster = untidy(500, 1)[:, 0], Forecaster(model=model)
    singles, batch = (
        [forecaster.update(value) for value in series],
        Forecaster(model=model).update_many(series),
    )
    for field in ("value", "lower", "upper", "ready", "skill", "surprise", "model"):
        np.testing.assert_array_equal([getattr(one, field) for one in singles], getattr(batch, field))


def test_later_ticks_change_nothing_issued_before(model):
    series = untidy(900, 2)
    altered = np.vstack([series[:600], 50 * noise((300, 2))])
    first, second = (Forecaster(model=model).update_many(ticks) for ticks in (series, altered))
    np.testing.assert_array_equal(first.value[:600], second.value[:600])
    np.testing.assert_array_equal(first.upper[:600], second.upper[:600])
    assert not np.array_equal(first.value[600], second.value[600])


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e308])
def test_unusable_values_are_missing_and_do_no_harm(model, bad):
    series = sine()
    holed = series.copy()
    holed[[2, 20, 500, 501, 1500]] = bad
    forecast, clean = (Forecaster(model=model).update_many(ticks) for ticks in (holed, series))
    assert np.isfinite(forecast.value).all()
    assert np.isfinite(forecast.upper[forecast.ready]).all()
    assert error(series, forecast, 1500) < 1.1 * error(series, clean, 1500)


@pytest.mark.parametrize(("gain", "offset"), [(1e-3, 1e9), (1e-60, 0), (-1e60, 1e61)])
def test_units_and_offsets_do_not_matter(model, gain, offset):
    series = sine()
    plain, moved = (Forecaster(model=model).update_many(ticks) for ticks in (series, gain * series + offset))
    assert moved.skill[-1] == pytest.approx(plain.skill[-1], abs=0.01)
    assert error(gain * series + offset, moved, 1000) == pytest.approx(
        abs(gain) * error(series, plain, 1000), rel=0.03
    )


@seeded
@given(
    values=st.lists(st.floats(width=64), min_size=1, max_size=40),
    runs=st.lists(st.integers(1, 60), min_size=40, max_size=40),
)
def test_any_floats_give_finite_ordered_forecasts(model, values, runs):
    series = np.r_[sine(100), np.repeat(values, runs[: len(values)]), sine(100)]
    forecast = Forecaster(model=model).update_many(series)
    assert np.isfinite([forecast.value[50:], forecast.lower[50:], forecast.upper[50:]]).all()
    assert np.isfinite(forecast.skill).all()
    assert (forecast.lower[50:] <= forecast.value[50:]).all()
    assert (forecast.value[50:] <= forecast.upper[50:]).all()


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    levels=st.lists(st.sampled_from([0, 0, 0, 1, 2, 3, 100, 101, 102, 1e6, np.nan]), min_size=2, max_size=30),
    runs=st.lists(st.integers(1, 40), min_size=30, max_size=30),
    horizon=st.sampled_from([1, 2, 12, 40]),
    transform=st.sampled_from([None, "log"]),
)
@example(levels=[100, 101, 102], runs=[20, 12, 1], horizon=2, transform=None)
def test_a_bound_stays_within_a_multiple_of_what_was_seen(model, levels, runs, horizon, transform):
    series = np.repeat(levels, runs[: len(levels)]).astype(float)
    forecast = Forecaster(horizon, model=model, transform=transform).update_many(series)
    seen = np.fmax.accumulate(series)[:, None]
    missing = np.cumsum(~(series > 0) if transform else np.isnan(series))[:, None]
    limit = (30.01 if transform else 5) * seen * (missing + 2 + np.arange(1, horizon + 1)) + 1e-9
    assert not (np.abs([forecast.lower, forecast.upper]) > limit).any()


def test_filled_values_do_not_narrow_the_band(model):
    series, filled = np.r_[walk(500), np.full(300, walk(500)[-1])], np.arange(800) >= 500
    forecaster = Forecaster(model=model)
    forecast = forecaster.update_many(series, filled=filled)
    widths = forecast.upper - forecast.lower
    assert (widths[500:] >= widths[499] * (1 - 1e-9)).all()
    assert (widths[500:] <= 1.5 * widths[499]).all()
    rebuilt = Forecaster.from_bytes(forecaster.to_bytes(), Settings(model=model, level=0.95)).forecast()
    assert (rebuilt.upper - rebuilt.lower > 0.9 * widths[499]).all()


def test_a_long_forecast_of_explosive_growth_is_bounded(model):
    series, forecaster = 1.02 ** np.arange(400.0), Forecaster(model=model)
    forecaster.update_many(series)
    reach = (2 + 2 * 3000 / 400) * series[-1] + 3000 * (series[-1] - series[-2])
    assert np.abs(forecaster.forecast(3000).value).max() <= reach


def test_looking_further_changes_nothing(model):
    series, forecaster = untidy(900, 2), Forecaster(model=model)
    head = forecaster.update_many(series[:600])
    np.testing.assert_array_equal(forecaster.forecast(300).upper[:12], head.upper[-1])
    assert_same([head, forecaster.update_many(series[600:])], Forecaster(model=model).update_many(series))


@pytest.mark.parametrize("cut", [0, 10, 64, 65, 500, 2500])
def test_a_saved_or_copied_forecaster_carries_on_exactly(model, cut, tmp_path):
    series, forecaster = untidy(2800, 2), Forecaster(model=model)
    forecaster.update_many(series[:cut])
    forecaster.save(tmp_path / "model")
    loaded, copied = Forecaster.load(tmp_path / "model"), copy.deepcopy(forecaster)
    expected = forecaster.update_many(series[cut:])
    assert not loaded.rebuilt
    assert_same([loaded.update_many(series[cut:])], expected)
    assert_same([copied.update_many(series[cut:])], expected)


def test_a_random_walk_has_no_skill(model):
    forecast = Forecaster(model=model).update_many(walk(6000))
    assert np.abs(forecast.skill[1000:]).max() < 0.05
