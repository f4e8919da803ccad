import pickle
import re
from xml.etree import ElementTree

import numpy as np
import pytest

from stream_engine import Forecaster

RAMP = np.arange(200.0) + np.random.default_rng(0).normal(0, 0.5, 200)


def marks(forecast, style):
    """The points of each path of that style, in pixels."""
    paths = ElementTree.fromstring(forecast._repr_svg_()).iterfind(".//{*}path")
    drawn = [path.get("d").removesuffix("h0") for path in paths if path.get("class").strip() == style]
    return [np.array(re.findall(r"-?[\d.]+", path), float).reshape(-1, 2) for path in drawn]


def test_the_fan_carries_on_from_the_history_on_one_scale():
    forecast = Forecaster(horizon=5).update_many(RAMP)
    (history,), (median,), (fan,) = (marks(forecast, style) for style in ("line data", "line", "band"))
    in_units = np.poly1d(np.polyfit(history[:, 1], RAMP[-len(history) :], 1))
    assert median[0].tolist() == history[-1].tolist()
    np.testing.assert_allclose(in_units(median[1:, 1]), forecast.value[-1], atol=0.05)
    np.testing.assert_allclose(in_units(fan[1:6, 1]), forecast.lower[-1], atol=0.05)
    np.testing.assert_allclose(in_units(fan[6:11, 1]), forecast.upper[-1, ::-1], atol=0.05)


@pytest.mark.parametrize("ticks", [5, 150])
def test_later_ticks_do_not_change_the_picture(ticks):
    forecaster = Forecaster()
    forecaster.learn(RAMP[:ticks])
    made = forecaster.update(float(RAMP[ticks])), forecaster.forecast(30)
    before = [forecast._repr_svg_() for forecast in made]
    forecaster.learn(RAMP), forecaster.update(3.0), forecaster.skip(4)
    assert [forecast._repr_svg_() for forecast in made] == before


def test_each_channel_has_a_panel_with_local_dates_and_a_band_for_each_pair_of_quantiles():
    days = np.datetime64("2026-01-01") + np.arange(200)
    forecaster = Forecaster(quantiles=(0.01, 0.99), timezone="Asia/Tokyo")
    forecast = forecaster.update_many(np.column_stack([RAMP, -RAMP]), times=days)
    assert (len(marks(forecast, "line data")), len(marks(forecast, "band"))) == (2, 4)
    assert f">{days[-1]}<" in forecast._repr_svg_()


def test_a_forecast_with_nothing_to_show_still_draws_and_a_pickle_leaves_the_model_behind():
    assert "not ready" in Forecaster().forecast()._repr_svg_()
    assert Forecaster().update_many([])._repr_svg_() is None
    forecaster = Forecaster()
    forecaster.learn(RAMP)
    stored = pickle.dumps(forecast := forecaster.update(200.0))
    assert len(stored) < 2000
    assert repr(pickle.loads(stored)) == repr(forecast)
