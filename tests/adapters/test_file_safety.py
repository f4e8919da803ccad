"""No run destroys a file: someone else's, one that is being written, or one that it could not start on."""

import asyncio
import csv
import os
import socket
import threading
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from stream_engine.adapters.files import parquet_file
from support.command import run, started, wait_until
from support.streams import batches_of, engine_for, json_lines, processed, save, sine_ticks

from stream_engine import StreamEngineError, UsageError
from stream_engine.engine.ports import Writing
from stream_engine.runtime.assembly import sink_for

SUFFIXES = [".jsonl", ".csv", ".parquet"]
FIRST_COLUMNS = "key,seq,time,step,level,ready,channel,observed,skill,surprise,model".split(",") + [  # noqa: SIM905
    f"{name}_{step}" for step in (1, 2) for name in ("time", "value", "lower", "upper")
]
RAW = "time,x\n" + "".join(f"{i},{i % 7}\n" for i in range(50))


def sink(path, live=False):
    return sink_for(str(path), Writing(2, "flat", live))


def records(ticks, at_once=100):
    engine = engine_for(horizon=2, model="kalman")
    return [processed(engine, batch) for batch in batches_of(ticks, batch_values=at_once)]


async def write(path, ticks, live=False, at_once=100):
    async with sink(path, live) as out:
        for batch in records(ticks, at_once):
            await out.write(batch)
    return Path(path)


def table(path):
    return {".jsonl": pl.read_ndjson, ".csv": pl.read_csv, ".parquet": pl.read_parquet}[path.suffix](path)


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parquet_bytes(**columns):
    pq.write_table(pa.table(columns), stream := pa.BufferOutputStream())
    return stream.getvalue().to_pybytes()


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("b.csv", RAW.encode()),
        ("b.csv", b"one line"),
        ("b.csv", b"key,seq,time\na,1,2\n"),
        ("b.csv", ",".join([*FIRST_COLUMNS, "my notes"]).encode() + b"\n"),
        ("b.jsonl", b'{"key":"a","time":1,"value":2}\n'),
        ("b.jsonl", b'{"key":"a","value":2'),
        ("b.jsonl", b'{"key":"a","seq":1,"time":1,"x":2}'),
        ("b.jsonl", b'{\n "x": 1\n}\n'),
        ("b.jsonl", b"\n1\n2\n"),
        ("b.jsonl", '{"x":1}\n'.encode("utf-16-be")),
        ("b.parquet", parquet_bytes(key=["a"], seq=[1], value_1=[2.0])),
        ("b.parquet", parquet_bytes(x=[1])[:-20]),
        ("b.parquet", RAW.encode()),
    ],
    ids=lambda value: str(value)[:24],
)
async def test_a_file_that_is_not_ours_is_refused(name, content, live):
    Path(name).write_bytes(content)
    with pytest.raises(UsageError, match="new file"):
        await write(name, [1], live)
    assert contents() == {name: content}


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
async def test_our_records_with_other_data_after_them_are_not_replaced(suffix):
    with (await write(f"out{suffix}", [1])).open("a") as file:
        file.write(RAW)
    with pytest.raises(UsageError, match="new file"):
        await write(f"out{suffix}", [2])


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("live", [False, True])
async def test_an_empty_file_and_our_own_are_written_with_their_mode(suffix, live):
    (path := Path(f"out{suffix}")).touch(0o600)
    Path(f"link{suffix}").symlink_to(path)
    for value in (1, 2):
        await write(f"link{suffix}", [{"key": 'a,"b', "x": value}], live)
    assert table(path)["observed"].to_list() == [1, 2][not live :]
    assert (path.stat().st_mode & 0o777, len(contents())) == (0o600, 2)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("live", [False, True])
async def test_a_file_has_one_writer_under_any_name(suffix, live):
    path = Path(f"out{suffix}")
    async with sink(path, live=True) as first:
        await first.write(*records([1]))
        Path(f"soft{suffix}").symlink_to(path)
        Path(f"hard{suffix}").hardlink_to(path)
        for name in (path, path.resolve(), f"soft{suffix}", f"hard{suffix}"):
            with pytest.raises(StreamEngineError, match="Another run is writing"):
                await write(name, [9], live)
        await first.write(*records([2]))
    assert table(path)["observed"].to_list() == [1, 2]


def test_a_file_that_the_shell_opened_is_held_until_a_kill():
    with Path("out.jsonl").open("ab") as out, started("run", "-", stdout=out) as first:
        first.stdin.write(b"1\n")
        first.stdin.flush()
        wait_until(Path("out.jsonl").read_bytes)
        with pytest.raises(StreamEngineError, match="Another run is writing"):
            asyncio.run(write("out.jsonl", [2]))
        first.kill()
        first.wait()
        assert table(asyncio.run(write("out.jsonl", [3])))["observed"].to_list() == [3]


