"""A restart gives the forecasts of an unbroken run."""

import asyncio
import logging
import random
from pathlib import Path

import pytest
from support.runs import Collector, Feed, completed, running, without_repeats
from support.streams import engine_for, forecasts, sine_ticks

from stream_engine import StreamEngineError, UsageError
from stream_engine.engine.keys import cache
from stream_engine.engine.options import DEFAULT_STATE
from stream_engine.runtime import pace, pipeline
from stream_engine.state import store
from stream_engine.state.store import Origin, Store

TICKS = sine_ticks(150, keys="ab")
STATE = Path(DEFAULT_STATE)


def stored():
    """How far the checkpoint goes, and how many batches the journal has after it."""
    with Store.snapshot(STATE) as snapshot:
        head = snapshot.head()
        return head.origins[0].cursor, len(list(snapshot.backlog(head)))


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(pace, "LONGEST_JOURNAL", 3000)
    monkeypatch.setattr(pace, "_LEAST_PAUSE", 0)
    monkeypatch.setattr(pipeline, "CONFIRM_EVERY", 0.01)
    monkeypatch.setattr(pace, "INTERVAL", 0.01)


async def test_a_clean_stop_repeats_nothing_and_leaves_no_journal():
    first = await completed(TICKS[:200])
    assert stored() == (200, 0)
    assert first + await completed(TICKS) == forecasts(TICKS)


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize("power_cut", [False, True])
@pytest.mark.parametrize("options", [{}, {"every": "3m"}, {"every": "2m", "join": ("both=a,b",)}])
async def test_crashes_at_seeded_moments_change_no_forecast(power_cut, options):
    chance, seen = random.Random(len(options)), []
    for moment in sorted(chance.sample(range(len(TICKS)), 12)):
        async with running(Feed(TICKS[: moment + 9], chance.choice([1, 2, 7])), **options) as run:
            await run.until(lambda moment=moment: run.source.sent >= moment)
            await asyncio.sleep(chance.random() / 100)
        seen += run.sink.records[: run.sink.synced if power_cut else None]
        for path in STATE.glob("recent-*") if power_cut else ():
            path.write_bytes(path.read_bytes()[: chance.randrange(300)])
    seen += await completed(TICKS, **options)
    assert without_repeats(seen) == without_repeats(forecasts(TICKS, engine_for(horizon=3, **options)))


async def test_a_forecast_goes_out_before_the_commit_and_the_acknowledgement_after_it():
    async with running(Feed(TICKS[:1]), commit_interval="1h") as run:
        await run.until(lambda: run.source.acknowledged == 1)
        run.source.messages += TICKS[1:20]
        await run.until(lambda: len(run.sink.records) == 20)
        assert run.source.acknowledged == 1
    async with running(Feed(TICKS[:20])) as again:
        assert again.source.sent == 20
        assert again.source.identity == run.source.identity
        assert await again.finish() == run.sink.records


async def one_by_one(run, ticks):
    for tick in ticks:
        run.source.messages.append(tick)
        await run.until(lambda: run.source.acknowledged == len(run.source.messages))


