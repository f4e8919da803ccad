import asyncio
import logging
import random
import threading
from itertools import pairwise

import pytest
from support.command import PATIENCE
from support.live import until
from support.runs import Feed
from support.streams import as_json, batches_of, engine_for, forecasts, processed, sine_ticks

from stream_engine import StreamEngineError, UsageError
from stream_engine.engine.batch import Remarks, merge
from stream_engine.engine.core import Engine
from stream_engine.engine.plan import Plan
from stream_engine.engine.ports import Sink, Source
from stream_engine.engine.records import count
from stream_engine.runtime.intake import QUEUE_BATCHES
from stream_engine.runtime.pipeline import Pipeline
from stream_engine.runtime.stats import FIRST_PAUSE, RunStats


class Counting(Source):
    """One tick a batch, until stopped or `limit`, and then `failure` if there is one."""

    def __init__(self, limit=None, failure=None):
        self.sent, self._limit, self._failure = 0, limit, failure

    async def batches(self):
        while not self.stopping and self.sent != self._limit:
            self.sent += 1
            yield batches_of([self.sent])[0]
        if self._failure:
            raise self._failure


class Collecting(Sink):
    def __init__(self, failure=None):
        self.received, self.closed, self._failure = 0, False, failure
        self.flowing = asyncio.Event()
        self.flowing.set()

    async def write(self, batch):
        await self.flowing.wait()
        if self._failure:
            raise self._failure
        self.received += count(batch)

    async def close(self):
        self.closed = True


def pipeline(source, *sinks, stats=None):
    return Pipeline([source], engine_for(), sinks, stats or RunStats())


async def test_a_blocked_sink_holds_the_source_back_and_a_stop_flushes_everything():
    source, sink, stats = Counting(), Collecting(), RunStats()
    sink.flowing.clear()
    run = pipeline(source, sink, stats=stats)
    running = asyncio.create_task(run.run())
    while stats.records < QUEUE_BATCHES + 2:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.05)
    assert source.sent <= 5 * QUEUE_BATCHES + 1  # the queues, and what each stage has in hand
    run.stop()
    sink.flowing.set()
    await running
    assert (sink.received, sink.closed) == (source.sent, True)


async def test_a_failing_sink_stops_the_run_while_the_others_get_everything():
    source, healthy = Counting(), Collecting()
    with pytest.raises(StreamEngineError) as raised:
        await pipeline(source, Collecting(StreamEngineError("Disk full.")), healthy).run()
    assert healthy.received == source.sent
    assert str(raised.value) == f"Disk full. Up to {source.sent} records were not delivered."


async def test_a_failing_source_flushes_what_it_gave():
    sink = Collecting()
    with pytest.raises(StreamEngineError, match="cut short"):
        await pipeline(Counting(5, StreamEngineError("cut short")), sink).run()
    assert sink.received == 5


async def test_a_failing_engine_raises_its_own_error_and_closes_the_sinks():
    class Refusing(Engine):
        def process(self, batch):
            raise UsageError("too wide")
            yield

    sink = Collecting()
    with pytest.raises(UsageError, match="too wide"):
        await Pipeline([Counting()], Refusing(Plan()), [sink], RunStats()).run()
    assert sink.closed


async def test_a_reader_that_leaves_ends_the_run_only_if_it_was_the_last():
    endless, other = Counting(), Collecting()
    await pipeline(endless, Collecting(BrokenPipeError())).run()
    await pipeline(Counting(30), Collecting(BrokenPipeError()), other).run()
    assert endless.stopping
    assert other.received == 30


class Noting(Engine):
    """Keeps the batches that it is given."""

    def __init__(self, **options):
        super().__init__(engine_for(**options).plan)
        self.seen = []

    def process(self, batch):
        self.seen.append(batch)
        return super().process(batch)


async def test_each_source_is_numbered_and_only_one_that_ends_by_itself_says_so():
    engine, stats, latencies, ready = Noting(every="1s"), RunStats(), [], []
    stats.on_latency = lambda seconds, ticks: latencies.append(ticks)
    feed = Feed(sine_ticks(5))
    run = Pipeline(
        [Counting(3), feed], engine, [Collecting()], stats, on_ready=lambda: ready.append(feed.sent)
    )
    running = asyncio.create_task(run.run())
    await until(lambda: len(engine.seen) == 9)
    run.stop()
    await running
    assert (
        sorted((batch.source, batch.end) for batch in engine.seen)
        == [(0, False)] * 3 + [(0, True)] + [(1, False)] * 5
    )
    assert (ready, feed.acknowledged, sum(latencies), stats.ticks, stats.waiting) == ([0], 5, 8, 8, 0)


