import asyncio
import csv
import json
import subprocess
import sys

import numpy as np
import pyarrow.parquet
import pytest
from msgspec.structs import asdict, replace
from stream_engine.adapters.formats.fields import objects
from support.streams import as_json, batches_of, engine_for, forecasts, processed, sine_ticks, stamp

from stream_engine import StreamEngineError, UsageError, to_pandas
from stream_engine.engine.options import KeyOptions
from stream_engine.engine.ports import Writing
from stream_engine.runtime.assembly import sink_for

TICKS = [tick | {"other": 1} if tick["key"] == "b" else tick for tick in sine_ticks(150, keys="ab")]


async def write(path, ticks, horizon=3, engine=None, **writing):
    engine = engine or engine_for(horizon=horizon)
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
        "last_seen": "2027-01-02T09:15:00.25Z",
        "filled": False,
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


async def test_every_output_says_when_a_key_was_last_seen_and_what_was_filled(tmp_path):
    (records,) = processed(engine_for(horizon=1), *batches_of(sine_ticks(40)))
    odd = np.arange(40) % 2
    batch = [replace(records, last_seen=records.times[np.arange(40) - odd], filled=odd == 1)]
    expected = [(stamp(i // 2 * 2), i % 2 == 1) for i in range(40)]
    outputs = [as_json(batch), as_json(batch, "flat"), map(asdict, objects(batch))]
    for path in (tmp_path / "out.csv", tmp_path / "out.parquet"):
        async with sink_for(str(path), Writing(1)) as sink:
            await sink.write(batch)
        outputs.append(rows_in(path))
    frame = to_pandas(objects(batch))
    outputs.append(
        frame.assign(last_seen=frame["last_seen"].dt.strftime("%Y-%m-%dT%H:%M:%SZ")).to_dict("records")
    )
    for rows in outputs:
        assert [(row["last_seen"], row["filled"]) for row in rows] == expected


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


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet"])
async def test_a_shorter_horizon_and_a_late_channel(tmp_path, suffix):
    ticks = [tick | {"late": 1} if i > 60 else tick for i, tick in enumerate(sine_ticks(40, keys="ab"))]
    engine = engine_for(horizon=3, model="naive", keys=(("b", KeyOptions(horizon=1, model="naive")),))
    rows = rows_in(await write(tmp_path / f"out{suffix}", ticks, engine=engine, format="flat"))
    assert [(row["key"], row["channel"]) for row in rows[59:64]] == [
        ("b", "value"),
        ("a", "value"),
        ("b", "value"),
        ("b", "late"),
        ("a", "value"),
    ]
    for row in rows[-4:]:
        known = [[row.get(f"{fact}_{step}") is not None for fact in ("time", "value")] for step in (1, 2, 3)]
        assert known == [[step == 1 or row["key"] == "a"] * 2 for step in (1, 2, 3)]
        assert row["value_1"] == row["observed"]


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ('=1+1,"x"', '\'=1+1,"x"'),
        (" @cmd", "' @cmd"),
        ("\t-2", "'\\t-2"),
        ("a,null]\n[=b", "a,null]\\n[=b"),
        ("Größe", "Größe"),
    ],
)
async def test_names_in_csv_stay_text_on_one_line(tmp_path, name, written):
    (row,) = rows_in(await write(tmp_path / "out.csv", [{"key": name, name: -1}]))
    assert (row["key"], row["channel"], row["observed"]) == (written, written, -1)


KILLED = """
import asyncio, os, signal, sys
from support.streams import batches_of, engine_for, processed
from stream_engine.engine.ports import Writing
from stream_engine.runtime.assembly import sink_for

async def main():
    engine = engine_for(horizon=3, model="naive")
    async with sink_for(sys.argv[1], Writing(3, "flat", live=True)) as sink:
        for batch in batches_of([2, 3], batch_values=1):
            await sink.write(processed(engine, batch))
        os.kill(os.getpid(), signal.SIGKILL)

asyncio.run(main())
"""


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_what_a_live_run_wrote_survives_a_kill(tmp_path, pytestconfig, suffix):
    path = asyncio.run(write(tmp_path / f"out{suffix}", [1], live=True))
    killed = subprocess.run([sys.executable, "-c", KILLED, path], cwd=pytestconfig.rootpath / "tests")
    assert (killed.returncode, rows_in(path)[0]["observed"]) == (-9, 1)
    for pending in tmp_path.glob("*.pending"):
        pending.write_bytes(pending.read_bytes() + pending.read_bytes()[:300])
    asyncio.run(write(path, [4], live=True))
    assert [row["observed"] for row in rows_in(path)] == [1, 2, 3, 4]
    assert list(tmp_path.iterdir()) == [path]


async def test_live_parquet_grows_during_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr("stream_engine.adapters.files.parquet_sink._PENDING_BYTES", 1)
    monkeypatch.setattr("stream_engine.adapters.files.parquet_sink._PENDING_ROWS", 0)
    engine, path = engine_for(horizon=3, model="naive"), tmp_path / "out.parquet"
    async with sink_for(str(path), Writing(3, live=True)) as sink:
        for batch in batches_of([{"time": i, "x": i} for i in range(20)], batch_values=1):
            await sink.write(processed(engine, batch))
            await sink.sync()
        assert len(rows_in(path)) >= 10
    assert [row["time"] for row in rows_in(path)] == list(range(20))


async def test_a_whole_json_line_with_no_end_is_kept(tmp_path):
    path = await write(tmp_path / "out.jsonl", [1], format="flat")
    path.write_bytes(path.read_bytes().rstrip())
    assert [row["observed"] for row in rows_in(await write(path, [2], format="flat", live=True))] == [1, 2]


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
async def test_a_live_run_keeps_earlier_records_and_drops_a_torn_one(tmp_path, suffix):
    path = await write(tmp_path / f"out{suffix}", [1], format="flat")
    whole = path.read_bytes()
    path.write_bytes(whole + whole.splitlines()[-1][:-9])  # as a kill in the middle of a write leaves it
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
