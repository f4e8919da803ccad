"""A sink that is slow or cut off costs bounded memory, and each forecast is delivered or counted."""

import asyncio

import pytest
from support.runs import Collector, Feed, running
from support.streams import forecasts, sine_ticks

from stream_engine.runtime import intake
from stream_engine.runtime.pipeline import LOST

TICKS = sine_ticks(500, keys="ab")


class Exchange(Feed):
    can_wait = False


async def jam(run):
    """One batch at a time, or an engine that is slow to start would take most of the ticks as one."""
    for start in range(0, 8, 2):
        run.source.messages += TICKS[start : start + 2]
        await run.until(lambda: run.stats.ticks == len(run.source.messages))
    run.source.messages += TICKS[8:]


async def test_a_source_that_cannot_wait_spills_to_the_disk_while_the_sink_is_cut():
    async with running(Exchange([], 2), Collector(accepts=0)) as run:
        await jam(run)
        await run.until(lambda: run.source.acknowledged == len(TICKS))
        assert run.stats.waiting + run.stats.ticks == len(TICKS)
        assert run.stats.waiting > len(TICKS) / 2
        assert run.stats.waiting_since
        assert not run._pipeline._journal._uncommitted
        run.sink.accepts = len(TICKS)
        assert await run.finish() == forecasts(TICKS)
    assert (run.stats.waiting, run.stats.waiting_since, run.stats.faults) == (0, None, {})


@pytest.mark.parametrize("options", [{"spill": 0}, {"no_state": True}])
async def test_past_the_limit_every_tick_is_forecast_or_counted(options, monkeypatch, caplog):
    monkeypatch.setattr(intake, "MEMORY_BYTES", 50_000)
    async with running(Exchange(TICKS, 2), Collector(accepts=0), **options) as run:
        await run.until(lambda: run.source.sent == len(TICKS))
        run.sink.accepts = len(TICKS)
        delivered = len(await run.finish())
    assert 0 < delivered == len(TICKS) - run.stats.faults[LOST] < len(TICKS)
    assert "see --spill" in caplog.text


async def test_a_sink_at_half_the_rate_slows_a_source_that_can_wait():
    class Slow(Collector):
        lag = 0

        async def write(self, batch):
            self.lag = max(self.lag, run.source.sent - len(self.records))
            await asyncio.sleep(0.005)
            await super().write(batch)

    async with running(Feed(TICKS, 10), Slow()) as run:
        assert await run.finish() == forecasts(TICKS)
    assert run.sink.lag <= 12 * 10


async def test_a_source_with_a_lead_runs_that_far_ahead_of_a_cut_sink():
    source = Feed([], 10)
    source.lead = 4000
    async with running(source, Collector(accepts=0)) as run:
        await jam(run)
        await run.until(lambda: run.stats.waiting > 70)
        assert source.sent < len(TICKS)
        run.sink.accepts = len(TICKS)
        assert await run.finish() == forecasts(TICKS)


async def test_publish_latest_learns_every_tick_and_sends_the_newest_of_each_key():
    async with running(Feed(TICKS, 10), Collector(accepts=1), publish="latest") as run:
        await run.until(lambda: run.stats.ticks == len(TICKS))
        run.sink.accepts = len(TICKS)
        records = await run.finish()
    expected = forecasts(TICKS)
    assert records[-2:] == expected[-2:]
    assert len(records) <= 6
    assert all(record in expected for record in records)
