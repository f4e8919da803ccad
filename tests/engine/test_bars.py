import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.events import bars, batch, nanoseconds, series, table
from support.streams import as_json, batches_of, engine_for, processed, stamp

from stream_engine.engine.batch import Batch, Remarks
from stream_engine.engine.durations import duration_text, parse_duration
from stream_engine.engine.plan import choose_step

END = {"end": True}


def barred(**options):
    return engine_for(**{"every": "10s", "model": "naive", "horizon": 2} | options)


@pytest.mark.parametrize(
    ("agg", "fill"),
    [("last", None), ("tick-mean", None), ("sum", None), ("last", "missing"), ("mean", "zero")],
)
def test_bars_equal_those_of_pandas(agg, fill):
    rng = np.random.default_rng(0)
    times, values = rng.exponential(9, 400).cumsum().round(), rng.normal(size=400)
    grouped = pd.Series(values, pd.to_datetime([nanoseconds(t) for t in times])).resample(
        "10s", label="right"
    )
    empty = {"hold": grouped.last().ffill(), "zero": 0.0, "missing": np.nan}
    expected = grouped.agg(agg.removeprefix("tick-")).where(
        grouped.count() > 0, empty[fill or ("zero" if agg == "sum" else "hold")]
    )
    found = bars(barred(agg=(agg,), fill=fill), batch(zip(times, values, strict=True), **END))
    assert [nanoseconds(end) for end, _ in found] == [time.value for time in expected.index]
    np.testing.assert_allclose(np.array([value for _, value in found], float), expected)