async def test_a_quiet_source_beats_but_not_while_it_holds_ticks():
    engine, feed = Noting(every="100ms"), Feed([])
    feed.real_time = feed.holding = True
    run = Pipeline([feed], engine, [Collecting()], RunStats())
    running = asyncio.create_task(run.run())
    await asyncio.sleep(0.3)
    feed.messages += sine_ticks(1)
    await until(lambda: engine.seen)
    feed.holding = False
    await until(lambda: len(engine.seen) > 2)
    run.stop()
    await running
    assert [batch.count for batch in engine.seen[:3]] == [1, 0, 0]
    assert engine.seen[0].now < engine.seen[1].now < engine.seen[2].now


async def test_a_watcher_keeps_no_run_going():
    watcher = Collecting()
    watcher.watcher = True
    await pipeline(endless := Counting(), Collecting(BrokenPipeError()), watcher).run()
    assert watcher.received == endless.sent


def test_only_a_few_ticks_of_grown_keys_are_brief_enough_for_the_event_loop():
    ticks = sine_ticks(400, keys="a")
    plain, watched = engine_for(), engine_for(alert=("anomaly",))
    (lone,), (many,) = batches_of(ticks[100:101]), batches_of(ticks[100:])
    assert not plain.is_brief(lone)
    for engine in (plain, watched):
        processed(engine, *batches_of(ticks[:100]))
    assert plain.is_brief(lone)
    assert not plain.is_brief(many)
    assert not plain.is_brief(*batches_of([ticks[100] | {"other": 1.5}]))
    (several,) = batches_of(ticks[100:110])
    assert (plain.is_brief(several), watched.is_brief(several), watched.is_brief(lone)) == (True, False, True)


@pytest.mark.parametrize("options", [{}, {"every": "2m"}, {"total": "1h"}])
def test_skimming_changes_neither_the_last_record_nor_what_is_learnt(options):
    ticks = [tick | {"other": i % 7} if i < 250 else tick for i, tick in enumerate(sine_ticks(600, keys="a"))]
    whole, skimming = engine_for(horizon=24, **options), engine_for(horizon=24, **options)
    skimming.skims = True
    every, some = (as_json(processed(engine, *batches_of(ticks))) for engine in (whole, skimming))
    assert some[-1] == every[-1]
    assert all(record == every[record["seq"] - 1] for record in some)
    assert len(some) + skimming.skimmed == len(every)
    assert (skimming.skimmed > 200) == ("total" not in options)
    assert dict(skimming.changes()) == dict(whole.changes())


async def test_the_event_loop_runs_while_the_engine_works():
    free = threading.Event()

    class Compiling(Engine):
        def process(self, batch):
            loop.call_soon_threadsafe(free.set)
            assert free.wait(PATIENCE)
            yield from super().process(batch)

    loop, sink = asyncio.get_running_loop(), Collecting()
    await Pipeline([Counting(1)], Compiling(Plan()), [sink], RunStats()).run()
    assert sink.received == 1


@pytest.mark.parametrize("seed", range(3))
def test_merging_batches_changes_no_forecast(seed):
    chance = random.Random(seed)
    messages = [
        tick | {"extra": 1.5} if chance.random() < 0.05 else b"bad" if chance.random() < 0.05 else tick
        for tick in sine_ticks(60, keys="abc")
    ]
    cuts = [0, *sorted(chance.sample(range(1, 180), 50)), 180]
    batches = [batch for start, end in pairwise(cuts) for batch in batches_of(messages[start:end])]
    assert as_json(processed(engine_for(horizon=3), merge(batches))) == forecasts(messages)


def test_faults_are_all_counted_but_logged_ever_more_rarely(caplog):
    seconds = range(int(4 * FIRST_PAUSE))
    stats = RunStats(now=iter(seconds).__next__)
    remarks = Remarks()
    remarks.fault("bad", "line\nbreak")
    with caplog.at_level(logging.WARNING):
        for _ in seconds:
            stats.add(remarks)
    assert stats.totals() == ["40 x bad"]
    assert caplog.messages == [f"bad ({n} so far), such as 'line\\nbreak'" for n in (1, 11, 31)]
