from pathlib import Path

import msgspec
import numpy as np
import pytest
from support.events import ORIGIN, bars, batch, series, table
from support.streams import as_json, batches_of, engine_for, forecasts, processed, sine_ticks

from stream_engine import Forecaster
from stream_engine.engine.batch import Remarks
from stream_engine.engine.core import Engine
from stream_engine.engine.keys import model, saved
from stream_engine.engine.options import EngineOptions
from stream_engine.engine.plan import make_plan
from stream_engine.errors import StreamEngineError


def stored_after(ticks, **options):
    engine = engine_for(**options)
    forecasts(ticks, engine)
    return dict(engine.changes())


@pytest.mark.parametrize("every", ["auto", "tick", "5m"])
def test_stored_keys_carry_on_as_if_unbroken(every):
    ticks = sine_ticks(500, keys="ab")
    del ticks[602:610]
    unbroken = forecasts(ticks, engine_for(every=every))
    resumed = forecasts(ticks[602:], engine_for(stored_after(ticks[:602], every=every).get, every=every))
    assert len(resumed) > 50
    assert resumed == unbroken[-len(resumed) :]


def test_changed_settings_rebuild_a_key_and_say_so():
    ticks = sine_ticks(400)
    (last,) = batches_of(ticks[399:])
    (record,) = as_json(processed(engine_for(stored_after(ticks[:399]).get, horizon=5), last))
    assert (record["seq"], len(record["channels"]["value"]["value"])) == (400, 5)
    assert record["channels"]["value"]["skill"] > 0.5
    assert "or the release changed; rebuilt from its stored window" in last.remarks.notes[-1][1]


def test_a_channel_that_is_no_longer_asked_for_is_dropped():
    store = stored_after([{"x": i, "y": i} for i in range(20)])
    (record,) = forecasts([{"x": 20}], Engine(make_plan(EngineOptions(), ["X"]), store.get))
    assert (record["seq"], list(record["channels"])) == (21, ["x"])


def test_keys_that_leave_memory_come_back_intact():
    ticks, store = sine_ticks(60, keys="abcde"), {}
    engine, records = engine_for(store.get, horizon=3, max_keys=2), []
    for index, each in enumerate(batches_of(ticks, batch_values=3)):
        records += as_json(processed(engine, each))
        assert len(engine.keys.resident) <= 2
        if index % 7 == 0:
            store.update(engine.changes())
            engine.stored()
    assert records == forecasts(ticks)


def test_a_flood_of_keys_seen_once_is_packed_small():
    engine = engine_for({}.get)
    assert len(forecasts([{"key": f"k{i}", "value": i} for i in range(3000)], engine)) == 3000
    assert len(engine.keys.resident) < 600
    assert max(len(data) for _, data in engine.changes()) < 1000


def test_an_open_bar_closes_after_a_restart():
    before = engine_for(every="10s")
    bars(before, batch([(1, 5)], now=1))
    store = dict(before.changes())
    assert saved.summarise(store["a"]).awake
    after = engine_for(store.get, every="10s")
    after.wake(store, Remarks())
    assert bars(after, *(batch(now=t) for t in range(3, 13))) == [(10, 5)]


def test_a_damaged_key_is_named():
    store = stored_after(sine_ticks(5))
    with pytest.raises(StreamEngineError, match=r"Key 'a'.*damaged"):
        forecasts(sine_ticks(1), engine_for({"a": store["a"][:50]}.get))


def test_any_number_of_threads_gives_the_same_bits(monkeypatch):
    (ticks,) = batches_of(sine_ticks(1200, keys="abcd"))

    def run(cores):
        monkeypatch.setattr(model, "cores", lambda: cores)
        return np.concatenate([records.forecast.upper for records in processed(engine_for(), ticks)])

    np.testing.assert_array_equal(run(1), run(4))


def in_runs(*runs):
    """Each run is its options and a batch. Gives each one's bars, and the state."""
    store, found = {}, []
    for options, each in runs:
        engine = engine_for(store.get, **options)
        found.append(bars(engine, each))
        store.update(engine.changes())
    return found, store


SUMS = {"every": "1h", "agg": ("sum",), "model": "naive"}


def ones(start, stop):
    return series(300 * np.arange(start, stop), np.ones(stop - start), end=True)


@pytest.mark.parametrize("cut", [1, 12, 18, 23, 24])
def test_a_file_that_grows_gives_the_bars_of_the_whole(cut):
    (first, second), _ = in_runs((SUMS, ones(0, cut)), (SUMS, ones(cut, 48)))
    assert len(first) == cut // 12
    assert first + second == [(3600 * hour, 12) for hour in (1, 2, 3, 4)]


@pytest.mark.parametrize("wrong", [1, 3])
def test_a_wrong_year_at_a_files_end_does_not_reach_the_next_file(wrong):
    poisoned = series([*range(0, 5400, 300), *(3e8 + np.arange(wrong))], np.ones(18 + wrong), end=True)
    (first, second), _ = in_runs((SUMS, poisoned), (SUMS, ones(18, 48)))
    assert first + second == [(3600 * hour, 12) for hour in (1, 2, 3, 4)]


MINUTES = 60 * np.arange(2600)
WAVE = 10 + np.sin(2 * np.pi * MINUTES / 14_400) + np.random.default_rng(0).normal(0, 0.02, 2600)


def wave(rows):
    return series(MINUTES[rows], WAVE[rows], end=True)


