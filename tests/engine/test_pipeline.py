import asyncio
import logging

import pytest
from support.streams import batches_of, engine_for

from stream_engine import StreamEngineError, UsageError
from stream_engine.engine.batch import Remarks
from stream_engine.engine.core import Engine
from stream_engine.engine.inbox import QUEUE_BATCHES
from stream_engine.engine.pipeline import Pipeline
from stream_engine.engine.plan import Plan
from stream_engine.engine.ports import Sink, Source
from stream_engine.engine.records import count
from stream_engine.engine.tally import FIRST_PAUSE, Tally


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


def pipeline(source, *sinks, tally=None):
    return Pipeline([source], engine_for(), sinks, tally or Tally())


async def test_a_blocked_sink_holds_the_source_back_and_a_stop_flushes_everything():
    source, sink, tally = Counting(), Collecting(), Tally()
    sink.flowing.clear()
    run = pipeline(source, sink, tally=tally)
    running = asyncio.create_task(run.run())
    while tally.records < QUEUE_BATCHES + 2:  # noqa: ASYNC110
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
        await Pipeline([Counting()], Refusing(Plan()), [sink], Tally()).run()
    assert sink.closed


async def test_a_reader_that_leaves_ends_the_run_only_if_it_was_the_last():
    endless, other = Counting(), Collecting()
    await pipeline(endless, Collecting(BrokenPipeError())).run()
    await pipeline(Counting(30), Collecting(BrokenPipeError()), other).run()
    assert endless.stopping
    assert other.received == 30


def test_faults_are_all_counted_but_logged_ever_more_rarely(caplog):
    seconds = range(int(4 * FIRST_PAUSE))
    tally = Tally(now=iter(seconds).__next__)
    remarks = Remarks()
    remarks.fault("bad", "line\nbreak")
    with caplog.at_level(logging.WARNING):
        for _ in seconds:
            tally.add(remarks)
    assert tally.totals() == ["40 x bad"]
    assert caplog.messages == [f"bad ({n} so far), such as 'line\\nbreak'" for n in (1, 11, 31)]
