"""After a restart, whatever shows the present has each key's last record at once."""

import pytest
from support.command import finish
from support.runs import Collector, Feed, running
from support.served import served
from support.streams import sine_ticks

from stream_engine.runtime import pipeline

TICKS = sine_ticks(60, ["a", "b", "c"])
OPTIONS = {"quantile": (0.1,), "moments": True, "total": "1h"}


class Showing(Collector):
    recalls = True


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def last_by_key(records):
    return [record for _, record in sorted({record["key"]: record for record in records}.items())]


@pytest.mark.parametrize("size", [1, 180])
async def test_a_sink_that_recalls_gets_the_last_records_and_others_get_none(size):
    async with running(Feed(TICKS, size), **OPTIONS) as run:
        before = await run.finish()
    for sink, expected in [(Collector(), []), (Showing(), last_by_key(before))]:
        async with running(Feed(TICKS), sink, **OPTIONS) as run:
            await run.until(lambda: not run.stats.recovering)
            assert await run.finish() == expected


async def test_after_a_crash_they_are_the_journals_and_no_key_goes_back(monkeypatch):
    monkeypatch.setattr(pipeline, "CONFIRM_EVERY", 0.01)
    async with running(Feed(TICKS[:90], 9)) as run:
        await run.finish()
    async with running(Feed(TICKS, 9)) as run:
        await run.until(lambda: run.source.acknowledged == 180 and run.sink.synced == 90)
        before = run.sink.records
    async with running(Feed(TICKS), Showing()) as run:
        await run.until(lambda: not run.stats.recovering)
        after = await run.finish()
    assert last_by_key(after) == last_by_key(before)
    for key in "abc":
        seqs = [record["seq"] for record in after if record["key"] == key]
        assert seqs == sorted(set(seqs))


def test_the_first_request_after_a_restart_has_the_forecasts_and_a_file_no_repeat(tmp_path):
    arguments = "run", "-", "--state", tmp_path / "state", "--to", tmp_path / "out.jsonl"
    with served(*arguments) as server:
        server.send(TICKS)
        before = server.json("/forecasts")
        finish(server.process)
    with served(*arguments) as server:
        assert server.json("/forecasts") == before
        finish(server.process)
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == len(TICKS)
