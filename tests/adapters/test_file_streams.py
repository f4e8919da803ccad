"""Several files as one stream, the order that joins need, and time zones."""

import bz2
import gzip
import io
import lzma
import random
import zipfile
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from stream_engine.adapters.files.pacing import in_grains
from support.streams import batches_of, json_lines, read_file, save, sine_ticks, stamp

from stream_engine import UsageError


def table(minutes, header="time,x"):
    return header + "\n" + "".join(f"{stamp(minute)},{minute}\n" for minute in minutes)


def save_all(folder, files):
    for name, minutes in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        save(folder, table(minutes), name)
    return folder / "**" / "*.csv"


def ticks(result):
    return [(key, fields["x"]) for key, _, fields in result.rows]


@pytest.mark.parametrize(
    ("names", "key"),
    [
        (["btc-2024-01.csv", "btc-2024-02.csv"], "btc"),
        (["2023Q4_eth_1m.csv", "2024Q1_eth_1m.csv"], "eth_1m"),
        (["part9.csv", "part10.csv"], "part"),
        (["boiler/jan.csv", "boiler/feb.csv"], "boiler"),
    ],
)
def test_files_that_follow_on_are_one_series(tmp_path, names, key):
    minutes = [[0, 2, 1, 3, 3], [3, 4, 5]]  # a late tick and equal times stay as they are
    result = read_file(save_all(tmp_path, dict(zip(names, minutes, strict=True))), batch_values=2)
    assert ticks(result) == [(key, x) for part in minutes for x in part]
    assert f"one series, {key!r}" in result.notes


def test_a_pattern_gives_its_key_even_to_one_file(tmp_path):
    assert ticks(read_file(save_all(tmp_path, {"btc-2024-01.csv": [1]}))) == [("btc", 1)]


@pytest.mark.parametrize("form", ["{}-2024-0{}.csv", "{}/20240{}.csv"])
def test_files_side_by_side_are_a_series_each_in_the_order_of_time(tmp_path, form):
    files = {("s1", 1): [0, 2], ("s1", 2): [4, 6], ("s2", 1): [1, 3], ("s2", 2): [5, 7]}
    pattern = save_all(tmp_path, {form.format(*name): minutes for name, minutes in files.items()})
    assert ticks(read_file(pattern)) == [(f"s{1 + x % 2}", x) for x in range(8)]
    assert ticks(read_file(pattern, name="all")) == [("all", x) for x in range(8)]
    assert len({key for key, _ in ticks(read_file(pattern, keys=(":file",)))}) == 4


def test_a_series_is_the_same_beside_another_as_alone(tmp_path):
    result = read_file(save_all(tmp_path, {"a.csv": [0, 4, 2, 6], "b.csv": [1, 3, 5]}))
    assert [x for _, x in ticks(result)] == [0, 1, 3, 4, 2, 5, 6]


@pytest.mark.parametrize("start", [7, 9])
def test_rows_that_two_parts_share_come_once(tmp_path, start):
    result = read_file(save_all(tmp_path, {"p1.csv": range(10), "p2.csv": range(start, 20)}))
    assert ticks(result) == [("p", x) for x in range(20)]


def test_parts_may_differ_in_format_order_and_letter_case(tmp_path):
    save(tmp_path, table([2, 1, 0]), "log1.csv")
    save(tmp_path, gzip.compress(table([3, 4], "TIME,X").replace(",", ";").encode()), "log2.csv.gz")
    save(tmp_path, "time,x\n", "log3.csv")
    save(tmp_path, json_lines({"time": stamp(x), "x": x} for x in (5, 6)), "log4.jsonl")
    result = read_file(tmp_path / "log*")
    assert ticks(result) == [("log", x) for x in range(7)]
    assert result.faults == {"file skipped: no rows of numbers": 1}


def test_parts_with_no_times_follow_their_numbers(tmp_path):
    for number in (10, 9):
        save(tmp_path, f"x\n{number}\n", f"run{number}.csv")
    assert ticks(read_file(tmp_path / "*.csv")) == [("run", 9), ("run", 10)]


