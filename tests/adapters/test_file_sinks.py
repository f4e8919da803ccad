import csv
import json

import pyarrow.parquet
import pytest
from support.streams import as_json, batches_of, engine_for, forecasts, processed, sine_ticks, stamp

from stream_engine import StreamEngineError, UsageError
from stream_engine.engine.ports import Writing
from stream_engine.engine.registry import sink_for

TICKS = [tick | {"other": 1} if tick["key"] == "b" else tick for tick in sine_ticks(150, keys="ab")]


async def write(path, ticks, horizon=3, **writing):
    engine = engine_for(horizon=horizon)
    async with sink_for(str(path), Writing(horizon, **writing)) as sink:
        for batch in batches_of(ticks, batch_values=100):
            await sink.write(processed(engine, batch))
    return path


def rows_in(path):
    """Flat rows, with every format's cells brought to what JSON has."""
    if path.suffix == ".jsonl":
        return [json.loads(line) for line in path.read_text().splitlines()]
    if path.suffix == ".parquet":
        rows = pyarrow.parquet.read_table(path).to_pylist()
        return [
            {k: f"{v:%Y-%m-%dT%H:%M:%S}Z" if hasattr(v, "hour") else v for k, v in r.items()} for r in rows
        ]
    with path.open(newline="") as text:
        return [{name: from_csv(cell) for name, cell in row.items()} for row in csv.DictReader(text)]


def from_csv(cell):
    try:
        return json.loads(cell or "null")
    except ValueError:
        return cell


def test_the_record_before_ready():
    (record,) = forecasts([{"key": "k", "time": "2027-01-02T10:15:00.250+01:00", "value": 21.4}])
    channel = record.pop("channels")["value"]
    assert record == {
        "key": "k",
        "seq": 1,
        "time": "2027-01-02T09:15:00.25Z",
        "step": None,
        "level": 0.9,
        "ready": False,
    }
    assert list(channel) == ["observed", "value", "lower", "upper", "skill", "surprise", "model"]
    assert (channel["observed"], channel["value"], channel["upper"]) == (21.4, [21.4] * 3, [None] * 3)


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet"])
async def test_flat_rows_carry_the_nested_facts_in_order(tmp_path, suffix):
    expected = []
    for record in forecasts(TICKS):
        for name, channel in record.pop("channels").items():
            row = (
                record
                | {"channel": name}
                | {f: channel[f] for f in ("observed", "skill", "surprise", "model")}
            )
            for step in (1, 2, 3):
                row[f"time_{step}"] = record["step"] and stamp(record["seq"] - 1 + step)
                row |= {f"{f}_{step}": channel[f][step - 1] for f in ("value", "lower", "upper")}
            expected.append(row)
    assert rows_in(await write(tmp_path / f"out{suffix}", TICKS, format="flat")) == expected


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet"])
async def test_plain_clocks_and_empty_runs(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    last = rows_in(await write(path, [{"time": i / 2, "x": 1} for i in range(20)], format="flat"))[-1]
    assert (last["time"], last["step"], last["time_3"]) == (9.5, 0.5, 11)
    assert rows_in(await write(path, [])) == []


def test_a_target_beyond_the_calendar_is_null():
    (batch,) = batches_of([{"time": f"2262-01-{day:02}", "x": 1} for day in range(1, 30)])
    last = as_json(processed(engine_for(horizon=200), batch), "flat")[-1]
    assert (last["time"], last["time_200"]) == ("2262-01-29T00:00:00Z", None)


async def test_names_in_csv_are_not_formulas(tmp_path):
    rows = rows_in(await write(tmp_path / "out.csv", [{"key": '=1+1,"x"', "@cmd": -1}]))
    assert (rows[0]["key"], rows[0]["channel"], rows[0]["observed"]) == ('\'=1+1,"x"', "'@cmd", -1)


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
async def test_a_live_run_keeps_what_an_earlier_one_wrote(tmp_path, suffix):
    path = await write(tmp_path / f"out{suffix}", [1], format="flat")
    path.write_bytes(path.read_bytes().rstrip())
    await write(path, [2], format="flat", live=True)
    assert [row["observed"] for row in rows_in(path)] == [1, 2]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
async def test_a_live_run_refuses_a_file_that_it_cannot_add_to(tmp_path, suffix):
    path = await write(tmp_path / f"out{suffix}", [1])
    with pytest.raises(UsageError, match="new file"):
        await write(path, [2], horizon=4, live=True)
    assert len(rows_in(path)) == 1


async def test_a_path_that_cannot_be_written_is_explained(tmp_path):
    (tmp_path / "out.csv").mkdir()
    with pytest.raises(StreamEngineError, match=r"Cannot write .*out.csv.*directory"):
        await write(tmp_path / "out.csv", [1])
