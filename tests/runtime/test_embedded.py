import asyncio
import itertools
import json
from contextlib import aclosing

import numpy as np
import pandas as pd
import pytest
from river.time_series import HoltWinters

from stream_engine import Forecaster, UsageError, forecasts, to_pandas, to_polars

WAVE = np.sin(np.arange(3000) / 3)
MINUTES = pd.date_range("2026-01-01", periods=3000, freq="min", tz="Europe/Rome")


async def given(items):
    for item in items:
        yield item


async def collect(source, **options):
    return [record async for record in forecasts(source, **options)]


def paths(records, channel="value"):
    return [record.channels[channel].value for record in records]


async def test_numbers_give_what_the_forecaster_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = np.where(np.arange(3000) == 70, np.nan, WAVE)
    records = await collect(given(values), horizon=np.int64(3))
    assert paths(records) == Forecaster(horizon=3).update_many(values).value.tolist()
    assert [(record.key, record.seq) for record in records] == [("stream", n) for n in range(1, 3001)]
    assert not list(tmp_path.iterdir())


async def test_messages_of_every_kind_and_a_bad_one(caplog):
    items = [{"key": "a", "heat": np.float32(1), "note": object()}, '{"key": "a", "heat": 2}', "junk", b"3"]
    records = await collect(given(items), name="b", model="naive", keys={"b": {"horizon": 2}})
    assert paths(records[:2], "heat") + paths(records[2:]) == [[1.0] * 12, [2.0] * 12, [3.0] * 2]
    assert "junk" in caplog.text


@pytest.mark.parametrize(
    "rows",
    [lambda f: f.to_dict("records"), lambda f: f.itertuples(), lambda f: (row for _, row in f.iterrows())],
    ids=["dicts", "named tuples", "series"],
)
async def test_a_frames_rows_keep_their_names_and_times(rows):
    frame = pd.DataFrame({"time": MINUTES[:2].tz_localize(None), "a": [1, 2], "b": [3, 4]})
    last = (await collect(given(rows(frame)), model="naive"))[-1]
    observed = {name: channel.observed for name, channel in last.channels.items()}
    assert (last.seq, last.time, observed) == (2, "2026-01-01T00:01:00Z", {"a": 2, "b": 4})


async def test_a_numpy_row_is_one_tick():
    records = await collect(given(np.array([[1.0, 50.0], [2.0, 60.0]])), model="naive", horizon=1)
    assert (paths(records, "1"), paths(records, "2")) == ([[1.0], [2.0]], [[50.0], [60.0]])


async def test_each_tick_is_answered_before_the_next_comes():
    questions = asyncio.Queue()

    async def asked():
        while True:
            yield await questions.get()

    async with aclosing(forecasts(asked(), model="naive")) as answers:
        for value in (1.0, 2.0):
            questions.put_nowait(value)
            assert (await anext(answers)).channels["value"].observed == value
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_a_slow_reader_holds_the_source_back():
    counter = itertools.count()
    async with aclosing(forecasts(given(counter), model="naive")) as records:
        await anext(records)
        await asyncio.sleep(0.5)
    assert next(counter) < 20_000


async def test_the_sources_own_error_follows_its_last_record():
    async def failing():
        yield 1.0
        raise KeyError("sensor")

    records = forecasts(failing(), model="naive")
    assert (await anext(records)).seq == 1
    with pytest.raises(KeyError, match="sensor"):
        await anext(records)


async def test_cancelling_the_reader_ends_the_run():
    started = asyncio.Event()

    async def silent():
        started.set()
        yield await asyncio.Future()

    reading = asyncio.create_task(collect(silent()))
    await started.wait()
    reading.cancel()
    with pytest.raises(asyncio.CancelledError):
        await reading
    assert asyncio.all_tasks() == {asyncio.current_task()}


def test_a_plain_break_lets_the_program_end(tmp_path, caplog):
    async def main():
        async for record in forecasts(given(itertools.count()), model="naive", state=tmp_path):
            return record.seq

    assert [asyncio.run(main()), asyncio.run(main())] == [1, 1]
    assert not [entry for entry in caplog.records if entry.levelname == "ERROR"]


async def test_state_carries_on_and_repeats_what_was_not_taken(tmp_path):
    whole = await collect(given(WAVE[:400]))
    first = await collect(given(WAVE[:200]), state=tmp_path)
    async with aclosing(forecasts(given(WAVE[200:300]), state=tmp_path)) as records:
        assert (await anext(records)).seq == 201
    rest = await collect(given(WAVE[300:400]), state=tmp_path)
    assert paths(first + rest) == paths(whole)


async def test_bars_other_sinks_and_frames(tmp_path):
    ticks = [{"time": time, "heat": value} for time, value in zip(MINUTES[:200], WAVE, strict=False)]
    out = tmp_path / "out.jsonl"
    records = await collect(given(ticks), every="2m", horizon=2, value="heat", to=out)
    written = [json.loads(line) for line in out.read_text().splitlines()]
    assert [record["channels"]["heat"]["value"] for record in written] == paths(records, "heat")

    last = to_pandas(records).iloc[-1]
    assert (last["seq"], last["ahead"], last["observed"]) == (100, 2, WAVE[199])
    assert (last["value"], last["target_time"]) == (
        paths(records, "heat")[-1][1],
        MINUTES[204].tz_convert(None),
    )
    assert (len(to_polars(records)), len(to_polars([])), len(to_pandas([]))) == (200, 0, 0)


async def test_a_file_and_a_river_object(tmp_path):
    (path := tmp_path / "steps.csv").write_text("heat\n2\n4\n7\n")
    records = await collect(path, model=HoltWinters(alpha=0.5), horizon=1)
    assert paths(records, "heat") == [[2], [3], [5]]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"horizn": 3}, "no option 'horizn'"),
        ({"keys": {"a": {"state": "x"}}}, "no option 'state'"),
        ({"fill": "up"}, "fill='up' is not valid"),
        ({"model": Forecaster}, "not a river forecaster"),
        ({"model": "river:HoltWinters(0.5)", "lags": 3}, "not for river's"),
        ({"model": HoltWinters(alpha=0.5), "state": "x"}, "pickle"),
    ],
)
async def test_a_wrong_option_is_explained(options, cause):
    with pytest.raises(UsageError, match=cause):
        await collect(given([1]), **options)