@pytest.mark.parametrize("direct", [True, False])
@pytest.mark.parametrize("count", [3, 8, 9, 21])
async def test_lone_ticks_that_were_acknowledged_outlast_a_power_cut(monkeypatch, count, direct):
    monkeypatch.setattr(store, "_TAIL_BYTES", 8 * 512)
    if not direct:
        monkeypatch.delattr(store.os, "O_DIRECT")
    async with running(Feed([]), commit_interval="1ms") as run:
        await one_by_one(run, TICKS[:count])
        with Store.snapshot(STATE) as snapshot:
            ((commits,),) = snapshot.database.execute("SELECT count(*) FROM journal")
    assert commits == (count // 9 if direct else count)
    for path in STATE.glob("recent-*"):
        path.unlink()
    async with running(Feed(TICKS[:30])) as again:
        assert again.source.sent == count
        assert await again.finish() == forecasts(TICKS[:30])


@pytest.mark.usefixtures("eager")
async def test_the_tail_of_a_deleted_state_hides_no_forecast():
    async with running(Feed([])) as run:
        await one_by_one(run, TICKS[:11])
        await run.until(lambda: run._pipeline._journal.published)
        await one_by_one(run, TICKS[11:12])
    assert any(published for published, _ in store._tail_contents(STATE))
    for path in STATE.glob("state.db*"):
        path.unlink()
    async with running(Feed(TICKS[:12]), commit_interval="0") as again:
        assert again._pipeline._journal.published == 0
        assert await again.finish() == forecasts(TICKS[:12])


async def test_a_damaged_commit_in_the_tail_is_noticed():
    async with running(Feed([]), commit_interval="1ms") as run:
        await one_by_one(run, TICKS[:3])
    for path in STATE.glob("recent-*"):
        path.unlink()
    with (STATE / "tail").open("r+b") as file:
        file.seek(512 + 30)
        file.write(b"spoilt")
    with pytest.raises(StreamEngineError, match="latest commits are missing"):
        await completed(TICKS)


async def test_an_hour_brings_a_checkpoint_only_if_keys_have_fallen_idle(monkeypatch):
    monkeypatch.setattr(pace, "LONGEST_IDLE", 0)
    ticks = sine_ticks(40, keys="ab")
    async with running(Feed([], 2)) as run:
        for end in range(2, 22, 2):
            run.source.messages = ticks[:end]
            await run.until(lambda end=end: len(run.sink.records) == end)
        assert stored()[0] is None
        run.source.messages = ticks[:21]
        await run.until(lambda: stored()[0] == 21)
        await run.until(lambda: list(run.engine.keys) == ["a"])
        run.source.messages = ticks
        assert await run.finish() == forecasts(ticks)


async def test_with_no_commit_interval_nothing_is_published_that_a_power_cut_could_lose():
    async with running(Feed(TICKS), commit_interval="0") as run:
        await run.until(lambda: len(run.sink.records) >= 20)
    for path in STATE.glob("recent-*"):
        path.unlink()
    assert stored()[1] >= len(run.sink.records)


@pytest.mark.parametrize("interval", [None, "1h"])
async def test_a_sender_with_a_small_window_is_not_kept_waiting(monkeypatch, interval):
    monkeypatch.setattr(pace, "INTERVAL", 3600)
    async with running(Feed(TICKS, window=20), commit_interval=interval) as run:
        assert len(await run.finish()) == len(TICKS)


async def test_a_window_that_a_source_names_holds_even_after_it_has_sent_more(monkeypatch):
    monkeypatch.setattr(pace, "INTERVAL", 3600)
    feed = Feed(TICKS[:100], 50, window=50)
    feed.window = 20
    async with running(feed) as run:
        await run.until(lambda: feed.acknowledged == 100)
        feed.messages += TICKS[100:120]
        await run.until(lambda: feed.acknowledged == 120)
        assert await run.finish() == forecasts(TICKS[:120])


@pytest.mark.usefixtures("eager")
async def test_no_checkpoint_passes_a_forecast_that_the_sink_has_not_confirmed():
    async with running(Feed(TICKS), Collector(accepts=100)) as run:
        await run.until(lambda: len(run.sink.records) >= 100 and run.stats.writing_since)
        await asyncio.sleep(0.2)
        assert (stored()[0] or 0) <= run.sink.synced
        assert run.source.sent < 120


async def test_what_was_delivered_long_before_a_crash_is_not_published_again(monkeypatch):
    monkeypatch.setattr(pipeline, "CONFIRM_EVERY", 0.01)
    async with running(Feed(TICKS[:200], 10)) as run:
        await run.until(lambda: run.sink.synced == 200)
        run.source.messages += TICKS[200:210]
        await run.until(lambda: run.source.acknowledged == 210)
    assert await completed(TICKS) in (forecasts(TICKS)[200:], forecasts(TICKS)[210:])


async def test_a_failed_sink_leaves_its_forecasts_for_the_next_run():
    class Failing(Collector):
        async def write(self, batch):
            if len(self.records) >= 50:
                raise StreamEngineError("It broke.")
            await super().write(batch)

    async with running(Feed(TICKS), Failing()) as run:
        with pytest.raises(StreamEngineError, match="It broke"):
            await run.task
    assert without_repeats(run.sink.records + await completed(TICKS)) == without_repeats(forecasts(TICKS))


async def test_settings_that_change_after_a_crash_apply_only_to_new_ticks(caplog):
    async with running(Feed(TICKS[:200], 10)) as run:
        await run.until(lambda: len(run.sink.records) == 200)
    with caplog.at_level(logging.INFO):
        again = await completed(TICKS, horizon=5, model="kalman")
    assert again[:200] == run.sink.records
    assert "rebuilt from its stored window" in caplog.text
    assert again[200:] == forecasts(TICKS, engine_for(horizon=5, model="kalman"))[200:]


@pytest.mark.usefixtures("eager")
async def test_an_idle_key_leaves_memory_and_comes_back_intact():
    busy = [{"key": "busy", "value": i % 7} for i in range(50)]
    async with running(Feed(TICKS[:200], 10)) as run:
        await run.until(lambda: len(run.sink.records) == 200)
        while "a" in run.engine.keys.resident:
            run.source.messages += busy
            await run.until(lambda: len(run.sink.records) == len(run.source.messages))
        run.source.messages += TICKS[200:]
        assert [record for record in await run.finish() if record["key"] != "busy"] == forecasts(TICKS)


async def test_keys_and_channels_that_are_not_those_of_the_state_are_named(caplog):
    await completed([{"key": key, "temp": 1, "wet": 2} for key in ("hall", "attic")])
    with caplog.at_level(logging.INFO):
        await completed([{}, {}, {"key": "Hall", "temp": 1}, {"key": "attic", "temp": 1}])
    assert "no history: 'Hall'. The state has 'attic', 'hall'" in caplog.text
    assert "Key 'attic': the state has 'wet', but its tick has 'temp'" in caplog.text


async def test_settings_that_the_ticks_do_not_fit_can_be_corrected():
    messages = [*TICKS[:100], {"key": "wide"} | dict.fromkeys("abcdefghijkl", 1.5)]
    async with running(Feed(messages, 10), model="rrc", lags=30, degree=2) as run:
        with pytest.raises(UsageError, match="features"):
            await run.task
    records = run.sink.records + await completed(messages)
    assert [(record["key"], record["seq"]) for record in records] == [
        (record["key"], record["seq"]) for record in forecasts(messages)
    ]


async def test_a_file_that_is_resumed_closes_the_last_bars_of_keys_that_had_ended():
    class File(Feed):
        live = False

        async def batches(self):
            async for batch in super().batches():
                yield batch
                if self.sent == len(messages):
                    return

    messages = [*TICKS[:40:2], *TICKS[1:40:2]]
    async with running(File(messages[:30], 10), every="2m") as run:
        records = await run.finish()
    async with running(File(messages, 10), every="2m") as run:
        await run.task
    assert len(without_repeats(records + run.sink.records)) == 20


async def test_a_flood_of_keys_that_are_seen_once_does_not_stay_in_memory(monkeypatch):
    monkeypatch.setattr(cache, "CROWDED_BYTES", 100_000)
    messages, held = [{"key": f"k{number}", "value": number} for number in range(3000)], []

    class Watching(Collector):
        async def write(self, batch):
            held.append(len(run.engine.keys))

    async with running(Feed(messages, 100), Watching(), max_keys=1000) as run:
        await run.finish()
    assert max(held) < 1500
    async with running(Feed([*messages, messages[7]])) as run:
        assert [(record["key"], record["seq"]) for record in await run.finish()] == [("k7", 2)]
    assert len(run.engine.keys) == 1


def test_what_is_gone_from_a_cursor_takes_no_room():
    origin = Origin("broker", live=True)
    for changes in ({1: 7, 2: 0}, None, {1: None, 3: 9}):
        origin.advance(changes)
    assert origin.cursor == {2: 0, 3: 9}
