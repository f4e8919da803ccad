"""Limit rules on the series that people have: disks, tanks, freezers and frost."""

from itertools import pairwise

import numpy as np
import pytest
from scipy.signal import lfilter

from stream_engine.engine.alerts.limit import LimitDetector
from stream_engine.engine.batch import Batch, Ticks
from stream_engine.engine.core import Engine
from stream_engine.engine.options import AlertOptions, EngineOptions
from stream_engine.engine.plan import make_plan

START, DAY = np.datetime64("2026-01-05", "ns"), 86_400
FULL = "x > 95 within 14d"
THAW = "x > -10 within 2h"


def days(count, step=300):
    return np.arange(round(count * DAY / step)) * step / DAY


def noise(like, size, seed=0):
    return np.random.default_rng(seed).normal(0, size, np.shape(like))


def dates(t):
    return START + np.rint(t * DAY).astype("m8[s]")


def batch(times, values, channels=("x",)):
    return Batch([Ticks("key", np.arange(len(times)), times, values.reshape(len(times), -1), channels)])


def events(rule, times, values, channels=("x",), alert=None, **options):
    engine = Engine(make_plan(EngineOptions(alerts=((rule, alert or AlertOptions()),), **options)))
    for _ in engine.process(batch(times, values, channels)):
        pass
    return engine.take_events()


def in_days(time):
    return (np.datetime64(time.removesuffix("Z"), "ns") - START) / np.timedelta64(1, "D")


def changes(rule, t, values, **options):
    """The days on which it fires and resolves, in turn."""
    return [in_days(event.time) for event in events(rule, dates(t), values, **options)]


@pytest.mark.parametrize(
    ("step", "horizon", "size", "digits"),
    [
        (300, "12", 0.2, 9),
        (300, "1", 0, 9),
        (300, "12", 0, 0),
        (10, "1", 0.1, 1),
        (3600, "400", 0.1, 9),
        (DAY, "3", 0.1, 9),
    ],
)
def test_a_growing_disk_fires_once_two_weeks_ahead_with_the_date(step, horizon, size, digits):
    t = days(27, step)
    used = np.round(70 + t + noise(t, size), digits)
    (event,) = events(FULL, dates(t), used, horizon=horizon)
    full = t[np.argmax(used > 95)]
    assert full - in_days(event.time) == pytest.approx(14, abs=1.5)
    assert in_days(event.expected) == pytest.approx(full, abs=1.5)
    assert in_days(event.earliest) <= in_days(event.expected)
    assert "should pass 95 in about 1" in event.message


def test_a_higher_probability_fires_later():
    t = days(24)
    fired = [
        changes(FULL, t, 70 + t + noise(t, 0.3), alert=AlertOptions(probability=p)) for p in (0.1, 0.5, 0.9)
    ]
    assert [len(each) for each in fired] == [1, 1, 1]
    assert fired[0] < fired[1] < fired[2]


def test_a_disk_that_is_emptied_resolves_at_once_and_can_fire_again():
    t = days(55)
    assert changes(FULL, t, 60 + t - 28 * (t > 28) + noise(t, 0.1)) == [
        pytest.approx(21, abs=1),
        pytest.approx(28, abs=0.05),
        pytest.approx(49, abs=1),
    ]


def test_a_disk_that_stops_growing_resolves_for_good():
    t = days(90, 900)
    _, resolved = changes(FULL, t, np.minimum(60 + t, 86) + noise(t, 0.1))
    assert 27 < resolved < 46


def test_a_stray_reading_does_not_end_it():
    t = days(30)
    used = np.where(np.isin(t, [10, 25]), 0, 60 + t + noise(t, 0.1))
    assert changes(FULL, t, used) == [pytest.approx(21, abs=1)]


def test_an_outage_changes_nothing():
    t = days(34)
    t = t[(np.abs(t - 15) > 1.5) & (np.abs(t - 26) > 2)]
    assert changes(FULL, t, 60 + t + noise(t, 0.1)) == [pytest.approx(21, abs=1)]


@pytest.mark.parametrize("cycle", [1, 7])
@pytest.mark.parametrize("within", ["1d", "14d"])
def test_a_disk_that_is_cleaned_is_quiet_after_two_rounds(cycle, within):
    t = days(60, 900)
    found = changes(f"x > 95 within {within}", t, 65 + 25 * ((t + 0.3) / cycle % 1) + noise(t, 0.2))
    assert len(found) % 2 == 0
    assert all(day < 3 * cycle for day in found[::2])


