"""A source that is silent costs no writes, and its bars close all the same."""

import asyncio
import time

from support.command import records_in, run
from support.runs import Feed, running

from stream_engine.engine.plan import Plan


def live_feed(messages):
    feed = Feed(messages)
    feed.real_time = True
    return feed


async def test_beats_are_not_journalled_while_no_bar_is_due(monkeypatch):
    monkeypatch.setattr(Plan, "beat", 10**7)
    async with running(feed := live_feed([]), every="364d") as live:
        journal = live._pipeline._journal
        for messages in ([], [{"time": time.time(), "x": 1}]):
            feed.messages += messages
            await live.until(lambda: journal.last and live.stats.ticks == len(feed.messages))
            before = journal.last
            await asyncio.sleep(0.5)
            assert journal.last <= before + 10  # of 50 beats; some pass while the engine is busy


async def test_quiet_bars_close_and_are_replayed_alike():
    async with running(live_feed([{"time": time.time(), "x": 1}]), every="500ms", record="ticks") as live:
        await live.until(lambda: len(live.sink.records) >= 3)
        records = await live.finish()
    assert records_in(run("run", "ticks").stdout) == records
