"""Keys stay within a limit in bytes, and their forecasts do not depend on it."""

import resource
import tracemalloc

import pytest
from support.events import bars, batch
from support.runs import Collector, Feed, running, without_repeats
from support.streams import as_json, batches_of, engine_for, forecasts, processed, sine_ticks, stamp

from stream_engine.engine import limits
from stream_engine.engine.keys.cache import PackedKeys
from stream_engine.engine.limits import MIB


def fleet(keys, length):
    return [{"key": f"k{k}", "time": stamp(i), "x": (i * k) % 7} for i in range(length) for k in range(keys)]


def in_order(records):
    return sorted(records, key=lambda record: (record["key"], record["seq"]))


@pytest.mark.parametrize("load", [None, {}.get], ids=["no state", "state"])
def test_keys_that_grow_up_in_one_batch_stay_within_the_limit(load):
    (young,), (older,) = batches_of(fleet(150, 2)), batches_of(fleet(150, 70)[300:])
    forecasts(sine_ticks(70), engine_for(horizon=1))
    engine = engine_for(load, horizon=1, max_memory=4)
    tracemalloc.start()
    try:
        count = sum(len(records.times) for each in (young, older) for records in processed(engine, each))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == 150 * 70
    assert peak < 8 * MIB  # they take over 20 when all are in memory


@pytest.mark.parametrize("options", [{}, {"every": "2m"}], ids=["ticks", "bars"])
def test_forecasts_do_not_depend_on_the_limit(options):
    def records(**limit):
        engine, batches = engine_for(**options, **limit), batches_of(fleet(12, 150), batch_values=100)
        return in_order([record for each in batches for record in as_json(processed(engine, each))])

    assert records(max_memory=1) == records()


def test_live_bars_do_not_depend_on_the_limit():
    def closed(**limit):
        engine = engine_for({}.get, every="10s", **limit)
        ticks = [
            [(now, now % 5, key) for k, key in enumerate("abcd", 2) if now % k**3 == 0] for now in range(500)
        ]
        return bars(engine, *(batch(own, now=now) for now, own in enumerate(ticks)))

    assert closed(max_keys=1) == closed()


def test_keys_with_open_bars_leave_memory_and_their_bars_still_close():
    engine = engine_for({}.get, every="10s", max_keys=2)
    for key in "abcde":
        processed(engine, batch([(1, 5, key)], now=1))
    closed = [records.key for now in range(2, 13) for records in processed(engine, batch(now=now))]
    assert (closed, len(engine.keys.resident)) == (list("abcde"), 2)


def test_a_key_that_could_never_fit_is_refused_with_the_remedy():
    engine = engine_for(horizon=2000, max_memory=100)
    (each,) = batches_of([{"key": "wide"} | {f"x{i}": i for i in range(200)}, {"key": "narrow", "x": 1}])
    assert [records.key for records in processed(engine, each)] == ["narrow"]
    ((reason, count),) = each.remarks.faults.items()
    assert ("--max-memory" in reason, count) == (True, 1)


def test_packed_keys_that_the_disk_refuses_stay_in_memory():
    packed = PackedKeys(0)
    packed.put("a", b"1")
    packed._file.execute("PRAGMA max_page_count = 3")
    packed.put("b", b"2" * 100_000)
    assert (packed.get("a"), packed.get("b"), packed.error) == (
        b"1",
        b"2" * 100_000,
        "database or disk is full",
    )


async def test_recovery_obeys_the_limits_of_the_new_run():
    ticks, held = fleet(60, 40), []
    async with running(Feed(ticks, 600)) as run:
        await run.until(lambda: len(run.sink.records) == len(ticks))

    class Watching(Collector):
        async def write(self, batch):
            held.append(len(again._pipeline._engine.keys.resident))
            await super().write(batch)

    async with running(Feed(ticks, 600), Watching(), max_keys=5) as again:
        records = await again.finish()
    assert len(without_repeats(run.sink.records + records)) == len(records) == len(ticks)
    assert max(held) < 40


@pytest.mark.parametrize(
    ("groups", "files", "addresses", "expected"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 1000 * MIB}, None, 300),
        ("4:memory:/docker/1\n0::/", {"memory/memory.limit_in_bytes": 600 * MIB}, None, 100),
        ("0::/", {"memory.max": 1000 * MIB}, 2000 * MIB, 100),
    ],
)
def test_the_default_follows_the_tightest_limit(tmp_path, monkeypatch, groups, files, addresses, expected):
    for name, text in {
        "proc/self/cgroup": groups,
        **{f"sys/fs/cgroup/{n}": t for n, t in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (addresses or resource.RLIM_INFINITY,) * 2)
    assert limits.default_memory(tmp_path) == expected * MIB
