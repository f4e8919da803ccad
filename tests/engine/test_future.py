"""Inputs whose future is known, from a file's last rows and from messages dated ahead."""

import asyncio
from collections import Counter

import numpy as np
import pytest
from support.streams import as_json, batches_of, engine_for, processed, save, stamp

import stream_engine
from stream_engine import Forecaster, UsageError
from stream_engine.engine.batch import Batch
from stream_engine.engine.keys.known import MOST_TIMES, Table

PAST, AHEAD = 300, 4
_NOISE = np.random.default_rng(0)
HEAT = _NOISE.normal(15, 5, PAST + 40).round(2)
LOAD = (100 + 3 * HEAT + _NOISE.normal(0, 0.3, len(HEAT))).round(2)
OPTIONS = {"horizon": AHEAD, "future": ("heat",)}


def hour(i):
    return stamp(60 * i)


def table(past, *, clock=hour, gaps=()):
    rows = [
        (f"{clock(i)}," if clock else "") + f"{LOAD[i] if i < past and i not in gaps else ''},{HEAT[i]}\n"
        for i in range(past + AHEAD + 2)
    ]
    return "time," * bool(clock) + "load,Heat\n" + "".join(rows)


def replayed(path, **options):
    async def collect():
        return [record async for record in stream_engine.forecasts(path, **OPTIONS | options)]

    return asyncio.run(collect())


def oracle(heat, past=PAST, **settings):
    """The last forecast, made by hand."""
    forecaster = Forecaster(AHEAD, **settings)
    forecaster.learn(LOAD[:past, None], heat[:past, None])
    return forecaster.forecast(inputs=heat[past : past + AHEAD])


def driven(messages, size, *, from_file=False, **options):
    """The records and faults, with a restart from the stored keys after each `size` messages."""
    records, faults, stored, waiting = [], Counter(), {}, {}
    parts = [messages[start : start + size] for start in range(0, len(messages), size)]
    for batch in [*(b for part in parts for b in batches_of(part, inputs=("heat",))), Batch(end=True)]:
        batch.from_file = from_file and not batch.end
        engine = engine_for(stored.get, **OPTIONS | options)
        engine.wake(stored, batch.remarks)
        engine.unfinished.update(waiting)
        records += as_json(processed(engine, batch))
        stored |= dict(engine.changes())
        waiting, faults = engine.unfinished, faults + batch.remarks.faults
    return records, faults


@pytest.mark.parametrize("clock", [float, None])
def test_a_files_last_rows_are_the_future_of_its_last_tick(tmp_path, clock):
    records = replayed(save(tmp_path, table(PAST, clock=clock)), quantile=0.9, moments=True)
    assert [record.channels["load"].observed for record in records] == LOAD[:PAST].tolist()
    last, wanted = records[-1].channels["load"], oracle(HEAT, quantiles=(0.9,), moments=True)
    assert last.value == pytest.approx(wanted.value[:, 0])
    assert last.quantiles["0.9"] == pytest.approx(wanted.quantiles[:, 0, 0])
    assert last.std == pytest.approx(wanted.std[:, 0])


@pytest.mark.parametrize("options", [{}, {"every": "1h"}, {"every": "1h", "agg": "mean"}, {"every": "tick"}])
def test_the_future_acts_on_its_own_step(tmp_path, options):
    records = replayed(save(tmp_path, table(PAST)), **options)
    assert len(records) == PAST
    assert records[-1].channels["load"].value == pytest.approx(LOAD[PAST : PAST + AHEAD], abs=2)


def test_the_future_of_working_days_is_read_at_their_own_dates(tmp_path):
    days = np.busday_offset("2024-01-01", np.arange(PAST + 9))
    last = replayed(save(tmp_path, table(PAST - 2, clock=days.item)))[-1]
    assert last.times == [f"{day}T00:00:00Z" for day in days[PAST - 2 : PAST + 2]]
    assert last.channels["load"].value == pytest.approx(LOAD[PAST - 2 : PAST + 2], abs=2)


def test_gaps_in_a_file_are_ticks_as_they_are_for_any_input(tmp_path):
    path = save(tmp_path, table(80, gaps=(0, 40, 41, 78)))
    assert repr(replayed(path)[:-1]) == repr(replayed(path, future=(), input="heat")[:79])


def test_yesterdays_future_is_learnt_once_a_later_file_has_its_values(tmp_path):
    first = replayed(save(tmp_path, table(PAST - 3, gaps=(9,))), state=tmp_path / "state")
    second = replayed(path := save(tmp_path, table(PAST + 9, gaps=(9, PAST - 3))), state=tmp_path / "state")
    assert len(first) == PAST - 3
    assert [record.seq for record in second] == [*range(PAST - 2, PAST + 10)]
    assert second[-1] == replayed(path)[-1]


