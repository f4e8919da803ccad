import numpy as np
import pytest
from river import checks, evaluate, metrics

from stream_engine import Forecaster, RiverForecaster

DRIVER = np.random.default_rng(0).normal(size=700)
DRIVEN = np.roll(DRIVER, 1) * 2 + 10


@pytest.mark.parametrize("check", [*checks.yield_checks(RiverForecaster())], ids=lambda check: check.__name__)
def test_rivers_estimator_checks(check):
    check(RiverForecaster())


def test_it_forecasts_as_the_forecaster_does_and_ignores_text():
    model, own = RiverForecaster(horizon=3), Forecaster(horizon=3)
    for y, x in zip(DRIVEN, DRIVER, strict=True):
        model.learn_one(y, {"valve": x, "site": "north"})
    assert model.forecast(3) == own.update_many(DRIVEN, DRIVER).value[-1].tolist()
    assert model.forecast(3, [None] * 3) == model.forecast(3)


def test_features_may_come_and_go_and_their_future_is_used():
    model = RiverForecaster()
    for tick, (y, x) in enumerate(zip(DRIVEN, DRIVER, strict=True)):
        model.learn_one(y, None if tick < 50 else {"valve": x} | ({7: 1} if 100 < tick < 120 else {}))
    future = [{"valve": 1.0}, {"valve": -1.0}, {}]
    assert model.forecast(3, future) == pytest.approx([10 + 2 * DRIVER[-1], 12, 8], abs=0.3)


def test_it_runs_in_rivers_evaluation():
    dataset = [({"hour": tick % 24}, float(np.sin(tick / 4))) for tick in range(100)]
    errors = evaluate.evaluate(dataset, RiverForecaster(), metrics.MAE(), horizon=20).get()
    assert len(errors) == 20
    assert np.isfinite(errors).all()
