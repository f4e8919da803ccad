"""Quantiles, moments and targets' times, in every format, beside the arrays that they come from."""

import csv
import json

import msgspec
import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
from msgspec.structs import replace
from stream_engine.adapters.formats.fields import objects
from stream_engine.adapters.formats.json import is_record
from support.streams import as_json, batches_of, engine_for, processed, sine_ticks

from stream_engine import Forecaster, to_pandas, to_polars
from stream_engine.engine.options import KeyOptions
from stream_engine.engine.ports import Writing
from stream_engine.runtime.assembly import sink_for

MANY = tuple(n / 50 for n in range(1, 50))
KEYS = (("b", KeyOptions(horizon=2, quantile=MANY)), ("c", KeyOptions(horizon=3)))
OPTIONS = {"horizon": 3, "quantile": (0.99, 1e-5), "moments": True, "keys": KEYS}
TICKS = [tick | {"other": -tick["value"]} for tick in sine_ticks(50, keys="abc")]
MONDAYS = ["2024-01-08T00:00:00Z", "2024-01-15T00:00:00Z", "2024-01-22T00:00:00Z"]


@pytest.fixture
def batch():
    """Key a's last record lists its targets' times."""
    a, *rest = processed(engine_for(**OPTIONS), *batches_of(TICKS))
    times = np.full((50, 3), "NaT", "M8[ns]")
    times[-1] = [time[:-1] for time in MONDAYS]
    return [replace(a, target_times=times), *rest]


def wanted(batch):
    """The last record's second channel, by key and column."""
    a, b, _ = (records.forecast for records in batch)
    return {
        "a": {"q0.99": a.quantiles[-1, :, 1, 0], "q1e-05": a.quantiles[-1, :, 1, 1]}
        | {"mean": a.mean[-1, :, 1], "std": a.std[-1, :, 1]},
        "b": {f"q{p}": b.quantiles[-1, :, 1, place] for place, p in enumerate(MANY)},
        "c": {},
    }


def cells(extras):
    return {f"{name}_{k}": value for name, steps in extras.items() for k, value in enumerate(steps, 1)}


def test_nested_records_have_only_what_their_key_asked_for(batch):
    records = as_json(batch)
    assert json.loads(msgspec.json.encode(objects(batch))) == records
    assert all(map(is_record, records))
    assert [record["times"] for record in records if "times" in record] == [MONDAYS] == [records[-3]["times"]]
    for record, extras in zip(records[-3:], wanted(batch).values(), strict=True):
        found = dict(list(record["channels"]["other"].items())[7:])
        found = {f"q{p}": steps for p, steps in found.pop("quantiles", {}).items()} | found
        assert found == {name: steps.tolist() for name, steps in extras.items()}


def test_flat_json_has_its_own_keys_columns(batch):
    rows = as_json(batch, "flat")
    assert all(map(is_record, rows))
    assert [rows[-5][f"time_{k}"] for k in (1, 2, 3)] == MONDAYS
    assert rows[-11]["time_1"] == rows[-5]["time"]
    for row, extras in zip(rows[-5::2], wanted(batch).values(), strict=True):
        assert dict(list(row.items())[list(row).index("filled") + 1 :]) == cells(extras)


async def written(path, batch, extras, live=False):
    async with sink_for(str(path), Writing(3, live=live, extras=extras)) as sink:
        await sink.write(batch)
    if path.suffix == ".parquet":
        return pyarrow.parquet.read_table(path).to_pylist()
    return list(csv.DictReader(path.read_text().splitlines()))


def numbers_after_filled(row):
    rest = list(row.items())[list(row).index("filled") + 1 :]
    return {name: float(cell) for name, cell in rest if cell not in ("", None)}


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
async def test_a_table_has_all_keys_columns_and_keeps_them_when_it_is_added_to(tmp_path, batch, name, caplog):
    rows = await written(tmp_path / name, batch, engine_for(**OPTIONS).plan.extras)
    assert [*map(numbers_after_filled, rows[-5::2])] == [*map(cells, wanted(batch).values())]
    assert pd.Timestamp(rows[-5]["time_3"]) == pd.Timestamp(MONDAYS[2])
    assert await written(tmp_path / name, batch, ("q0.99",), live=True) == rows * 2
    assert not caplog.text
    plain = await written(tmp_path / name, batch, ())
    assert await written(tmp_path / name, batch, ("q0.99",), live=True) == plain * 2
    assert "has no columns for 'q0.99'" in caplog.text


def test_frames_of_records(batch):
    frame = to_pandas(objects(batch)).query("seq == 50 and channel == 'other'")
    for key, extras in wanted(batch).items():
        own = frame[frame.key == key].loc[:, "filled":].iloc[:, 1:].dropna(axis=1)
        assert own.to_dict("list") == {name: steps.tolist() for name, steps in extras.items()}
    assert [f"{time:%FT%T}Z" for time in frame.target_time[:3]] == MONDAYS


def test_frames_of_a_forecast():
    times = pd.date_range("2024-07-01", periods=60, freq="h", tz="Europe/Rome")
    values = np.random.default_rng(0).normal(size=(60, 2))
    forecaster = Forecaster(2, quantiles=(0.1,), moments=True, timezone="Europe/Rome")
    forecast = forecaster.update_many(values, times=times)
    last = to_pandas(forecast).tail(2)
    assert last["q0.1"].tolist() == forecast.quantiles[-1, :, 1, 0].tolist()
    assert last["std"].tolist() == forecast.std[-1, :, 1].tolist()
    assert [f"{time:%d %H}" for time in last.target_time] == ["03 10", "03 11"]
    assert to_polars(forecaster.forecast())["mean"][2:].to_list() == forecast.mean[-1, :, 1].tolist()


def test_a_stale_channel_has_no_quantiles_or_moments():
    ticks = [{"a": i % 5} | ({"b": i % 3} if i < 50 else {}) for i in range(160)]
    engine = engine_for(horizon=1, quantile=(0.5,), moments=True)
    a, b = as_json(processed(engine, *batches_of(ticks)))[-1]["channels"].values()
    assert [b["value"], b["quantiles"]["0.5"], b["mean"], b["std"]] == [[None]] * 4
    assert a["mean"] == pytest.approx([0], abs=0.1)