def test_the_file_at_fault_is_named(tmp_path):
    save(tmp_path, "time,y\n1,1\n", "b.csv")
    with pytest.raises(UsageError, match=r"b\.csv': --value 'x' is not a column"):
        read_file(save_all(tmp_path, {"a.csv": [1]}), values=("x",))
    with pytest.raises(UsageError, match="no file that matches"):
        read_file(tmp_path / "*.tsv")


@pytest.mark.parametrize("name", ["data.csv", "data.jsonl"])
def test_a_join_gets_a_file_sorted_by_symbol_in_the_order_of_time(tmp_path, name):
    rows = [{"key": "ab"[x % 2], "time": stamp(x), "x": x} for x in (0, 2, 4, 1, 3, 5)]
    text = "key,time,x\n" + "".join("{key},{time},{x}\n".format(**row) for row in rows)
    path = save(tmp_path, text if name == "data.csv" else json_lines(rows), name)
    assert ticks(read_file(path, joined=True, batch_values=4)) == [("ab"[x % 2], x) for x in range(6)]


def test_bars_need_times_and_a_file_can_be_named(tmp_path):
    path = save(tmp_path, "x\n1\n")
    assert ticks(read_file(path, name="boiler")) == [("boiler", 1)]
    with pytest.raises(UsageError, match="--time"):
        read_file(path, needs_times=True)


def zipped(data):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("inner/prices.csv", data)
        archive.writestr("__MACOSX/._prices.csv", "")
    return stream.getvalue()


@pytest.mark.parametrize(
    ("name", "pack"), [("a.zip", zipped), ("a.csv.xz", lzma.compress), ("a.csv.bz2", bz2.compress)]
)
def test_archives(tmp_path, name, pack):
    packed = pack(table([1, 2]).encode())
    assert ticks(read_file(save(tmp_path, packed, name))) == [("a", 1), ("a", 2)]
    with pytest.raises(UsageError, match="cannot be unpacked"):
        read_file(save(tmp_path, packed[:-30], name))


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("minutes", [7, 30, 60])
@pytest.mark.parametrize(
    ("zone", "start"),
    [("Europe/Rome", "2024-10-26T20"), ("Europe/Rome", "2024-03-30T20"), ("America/Halifax", "2024-11-03")],
)
def test_local_times_through_a_change_of_the_clocks(tmp_path, zone, start, minutes, newest_first):
    first = datetime.fromisoformat(start).replace(tzinfo=UTC)
    moments = [first + timedelta(minutes=offset) for offset in range(0, 600, minutes)]
    lines = [f"{key},{t.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M},1\n" for t in moments for key in "ab"]
    path = save(tmp_path, "key,time,x\n" + "".join(lines[::-1] if newest_first else lines))
    result = read_file(path, timezone=zone, batch_values=random.Random(minutes).randint(1, 9))
    expected = [(key, f"{moment:%Y-%m-%dT%H:%M:%S}") for moment in moments for key in "ab"]
    assert ([row[:2] for row in result.rows], result.faults) == (expected, {})


@pytest.mark.parametrize(
    ("cell", "utc", "faults"),
    [
        ("2024-07-01T12:00:00Z", "2024-07-01T12:00:00", 0),
        ("2024-07-01 12:00:00-03:00", "2024-07-01T15:00:00", 0),
        ("1719835200", "2024-07-01T12:00:00", 0),
        ("31.07.2024 12:00", "2024-07-31T10:00:00", 0),
        ("2024-01-31", "2024-01-30T23:00:00", 0),
        ("2024-03-31 02:30", "2024-03-31T01:30:00", 1),
    ],
)
def test_a_zone_applies_only_to_times_that_name_none(tmp_path, cell, utc, faults):
    result = read_file(save(tmp_path, f"time,x\n{cell},1\n"), timezone="Europe/Rome")
    assert (result.rows[0][1], result.faults.total()) == (utc, faults)


def test_progress_keeps_pace_with_a_slowed_replay():
    (batch,) = batches_of(sine_ticks(4))
    batch.progress = 1.0
    assert [part.progress for part in in_grains([batch], 1.0) if part.ticks] == [0.25, 0.5, 0.75, 1.0]
