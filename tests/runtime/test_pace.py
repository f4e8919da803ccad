"""When commits come, against a simulated broker and clock."""

import random
from itertools import accumulate
from types import SimpleNamespace

import pytest
from support.runs import Feed

from stream_engine.runtime import pace


def simulate(monkeypatch, times, window, interval=10.0):
    """The number of commits, and the longest that a tick waited at the broker."""
    source, now, commits, longest = Feed([], window=window), 0.0, 0, 0.0
    monkeypatch.setattr(pace, "time", SimpleNamespace(monotonic=lambda: now))
    pacer = pace.CommitPace(interval)
    while source.acknowledged < len(times):
        due = now + max(pacer.wait(), 0) if source.unacknowledged else float("inf")
        if source.sent < len(times) and source.unacknowledged < window and times[source.sent] <= due:
            now = max(now, times[source.sent])
            longest = max(longest, now - times[source.sent])
            source.sent += 1
            pacer.hear(source, down=False)
        else:
            now = due + 1e-9
            pacer.begin()
            now += 0.005
            source.acknowledged, commits = source.sent, commits + 1
            pacer.end()
    return commits, longest


def bursts(size, period, seconds=3600):
    return [turn * period for turn in range(int(seconds / period)) for _ in range(size)]


@pytest.mark.parametrize("interval", [None, 10.0, 3600.0])
@pytest.mark.parametrize("window", [1, 10, 20])
def test_a_backlog_behind_a_small_window_does_not_wait_for_the_interval(monkeypatch, interval, window):
    _, longest = simulate(monkeypatch, [0.0] * 1000, window, interval)
    assert longest < 5 + 0.007 * 1000 / window


@pytest.mark.parametrize(("size", "period"), [(1, 0.5), (1, 0.02), (100, 5), (105, 60)])
def test_steady_ticks_behind_a_small_window_are_never_far_behind(monkeypatch, size, period):
    _, longest = simulate(monkeypatch, bursts(size, period, 600), window=10)
    assert longest < 5


@pytest.mark.parametrize(
    ("size", "period"), [(1, 0.2), (1, 1), (1, 4), (20, 0.4), (20, 0.7), (50, 1), (9, 3)]
)
def test_sensors_that_are_merely_quiet_cost_few_early_commits(monkeypatch, size, period):
    commits, _ = simulate(monkeypatch, bursts(size, period), window=10_000)
    assert commits <= 1.05 * 360


@pytest.mark.parametrize("rate", [0.3, 1, 3, 10])
def test_nor_do_ticks_at_random_moments_cost_many(monkeypatch, rate):
    chance = random.Random(0)
    times = [*accumulate(chance.expovariate(rate) for _ in range(int(3600 * rate)))]
    commits, _ = simulate(monkeypatch, times, window=10_000)
    assert commits <= 1.05 * times[-1] / 10
