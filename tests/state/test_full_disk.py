"""A full disk holds a run back, and nothing is lost. A limit on the size of files stands in for it."""

import resource
import signal
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pyarrow.csv
import pyarrow.json
import pyarrow.parquet
import pytest
from support.command import PATIENCE, records_in, run, started, wait_for_log
from support.runs import Feed, running
from support.streams import forecasts, json_lines, sine_ticks

from stream_engine import StreamEngineError
from stream_engine.engine.ports import Writing
from stream_engine.runtime.assembly import sink_for

TICKS = sine_ticks(100, keys="ab")
READERS = {
    "jsonl": pyarrow.json.read_json,
    "csv": pyarrow.csv.read_csv,
    "parquet": pyarrow.parquet.read_table,
}


@contextmanager
def full_at(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        with patch("sys.dont_write_bytecode", True):  # an import would leave a file cut short
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


async def test_acknowledgements_stop_until_there_is_room():
    async with running(Feed(TICKS[:100], 10)) as live:
        await live.until(lambda: live.source.acknowledged == 100)
        with full_at(0):
            live.source.messages += TICKS[100:]
            await live.until(lambda: live.stats.state_error)
            stalled = live.source.acknowledged, live.stats.ticks
        assert stalled == (100, 100)
        assert await live.finish() == forecasts(TICKS)
    assert (live.source.acknowledged, live.stats.state_error) == (len(TICKS), None)


@pytest.mark.parametrize("kind", READERS)
async def test_an_output_file_waits_in_the_middle_of_a_record(kind, caplog):
    sink = sink_for(f"out.{kind}", Writing(3, live=True))
    async with running(Feed([], 10), sink, no_state=True) as live:
        await live.until(lambda: live.stats.started)
        with full_at(10_001):
            live.source.messages += TICKS
            await live.until(lambda: "waiting until there is room" in caplog.text)
        await live.stop_at_end()
    assert READERS[kind](f"out.{kind}")["seq"].to_pylist() == [record["seq"] for record in forecasts(TICKS)]


async def test_a_recording_waits_too(caplog):
    async with running(Feed([], 10), no_state=True, record="ticks.rec") as live:
        with full_at(2001):
            live.source.messages += TICKS
            await live.until(lambda: "waiting until there is room" in caplog.text)
        assert await live.finish() == forecasts(TICKS)
    assert records_in(run("run", "ticks.rec").stdout) == forecasts(TICKS)


async def test_a_stop_ends_the_wait_for_an_output(caplog):
    async with running(Feed(TICKS, 200), sink_for("out.jsonl", Writing(3, live=True)), no_state=True) as live:
        with full_at(0):
            await live.until(lambda: "waiting until there is room" in caplog.text)
            with pytest.raises(StreamEngineError, match="200 records were not delivered"):
                await live.stop_at_end()
    assert not Path("out.jsonl").read_bytes()


def test_a_run_can_be_stopped_while_the_disk_is_full():
    with started("run", "-", "--state", "state", "--horizon", 3) as process:
        process.stdin.write(json_lines(TICKS[:1]))
        process.stdin.flush()
        assert records_in(process.stdout.readline()) == forecasts(TICKS[:1])
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, 0))
        process.stdin.write(json_lines(TICKS[1:]))
        process.stdin.flush()
        wait_for_log(process, "check free space")
        process.send_signal(signal.SIGTERM)
        wait_for_log(process, "were not acknowledged")
        assert process.wait(PATIENCE) == 1