def test_a_recording_gives_the_same_records(tmp_path):
    first = replayed(save(tmp_path, table(60)), record=tmp_path / "ticks.rec")
    assert repr(replayed(tmp_path / "ticks.rec")) == repr(first)


def messages(weather, past=PAST, clock=hour):
    """Each hour's heat is told as it happens. Before the last tick come a wrong forecast and a right one."""
    told = [[{"key": weather, "time": clock(i), "heat": HEAT[i]}] for i in range(past)]
    told[-1] += [{"key": weather, "time": clock(i), "heat": -40} for i in range(past, past + AHEAD)]
    told[-1] += [{"key": weather, "time": clock(i), "heat": HEAT[i]} for i in range(past, past + AHEAD + 1)]
    return [m for i in range(past) for m in (*told[i], {"key": "a/house", "time": clock(i), "load": LOAD[i]})]


@pytest.mark.parametrize("weather", ["a/house", "a/weather"])
def test_messages_dated_ahead_are_the_future_under_any_key(weather):
    elsewhere = [{"key": "0/weather", "time": i, "heat": 0} for i in (0, 999)]
    records, faults = driven(elsewhere + messages(weather, clock=int), 10**6)
    assert (len(records), faults) == (PAST, {})
    assert records[-1]["channels"]["load"]["value"] == pytest.approx(oracle(HEAT).value[:, 0])


@pytest.mark.parametrize("from_file", [False, True])
@pytest.mark.parametrize("options", [{}, {"every": "1h"}, {"every": "1h", "join": ("j=a/house,weather",)}])
def test_records_do_not_depend_on_batches_or_restarts(options, from_file):
    records, faults = driven(given := messages("weather", 45), 10**6, from_file=from_file, **options)
    assert (len(records), faults) == (45, {})
    assert driven(given, 3, from_file=from_file, **options) == (records, faults)
    plain = driven([m for m in given if m["time"] < hour(45)], 10**6, from_file=from_file, **options)[0]
    assert plain[:42] == records[:42]
    assert plain[-1] != records[-1]


def test_a_forecast_is_the_inputs_value_unless_one_is_measured():
    told = [{"time": hour(i), "heat": 10 * i} for i in (0, 4)]
    ticks = [{"time": hour(i), "load": 1} | ({"heat": -1} if i == 2 else {}) for i in (1, 2, 3, 4, 5, 13)]
    engine = engine_for(every="tick", **OPTIONS)
    processed(engine, *batches_of(told + ticks, inputs=("heat",)))
    learnt = engine.keys.resident["topic"].model.history()[:, 1]
    np.testing.assert_array_equal(learnt, [10, -1, 30, 40, 40, np.nan])


def test_a_table_is_bounded_and_outlives_a_flood_of_wrong_dates():
    flood = 1e9 + np.arange(3.0 * MOST_TIMES)
    kept = Table().with_newer(flood, flood).with_newer(np.array([2.0, 1.0, 2.0]), np.array([5.0, 6.0, 7.0]))
    assert (len(kept.times), kept.at(np.array([1.0, 1.5, 2.0])).tolist()) == (MOST_TIMES, [6, 6.5, 7])


def test_rivers_models_cannot_use_it():
    with pytest.raises(UsageError, match="use --input"):
        engine_for(model="river:HoltWinters(alpha=0.5)", **OPTIONS)


@pytest.mark.parametrize("aggregate", ["min", "max", "sum", "increase"])
def test_the_future_is_made_into_bars_as_the_past_was(tmp_path, aggregate):
    heat = np.random.default_rng(1).uniform(0, 10, (PAST + AHEAD + 1, 4)).round(2)
    load = 100 + 3 * getattr(heat, aggregate.replace("increase", "sum"))(axis=1)
    given = np.append(0, heat.cumsum()[:-1]) if aggregate == "increase" else heat.ravel()
    rows = (f"{stamp(15 * i)},{load[i // 4] if i < 4 * PAST else ''},{x}\n" for i, x in enumerate(given))
    last = replayed(save(tmp_path, "time,load,heat\n" + "".join(rows)), every="1h", agg=f"heat={aggregate}")[
        -1
    ]
    assert last.channels["load"].observed == pytest.approx(load[PAST - 1])
    assert last.channels["load"].value == pytest.approx(load[PAST : PAST + AHEAD], abs=0.5)


def test_an_expression_has_no_known_future(tmp_path):
    with pytest.raises(UsageError, match="--future takes a column"):
        replayed(save(tmp_path, table(9)), future="cold=max(18-heat,0)")
