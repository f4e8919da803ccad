"""A replay gives the forecasts of the run that was recorded."""

import asyncio
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from stream_engine.adapters.files import pacing
from support.command import records_in, run
from support.runs import Collector, Feed, completed, running, without_repeats
from support.streams import forecasts, save, sine_ticks

from stream_engine import StreamEngineError, UsageError
from stream_engine.engine.options import DEFAULT_STATE, RunOptions
from stream_engine.runtime.assembly import assemble
from stream_engine.state import upkeep

TICKS = sine_ticks(100, keys="ab")
RECORDING = Path("ticks.rec")


async def replayed(path=RECORDING, **options):
    (source,), _ = assemble([(str(path), given := RunOptions(**options))], given)
    async with running(source, **options) as replay:
        await replay.task
    return replay.sink.records


async def recorded(messages, size=3, **options):
    return await completed(messages, size, record=str(RECORDING), **options)


async def test_bars_that_the_wall_clock_closed_close_alike():
    feed = Feed([{"key": "a", "time": time.time(), "value": 1}])
    feed.real_time = True
    async with running(feed, record=str(RECORDING), every="100ms") as live:
        for value in range(2, 5):
            await live.until(lambda value=value: len(live.sink.records) >= 2 * value)
            feed.messages += [{"key": key, "time": time.time(), "value": value} for key in "ab"]
        records = await live.finish()
    assert await replayed(every="100ms") == records


async def test_a_recording_that_is_cut_off_anywhere_gives_a_start_of_the_forecasts():
    records, whole = await recorded(TICKS[:12]), RECORDING.read_bytes()
    lengths = set()
    for size in [*range(6, len(whole), 23), len(whole)]:
        RECORDING.write_bytes(whole[:size])
        lengths.add(len(start := await replayed()))
        assert start == records[: len(start)]
    assert lengths == {0, 3, 6, 9, 12}


@pytest.mark.parametrize("power_cut", [False, True])
async def test_restarts_add_to_it_with_no_gap_and_no_repeat(power_cut):
    async with running(Feed(TICKS[:90], 3), record=str(RECORDING), commit_interval="1h") as first:
        await first.until(lambda: len(first.sink.records) == 90)
    if power_cut:  # the journal loses its end, which comes again in other batches
        for path in Path(DEFAULT_STATE).glob("recent-*"):
            path.unlink()
    else:
        RECORDING.write_bytes(RECORDING.read_bytes()[:-500])
    await recorded(TICKS[:150], 7)
    await recorded(TICKS)
    assert await replayed() == forecasts(TICKS)


async def test_runs_with_no_state_each_start_afresh_in_the_replay_too():
    records = await recorded(TICKS[:90], no_state=True) + await recorded(TICKS[90:], no_state=True)
    assert await replayed() == records


async def test_it_holds_what_a_warm_state_knew_and_follows_a_reset():
    await completed(TICKS[:100])
    records = await recorded(TICKS[:150])
    upkeep.reset(Path(DEFAULT_STATE), ["a"])
    records += await recorded(TICKS)
    assert [(record["key"], record["seq"]) for record in records[49:52]] == [("b", 75), ("a", 1), ("b", 76)]
    assert await replayed() == records


async def test_a_state_learns_a_recording_once_and_a_backup_catches_up_from_it():
    await recorded(TICKS[:100])
    upkeep.back_up(Path(DEFAULT_STATE), Path("backup"))
    await recorded(TICKS)
    assert await replayed(state="new") == forecasts(TICKS)
    assert await replayed(state="new") == await replayed(state=DEFAULT_STATE) == []
    assert await replayed(state="backup") == forecasts(TICKS)[100:]


async def test_damage_in_the_middle_and_a_newer_format_are_named():
    await recorded(TICKS)
    whole = RECORDING.read_bytes()
    RECORDING.write_bytes(whole[:3000] + b"????" + whole[3004:])
    with pytest.raises(StreamEngineError, match="damaged at byte"):
        await replayed()
    RECORDING.write_bytes(whole[:4] + b"\x09" + whole[5:])
    with pytest.raises(StreamEngineError, match=r"format 9.*upgrade"):
        await replayed()


async def test_another_file_is_never_recorded_over():
    RECORDING.write_text("SERC,b\n1,2\n")
    with pytest.raises(UsageError, match="not a recording"):
        await recorded(TICKS)
    assert RECORDING.read_text() == "SERC,b\n1,2\n"


async def test_speed_keeps_the_recorded_pauses(monkeypatch):
    async with running(Feed(TICKS[:10]), record=str(RECORDING)) as live:
        await live.until(lambda: len(live.sink.records) == 10)
        await asyncio.sleep(0.2)
        live.source.messages += TICKS[10:20]
        records = await live.finish()
    naps = []
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: sum(naps), sleep=naps.append))
    assert await replayed(speed=0.5) == records
    assert sum(naps) > 0.35


async def test_speed_paces_a_file_by_its_times_and_a_crash_repeats_no_tick(tmp_path):
    rows = sorted("{key},{time},{value}\n".format(**tick) for tick in TICKS)
    path = save(tmp_path, "key,time,value\n" + "".join(rows))
    options = {"speed": 60 * 100, "state": "state"}
    (source,), _ = assemble([(str(path), given := RunOptions(**options))], given)
    async with running(source, Collector(accepts=20), **options) as first:
        await first.until(lambda: len(first.sink.records) >= 20)
    assert [record["key"] for record in first.sink.records[:4]] == [*"abab"]
    assert len(first.sink.records) < len(TICKS)
    assert without_repeats(first.sink.records + await replayed(path, **options)) == without_repeats(
        forecasts(TICKS)
    )


async def test_speed_needs_times(tmp_path):
    with pytest.raises(UsageError, match="--speed needs ticks with times"):
        await replayed(save(tmp_path, "x\n1.5\n2.5\n"), speed=2)


async def test_the_commands_take_the_recorded_options_unless_others_are_given():
    records = await recorded(TICKS, every="2m", agg=("mean",))
    assert records_in(run("run", RECORDING).stdout) == records
    other = records_in(run("run", RECORDING, "--every", "auto", "--horizon", 12).stdout)
    assert (len(other), len(other[0]["channels"]["value"]["value"])) == (len(TICKS), 12)
    assert b"Key 'a' (bars of 2m), after 49 ticks" in run("explain", RECORDING).stdout
    assert run("backtest", RECORDING, "--json").returncode == 0


def test_a_tilde_that_names_no_user_is_part_of_the_name():
    done = run("run", "-", "--model", "naive", "--state", "~no-one", "--record", "~no-one.rec", stdin=b"1\n")
    assert done.returncode == 0, done.stderr
    assert "Key 'stdin'" in run("explain", "~no-one").stdout.decode()
    assert run("run", "file://~no-one.rec").stdout == done.stdout
