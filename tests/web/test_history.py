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
from stream_engine.web.history import LENGTH, HistoryCache


def feed(cache, engine, messages):
    records = [part for batch in batches_of(messages) for part in processed(engine, batch)]
    cache.add(records)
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
    cache, engine, records, start = HistoryCache(Capacity(), 3), engine_for(horizon=3), [], 0
    while start < len(ticks):
        size = chance.choice([1, 1, 2, 250] if seed else [1])
        records += as_json(feed(cache, engine, ticks[start : start + size]))
        start += size
        if seed % 2 and chance.random() < 0.3:
            cache.history("a")
    history = cache.history("a")
    assert as_json([history.latest]) == records[-1:]
    assert history.observed[:, 0].tolist() == [tick["value"] for tick in ticks[-LENGTH:]]
    assert history.coverage == pytest.approx([plain_coverage(records, minutes)])
    assert history.skill == [records[-1]["channels"]["value"]["skill"]]


@pytest.mark.parametrize("size", [7, 1000])
def test_a_skill_that_only_ignores_spikes_is_told_from_a_real_one(size):
    chance, rows = np.random.default_rng(0), np.arange(1000)
    spikes = 1.0 * (chance.random(1000) < 0.05)
    channels = {
        "door": spikes,
        "glitching wave": np.sin(rows / 4) + 5 * np.roll(spikes, 500),
        "hourly job": 1.0 * (rows % 20 == 0),
        "noise": chance.normal(size=1000),
    }
    cache, engine = HistoryCache(Capacity(), 12), engine_for()
    for key, values in channels.items():
        for part in np.split(values, rows[size::size]):
            feed(cache, engine, [{"key": key, "value": value} for value in part.tolist()])
    assert [key for key in channels if cache.history(key).spiky == [True]] == ["door"]


def test_a_key_that_is_not_ready_has_no_scores():
    cache = HistoryCache(Capacity(), 12)
    feed(cache, engine_for(), sine_ticks(5))
    assert np.isnan(cache.history("a").skill + cache.history("a").coverage).all()


def test_a_new_channel_starts_a_new_trail():
    cache = HistoryCache(Capacity(), 12)
    feed(cache, engine_for(), [{"key": "a", "x": 1}, {"key": "a", "x": 2, "y": 3}])
    assert cache.history("a").observed.tolist() == [[2, 3]]


@pytest.mark.parametrize("capacity", [Capacity(keys=3), Capacity(channels=6)])
async def test_the_longest_silent_keys_are_forgotten(capacity):
    cache, engine = HistoryCache(capacity, 12), engine_for(model="naive")
    for key in "abcdeb":
        feed(cache, engine, [{"key": key, "x": 1, "y": 2}])
        await cache.histories()
    assert [history.latest.key for history in await cache.histories()] == ["b", "d", "e"]


def test_a_silent_key_does_not_keep_its_batch_in_memory():
    cache, engine = HistoryCache(Capacity(), horizon=1000), engine_for(model="naive")
    arrays = [weakref.ref(part.forecast.value.base) for part in feed(cache, engine, sine_ticks(9, ["rare"]))]
    feed(cache, engine, sine_ticks(300))
    gc.collect()
    assert [array() for array in arrays] == [None] * len(arrays)
    assert len(cache.history("rare").observed) == 9