def test_growth_under_the_nightly_logs_is_seen():
    t = days(50, 900)
    found = changes(FULL, t, 60 + 20 * (t % 1) + 0.3 * t + noise(t, 0.1))
    assert [day for day in found if day > 3] == [pytest.approx(35, abs=4)]


def test_a_rotation_that_fails_is_seen_that_day():
    t = days(24)
    found = changes(FULL, t, 55 + 8 * np.where(t < 20, t % 1, t - 19) + noise(t, 0.05))
    assert [day for day in found if day > 3] == [pytest.approx(20.5, abs=0.5)]


def test_a_tank_is_quiet_until_its_refill_is_missed():
    t = days(47, 900)
    level = 95 - 13 * np.where(t < 40, t % 5, t - 40) + noise(t, 0.3)
    (fired,) = [day for day in changes("x < 10 within 2d", t, level) if day > 16]
    assert 45 < fired < 45.8  # it is at 10 on day 46.5


def freezer(t, dies):
    """A compressor's cycle of 40 minutes, a defrost every 8 hours, and a door that is opened every 5."""
    hours = 24 * t
    cycle = np.interp(hours * 1.5 % 1, [0, 0.6, 1], [-19, -17, -19])
    defrost = np.interp(hours % 8, [3, 3.33, 3.8], [0, 4.5, 0])
    door = np.interp(hours % 5, [1, 1.03, 1.2], [0, 2, 0])
    dead = 20 - 39 * np.exp(-np.maximum(hours - 24 * dies, 0) / 5)
    return np.where(t < dies, cycle + defrost + door, dead) + noise(t, 0.08)


@pytest.mark.parametrize("step", [10, 60, 300])
def test_a_freezer_warns_when_it_dies_and_not_at_defrosts_or_doors(step):
    t = days(5.2, step)
    values = freezer(t, dies=5)
    (fired,) = [day for day in changes(THAW, t, values) if day > 2]
    assert 0 < (fired - 5) * 1440 < 60
    assert (t[np.argmax(values > -10)] - fired) * 1440 > 20


def room(seed):
    """Hourly, heated by day, and following the weather."""
    hours = np.arange(2400) % 24
    weather = 4 * np.sin((hours - 10) * np.pi / 12) + lfilter([1], [1, -0.97], noise(hours, 0.7, seed))
    heat = 0.75 * ((hours >= 6) & (hours < 22)) + 0.6 + 0.1 * weather + noise(hours, 0.08, seed + 100)
    return 17 + lfilter([1], [1, -0.7], heat)


def test_a_room_is_not_warned_of_on_its_first_morning_and_seldom_surely_in_vain():
    vain = []
    for values in map(room, range(6)):
        fired = events("x > 23.5 within 6h", dates(days(100, 3600)), values)[::2]
        vain += [event for event in fired if values[event.seq - 1 : event.seq + 12].max() <= 23.5]
    assert min(event.seq for event in vain) >= 32
    assert sum(event.probability > 0.9 for event in vain) <= 8


@pytest.mark.parametrize("minute", [0, 7, 190, 801])
def test_the_range_of_a_crossing_narrows_with_the_forecast(minute):
    t = days(200 / 144, 600)
    engine = Engine(make_plan(EngineOptions(alert=("x > 95 within 6h",))))
    *_, (records,) = engine.process(batch(dates(t + minute / 1440), 74.5 + 14.4 * t + noise(t, 0.02)))
    (standing,) = records.standings
    assert standing.latest - standing.earliest <= 30 * 60


def test_frost_is_foreseen_while_the_day_is_still_warming():
    t = days(12)
    found = changes("x < 0 within 12h", t, 3 - 5 * np.cos(2 * np.pi * t) + noise(t, 0.2))
    fired, resolved = (np.array([day for day in each if day > 5]) for each in (found[::2], found[1::2]))
    assert fired == pytest.approx(np.arange(5, 12) + 0.35, abs=0.12)  # it freezes at 0.85 of each day
    assert len(resolved) == 7