@pytest.mark.parametrize("fault", ["broker", "last output", "column", "nothing usable"])
def test_a_run_that_cannot_start_has_touched_no_output(fault):
    for suffix in SUFFIXES:
        asyncio.run(write(f"old{suffix}", [1]))
    save(Path(), RAW, "a.csv"), save(Path(), RAW, "b.csv")
    before = contents()
    outputs = [word for age in ("old", "new") for suffix in SUFFIXES for word in ("--to", age + suffix)]
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        arguments = {
            "broker": [
                "a.csv",
                "--to",
                f"mqtt://127.0.0.1:{refusing.getsockname()[1]}/out",
                "--record",
                "a.rec",
            ],
            "last output": ["a.csv", "--to", "b.csv", "--record", "a.rec"],
            "column": ["-", "--value", "absent", "--record", "a.rec"],
            "nothing usable": ["-"],
        }[fault]
        done = run("run", *outputs, *arguments, stdin=RAW.encode() if fault == "column" else b"{no\n")
    assert done.returncode in (1, 2), done.stderr
    assert "Traceback" not in done.stderr
    assert contents() == before


def test_a_report_replaces_only_a_report():
    save(Path(), RAW, "a.csv")
    page = save(Path(), "<!doctype html>\n<title>Mine</title>", "page.html")
    done = run("backtest", "a.csv", "--report", page)
    assert (done.returncode, done.stdout, page.read_text()[-12:]) == (2, b"", "Mine</title>")
    page.write_text("")
    page.chmod(0o600)
    for name in ("first", "second"):
        assert run("backtest", "a.csv", "--name", name, "--report", page).returncode == 0
    assert ("second / x" in page.read_text(), page.stat().st_mode & 0o777) == (True, 0o600)


def test_the_log_counts_what_a_latest_output_got():
    done = run("run", "-", "--publish", "latest", stdin=json_lines(sine_ticks(500, keys="ab")))
    assert len(done.stdout.splitlines()) < 1000
    assert f" {len(done.stdout.splitlines())} records for 2 keys." in " " + done.stderr.replace("\n", " ")