def test_a_mean_is_over_time_as_in_pandas():
    rng = np.random.default_rng(1)
    times, values = rng.exponential(6, 400).cumsum().round(), rng.normal(size=400)
    ticks = pd.Series(values, times).groupby(level=0).last()
    seconds = ticks.reindex(np.arange(times[0], times[-1] // 10 * 10 + 10)).ffill()
    expected = seconds.groupby(seconds.index // 10).mean()
    found = table(barred(agg=("mean",)), series(times, values, **END))
    np.testing.assert_allclose(found.observed, expected)


@pytest.mark.parametrize(("agg", "expected"), [("mean", 100 + 2000 / 15), ("tick-mean", 1100)])
def test_a_minute_of_high_power_in_a_quarter_of_an_hour(agg, expected):
    ticks = batch([(0, 100), (1200, 2100), (1260, 100), (1800, 100)], **END)
    assert bars(barred(every="15m", agg=(agg,)), ticks)[1] == (1800, pytest.approx(expected))


def test_each_channel_has_its_own_aggregate():
    ticks = [(1, {"price": 5, "Volume": 1}), (2, {"price": 6, "Volume": 2}), (25, {"price": 7, "Volume": 4})]
    assert bars(barred(agg=("volume=sum",)), batch(ticks, **END)) == [
        (10, (6, 3)),
        (20, (6, 0)),
        (30, (7, 4)),
    ]


def test_a_late_tick_revises_no_bar_and_is_counted():
    late = batch([(1, 1), (11, 2), (21, 3), (12, 9), (31, 4)], **END)
    assert bars(barred(), late) == [(10, 1), (20, 2), (30, 3), (40, 4)]
    assert ["had closed" in reason for reason in late.remarks.faults] == [True]


def test_a_tick_dated_a_day_ahead_closes_no_bar():
    wrong = batch([(1, 1), (11, 2), (86_400, 9), (21, 3), (31, 4)], **END)
    assert bars(barred(), wrong) == [(10, 1), (20, 2), (30, 3), (40, 4)]
    assert ["far ahead" in reason for reason in wrong.remarks.faults] == [True]


@pytest.mark.parametrize("seed", range(40))
def test_a_few_wrong_dates_repeat_no_stamp_and_cost_no_other_tick(seed):
    rng = np.random.default_rng(seed)
    times, values = 100.0 * np.arange(300), np.ones(300)
    for start in range(20, 280, 30):
        wrong = slice(start, start + rng.integers(1, 8))
        times[wrong] += rng.choice([6 * 3600, 3e8, -3e8, -6 * 3600])
        values[wrong] = 1000
    found = table(barred(every="5m", agg=("sum",)), series(times, values, **END))
    assert found.time.tolist() == list(range(300, 30_001, 300))
    assert found.observed.sum() == (values == 1).sum()


@pytest.mark.parametrize("hours", [0.75, 1.5, 2, 6])
@pytest.mark.parametrize("wrong", [1, 2, 3])
def test_dates_a_little_ahead_close_no_long_bar_early(wrong, hours):
    times, values = 300.0 * np.arange(144), np.ones(144)
    times[40 : 40 + wrong] += 3600 * hours
    values[40 : 40 + wrong] = 0
    found = table(barred(every="1h", agg=("sum",)), series(times, values, **END))
    assert found.observed.tolist() == [12] * 3 + [12 - wrong] + [12] * 8


def test_many_ticks_in_a_wrong_year_invent_no_bar_and_cost_no_other_tick():
    times = 5.0 * np.arange(100)
    times[41:61] += 3e8
    found = table(barred(agg=("sum",)), series(times, np.ones(100), **END))
    assert len(set(found.time)) == len(found.time)
    assert found.observed.sum() == 100
    assert found.time[found.filled].tolist() == []


def test_a_first_tick_dated_a_day_ahead_does_not_lock_the_rest_out():
    found = bars(barred(), batch([(86_400, 9), (1, 1), (11, 2), (21, 3)], **END))
    assert found[-3:] == [(10, 1), (20, 2), (30, 3)]


def test_a_clock_that_resets_for_good_carries_on():
    ticks = [(10_000 + 10 * i, 1) for i in range(20)] + [(10 * i, i) for i in range(20)]
    reset = batch(ticks, **END)
    assert bars(barred(), reset)[20:] == [(10 * i + 10, i) for i in range(20)]
    assert sum(count for reason, count in reset.remarks.faults.items() if "set back" in reason) == 1


def test_a_burst_of_late_trades_is_not_a_clock_set_back():
    late = [(12 + i / 10, -1) for i in range(30)]
    ticks = [(t, t) for t in range(200)] + late + [(t, t) for t in range(200, 220)]
    assert bars(barred(), batch(ticks, **END)) == [(end, end - 1) for end in range(10, 230, 10)]


def test_a_clock_that_sticks_in_the_past_still_has_its_ticks_learnt():
    events = [batch([(t if t < 200 else 0, t)], now=t) for t in range(400)]
    assert bars(barred(), *events)[-1][1] > 380


def test_the_bars_between_a_stretch_of_old_dates_and_the_present_do_not_come_again():
    ticks = zip(10 * np.r_[:50, :10, 50:53], range(63), strict=True)
    found = bars(barred(), batch(ticks, **END))
    assert found[50:] == [(10 * i + 10, 50 + n) for n, i in enumerate((*range(10), 50, 51, 52))]


@pytest.mark.parametrize("resent", [9, 20, 60, 400])
@pytest.mark.parametrize("cut", [500, 501, 503])
def test_ticks_that_are_sent_again_are_summed_once(cut, resent):
    rows, values = np.r_[:cut, cut - resent : 600], np.random.default_rng(0).integers(1, 9, 600)
    found = table(barred(every="5m", agg=("sum",)), series(60 * rows, values[rows], **END))
    assert found.time.tolist() == list(range(300, 36_001, 300))
    assert found.observed.tolist() == values.reshape(-1, 5).sum(axis=1).tolist()


def test_a_huge_gap_is_filled_only_until_the_key_is_stale():
    found = bars(barred(every="1ms", stale="3ms"), batch([(0, 1), (1e9, 2), (1e9 + 0.0015, 3)], **END))
    assert [value for _, value in found] == [1, 1, 1, 1, 2, 3]


def test_a_vanished_channel_goes_stale_while_the_others_go_on():
    ticks = [(1, {"x": 1, "y": 2})] + [(t, {"x": 1}) for t in (11, 21, 31, 41)]
    found = bars(barred(stale="20s"), batch(ticks, **END))
    assert [y for _, (_, y) in found] == [2, 2, 2, None, None]


def test_a_quiet_bar_closes_by_the_wall_clock_until_the_key_is_stale():
    engine = barred(stale="20s")
    assert bars(engine, batch([(1, 5)], now=1), batch(now=5), batch(now=9.9)) == []
    assert bars(engine, batch(now=11.1)) == [(10, 5)]
    assert bars(engine, *(batch(now=t) for t in range(12, 200))) == [(20, 5), (30, 5)]
    assert bars(engine, batch([(201, 6)], now=201), *(batch(now=t) for t in range(202, 213))) == [(210, 6)]


def test_a_device_whose_clock_is_an_hour_slow_still_has_its_bars():
    events = [batch([(t, t)] if t % 10 == 3 and t < 30 else (), now=t + 3600) for t in range(45)]
    assert bars(barred(), *events) == [(10, 3), (20, 13), (30, 23), (40, 23)]


def test_nothing_is_held_while_the_source_is_down():
    quiet = [batch(now=t) for t in range(3, 60)]
    assert bars(barred(), batch([(1, 5)], now=1), batch(now=2, down=True), *quiet) == [(10, 5)]


@pytest.mark.parametrize("own_times", [True, False])
def test_a_backlog_after_an_outage_fills_the_bars_that_it_belongs_to(own_times):
    engine = barred()
    steady = [batch([(t, t)] if t % 5 == 1 else (), now=t, own_times=own_times) for t in range(100)]
    bars(engine, *steady)
    backlog = [(t if own_times else 200 + t / 1e4, t) for t in range(101, 200, 5)]
    after = [batch([(t, t)] if t % 5 == 1 else (), now=t, own_times=own_times) for t in range(201, 215)]
    found = bars(engine, batch(now=200), batch(backlog, now=200.1, own_times=own_times), *after)
    assert found == [(end, end - 4) for end in range(100, 220, 10)]


def untimed(values, now):
    return batch([(now, value) for value in values], now=now, own_times=False)


def test_a_backlog_that_comes_in_slow_instalments_is_still_spread():
    engine = barred()
    bars(engine, *(untimed([t], t + 0.5) for t in range(100)))
    instalments = [untimed(range(100 + 20 * i, 120 + 20 * i), 200 + i) for i in range(5)]
    assert bars(engine, *instalments)[:10] == [(end, end - 1) for end in range(100, 200, 10)]


def test_live_ticks_after_a_backlog_that_was_cut_short_are_dated_by_arrival():
    engine = barred()
    bars(engine, *(untimed([t], t + 0.5) for t in range(100)), untimed(range(100, 200), 1000))
    found = bars(engine, *(untimed([t], t + 0.5) for t in range(1000, 1031)))
    assert found[-3:] == [(end, end - 1) for end in (1010, 1020, 1030)]


@pytest.mark.parametrize("own_times", [True, False])
@pytest.mark.parametrize("jump", [-3600, -15, 3600])
def test_a_wall_clock_that_steps_skips_no_tick(jump, own_times):
    nows = [t + jump * (t >= 200) for t in range(420)]
    events = [
        batch([(now, 1)] if t < 400 else (), now=now, own_times=own_times) for t, now in enumerate(nows)
    ]
    found = table(barred(agg=("sum",)), *events)
    assert found.time[-1] > 390 + jump
    assert found.observed.sum() == 400


@pytest.mark.parametrize("own_times", [True, False])
def test_a_quiet_key_has_its_bars_after_the_wall_clock_steps_back(own_times):
    beats = [batch(now=t - 3600 * (t >= 50)) for t in range(2, 120)]
    found = bars(barred(), batch([(1, 5)], now=1, own_times=own_times), *beats)
    assert found[:10] == [(end, 5) for end in range(10, 110, 10)]


def test_a_quiet_key_has_its_bars_again_once_its_source_is_back():
    links = {20: {"down": True}, 60: {"up": True}}
    events = [batch(now=t, **links.get(t, {})) for t in range(2, 95)]
    assert bars(barred(), batch([(1, 5)], now=1), *events) == [(10, 5), (70, 5), (80, 5), (90, 5)]


def test_live_ticks_that_a_file_has_given_are_not_learnt_again():
    engine = engine_for({}.get, every="10s", model="naive", agg=("sum",))
    history = series(range(95), np.ones(95), **END)
    found = bars(engine, history, series(range(120), np.ones(120), now=nanoseconds(120)), batch(now=125))
    assert found == [(end, 10) for end in range(10, 130, 10)]


DAY = 86_400


def setpoint(days):
    times = (DAY * np.arange(days)[:, None] + [6 * 3600, 22 * 3600]).ravel()
    return times, np.tile([21, 16], days)


def solar(days):
    times = np.arange(0, days * DAY, 300)
    power = np.maximum(-3000 * np.cos(2 * np.pi * times / DAY) - 500, 0).round()
    changed = np.diff(power, prepend=power[0]) != 0
    return times[changed], power[changed]


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("sensor", [setpoint, solar])
def test_a_sensor_that_reports_on_change_has_every_bar(sensor, live):
    times, values = sensor(5)
    ticks, engine = dict(zip(times.tolist(), values, strict=True)), barred(every="5m")
    if live:
        nows = [now + late for now in range(times[0], times[-1] + 1, 300) for late in (0, 5)]
        events = [batch([(now, ticks[now])] if now in ticks else (), now=now) for now in nows]
        assert len(bars(barred(every="5m"), *events[:-20])) > len(nows) // 2 - 15  # and on time
    found = table(engine, *(events if live else [series(times, values)]), batch(**END))
    starts = np.arange(times[0], times[-1] + 1, 300)
    latest = np.searchsorted(times, starts, "right") - 1
    np.testing.assert_array_equal(found.time, starts + 300)
    np.testing.assert_array_equal(found.observed, values[latest])
    np.testing.assert_array_equal(found.last_seen, times[latest])
    np.testing.assert_array_equal(found.filled, ~np.isin(starts, times))


def test_an_outage_of_a_steady_sensor_is_not_a_habit():
    times = np.delete(np.arange(0, 9 * DAY, 300), [*range(1000, 1200), *range(2200, 2400)])
    assert table(barred(every="5m"), series(times, np.sin(times), **END)).filled.sum() == 2 * 24


@pytest.mark.parametrize("model", ["auto", "river:HoltWinters(alpha=0.3)"])
def test_a_band_does_not_narrow_on_filled_bars(model):
    walk = np.random.default_rng(0).normal(size=301).cumsum()
    found = table(barred(model=model), series([*range(0, 3000, 10), 5900], walk, **END))
    assert found.filled[300:-1].all()
    assert found.width[-2, 0] > 0.9 * found.width[299, 0]


def test_a_join_holds_what_is_known_when_each_bar_closes():
    ticks = [(1, 1, "x"), (2, 10, "y"), (12, 2, "x"), (13, 7, "other"), (21, 30, "y")]
    engine = barred(join=("pair=x,y",))
    found = bars(engine, batch(ticks, **END))
    assert [bar for bar in found if bar != (20, 7)] == [(10, (1, 10)), (20, (2, 10)), (30, (2, 30))]
    assert engine.keys.resident["pair"].channels == ("x", "y")


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_a_member_whose_clock_is_wrong_is_still_part_of_its_join(skew):
    events = [batch([(t, t, "x"), (t + skew, -t, "y")], now=t) for t in range(41)]
    found = bars(barred(join=("pair=x,y",)), *events)
    assert found == [(end, (end - 1, 1 - end)) for end in (10, 20, 30, 40)]


@pytest.mark.parametrize(
    ("options", "text"),
    [({"join": ("pair=a,B",)}, "no tick of 'B'"), ({"agg": ("volume=sum",)}, "--agg names 'volume'")],
)
def test_a_name_that_matches_nothing_is_reported(options, text):
    ticks = batch([(1, 1), (11, 2), (21, 3)], **END)
    bars(barred(**options), ticks)
    assert [text in note for _, note in ticks.remarks.notes] == [True]


def test_a_horizon_in_time_chooses_the_step():
    engine = engine_for(horizon="2h", model="naive")
    (ticks,) = batches_of([{"time": stamp(minute), "value": 1} for minute in range(30)])
    record = as_json(processed(engine, ticks))[0]
    assert record["step"] * len(record["channels"]["value"]["value"]) == 7200


@pytest.mark.parametrize(
    ("horizon", "spacing", "step", "aggregate"),
    [
        ("2h", None, "5m", "last"),
        ("1d", "5m", "1h", "mean"),
        ("48h", "5m", "1h", "mean"),
        ("48h", "1h", "1h", "last"),
        ("7d", None, "1h", "mean"),
        ("30d", "5m", "1h", "mean"),
        ("30d", "1d", "1d", "last"),
        ("90d", "1h", "3h", "mean"),
        ("365d", "1d", "1d", "last"),
        ("365d", "7d", "7d", "last"),
    ],
)
def test_a_chosen_step_keeps_the_daily_shape(horizon, spacing, step, aggregate):
    chosen, default = choose_step(parse_duration("", horizon), spacing and parse_duration("", spacing))
    assert (duration_text(chosen), default) == (step, aggregate)


def test_a_plain_number_is_a_clock_in_seconds():
    engine = barred()
    (ticks,) = batches_of([{"time": time, "value": time} for time in (1, 4, 12)])
    records = as_json(processed(engine, ticks)) + as_json(processed(engine, Batch(end=True)))
    assert [(r["time"], r["channels"]["value"]["observed"]) for r in records] == [(10, 4), (20, 12)]


moves = st.sampled_from([0, 1, 1, 4, 4, 10, 35, -7, -500, 5000])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(moves, st.sampled_from("xyz"), st.sampled_from(["value", "more"])), max_size=30),
    st.integers(1, 7),
)
def test_bars_do_not_depend_on_batch_size(events, size):
    times = np.cumsum([move for move, _, _ in events]).tolist()
    ticks = [
        {"key": key, "time": 1e4 + time, field: time}
        for time, (_, key, field) in zip(times, events, strict=True)
    ]

    def run(**reading):
        engine = barred(join=("pair=x,y",), stale="50s")
        batches = [*batches_of(ticks, **reading), Batch(end=True)]
        records = [record for each in batches for record in as_json(processed(engine, each))]
        return sorted(records, key=lambda record: (record["key"], record["seq"]))

    assert run(batch_values=size) == run()


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("every", ["auto", "10s"])
@pytest.mark.parametrize("seed", range(8))
def test_records_depend_on_no_cut_and_no_restart(seed, every, live):
    rng = np.random.default_rng(seed)
    intervals = np.repeat(rng.choice([5, 10, 30], 5), 60) * rng.choice(
        [1, 0, 4, 900], 300, p=[0.94, *[0.02] * 3]
    )
    true = intervals.cumsum()
    times = true + np.repeat(rng.choice([0, 400, -400, 3e8], 150, p=[0.94, *[0.02] * 3]), 2)
    values, nows = rng.normal(size=300), true - 3600 * (true > true[200])
    options = {"every": every, "model": "naive", "agg": ("mean",) if every == "10s" else ()}

    def run(cuts, restarts):
        store, found = {}, []
        engine = engine_for(store.get, **options)
        for rows in np.split(np.arange(300), range(1, 300) if live else cuts):
            if rows[0] in restarts:
                store.update(engine.changes())
                engine = engine_for(store.get, **options)
                engine.wake(store, Remarks())
            now = nanoseconds(nows[rows[0]]) if live else None
            for each in Batch(now=now), series(times[rows], values[rows], now=now):
                found += as_json(processed(engine, each))
        return found

    cuts = np.unique(rng.integers(1, 300, 100)).tolist()
    assert run(cuts, cuts[::2]) == run([], [])


@pytest.mark.parametrize("hours", [range(24), range(9, 17)], ids=["all day", "in opening hours"])
@pytest.mark.parametrize("lacking", [0, 4])
@pytest.mark.parametrize("size", [7, 1000])
def test_an_unfinished_last_total_is_reported_but_not_learnt(hours, lacking, size):
    ticks = [(day * 86_400 + hour * 3600, 1 + (day == 5)) for day in range(6) for hour in hours]
    ticks = ticks[: len(ticks) - lacking]
    parts = [batch(ticks[start : start + size]) for start in range(0, len(ticks), size)]
    found = table(barred(every="1d", agg=("sum",)), *parts, batch([], **END))
    assert found.observed[-1] == 2 * (len(hours) - lacking)
    assert found.value[-1, 0] == len(hours) * (1 if lacking else 2)


def test_an_unfinished_bars_level_is_learnt():
    ticks = [(second, second) for second in range(52)]
    assert table(barred(), batch(ticks, **END)).value[-1, 0] == 51