@pytest.mark.parametrize("cut", [1995, 2003])
@pytest.mark.parametrize("agg", ["last", "mean", "sum"])
@pytest.mark.parametrize("before", ["auto", "1m", "5m"])
def test_a_history_is_resampled_to_the_bars_that_it_would_have_made(before, agg, cut):
    after = {"every": "15m", "agg": (agg,), "model": "naive"}
    first = {"model": "naive"} if before == "auto" else after | {"every": before}
    (old, new), store = in_runs((first, wave(slice(cut))), (after, wave(slice(cut, None))))
    (whole,), _ = in_runs((after, wave(slice(None))))
    np.testing.assert_allclose(new[1:], whole[1 - len(new) :])
    assert new[0][0] > old[-1][0]
    history = Forecaster.from_bytes(saved.decode(store["a"]).model).history()[:, 0]
    tolerance = 0.01 if (before, agg) == ("5m", "mean") else 1e-9  # the open bar's mean is of its start
    np.testing.assert_allclose(history, [value for _, value in whole], tolerance)


@pytest.mark.parametrize("model", ["auto", "river:HoltWinters(alpha=0.9)"])
def test_a_warm_start_in_another_step_forecasts_as_well_as_that_step_alone(model):
    _, store = in_runs(({"model": model}, wave(slice(2000))))
    warm = table(engine_for(store.get, horizon="2h", model=model), wave(slice(2000, None)))
    alone = table(engine_for(horizon="2h", model=model), wave(slice(None)))
    assert warm.ready.all()
    np.testing.assert_allclose(warm.value, alone.value[-len(warm.value) :])


@pytest.mark.parametrize(
    ("before", "after", "kept"),
    [
        ({"every": "5m"}, {"every": "1m"}, False),
        ({"every": "2m"}, {"every": "5m"}, False),
        ({"every": "5m"}, {"every": "5m", "agg": ("sum",)}, False),
        ({"every": "5m"}, {}, False),
        ({"every": "5m"}, {"every": "tick"}, False),
        ({"every": "tick"}, {"every": "5m"}, False),
        ({}, {"every": "10s"}, False),
        ({"every": "1m"}, {}, True),
        ({"every": "30s"}, {}, True),
        ({}, {"horizon": "4m"}, True),
    ],
    ids=str,
)
def test_a_history_that_cannot_be_resampled_is_dropped(before, after, kept):
    _, store = in_runs((before, wave(slice(2000))))
    found = table(engine_for(store.get, **after), wave(slice(2000, 2200)))
    assert (found.ready[0], found.ready[-1]) == (kept, True)
    assert found.skill[0] > 0.3 if kept else found.skill[0] == 0


FORMAT_1 = msgspec.msgpack.decode((Path(__file__).parents[1] / "state/samples/keys-1").read_bytes())


def upgraded(name, **options):
    return engine_for({"a": FORMAT_1[name]}.get, model="naive", **options)


def test_open_bars_of_format_1_carry_on():
    engine = upgraded("open bar", every="10s", agg=("x=tick-mean", "y=sum"))  # after the ticks 0 to 24
    assert bars(engine, batch([(t, {"x": t, "y": 1}) for t in range(25, 31)])) == [(30, (24.5, 10))]
    engine = upgraded("in doubt", every="10s")  # after 1, 11 and 51
    found = bars(engine, batch([(t, 4) for t in range(61, 70)]))
    assert found == [(20, 2), (30, 2), (40, 2), (50, 2), (60, 3)]
    engine = upgraded("awake", every="10s")  # after a live tick at 1
    engine.wake("a", Remarks())
    assert bars(engine, *(batch(now=t) for t in range(3, 23))) == [(10, 5), (20, 5)]


def test_an_open_bar_of_format_2_carries_on():
    stored = msgspec.msgpack.decode((Path(__file__).parents[1] / "state/samples/keys-2").read_bytes())
    engine = engine_for({"a": stored["open bar"]}.get, every="10s", agg=("x=tick-mean", "y=sum"))
    assert bars(engine, batch([(t, {"x": t, "y": 1}) for t in range(25, 31)])) == [(30, (24.5, 10))]


def test_a_clock_of_format_1_carries_on():
    engine = upgraded("clock")  # after 20 ticks a minute apart, and a wrong date
    assert table(engine, series([1260, 1320], [21, 22])).step.tolist() == [60, 60]
    assert len(engine.keys.resident["a"].model.history()) == 23


@pytest.mark.parametrize(("horizon", "step", "ready"), [("48h", 7200, True), ("30d", 3600, False)])
def test_a_step_chosen_in_format_1_is_kept_if_its_key_is_ready(horizon, step, ready):
    start = 81 if ready else 720  # hourly ticks so far
    found = table(
        upgraded(horizon, horizon=horizon), series(3600 * np.arange(start, start + 4), [1, 2, 3, 4])
    )
    assert (found.step[0], found.ready[0], found.observed[0]) == (step, ready, 1)


def test_a_stored_field_that_is_not_known_is_not_dropped_in_silence():
    key = saved.decode(stored_after(sine_ticks(5), every="5m")["a"])
    key.bars["columns"]["sum"] = key.bars["columns"].pop("total")
    with pytest.raises(StreamEngineError, match="sum, total"):
        forecasts(sine_ticks(1), engine_for({"a": saved.encode(key)}.get, every="5m"))


def test_a_history_of_format_1_is_given_its_dates():
    engine = upgraded("48h", horizon="48h")
    found = table(engine, series(3600 * np.arange(81, 85), [1, 2, 3, 4]))
    seconds = engine.keys.resident["a"].model.window().seconds
    np.testing.assert_array_equal(seconds - ORIGIN, np.arange(7200, found.time[-1] + 1, 7200))
