from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.streams import as_json, batches_of, engine_for, forecasts, processed, sine_ticks, stamp

from stream_engine import Forecaster
from stream_engine.engine.core import Engine
from stream_engine.engine.limits import MAX_NAME_LENGTH, Capacity
from stream_engine.engine.plan import Plan


def last_forecast(records, channel="value"):
    return records[-1]["channels"][channel]["value"]


def test_interleaved_keys_each_equal_their_run_alone():
    ticks = sine_ticks(200, keys="abc")
    together = forecasts(ticks)
    assert [record["key"] for record in together] == [tick["key"] for tick in ticks]
    for key in "abc":
        alone = forecasts([tick for tick in ticks if tick["key"] == key])
        assert [record for record in together if record["key"] == key] == alone
        assert [record["seq"] for record in alone] == list(range(1, 201))


def test_thousands_of_keys_keep_the_order_of_their_ticks():
    ticks = [{"key": f"k{i % 5000}", "time": i, "value": 1} for i in range(10_000)]
    engine = engine_for(model="naive", window=64)
    (batch,) = batches_of(ticks)
    times = [record["time"] for part in engine.process(batch) for record in as_json(part)]
    assert times == list(range(10_000))


messy_ticks = st.fixed_dictionaries(
    {"key": st.sampled_from("ab")},
    optional={
        "time": st.integers(0, 300).map(stamp) | st.integers(0, 9),
        **dict.fromkeys("xyu", st.none() | st.floats(-5, 5)),
    },
)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(messy_ticks, max_size=25), st.integers(1, 20))
def test_records_do_not_depend_on_batch_size(tail, batch_values):
    ticks = sine_ticks(40) + tail
    assert forecasts(ticks, inputs=("u",), batch_values=batch_values) == forecasts(ticks, inputs=("u",))


@pytest.mark.parametrize("clocked", [True, False])
def test_a_dropout_is_missing_steps_unless_every_tick_is_a_step(clocked):
    ticks = sine_ticks(300)
    values = np.array([tick["value"] for tick in ticks])
    values[280:287] = np.nan
    times = [tick["time"] if value == value else None for tick, value in zip(ticks, values, strict=True)]
    given = (values, None, times) if clocked else (values[np.isfinite(values)],)
    expected = Forecaster(horizon=3).update_many(*given)
    records = forecasts(ticks[:280] + ticks[287:], engine_for(horizon=3, every="auto" if clocked else "tick"))
    assert len(records) == 293
    assert records[-1]["step"] == (60 if clocked else None)
    assert last_forecast(records) == expected.value[-1].tolist()


def test_a_tick_dated_a_day_ahead_changes_no_forecast():
    ticks = sine_ticks(300)
    wrong = [*ticks[:200], ticks[200] | {"time": stamp(200 + 1440)}, *ticks[201:]]
    assert last_forecast(forecasts(wrong)) == last_forecast(forecasts(ticks))


def test_a_gap_of_a_hundred_billion_steps_is_bridged():
    times = [*range(50), *range(10**11, 10**11 + 5)]
    records = forecasts([{"time": time / 1000, "value": 1.0} for time in times])
    assert records[-1]["step"] == 0.001
    assert last_forecast(records) == [1.0] * 3


def test_a_new_field_joins_without_resetting_the_others():
    ticks = sine_ticks(400)
    records = forecasts([*ticks[:399], {"extra": 5} | ticks[399]])
    assert list(records[-2]["channels"]) == ["value"]
    assert list(records[-1]["channels"]) == ["value", "extra"]
    assert records[-1]["channels"]["value"]["skill"] > 0.5


def test_a_key_that_keeps_growing_is_seldom_rebuilt(monkeypatch):
    rebuilds, rearrange = [], Forecaster.rearrange
    monkeypatch.setattr(Forecaster, "rearrange", lambda *given: rebuilds.append(rearrange(*given)))
    ticks = [tick | {f"f{i}": i for i in range(t - 150)} for t, tick in enumerate(sine_ticks(250))]
    first = engine_for()
    forecasts(ticks[:240], first)
    resumed = engine_for(dict(first.changes()).get)
    channels = forecasts(ticks[240:], resumed)[-1]["channels"]
    assert len(rebuilds) < 25
    assert [channel.name for channel in resumed.explain("a").channels] == list(channels)
    assert [channels[f"f{i}"]["value"][0] for i in range(99)] == list(range(99))
    assert channels["value"]["skill"] > 0.5


def test_a_field_that_comes_and_goes_is_missing_meanwhile():
    records = forecasts([{"a": 1, "b": 2}, {"a": 3}, {"b": 4, "a": None}, {"a": None}])
    observed = [[channel["observed"] for channel in record["channels"].values()] for record in records]
    assert observed == [[1, 2], [3, None], [None, 4], [None, None]]


def test_inputs_reach_the_forecaster_but_not_the_record():
    rng = np.random.default_rng(0)
    u = rng.normal(size=400)
    y = np.roll(u, 1)
    records = forecasts([{"y": a, "u": b} for a, b in zip(y, u, strict=True)], inputs=("u",))
    assert list(records[-1]["channels"]) == ["y"]
    assert last_forecast(records, "y") == Forecaster(horizon=3).update_many(y, u).value[-1].tolist()


@pytest.mark.parametrize(
    ("capacity", "extra", "reason"),
    [
        (Capacity(keys=1), {"key": "b", "x": 1}, "--max-keys"),
        (Capacity(channels=1), {"key": "b", "x": 1}, "--max-channels"),
        (Capacity(channels=1), {"key": "a", "y": 1}, "field left out"),
        (Capacity(), {"key": "b" * (MAX_NAME_LENGTH + 1), "x": 1}, "key longer"),
        (Capacity(), {"key": "b", "x": None}, "no number"),
    ],
)
def test_what_does_not_fit_is_counted_and_the_rest_goes_on(capacity, extra, reason):
    engine = Engine(Plan(capacity=capacity))
    (batch,) = batches_of([{"key": "a", "x": 1}, extra, {"key": "a", "x": 2}])
    records = processed(engine, batch)
    assert {(part.key, part.channels) for part in records} == {("a", ("x",))}
    assert records[-1].observed[-1] == 2
    assert [reason in fault for fault in batch.remarks.faults] == [True]


def test_a_key_can_be_explained_while_its_channels_change():
    engine = engine_for(model="kalman")
    with ThreadPoolExecutor(1) as thread:
        batches = batches_of([{"key": "k", f"f{i}": i} for i in range(200)], batch_values=1)
        learning = thread.submit(lambda: [processed(engine, batch) for batch in batches])
        while not learning.done():
            engine.explain("k")
        learning.result()
    assert len(engine.explain("k").channels) == 200