@pytest.mark.parametrize("options", [[], ["--state", "state"]])
def test_writing_parquet_does_not_wait_for_pandas_to_be_imported(options):
    done = run(
        "run", "-", "--to", "out.parquet", *options, stdin=b"1\n", variables={"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert (done.returncode, "pandas" in done.stderr) == (0, False)


def first_layout(ticks):
    """Rows as version 0.1 had them."""
    return pq.read_table(asyncio.run(write("scratch.parquet", ticks)), columns=FIRST_COLUMNS)


def stream_of(rows, at_once):
    stream = pa.BufferOutputStream()
    writer = pa.ipc.new_stream(stream, rows.schema)
    writer.write_table(rows, at_once)
    size = stream.tell()
    writer.close()
    return stream.getvalue().to_pybytes()[:size]


def test_new_columns_come_last():
    for suffix in SUFFIXES:
        assert table(asyncio.run(write(f"out{suffix}", [1]))).columns == [
            *FIRST_COLUMNS,
            "last_seen",
            "filled",
        ]


def test_a_csv_file_is_added_to_in_its_own_columns():
    path = save(Path(), ",".join(FIRST_COLUMNS) + "\n", "out.csv")
    asyncio.run(write(path, [1, 2], live=True))
    header, *rows = csv.reader(path.read_text().splitlines())
    assert (header, [(len(row), row[7]) for row in rows]) == (FIRST_COLUMNS, [(19, "1.0"), (19, "2.0")])
    assert table(asyncio.run(write(path, [3])))["filled"].to_list() == [False]


@pytest.mark.parametrize("stored", [0, 1])
def test_a_parquet_file_and_its_pending_rows_are_added_to_in_their_own_columns(stored):
    rows = first_layout([1, 2, 3])
    pq.write_table(rows[:stored], "out.parquet")
    Path("out.parquet.pending").write_bytes(stream_of(rows[stored:], 1))
    found = table(asyncio.run(write("out.parquet", [4], live=True)))
    assert (found.columns, found["observed"].to_list()) == (FIRST_COLUMNS, [1, 2, 3, 4])
    assert sorted(contents()) == ["out.parquet", "scratch.parquet"]


async def left_pending(ticks):
    async with sink("out.parquet", live=True) as out:
        for batch in records(ticks, 2):
            await out.write(batch)
        left = contents()
    return left


@pytest.mark.parametrize("checksums", [True, False])
@pytest.mark.parametrize("dated", [True, False])
def test_a_zeroed_block_costs_only_the_pending_rows_that_it_touches(checksums, dated, caplog):
    ticks = sine_ticks(60) if dated else [{"time": i + 1, "x": i % 7 + 1} for i in range(60)]
    left = asyncio.run(left_pending(ticks))
    whole = table(Path("out.parquet"))
    if not checksums:
        blank = first_layout(sine_ticks(1))[:0]  # version 0.1 always started with dates
        pq.write_table(blank, "out.parquet")
        whole = whole[FIRST_COLUMNS]
        left = {
            "out.parquet": contents()["out.parquet"],
            "out.parquet.pending": stream_of(first_layout(ticks), 2),
        }
    sound = left["out.parquet.pending"]
    for start in [*range(0, 8192, 512), (len(sound) - 64) // 4096 * 4096]:
        damaged = (sound[:start] + bytes(4096) + sound[start + 4096 :])[: len(sound)]
        Path("out.parquet").write_bytes(left["out.parquet"])
        Path("out.parquet.pending").write_bytes(damaged)
        caplog.clear()
        found = table(asyncio.run(write("out.parquet", [], live=True)))
        assert 50 <= len(found) < 60
        assert found.equals(whole.filter(pl.col("seq").is_in(found["seq"].to_list())))
        assert "out.parquet.pending' is damaged" in caplog.text
        (kept,) = Path().glob("*.damaged")
        assert kept.read_bytes() == damaged
        kept.unlink()


def test_pending_rows_cut_short_anywhere_are_no_damage():
    left = asyncio.run(left_pending(sine_ticks(6)))
    counts = set()
    for size in [1, 4, 7, 8, *range(0, len(left["out.parquet.pending"]), 197)]:
        Path("out.parquet").write_bytes(left["out.parquet"])
        Path("out.parquet.pending").write_bytes(left["out.parquet.pending"][:size])
        counts.add(len(table(asyncio.run(write("out.parquet", [], live=True)))))
        assert list(contents()) == ["out.parquet"]
    assert counts == {0, 2, 4}


@pytest.mark.parametrize("at_once", [100, 10_000])
async def test_adding_to_parquet_needs_little_more_room_than_the_file(monkeypatch, at_once):
    sizes = []
    monkeypatch.setattr(os, "fsync", lambda _: sizes.append(sum(p.stat().st_size for p in Path().iterdir())))
    for _ in range(2):
        path = await write("out.parquet", sine_ticks(10_000), live=True, at_once=at_once)
    assert max(sizes) < 1.2 * path.stat().st_size
    assert pq.read_table(path)["seq"].to_pylist() == [*range(1, 10_001)] * 2
    assert duckdb.sql("select count(*), max(seq) from 'out.parquet'").fetchall() == [(20_000, 10_000)]


def test_parquet_outlasts_a_kill_in_the_middle_of_any_write(monkeypatch):
    path, moments, write_all = asyncio.run(write("out.parquet", [1, 2])), [], parquet_file.write_all

    def watched(file, pieces, start):
        data = b"".join(pieces)
        for part in (data[: len(data) // 2], data):
            write_all(file, [part], start)
            moments.append(contents())

    with monkeypatch.context() as patched:
        patched.setattr(parquet_file, "write_all", watched)
        asyncio.run(write(path, [3], live=True))
    assert len(moments) == 4
    for index, moment in enumerate(moments):
        for name, content in moment.items():
            Path(name).write_bytes(content)
        assert not index or table(path)["observed"].to_list() == [1, 2]
        assert table(asyncio.run(write(path, [4], live=True)))["observed"].to_list() == [1, 2, 3, 4]


async def test_the_row_groups_of_many_short_runs_are_joined():
    (path := Path("out.parquet")).touch(0o640)
    for value in range(70):
        await write(path, [value], live=True)
    assert table(path)["observed"].to_list() == list(range(70))
    assert pq.read_metadata(path).num_row_groups < 10
    assert (path.stat().st_mode & 0o777, list(contents())) == (0o640, [path.name])


async def test_a_parquet_file_that_is_moved_away_is_started_anew():
    path = await write("out.parquet", [1], live=True)
    async with sink(path, live=True) as out:
        await out.write(*records([2]))
        moved = path.rename("moved.parquet")
    assert [table(one)["observed"].to_list() for one in (moved, path)] == [[1], [2]]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_named_pipe_is_simply_written(suffix):
    os.mkfifo(pipe := Path(f"pipe{suffix}"))
    (reader := threading.Thread(target=lambda: save(Path(), pipe.read_bytes(), f"copy{suffix}"))).start()
    asyncio.run(write(pipe, [{"time": 1, "x": 5}]))
    reader.join()
    assert table(Path(f"copy{suffix}"))["observed"].to_list() == [5]


def test_a_parquet_footer_is_extended_without_being_parsed(tmp_path, monkeypatch):
    path, parsed = tmp_path / "a.parquet", []
    rows = pa.record_batch({"key": ["k"] * 9, "x": [n / 2 for n in range(9)]})
    pq.write_table(pa.table(rows).replace_schema_metadata({"from": "another writer"}), path)
    with path.open("r+b", buffering=0) as file:
        footer = parquet_file.append(file, parquet_file.last_footer(file), [rows], synced=False)
        monkeypatch.setattr(parquet_file, "_parsed", parsed.append)
        for _ in range(130):  # past each length at which a count takes another byte
            footer = parquet_file.append(file, parquet_file.last_footer(file, footer), [rows], synced=False)
    assert not parsed
    assert pq.read_table(path).to_pylist() == rows.to_pylist() * 132
    assert pq.read_metadata(path).num_rows == 9 * 132
