"""The checks that every model of `identify` passes."""

import numpy as np
import pytest
from series import noise, sine

from stream_engine import SoftSensor, identify

pytestmark = pytest.mark.parametrize(
    "options",
    [{"model": "rrc"}, {"model": "esn", "units": 60}, {"model": "hammerstein"}],
    ids=lambda o: o["model"],
)


def plant(length=900):
    """An input, and the output of a saturating lag."""
    u, y = np.convolve(noise(length + 4), np.ones(5) / 3, "valid"), np.zeros(length)
    for t in range(1, length):
        y[t] = 0.6 * y[t - 1] + np.tanh(u[t - 1])
    return u, y


def test_a_driven_system_is_simulated_from_its_inputs_through_gaps(options):
    u, y = plant()
    holed = y[:700].copy()
    holed[[5, 300, 650]] = np.nan, np.inf, 1e308
    model = identify(holed, inputs=u[:700], **options)
    assert np.abs(model.simulate(200, u[700:]) - y[700:]).mean() < 0.05
    restarted = model.simulate(200, u[400:600], start=np.c_[y, u][:400])
    assert np.abs(restarted - y[400:600]).mean() < 0.05


def test_inference_is_causal_and_the_same_in_any_batches(options):
    u, y = plant()
    model = identify(u[:700], y[:700], **options)
    u[800] = np.nan
    whole, predict = model.predict(u), model.follow()
    np.testing.assert_array_equal(
        np.concatenate([predict(part) for part in np.split(u, [1, 1, 50, 801])]), whole
    )
    assert np.isnan(whole[800])
    assert np.nanmean(np.abs(whole - y)[700:]) < 0.1


def test_units_and_offsets_do_not_matter(options):
    x = sine(600, 0.01)
    plain, moved = identify(x, **options), identify(1e-3 * x + 1e5, **options)
    np.testing.assert_allclose((moved.simulate(100) - 1e5) * 1e3, plain.simulate(100), atol=1e-3)


def test_a_run_from_far_outside_the_record_is_bounded(options):
    model = identify(sine(600, 0.01) ** 3, **options)
    assert np.abs(model.simulate(2000, start=np.full(model.memory, 50.0))).max() <= 50 + 1e-9


def test_a_constant_is_continued(options):
    assert identify(np.full(100, 7.5), **options).simulate(5).tolist() == [7.5] * 5


def test_the_seed_decides_the_result(options):
    runs = [identify(sine(400), seed=seed, **options).simulate(20) for seed in (1, 1, 2)]
    np.testing.assert_array_equal(runs[0], runs[1])
    assert np.array_equal(runs[0], runs[2]) == (options["model"] == "rrc")


def test_logs_turn_a_product_into_a_sum(options):
    x = np.exp(noise((500, 2)))
    y = 3 * x[:, 0] ** 0.7 / x[:, 1]
    model = identify(x[:400], y[:400], transform="log-all", **options)
    np.testing.assert_allclose(model.predict(x)[400:], y[400:], rtol=1e-5)


def test_a_soft_sensor_learns_from_occasional_measurements(options):
    u, y = plant(1500)
    measured = np.where((np.arange(1500) % 4 == 0) & (np.arange(1500) < 1200), y, np.nan)
    whole, sensor = SoftSensor(**options).update_many(u, measured), SoftSensor(**options)
    singles = [sensor.update(*tick) for tick in zip(u[:200], measured[:200], strict=True)]
    np.testing.assert_array_equal(np.r_[singles, sensor.update_many(u[200:], measured[200:])], whole)
    assert np.isnan(whole[:120]).all()
    assert np.abs(whole - y)[1200:].mean() < 0.15 * y.std()
