"""Whatever is wrong with a state directory is said in one line, and nothing in it is harmed."""

import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support.command import run
from support.runs import Feed, completed, running
from support.streams import forecasts, sine_ticks

from stream_engine import StreamEngineError, UsageError
from stream_engine.engine.options import DEFAULT_STATE
from stream_engine.state import upkeep

TICKS = sine_ticks(100, keys="ab")
STATE = Path(DEFAULT_STATE)
FILE = STATE / "state.db"


async def refused(message, error=StreamEngineError):
    before = FILE.read_bytes()
    with pytest.raises(error, match=message):
        await completed(TICKS)
    assert FILE.read_bytes() == before


async def test_a_second_process_is_refused_and_the_first_carries_on():
    async with running(Feed(TICKS, 10)) as first:
        second = run("run", "-", "--state", STATE, stdin=b"1\n")
        assert (second.returncode, second.stdout) == (1, b"")
        assert "in use by another process" in second.stderr
        with pytest.raises(StreamEngineError, match="in use"):
            upkeep.reset(STATE, None)
        assert await first.finish() == forecasts(TICKS)


@pytest.mark.parametrize("keep", [0, 10, 4096, 30_000, -4096])
async def test_a_file_that_was_cut_short_is_refused(keep):
    await completed(TICKS)
    FILE.write_bytes(FILE.read_bytes()[:keep])
    await refused("is damaged .* restore a backup")


async def test_spoilt_bytes_are_refused_or_are_harmless():
    await completed(TICKS[:160])
    sound, chance, refusals = FILE.read_bytes(), random.Random(0), 0
    for at in [*chance.sample(range(len(sound)), 20), *chance.sample(range(3500, 4096), 10), 0, 16, 4096]:
        shutil.rmtree(STATE)
        STATE.mkdir()
        FILE.write_bytes(spoilt := sound[:at] + bytes([sound[at] ^ 0x10]) + sound[at + 1 :])
        try:
            assert await completed(TICKS) == forecasts(TICKS)[160:]
        except StreamEngineError as error:
            refusals += "is damaged" in str(error)
            assert FILE.read_bytes() == spoilt
    assert refusals > 15


async def test_a_damaged_key_is_named_and_can_be_reset():
    await completed(TICKS[:160])
    with closing(sqlite3.connect(FILE)) as database, database:
        database.execute("UPDATE keys SET data = x'00' WHERE name = 'a'")
    await refused("key 'a'.*state reset")
    upkeep.reset(STATE, ["a"])
    assert [(record["key"], record["seq"]) for record in await completed(TICKS[:162])] == [
        ("a", 1),
        ("b", 81),
    ]


@pytest.mark.parametrize(("lost", "first"), [(("*-wal", "*-shm"), 190), (("tail",), 10)])
async def test_commits_that_a_damaged_log_has_lost_are_noticed(lost, first):
    async with running(Feed(TICKS[:first], first), commit_interval="10ms") as live:
        await live.until(lambda: live.source.acknowledged == first)
        live.source.messages += TICKS[first : first + 10]
        await live.until(lambda: live.source.acknowledged == first + 10)
        shutil.copytree(STATE, "copy", ignore=shutil.ignore_patterns(*lost))
    with pytest.raises(StreamEngineError, match="latest commits are missing"):
        await completed(TICKS, state="copy")


async def test_a_newer_format_asks_for_an_upgrade():
    await completed(TICKS)
    with closing(sqlite3.connect(FILE)) as database:
        database.execute("PRAGMA user_version = 99")
    await refused("format 99.*upgrade")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"state": __file__}, "is a file"),
        ({"state": "here", "no_state": True}, "contradict"),
        ({"commit_interval": "soon"}, "not a duration"),
        ({"spill": -1}, "--spill"),
    ],
)
async def test_misuse(options, message):
    with pytest.raises(UsageError, match=message):
        await completed(TICKS, **options)