@pytest.mark.parametrize("within", ["1h", "1d", "14d"])
def test_noise_and_days_that_stay_clear_of_the_limit_are_quiet(within):
    t = days(40)
    assert changes(f"x > 95 within {within}", t, 85 + noise(t, 1.5)) == []
    daily = 80 + 5 * np.sin(2 * np.pi * t) + lfilter([1], [1, -0.99], noise(t, 0.1))
    assert [day for day in changes(f"x > 95 within {within}", t, daily)[::2] if day > 3] == []


@pytest.mark.parametrize("rule", ["x > 50", "x > 50 within 1h"])
def test_noise_about_the_limit_does_not_flap(rule):
    t = days(6)
    values = np.interp(t, [0, 1, 1.01, 4, 4.01], [40, 40, 50, 50, 40]) + noise(t, 0.5)
    assert changes(rule, t, values) == pytest.approx([1, 4], abs=0.1)


def test_a_wavering_digit_does_not_flap_and_a_switch_is_followed():
    t, ticks = days(1), np.arange(288)
    assert len(changes("x > 95", t, np.where(ticks < 50, 94.0, 95 + ticks // 20 % 2))) == 1
    assert len(changes("x > 0.5", t, 1.0 * (ticks // 20 % 2))) == 14


def test_a_clearing_level_holds_the_alert():
    t = days(3)
    values = np.interp(t, [0, 1, 3], [40, 60, 40])
    assert changes("x > 50", t, values, alert=AlertOptions(clear=45)) == pytest.approx([0.5, 2.5], abs=0.01)


def test_a_limit_beyond_a_declared_bound_is_not_foreseen():
    t = days(20)
    assert changes("x > 100 within 14d", t, 80 + t, max=("100",)) == []


def test_with_no_times_the_span_counts_ticks():
    ticks = np.arange(900)
    (event,) = events("x > 95 within 200", np.full(900, "NaT", "M8[ns]"), ticks / 10 + noise(ticks, 0.1))
    assert event.seq == pytest.approx(750, abs=15)
    assert event.message.endswith("should pass 95 within 200 ticks")
    (event,) = events("x > 95 within 200", 2.0 * ticks, ticks / 10 + noise(ticks, 0.1))
    assert (event.time, event.expected) == pytest.approx((1700, 1900), abs=20)


def test_of_several_channels_the_one_in_danger_is_named():
    t = days(24, 900)
    values = np.column_stack([50 + noise(t, 1), 70 + t, np.full(len(t), np.nan)])
    (event,) = events("> 95 within 14d", dates(t), values, ("a", "b", "c"))
    assert (event.channel, event.observed) == ("b", pytest.approx(81, abs=1))


@pytest.mark.parametrize("rule", ["> 6 within 12h", "a < -6 within 30m", "> 6"])
def test_verdicts_are_the_same_wherever_it_is_cut_or_stored(rule):
    t, random = days(14, 600), np.random.default_rng(0)
    swing = np.interp(t, [0, 3, 5, 9, 11, 14], [6, 7, 0.5, 0.5, 7, 7]) * np.sin(2 * np.pi * t)
    values = np.column_stack([swing + noise(t, 0.3), t / 2.2 + noise(t, 0.1, 1)])
    values[random.random(values.shape) < 0.05] = np.nan
    plan = make_plan(EngineOptions(alert=(rule,)))

    def verdicts(cuts):
        engine, saved, found = Engine(make_plan(EngineOptions())), None, []
        for a, b in pairwise([0, *cuts, len(t)]):
            detector = LimitDetector(plan.alerts[0].condition, plan.default, saved)
            for part in engine.process(batch(dates(t[a:b]), values[a:b], ("a", "b"))):
                for records in part:
                    found += [
                        repr((records.first_seq + row, *rest)) for row, *rest in detector.judge(records)
                    ]
            saved = detector.to_bytes()
        return found

    whole = verdicts([])
    assert len(whole) > 8
    assert verdicts(np.unique(random.integers(1, len(t), 150))) == whole


def test_a_disk_that_stops_growing_resolves():
    t = days(40)
    _, resolved = changes(FULL, t, np.round(55 + np.minimum(t, 30) + noise(t, 0.05), 1))
    assert 30 < resolved < 39


def test_growth_that_eases_off_is_not_carried_on_at_its_old_pace():
    t = days(50, 3600)
    _, resolved = changes(FULL, t, np.round(90 - 35 * np.exp(-t / 12), 1))
    assert resolved < 35  # at its mean pace since the start, it would fire until the end
