"""A stage sees each key's records once and in order, whatever happens to the run."""

import struct
from itertools import accumulate

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace
from support.runs import Feed, completed, running, without_repeats
from support.streams import engine_for, forecasts, sine_ticks

from stream_engine.engine import plan
from stream_engine.engine.options import RunOptions
from stream_engine.runtime.assembly import assemble

TICKS = sine_ticks(60, keys="abc")


class RunningTotal:
    """Puts the sum of a key's values so far in the place of each."""

    def __init__(self, saved):
        (self._total,) = struct.unpack("<d", saved) if saved else (0.0,)

    def process(self, records):
        totals = np.cumsum([self._total, *records.observed[:, 0]])[1:]
        self._total = totals[-1]
        return replace(records, observed=totals[:, None])

    def to_bytes(self):
        return struct.pack("<d", self._total)


@pytest.fixture
def staged(monkeypatch):
    rule = plan._rule
    monkeypatch.setattr(plan, "_rule", lambda *given: replace(rule(*given), stages={"total": RunningTotal}))


def observed(records):
    return {at: record["channels"]["value"]["observed"] for at, record in without_repeats(records).items()}


TOTALS = {
    (key, seq): total
    for key in "abc"
    for seq, total in enumerate(accumulate(tick["value"] for tick in TICKS if tick["key"] == key), 1)
}


@pytest.mark.usefixtures("staged")
@pytest.mark.parametrize("later", [{}, {"horizon": 5}, {"max_keys": 1}])
async def test_it_carries_on_after_a_stop_and_a_crash(later):
    records = await completed(TICKS[:60], size=7)
    async with running(Feed(TICKS[:120], 2)) as run:
        await run.until(lambda: len(run.sink.records) == 60)
    records += run.sink.records + await completed(TICKS, **later)
    assert observed(records) == TOTALS


@pytest.mark.usefixtures("staged")
async def test_a_recording_that_starts_from_a_state_gives_the_same():
    first = await completed(TICKS[:60])
    live = await completed(TICKS, size=7, record="ticks.rec")
    (source,), _ = assemble([("ticks.rec", RunOptions())], RunOptions())
    async with running(source) as replay:
        await replay.task
    assert replay.sink.records == live
    assert observed(first + live) == TOTALS


def test_a_key_with_no_stage_stores_nothing_for_one():
    forecasts(TICKS[:1], engine := engine_for())
    ((_, stored),) = engine.changes()
    assert "stages" not in msgspec.msgpack.decode(stored)
