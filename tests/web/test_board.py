"""What the server remembers, against the records themselves."""

import gc
import math
import random
import weakref
from itertools import pairwise

import numpy as np
import pytest
from support.streams import as_json, batches_of, engine_for, processed, sine_ticks, stamp

from stream_engine.engine.limits import Capacity
from stream_engine.web.board import Board
from stream_engine.web.trail import LENGTH


def feed(board, engine, messages):
    records = [part for batch in batches_of(messages) for part in processed(engine, batch)]
    board.add(records)
    return records


def plain_coverage(records, minutes):
    hits = trials = 0
    for (before, after), (then, now) in zip(pairwise(records), pairwise(minutes), strict=True):
        hits, trials = hits * math.exp(-1 / 500), trials * math.exp(-1 / 500)
        forecast, outcome = before["channels"]["value"], after["channels"]["value"]["observed"]
        if before["ready"] and outcome is not None and now == then + 1:
            trials += 1
            hits += forecast["lower"][0] <= outcome <= forecast["upper"][0]
    return hits / trials


@pytest.mark.parametrize("seed", range(4))
def test_a_trail_matches_the_records_however_they_are_batched(seed):
    chance = random.Random(seed)
    minutes = [minute for minute in range(700) if minute < 100 or chance.random() > 0.1]
    ticks = [{"key": "a", "time": stamp(m), "value": math.sin(m / 4) + chance.gauss(0, 0.1)} for m in minutes]
    board, engine, records, start = Board(Capacity(), 3), engine_for(horizon=3), [], 0
    while start < len(ticks):
        size = chance.choice([1, 1, 2, 250] if seed else [1])
        records += as_json(feed(board, engine, ticks[start : start + size]))
        start += size
        if seed % 2 and chance.random() < 0.3:
            board.trail("a")
    trail = board.trail("a")
    assert as_json([trail.latest]) == records[-1:]
    assert trail.observed[:, 0].tolist() == [tick["value"] for tick in ticks[-LENGTH:]]
    assert trail.coverage == pytest.approx([plain_coverage(records, minutes)])
    assert trail.skill == [records[-1]["channels"]["value"]["skill"]]


def test_a_key_that_is_not_ready_has_no_scores():
    board = Board(Capacity(), 12)
    feed(board, engine_for(), sine_ticks(5))
    assert np.isnan(board.trail("a").skill + board.trail("a").coverage).all()


def test_a_new_channel_starts_a_new_trail():
    board = Board(Capacity(), 12)
    feed(board, engine_for(), [{"key": "a", "x": 1}, {"key": "a", "x": 2, "y": 3}])
    assert board.trail("a").observed.tolist() == [[2, 3]]


@pytest.mark.parametrize("capacity", [Capacity(keys=3), Capacity(channels=6)])
async def test_the_longest_silent_keys_are_forgotten(capacity):
    board, engine = Board(capacity, 12), engine_for(model="naive")
    for key in "abcdeb":
        feed(board, engine, [{"key": key, "x": 1, "y": 2}])
        await board.trails()
    assert [trail.latest.key for trail in await board.trails()] == ["b", "d", "e"]


def test_a_silent_key_does_not_keep_its_batch_in_memory():
    board, engine = Board(Capacity(), horizon=1000), engine_for(model="naive")
    arrays = [weakref.ref(part.forecast.value.base) for part in feed(board, engine, sine_ticks(9, ["rare"]))]
    feed(board, engine, sine_ticks(300))
    gc.collect()
    assert [array() for array in arrays] == [None] * len(arrays)
    assert len(board.trail("rare").observed) == 9
