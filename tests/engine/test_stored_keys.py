import numpy as np
import pytest
from support.events import bars, batch
from support.streams import as_json, batches_of, engine_for, forecasts, processed, sine_ticks

from stream_engine.engine.batch import Remarks
from stream_engine.engine.core import Engine
from stream_engine.engine.keys import classroom, saved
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
    assert "rebuilt from its stored window" in last.remarks.notes[-1][1]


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
        monkeypatch.setattr(classroom, "cores", lambda: cores)
        return np.concatenate([records.forecast.upper for records in processed(engine_for(), ticks)])

    np.testing.assert_array_equal(run(1), run(4))
