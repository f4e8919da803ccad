"""The rule `anomaly`: what it finds, what it lets pass, and its arithmetic against plain numpy."""

from itertools import pairwise

import msgspec
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.streams import engine_for, processed

from stream_engine.engine.alerts import novelty
from stream_engine.engine.alerts.anomaly import AnomalyDetector
from stream_engine.engine.batch import Batch, Ticks
from stream_engine.errors import StreamEngineError

TICKS = np.arange(4000)
NOISE, OTHER = np.random.default_rng(3).normal(size=(2, len(TICKS)))
DAILY = 50 + 10 * np.sin(2 * np.pi * TICKS / 288) + NOISE
COUNTER = np.random.default_rng(4).poisson(5, len(TICKS)).cumsum() * 1.0
LATE = TICKS >= 3000


def dates(ticks, step=300):
    return np.datetime64("2024-01-01", "ns") + ticks * np.timedelta64(step, "s")


def changed(values, where, to):
    values = values.copy()
    values[where] = to
    return values


def feed(engine, values, times, channels=("cpu",)):
    ticks = Ticks("host", np.arange(len(values)), times, values.reshape(len(values), -1), channels)
    processed(engine, Batch([ticks]))
    return list(engine.take_events())


def events(values, times=None, channels=("cpu",), **options):
    times = dates(np.arange(len(values))) if times is None else times
    return feed(engine_for(alert=("anomaly",), **options), values, times, channels)


def starts(found):
    return [event.seq - 1 for event in found if event.status == "firing"]


def wave(period):
    return 10 * np.sin(2 * np.pi * TICKS / period) + NOISE / 2


