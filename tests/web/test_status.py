"""When a key counts as silent, on a clock that the test sets, and what a restart recalls of its past."""

from types import SimpleNamespace

import pytest
from support.streams import START, batches_of, engine_for, processed, sine_ticks, stamp

from stream_engine.engine.limits import Capacity
from stream_engine.web import history, status
from stream_engine.web.history import HistoryCache
from stream_engine.web.status import Survey

HOUR = 3600


class Run:
    """Its clocks read `seconds` after `START`."""

    def __init__(self, **options):
        self.seconds, self.engine, self.cache = (
            0,
            engine_for(model="naive", **options),
            HistoryCache(Capacity(), 12),
        )

    def feed(self, seconds, ticks):
        self.seconds = seconds
        for batch in batches_of(ticks):
            self.cache.add(processed(self.engine, batch))

    def silence(self, seconds, key="a", *, live=True):
        self.seconds = seconds
        return Survey((), self.cache, live).status(self.cache.history(key)).get("silent")


@pytest.fixture
def run(monkeypatch):
    made = Run()
    clocks = SimpleNamespace(monotonic=lambda: made.seconds, time=lambda: START.timestamp() + made.seconds)
    for module in (history, status):
        monkeypatch.setattr(module, "time", clocks)
    return made


def test_a_key_is_silent_after_about_five_of_its_usual_gaps(run):
    run.feed(60 * 99, sine_ticks(100))
    assert [run.silence(60 * minute) for minute in (103, 105)] == [None, 360]


def test_a_wrong_clock_is_no_silence_while_its_ticks_keep_coming(run):
    for minute, tick in enumerate(sine_ticks(20)):
        run.feed(2 * HOUR + 60 * minute, [tick])
    assert run.silence(2 * HOUR + 60 * 20) is None
    assert run.silence(3 * HOUR + 60 * 19) == 3 * HOUR


def test_a_replay_times_silence_by_its_other_keys(run):
    run.feed(1e6, sine_ticks(20, "ab"))
    run.feed(1e6 + 10, sine_ticks(80, "b")[20:])
    assert [run.silence(2e6, key, live=False) for key in "ab"] == [HOUR, None]


def test_a_plain_clock_is_timed_by_its_arrivals(run):
    for tick in range(5):
        run.feed(10 * tick, [{"key": "a", "time": tick, "value": 1}])
    assert [run.silence(seconds) for seconds in (80, 100)] == [None, 60]


def test_a_shop_that_has_closed_for_the_night_is_not_silent(run):
    minutes = [1440 * day + minute for day in range(3, 7) for minute in range(540, 1021, 10)]
    run.feed(
        60 * minutes[-1], [{"key": "a", "time": stamp(minute), "value": minute % 7} for minute in minutes]
    )
    assert run.silence(60 * minutes[-1] + 12 * HOUR) is None
    assert run.silence(60 * minutes[-1] + 30 * HOUR) == 30 * HOUR


def test_filled_bars_do_not_count_towards_coverage():
    run = Run(every="1m")
    run.feed(0, [tick for minute, tick in enumerate(sine_ticks(62)) if not 50 <= minute < 60])
    whole = Run(every="1m")
    whole.feed(0, sine_ticks(62))
    assert whole.cache.history("a").trials - run.cache.history("a").trials > 9


@pytest.mark.parametrize("clock", [stamp, lambda minute: 60 * minute])
@pytest.mark.parametrize("pause", [1, 30, 500])
def test_the_past_from_before_a_restart_joins_the_new_ticks_at_its_own_times(clock, pause):
    run, minutes = Run(), [*range(40), 39 + pause]
    ticks = [{"key": "a", "time": clock(minute), "value": minute} for minute in minutes]
    run.feed(0, ticks[:-1])
    run.cache = HistoryCache(Capacity(), 12)
    run.feed(0, ticks[-1:])
    found = run.cache.history("a")
    found.prepend(run.engine.keys.resident["a"].model.window())
    assert found.observed[:, 0].tolist() == minutes
    if clock is stamp or pause < 100:  # the model keeps dates, but no plain clock's numbers
        assert (found.times - found.times[0]).tolist() == [60 * minute for minute in minutes]
