"""The public interface: shapes, errors, and saved files."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from series import assert_same, relative_error, ringing, sine, walk

from stream_engine import Forecaster, StreamEngineError, UsageError
from stream_engine.models import storage
from stream_engine.models.settings import Settings


@pytest.mark.parametrize(
    ("tick", "shape"), [(1.5, ()), (2, ()), (np.float32(1), ()), ([1.5], (1,)), ([1, None], (2,))]
)
def test_fields_take_the_shape_of_the_tick(tick, shape):
    forecaster = Forecaster(horizon=5)
    one, many = forecaster.update(tick), forecaster.update_many([tick] * 3)
    assert one.value.shape == one.lower.shape == one.upper.shape == (5, *shape)
    assert one.ready is False
    assert np.shape(one.skill) == np.shape(one.surprise) == np.shape(one.model) == shape
    assert (many.value.shape, many.ready.shape, many.skill.shape) == ((3, 5, *shape), (3,), (3, *shape))
    assert forecaster.update(None).value.shape == (5, *shape)
    assert forecaster.forecast(2).value.shape == (2, *shape)
    assert forecaster.forecast(9).upper.shape == (9, *shape)


def test_a_forecast_stays_valid_after_later_updates():
    forecaster = Forecaster()
    forecaster.update_many(sine(200))
    forecast = forecaster.update(0.1)
    kept = forecast.value.copy()
    forecaster.update_many(walk(100))
    np.testing.assert_array_equal(forecast.value, kept)


def test_before_any_value_there_is_no_forecast_and_no_fixed_width():
    forecaster = Forecaster()
    assert np.isnan(forecaster.forecast(20).value).all()
    assert np.isnan(forecaster.update(None).value).all()
    assert forecaster.update([1, 2]).value[0].tolist() == [1, 2]


def test_awkward_arrays_are_read_as_their_values():
    series = np.column_stack([sine(300), ringing(300)])
    series[100, 0] = np.nan
    expected = Forecaster().update_many(series)
    frozen = series.copy()
    frozen.flags.writeable = False
    masked = np.ma.masked_array(np.nan_to_num(series), np.isnan(series))
    for given in (np.asfortranarray(series), series.astype(">f8"), series.tolist(), frozen, masked):
        assert_same([Forecaster().update_many(given)], expected)


def test_inputs_left_out_are_missing():
    first, second = Forecaster(), Forecaster()
    for forecaster in (first, second):
        forecaster.update_many(sine(300), walk(300))
    np.testing.assert_array_equal(first.update(0.5).value, second.update(0.5, np.nan).value)


def test_a_long_forecast_follows_the_signal_and_widens_on_a_walk():
    series, forecaster = sine(3500), Forecaster()
    forecaster.update_many(series[:3000])
    assert np.abs(forecaster.forecast(500).value - series[3000:]).mean() < 0.08
    forecaster = Forecaster()
    forecaster.update_many(walk())
    forecast = forecaster.forecast(400)
    assert (forecast.upper - forecast.value)[-1] == pytest.approx(1.645 * 20, rel=0.5)


def test_widening_keeps_what_was_learnt():
    series, forecaster = np.column_stack([sine(), ringing()]), Forecaster()
    forecaster.update_many(series[:2500, :1])
    forecaster.rearrange([0, None])
    forecast = forecaster.update_many(series[2500:])
    assert forecast.ready.all()
    assert relative_error(series[2500:], forecast, 0, 50)[0] < 0.15


def test_a_young_forecaster_is_small_whatever_its_horizon():
    forecaster, series = Forecaster(horizon=2000), np.c_[sine(32), walk(32)]
    Forecaster().update_many(series[:1])  # loads the kernel
    tracemalloc.start()
    forecaster.update_many(series[:31])
    forecaster.explain()
    forecaster = Forecaster.from_bytes(forecaster.to_bytes())
    np.testing.assert_array_equal(forecaster.history(), series[:31])
    young, _ = tracemalloc.get_traced_memory()
    assert forecaster.nbytes < 4000
    forecaster.update(series[31])
    grown, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert grown - young == pytest.approx(forecaster.nbytes, rel=0.1)


def test_naive_is_the_last_value_even_after_a_spike():
    series = walk(500) + 100 * (np.arange(500) % 97 == 5)
    np.testing.assert_array_equal(Forecaster(model="naive").update_many(series).value[:, 3], series)


def test_threads_sharing_a_forecaster_take_turns():
    forecaster = Forecaster()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(forecaster.update_many, [sine(2000)] * 8))
    assert forecaster._stream.ticks == 16_000


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"horizon": 0}, "horizon must be a whole number from 1"),
        ({"horizon": 1.5}, "whole number"),
        ({"level": 90}, "such as 0.9"),
        ({"model": "arima"}, "choose one of auto"),
        ({"window": 3}, "window must be"),
        ({"lags": 50, "degree": 3}, "lower one of them"),
    ],
)
def test_a_bad_setting_names_the_remedy(settings, words):
    with pytest.raises(UsageError, match=words):
        Forecaster(**settings)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda f: f.update("warm"), "must be numbers"),
        (lambda f: f.update([1, 2]), "expected 1 channel"),
        (lambda f: f.update(1, inputs=[1]), r"0 input\(s\)"),
        (lambda f: f.update([[1, 2]]), "update takes one tick"),
        (lambda f: f.update_many(3), r"\(ticks,\)"),
        (lambda f: f.update_many([1, 2], inputs=[1]), "one row each"),
        (lambda f: f.forecast(0), "horizon must be"),
        (lambda f: Forecaster().update(np.zeros(5000)), "give a series to update_many"),
    ],
)
def test_a_bad_call_names_the_remedy_and_loses_nothing(call, words):
    series, forecaster = sine(200), Forecaster()
    head = forecaster.update_many(series[:100])
    with pytest.raises(UsageError, match=words):
        call(forecaster)
    assert_same([head, forecaster.update_many(series[100:])], Forecaster().update_many(series))


def trained():
    forecaster = Forecaster()
    forecaster.update_many(sine(2500))
    return forecaster


def test_other_settings_or_another_layout_rebuild_from_the_window(monkeypatch):
    data = trained().to_bytes()
    changed = Forecaster.from_bytes(data, Settings(horizon=5))
    monkeypatch.setattr(storage, "_REVISION", 0)
    for loaded in (changed, Forecaster.from_bytes(data)):
        expected = Forecaster(loaded.settings.horizon).update_many(sine(2500)[-2048:])
        assert loaded.rebuilt
        np.testing.assert_array_equal(loaded.forecast().value, expected.value[-1])


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: data[:-100], "damaged or cut short"),
        (lambda data: data[:5000] + bytes([data[5000] ^ 1]) + data[5001:], "damaged or cut short"),
        (lambda data: data[:4] + b"\xff\x00" + data[6:], "upgrade stream-engine"),
        (lambda data: b"time,value\n1,2\n", "not a saved forecaster"),
    ],
)
def test_a_spoilt_file_is_refused(spoil, words):
    with pytest.raises(StreamEngineError, match=words):
        Forecaster.from_bytes(spoil(trained().to_bytes()))