FAULTS = {
    "spike": (changed(50 + NOISE, 3000, 60), 0, "cpu is 60 and has risen above its usual range of 4"),
    "dip": (changed(DAILY, 3000, 20), 0, "cpu is 20 and has fallen below its usual range of 3"),
    "small new level": (50 + NOISE + 2 * LATE, 24, "has risen to an unusual level"),
    "floor under spikes": (
        100.0 * (OTHER > 1) + NOISE / 10 + 2 * LATE,
        24,
        "has risen to an unusual level",
    ),
    "stuck": (changed(DAILY, slice(3000, 3200), DAILY[3000]), 12, "has been stuck for"),
    "counter stops": (changed(COUNTER, slice(3000, 3200), COUNTER[3000]), 12, "has been stuck for"),
    "missed beat": (changed(20.0 * (TICKS % 60 == 0), 3000, 0) + NOISE / 5, 0, "repeats every 60 steps"),
    "new phase": (np.where(LATE, -wave(50), wave(50)), 6, "repeats every 50 steps"),
    "jump in a walk": (NOISE.cumsum() - 12 * LATE, 0, "has jumped by"),
    "calm": (50 + NOISE * np.where(LATE, 0.1, 1), 48, "much steadier"),
    "constant moves": (changed(np.full(4000, 5.0), 3000, 6), 0, "is 6 and has risen above its usual 5"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_fires_once_says_what_it_is_and_resolves(name):
    values, delay, words = FAULTS[name]
    firing, resolved = (event for event in events(values) if event.seq > 2500)
    assert (firing.status, resolved.status, firing.channel) == ("firing", "resolved", "cpu")
    assert 3000 <= firing.seq - 1 <= 3000 + delay
    assert words in firing.message
    assert novelty.QUIET <= resolved.seq - firing.seq < 400


CLEAN = {
    "noise": NOISE,
    "daily": DAILY,
    "pure wave": np.sin(TICKS / 7),
    "constant": np.full(4000, 1e9),
    "zero": np.zeros(4000),
    "flags": 1.0 * (NOISE > 1.5),
    "counts": np.random.default_rng(5).poisson(3, 4000) * 1.0,
    "counter": COUNTER,
    "filling disk": np.round(TICKS / 288 + NOISE / 50, 2),
    "growth": np.exp(TICKS / 700) + NOISE / 100,
    "missing values": changed(changed(DAILY, OTHER > 1.5, np.nan), slice(2000, 2130), np.nan),
}


@pytest.mark.parametrize("name", CLEAN)
def test_a_clean_stream_is_quiet(name):
    assert [tick for tick in starts(events(CLEAN[name])) if tick > 288] == []


def test_a_price_s_wandering_rarely_fires():
    walks = 100 * np.exp(np.random.default_rng(6).normal(0, 0.002, (10, 4000)).cumsum(axis=1))
    assert sum(len(starts(events(walk))) for walk in walks) <= 20


@pytest.mark.parametrize("options", [{}, {"every": "5m"}])
@pytest.mark.parametrize("values", [COUNTER, DAILY, wave(50)], ids=["counter", "daily", "wave"])
def test_an_outage_is_no_anomaly(values, options):
    kept = (TICKS < 2000) | (TICKS > 2070)
    assert [tick for tick in starts(events(values[kept], dates(TICKS[kept]), **options)) if tick > 288] == []


@pytest.mark.parametrize("at", [0, 30, 1000])
@pytest.mark.parametrize("giant", [1e9, -1e300])
def test_a_giant_spike_does_not_hide_the_next(at, giant):
    found = starts(events(changed(50 + NOISE, [at, 1500, 3000], [giant, 60, 40])))
    assert [tick for tick in found if tick > 1000] == [1500, 3000]


def test_what_keeps_happening_becomes_usual():
    found = starts(events(changed(50 + NOISE, slice(1000, None, 450), 80)))
    assert found == [1000, 1450]


def test_a_slow_drift_from_a_steady_level_is_found():
    [tick] = starts(events(50 + NOISE + np.maximum(TICKS - 2000, 0) / 200))
    assert 2100 < tick < 3000


def test_a_working_day_that_looks_like_a_sunday_is_found():
    ticks = np.arange(6 * 7 * 96)
    day, hour = ticks // 96, ticks % 96 / 4
    values = 20 + 30 * ((day % 7 < 5) & (day != 37)) * np.exp(-(((hour - 13) / 4) ** 2)) + NOISE[ticks % 4000]
    [event] = [e for e in events(values, dates(ticks, 900)) if e.status == "firing" and e.seq > 15 * 96]
    assert day[event.seq] == 37
    assert "lower than is usual for the time of day" in event.message


@pytest.mark.parametrize("times", [TICKS * 0.5, np.full(4000, "NaT", "M8[ns]")], ids=["numbers", "none"])
def test_it_needs_no_dates(times):
    assert starts(events(FAULTS["missed beat"][0], times)) == [3000]


def test_it_names_the_channel_and_follows_it_when_another_joins():
    engine, both = engine_for(alert=("anomaly",)), np.column_stack([OTHER, changed(50 + NOISE, 3000, 70)])
    assert feed(engine, both[:2990, 1], dates(TICKS[:2990])) == []
    firing, _ = feed(engine, both[2990:], dates(TICKS[2990:]), ("fan", "cpu"))
    assert (firing.seq, firing.channel, firing.observed) == (3001, "cpu", 70)


def test_a_channel_that_falls_silent_does_not_hold_the_alert():
    cpu = changed(changed(50 + NOISE, 3000, 70), slice(3001, None), np.nan)
    found = events(np.column_stack([OTHER, cpu]), channels=("fan", "cpu"))
    assert [(event.status, event.seq) for event in found] == [("firing", 3001), ("resolved", 3037)]


def test_cuts_restarts_and_the_horizon_change_nothing():
    values = changed(FAULTS["stuck"][0], [1000, 2000], [90, 5])
    whole, found, stored = events(values), [], {}
    for start, end in pairwise([0, 1, 2, 25, 1000, 1001, 1002, 1020, 2001, 3008, 3100, 4000]):
        engine = engine_for(stored.get, alert=("anomaly",), horizon=3)
        found += feed(engine, values[start:end], dates(TICKS[start:end]))
        stored |= dict(engine.changes())
    assert len(whole) >= 6
    assert found == whole


def test_a_later_format_is_refused_and_this_one_keeps_its_size():
    with pytest.raises(StreamEngineError, match="upgrade stream-engine"):
        AnomalyDetector(None, None, msgspec.msgpack.encode({"format": 2}))
    assert novelty.new_channels(1).nbytes == 11_136  # another layout needs another format, and a migration


def learnt(values):
    channels, times = novelty.new_channels(1), dates(np.arange(len(values))).view(np.int64)
    scan, row, state = novelty.scanner(), -1, novelty.USUAL
    while row < len(values):
        row, state, _ = scan(
            channels, values[:, None], times, True, np.zeros(len(values), bool), row + 1, state
        )
    return channels[0]


def smoothed(values, memory):
    means = [0.0]
    for count, value in enumerate(values, 1):
        means.append(means[-1] + (value - means[-1]) / min(count, memory))
    return np.array(means[1:])


def test_signals_and_records_match_numpy():
    values, span = (50 + NOISE)[: 60 * novelty.SPAN], novelty.SPAN
    steps = np.abs(np.diff(values, prepend=values[0]))
    windows = sliding_window_view(np.append(np.full(span - 1, values[0]), values), span)
    signals = {
        novelty.HIGH: values,
        novelty.LOW: -values,
        novelty.STEP: steps,
        novelty.MEAN_LOW: -smoothed(values, 4),
        novelty.MEDIAN_HIGH: np.median(windows, axis=1),
        novelty.FLOOR: windows.min(axis=1),
        novelty.CEILING: -windows.max(axis=1),
        novelty.SWING: np.abs(smoothed(values, 4) - smoothed(values, 16)),
        novelty.LONG_ROUGH: smoothed(steps, 32),
    }
    channel = learnt(values)
    for s, signal in signals.items():
        spans = signal.reshape(-1, span)[1:]
        peaks, mean = spans.max(axis=1), spans.mean()
        once = peaks[:-8].max()
        twice = max(min(peaks[at], peaks[: at - 6].max()) for at in range(7, len(peaks) - 2))
        record = max(peaks[-8:-2].max(), min(once, twice + 0.35 * (twice - mean)))
        assert channel["signal"][s] == pytest.approx(signal[-1])
        assert channel["mean"][s] == pytest.approx(mean)
        assert channel["limit"][s] - channel["margin"][s] == pytest.approx(record)
    youth, noise = 12 / 59, smoothed(steps, 512)[-1]
    above = channel["limit"][novelty.HIGH] - channel["margin"][novelty.HIGH] - values[span:].mean()
    margin = (0.08 * above + 0.5 * noise) * (1 + youth + youth**4)
    assert channel["margin"][novelty.HIGH] == pytest.approx(margin, rel=0.02)


def test_the_cycle_and_the_routine_match_numpy():
    values = wave(37)[:3984]
    channel = learnt(values)
    for lag in (18, 37, 300):
        squares = smoothed((values[lag:] - values[:-lag]) ** 2, 1024)
        assert channel["mismatch"][-lag] == pytest.approx(squares[-1], rel=0.02)
    assert channel["lag"] == 37
    assert channel["signal"][novelty.BEAT] == pytest.approx(
        np.abs(values[-1] - values[[-38, -75]]).min(), abs=1e-4
    )

    hours = DAILY[: 12 * 300].reshape(-1, 12).mean(axis=1)
    expected = np.median(hours[-25::-24][:7])
    assert learnt(DAILY[: 12 * 300 + 1])["hour_error"] == pytest.approx(hours[-1] - expected, abs=1e-4)
