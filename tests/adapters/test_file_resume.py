"""A file that is replayed again into the same state gives only the ticks that are new."""

import asyncio
import os
import random
import time

import msgspec
import pyarrow.parquet
import pytest
from support.command import run
from support.streams import json_lines, save, stamp, summarise

from stream_engine.engine.ports import Reading
from stream_engine.runtime.assembly import source_for
from stream_engine.state.store import Origin


def replay(path, cursor, batches=None, size=4):
    """The values given by that many batches, whose cursors are merged into `cursor` as a state does."""

    async def collect():
        source = source_for(str(path), Reading(name="k", batch_values=size))
        source.resume("identity", msgspec.msgpack.decode(msgspec.msgpack.encode(cursor or None)))
        async with source:
            return [batch async for batch in source.batches()][:batches]

    given, origin = asyncio.run(collect()), Origin("files", False, cursor)
    for batch in given:
        origin.advance(batch.cursor)
    return [fields["x"] for _, _, fields in summarise(given).rows]


def table(rows):
    return "time,x\n" + "".join(f"{stamp(x // 3)},{x}\n" for x in rows)


FORMS = {
    "equal times.csv": table,
    "newest first.csv": lambda rows: table(reversed(rows)),
    "late ticks.csv": lambda rows: "time,x\n" + "".join(f"{stamp(x - 5 * (x % 7 == 6))},{x}\n" for x in rows),
    "no times.csv": lambda rows: "x\n" + "".join(f"{x}\n" for x in rows),
    "keys.csv": lambda rows: "key,time,x\n" + "".join(f"{x % 3},{stamp(x)},{x}\n" for x in rows),
    "fields come and go.jsonl": lambda rows: json_lines(
        {"x": x} | {"y": 1} if x % 5 else {"x": x} for x in rows
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_crashes_and_appended_rows(tmp_path, form):
    chance, cursor, learnt = random.Random(form), {}, []
    for length in (10, 10, 17, 29):
        path = save(tmp_path, FORMS[form](range(length)), form)
        learnt += replay(path, cursor, batches=chance.randint(2, 4), size=chance.randint(1, 6))
    assert learnt + replay(path, cursor) == list(range(29))
    assert replay(path, cursor) == []


def test_a_file_that_loses_its_oldest_rows_goes_on_by_time(tmp_path):
    cursor = {}
    replay(save(tmp_path, table(range(11))), cursor)
    assert replay(save(tmp_path, table(range(6, 15))), cursor) == [11, 12, 13, 14]
    assert replay(save(tmp_path, table(range(15, 18))), cursor) == [15, 16, 17]
    assert replay(save(tmp_path, table(range(9))), cursor) == []


def test_other_rows_with_no_times_are_all_new(tmp_path):
    cursor = {}
    replay(save(tmp_path, "x\n1\n2\n"), cursor)
    assert replay(save(tmp_path, "x\n3\n4\n5\n"), cursor) == [3, 4, 5]


def test_a_pattern_that_matches_one_more_file(tmp_path):
    cursor = {}
    replay(save(tmp_path, table(range(6)), "1.csv"), cursor)
    save(tmp_path, table(range(6, 9)), "2.csv")
    assert replay(tmp_path / "*.csv", cursor) == [6, 7, 8]


def test_a_second_run_adds_only_the_new_rows_to_the_output(tmp_path):
    out = tmp_path / "out.parquet"
    for length in (5, 8):
        done = run("run", save(tmp_path, table(range(length))), "--state", tmp_path / "state", "--to", out)
        assert done.returncode == 0, done.stderr
    assert "already past 5 ticks" in done.stderr
    written = pyarrow.parquet.read_table(out).to_pydict()
    assert (written["seq"], written["observed"]) == (list(range(1, 9)), list(range(8)))


YEARS = 9 * 365 * 1440  # in minutes


def dated(rows, wrong=(), by=YEARS):
    return "time,x\n" + "".join(f"{stamp(x + by * (x in wrong))},{x}\n" for x in rows)


@pytest.mark.parametrize(
    ("wrong", "by"),
    [([99], YEARS), ([97, 98, 99], YEARS), ([60], YEARS), ([99], 180), ([99], -YEARS)],
    ids=str,
)
@pytest.mark.parametrize(("later", "start"), [("kept", 40), ("last", 40), ("corrected", 0), ("gone", 100)])
def test_a_wrong_date_says_nothing_of_later_downloads(tmp_path, by, wrong, later, start):
    cursor = {}
    assert replay(save(tmp_path, dated(range(100), wrong, by)), cursor, size=30) == list(range(100))
    rows = [x for x in range(start, 300) if x not in wrong or later in ("kept", "corrected")]
    rows += [x for x in wrong if later == "last" and by > 0 and x > 90]  # as in a download that is sorted
    path = save(tmp_path, dated(rows, () if later == "corrected" else wrong, by))
    learnt = replay(path, cursor, size=30)
    assert [x for x in learnt if x not in wrong or later != "corrected"] == list(range(100, 300))
    assert replay(path, cursor, size=1000) == []
    assert replay(save(tmp_path, dated(range(290, 310))), cursor) == list(range(300, 310))


def test_many_wrong_dates_that_sort_to_the_end_are_learnt_once(tmp_path):
    cursor, learnt, wrong = {}, [], range(5, 600, 6)
    for start in (0, 100, 200):
        rows = sorted(range(start, start + 400), key=lambda x: (x in wrong, x), reverse=True)
        learnt += replay(save(tmp_path, dated(rows, wrong)), cursor, size=90)
    assert sorted(learnt) == list(range(600))


@pytest.mark.parametrize("size", [7, 1000])
@pytest.mark.parametrize(("beyond", "revised"), [(1, False), (5, False), (40, False), (40, True)])
def test_a_download_that_fills_an_old_hole_gives_only_what_follows(tmp_path, beyond, revised, size):
    cursor, end = {}, 400 + beyond
    replay(save(tmp_path, dated([*range(100), *range(400, end)])), cursor, size=size)
    text = dated(range(460)).replace(f",{end - 1}\n", ",7\n" if revised else f",{end - 1}\n")
    assert replay(save(tmp_path, text), cursor, size=size) == list(range(end, 460))
    assert replay(save(tmp_path, dated(range(470))), cursor, size=size) == list(range(460, 470))


def test_a_revised_last_row_is_not_learnt_again(tmp_path):
    cursor = {}
    replay(save(tmp_path, dated([*range(20), 23])), cursor)
    assert replay(save(tmp_path, dated([*range(5, 20), 23, 24]).replace(",23\n", ",7\n")), cursor) == [24]


def plain(values, start=0):
    return "t,x\n" + "".join(f"{t},{x}\n" for t, x in enumerate(values, start))


def bare(values, start=0):
    return "x\n" + "".join(f"{x}\n" for x in values)


@pytest.mark.parametrize("form", [plain, bare])
def test_without_dates_an_edited_or_older_copy_is_recognised(tmp_path, form):
    cursor = {}
    replay(save(tmp_path, form([*range(39), 3])), cursor)
    assert replay(save(tmp_path, form(range(10, 45), 10)), cursor) == list(range(40, 45))
    assert replay(save(tmp_path, form(range(10, 30), 10)), cursor) == []


@pytest.mark.parametrize("form", [plain, bare])
def test_another_experiment_that_starts_and_ends_at_rest_is_new(tmp_path, form):
    cursor = {}
    for pulse in ([1, 2, 3], [4, 5, 6]):
        values = [0] * 20 + pulse + [0] * 20
        assert replay(save(tmp_path, form(values)), cursor) == values


def test_marks_of_format_1(tmp_path):
    def released():  # for table(range(11))
        return {"k": [11, 110490842, 1704412980000000000, 2]}

    assert replay(save(tmp_path, table(range(13))), released()) == [11, 12]
    assert replay(save(tmp_path, table(range(6, 13))), cursor := released()) == [11, 12]
    assert replay(save(tmp_path, table(range(14))), cursor) == [13]


LINES = {
    "dates.csv": ("time,x\n", lambda i, x: f"{stamp(i)},{x}\n"),
    "keys.csv": ("key,time,x\r\n", lambda i, x: f"{'ab'[i % 2]},{stamp(i // 4)},{x}\r\n"),
    "late ticks.csv": ("time,x\n", lambda i, x: f"{stamp(i - 5 * (i % 9 == 8))},{x}\n"),
    "plain clock.csv": ("t,x\n", lambda i, x: f"{i / 2},{x}\n"),
    "no clock.csv": ("x\n", lambda i, x: f"{x}\n"),
    "objects.jsonl": ("", lambda i, x: json_lines([{"time": stamp(i), "x": x}]).decode()),
    "no clock.jsonl": ("", lambda i, x: json_lines([{"x": x}]).decode()),
}


@pytest.mark.parametrize("rolling", [False, True])
@pytest.mark.parametrize("form", LINES)
def test_any_cuts_give_the_ticks_of_the_whole(tmp_path, form, rolling):
    chance, (header, line), cursor, learnt = random.Random(f"{form}{rolling}"), LINES[form], {}, []
    values = [round(chance.uniform(-20, 120), 3) for _ in range(120)]
    text, start, path = "".join(map(line, range(120), values)), 0, tmp_path / form
    for end in [*sorted(chance.sample(range(len(text) // 8, len(text)), 8)), len(text)]:
        path.write_bytes((header + text[start:end]).encode())
        learnt += replay(path, cursor, size=chance.randint(1, 40))
        if rolling:
            start = len("".join(text[:end].splitlines(keepends=True)[: -chance.randint(10, 30)]))
    assert learnt == values


def test_any_cuts_give_the_records_of_the_whole(tmp_path):
    text = "time,x\n" + "".join(f"{stamp(i)},{14.942 + i % 7:.3f}\n" for i in range(60))
    parts = [
        run("run", save(tmp_path, text[:end]), "--state", tmp_path / "state")
        for end in (text.index("14.942", 900) + 1, len(text))
    ]
    assert "last line held back" in parts[0].stderr
    assert parts[0].stdout + parts[1].stdout == run("run", save(tmp_path, text)).stdout


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (bare(f"{x}.25" for x in range(20)), "a.csv"),
        (bare(f'"{x}"' for x in range(20)), "a.csv"),
        (dated(reversed(range(20))), "a.csv"),
        (json_lines({"x": x} for x in range(20)), "a.jsonl"),
    ],
    ids=["all its decimals", "quoted", "newest first", "an object"],
)
def test_a_last_line_that_shows_itself_whole_needs_no_line_end(tmp_path, text, name):
    assert len(replay(save(tmp_path, text.rstrip(), name), {})) == 20


@pytest.mark.parametrize(("name", "text"), [("a.csv", "x\n1"), ("a.jsonl", '{"x": 1')])
def test_a_first_row_that_is_half_written_is_no_error(tmp_path, name, text):
    assert replay(save(tmp_path, text, name), {}) == []


def test_a_file_that_is_left_alone_is_finished(tmp_path):
    cursor, path = {}, save(tmp_path, "x\n1\n2\n3")
    assert [replay(path, cursor) for _ in range(3)] == [[1, 2], [3], []]
    os.utime(path, (0, time.time() - 100))
    assert replay(path, {}) == [1, 2, 3]


def test_a_line_that_is_visibly_cut_or_still_open_waits(tmp_path):
    cursor, path = {}, save(tmp_path, "x\n1.5\n2.5\n3")
    assert [replay(path, cursor) for _ in range(2)] == [[1.5, 2.5], []]
    cursor, path = {}, save(tmp_path, "x\n1\n2\n3")
    with path.open("a"):
        assert [replay(path, cursor) for _ in range(2)] == [[1, 2], []]
    assert replay(path, cursor) == [3]
