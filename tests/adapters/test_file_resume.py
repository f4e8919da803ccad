"""A file that is replayed again into the same state gives only the ticks that are new."""

import asyncio
import random

import msgspec
import pyarrow.parquet
import pytest
from support.command import run
from support.streams import json_lines, save, stamp, summarise

from stream_engine.engine.ports import Reading
from stream_engine.engine.registry import source_for


def replay(path, cursor, batches=None, size=4):
    """The values given by that many batches, whose cursors are merged into `cursor` as a state does."""

    async def collect():
        source = source_for(str(path), Reading(name="k", batch_values=size))
        source.resume("identity", msgspec.msgpack.decode(msgspec.msgpack.encode(cursor or None)))
        async with source:
            return [batch async for batch in source.batches()][:batches]

    given = asyncio.run(collect())
    for batch in given:
        cursor |= batch.cursor or {}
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
    assert "already past the first 5 ticks" in done.stderr
    written = pyarrow.parquet.read_table(out).to_pydict()
    assert (written["seq"], written["observed"]) == (list(range(1, 9)), list(range(8)))
