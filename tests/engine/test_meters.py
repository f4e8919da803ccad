"""`--agg increase`, `min` and `max`. The meter is read each minute, and counts 1 in that time."""

import numpy as np
import pytest
from support.events import bars, batch, series, table
from support.streams import engine_for

TIMES = 60.0 * np.arange(61)
READINGS = 5000 + TIMES / 60


def meter(load=None, **options):
    return engine_for(load, **{"every": "10m", "agg": ("increase",), "model": "naive"} | options)


def increases(times, readings, **options):
    return table(meter(**options), series(times, readings, end=True)).observed


def changed(**rows):
    readings = READINGS.copy()
    for row, value in rows.items():
        readings[int(row[1:])] = value
    return readings


def test_the_least_and_the_greatest_and_an_empty_bar_holds_the_last_value():
    ticks = [(t, {"low": v, "high": v}) for t, v in [(1, 3), (2, -7), (3, 9), (4, 5), (21, 4), (22, 2)]]
    engine = engine_for(every="10s", agg=("low=min", "high=max"))
    assert bars(engine, batch(ticks, end=True)) == [(10, (-7, 9)), (20, (5, 5)), (30, (2, 4))]


@pytest.mark.parametrize(
    "readings",
    [
        READINGS,
        np.where(TIMES > 1500, TIMES / 60 - 25, READINGS),
        READINGS % 5033,
        changed(r25=0),
        changed(r24=0, r25=0, r26=0),
        changed(r25=502),
        changed(r25=2),
        changed(r25=-1),
        changed(r25=65535),
        changed(r25=65535, r26=65535),
        changed(r25=5023.5),
        changed(r25=np.nan),
        changed(r1=0),
    ],
    ids=[
        *("plain", "reset", "wraps", "zero", "zeros", "digit lost", "small glitch", "code", "spike"),
        *("stuck spike", "noise", "missing", "zero at once"),
    ],
)
def test_resets_and_glitches_change_no_bar(readings):
    assert increases(TIMES, readings) == pytest.approx([10] * 6, abs=1.01 * (readings[33] == 0) + 1e-9)


@pytest.mark.parametrize("jump", [-3000, -100, 1e6])
def test_another_meter_is_counted_from_where_it_stands(jump):
    found = increases(TIMES, READINGS + jump * (TIMES > 1500))
    assert found == pytest.approx([10, 10, 9, 10, 10, 10], abs=1)


def test_a_counter_that_starts_again_each_day_gives_what_was_used():
    used = np.random.default_rng(0).exponential(size=(9, 288)) * (np.arange(288) % 200 > 80)
    used[:, -1] = 0
    readings = np.hstack([np.zeros((9, 1)), used.cumsum(axis=1)[:, :-1]]).ravel()
    found = increases(300 * np.arange(len(readings)), readings, every="1h")
    assert found == pytest.approx(used.reshape(-1, 12).sum(axis=1))


def test_a_burst_is_counted_in_full():
    readings = np.cumsum([0, 0.001, 0.001, 0, 0, 0, 0.5, 0.5, 0.5, 0, 0])
    assert increases(TIMES[:11], readings) == pytest.approx([1.502])


def test_a_gap_is_shared_between_its_bars():
    kept = (TIMES < 800) | (TIMES > 2700)
    found = table(meter(), series(TIMES[kept], READINGS[kept], end=True))
    assert found.observed == pytest.approx([10] * 6)
    assert found.filled.tolist() == [False, False, True, True, False, False]
    missing = table(meter(fill="missing"), series(TIMES[kept], READINGS[kept], end=True)).observed
    assert missing == pytest.approx([10, 10, np.nan, np.nan, 10, 10], nan_ok=True)


def test_a_reading_on_the_hour_ends_that_hour():
    found = bars(meter(every="1h"), series(3600 * np.arange(4), [10, 11, 13, 17], end=True))
    assert found == [(3600, 1), (7200, 2), (10800, 4)]


def live(times, readings, until):
    ticks = dict(zip(times, readings, strict=True))
    return [batch([(t, ticks[t])] if t in ticks else [], now=t + 0.1) for t in range(0, until, 5)]


def test_live_bars_wait_for_the_reading_of_a_slow_meter():
    times = range(30, 9000, 900)
    found = bars(meter(every="5m"), *live(times, [t / 300 for t in times], 8200))
    assert [value for end, value in found if end > 2400] == pytest.approx([1] * 19)


def test_a_live_dropout_is_shared_out_too():
    times = [t for t in range(0, 3660, 60) if not 1200 < t < 2700]
    found = bars(meter(), *live(times, [t / 60 for t in times], 3650))
    assert found == [(600 * n, pytest.approx(10)) for n in range(1, 7)]


def test_bars_that_another_channel_closes_in_a_dropout_are_missing_and_make_no_spike():
    ticks = [(t, {"kwh": np.nan if 1200 < t < 2700 else t / 60, "volts": 230}) for t in range(0, 3660, 60)]
    found = bars(meter(agg=("kwh=increase",)), batch(ticks))
    assert [kwh and round(kwh, 6) for _, (kwh, _) in found] == [10, 10, None, None, 10, 10]


def test_a_meter_that_reports_on_change_has_zeros_and_loses_nothing():
    times = [10, 50, 200, 310, 2500, 2520, 2900]
    found = bars(meter(), *live(times, range(7), 3650))
    assert [value for _, value in found] == pytest.approx([3, 0, 0, 0, 3, 0])


@pytest.mark.parametrize("cut", [7, 20, 21, 25, 26])
def test_a_restart_anywhere_changes_nothing(cut):
    readings, store = changed(r25=0), {}
    found = []
    for rows in (slice(cut), slice(cut, None)):
        engine = meter(store.get)
        found += bars(engine, series(TIMES[rows], readings[rows], end=True))
        store = dict(engine.changes())
    assert found == [(600 * n, pytest.approx(10)) for n in range(1, 7)]


def test_increases_add_up_when_the_step_grows():
    engine = meter({}.get)
    bars(engine, series(TIMES[:45], READINGS[:45], end=True))
    later = meter(dict(engine.changes()).get, every="20m")
    assert bars(later, series(TIMES[45:], READINGS[45:])) == [(3600, pytest.approx(20, abs=1))]
    assert later.keys.resident["a"].model.history()[:2, 0] == pytest.approx([20, 20])
