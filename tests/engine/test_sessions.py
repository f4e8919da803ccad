"""`--session` and trading days, against pandas' calendar."""

import numpy as np
import pandas as pd
import pytest
from support.command import records_in, run
from support.events import ORIGIN, bars, batch, nanoseconds, series, table
from support.streams import as_json, engine_for, processed

from stream_engine.engine.batch import Uptime
from stream_engine.errors import UsageError

NEW_YORK = "America/New_York"
HOURS = f"09:30-16:00 {NEW_YORK}"
MINUTES = pd.date_range("2024-03-06", "2024-03-15", freq="min", tz=NEW_YORK)  # the clocks change on the 10th


def seconds(dates):
    return pd.DatetimeIndex(dates).as_unit("s").asi8 - ORIGIN


def at(text):
    return int(seconds([pd.Timestamp(text, tz=NEW_YORK)])[0])


def market(load=None, **options):
    return engine_for(load, **{"session": HOURS, "every": "5m", "agg": ("sum",), "model": "naive"} | options)


def ones(dates, **facts):
    return series(seconds(dates), np.ones(len(dates)), **facts)


@pytest.mark.parametrize(("every", "minutes"), [("5m", 5), ("1h", 60), ("7m", 7), ("1d", 390)])
def test_bars_run_from_the_opening_to_the_close_on_weekdays(every, minutes):
    lengths = np.diff([*range(0, 390, minutes), 390])
    days = pd.bdate_range("2024-03-06 09:30", "2024-03-21 09:30", tz=NEW_YORK, normalize=False)
    ends = (seconds(days)[:, None] + 60 * lengths.cumsum()).ravel()
    found = table(market(every=every, horizon=3), ones(MINUTES, end=True))
    assert found.observed.tolist() == lengths.tolist() * 7
    assert found.time.tolist() == ends[: len(found.time)].tolist()
    assert found.targets.tolist() == [ends[n + 1 : n + 4].tolist() for n in range(len(found.time))]


def test_a_holiday_has_no_bars_and_leaves_no_gap():
    engine = market()
    found = table(engine, ones(MINUTES[MINUTES.day != 11], end=True))
    assert found.observed.tolist() == [5] * 78 * 6
    assert len(engine.keys.resident["a"].model.history()) == 78 * 6


def test_a_session_over_midnight_opens_on_sunday():
    found = table(market(session=f"18:00-17:00 {NEW_YORK}", every="1d"), ones(MINUTES, end=True))
    assert found.observed[1:-1].tolist() == [23 * 60] * 6
    assert found.time[2:4].tolist() == [at("2024-03-08 17:00"), at("2024-03-11 17:00")]


def test_without_bars_other_ticks_are_skipped_and_counted():
    ticks = ones(MINUTES)
    assert len(table(market(every="auto", agg=()), ticks).time) == 7 * 390
    assert ticks.remarks.faults.total() == len(MINUTES) - 7 * 390


def test_the_wall_clock_closes_the_last_bar_and_fills_no_night_or_holiday():
    times = [at("2024-03-07 15:48"), at("2024-03-07 16:30"), at("2024-03-11 09:37")]
    nows = [time + ahead for time in times for ahead in range(0, 780, 5)]
    batches = [batch([(now, 1)] if now in times else [], now=now) for now in nows]
    engine = market()
    assert bars(engine, *batches[:156]) == [
        (at(f"2024-03-07 {t}"), n) for t, n in (("15:50", 1), ("15:55", 0), ("16:00", 0))
    ]
    assert bars(engine, *batches[156:])[:2] == [(at("2024-03-11 09:40"), 1), (at("2024-03-11 09:45"), 0)]


@pytest.mark.parametrize("cut", [700, 960, 1200, 5000])
def test_a_restart_changes_nothing(cut):
    first = market({}.get)
    found = bars(first, ones(MINUTES[:cut]))
    found += bars(market(dict(first.changes()).get), ones(MINUTES[cut:]))
    assert found == bars(market(), ones(MINUTES))


def test_a_stored_key_keeps_the_history_that_is_in_a_new_session():
    first = market({}.get, session=None)
    bars(first, ones(MINUTES[:2880]))
    later = market(dict(first.changes()).get)
    assert len(bars(later, ones(MINUTES[2880:4320], end=True))) == 78
    assert later.keys.resident["a"].model.history()[:, 0].tolist() == [5] * 3 * 78


def test_a_horizon_of_a_day_is_one_session():
    assert market(horizon="1d").plan.horizon == 78


@pytest.mark.parametrize("text", ["9-16", "09:30-25:00", "09:30-16:00 New_York", ""])
def test_a_bad_session_is_refused(text):
    with pytest.raises(UsageError, match="America/New_York"):
        market(session=text)


@pytest.mark.parametrize(
    "options", [["--horizon", "10d"], ["--every", "1d"], ["--horizon", "10d", "--session", HOURS]]
)
def test_daily_closes_get_no_weekends_or_holidays(options, tmp_path):
    days = pd.bdate_range("2024-01-02", periods=60).delete([9, 33])
    closes = 100 + np.random.default_rng(0).normal(size=len(days)).cumsum().round(2)
    pd.DataFrame({"date": days, "close": closes}).to_csv(path := tmp_path / "closes.csv", index=False)
    records = records_in(run("run", path, *options).stdout)
    assert [r["channels"]["close"]["observed"] for r in records] == closes.tolist()
    assert [r["time"][:10] for r in records[3:]] == list(days.strftime("%F")[3:])
    coming = pd.bdate_range(days[-1], periods=11).strftime("%F")[1:]
    assert [time[:10] for time in records[-1]["times"][:10]] == list(coming)


@pytest.mark.parametrize("days", [[0, 1, 2, 5, 6, *range(7, 40)], range(0, 90, 7), range(40)])
def test_other_daily_keys_keep_their_weekends(days):  # day 0 is a Wednesday
    found = table(engine_for(every="1d", model="naive"), series(86400 * np.array(days), days, end=True))
    assert (np.diff(found.time[-25:]) == 86400).all()


@pytest.mark.parametrize(("horizon", "days"), [("7d", 7), ("1w", 5), ("2 weeks", 10), ("1mo", 22)])
def test_a_week_has_five_sessions(horizon, days):
    assert market(horizon=horizon, every="1d").plan.horizon == days


@pytest.mark.parametrize(
    ("name", "clock", "options", "first"),
    [
        ("a.csv", "time", [], 570),
        ("a.jsonl", "time", [], 570),
        ("a.json", "time", [], 570),
        ("a.csv", "time (UTC)", [], 870),
        ("a.csv", "time", ["--timezone", "Europe/Rome"], 930),
    ],
)
def test_times_with_no_zone_are_in_that_of_the_session(tmp_path, name, clock, options, first):
    times = pd.date_range("2024-03-06", periods=1440, freq="min").strftime("%F %T")
    frame, path = pd.DataFrame({clock: times, "price": np.arange(1440) + 0.5}), tmp_path / name
    lines = name.endswith("l")
    path.write_text(
        frame.to_csv(index=False) if "csv" in name else frame.to_json(None, orient="records", lines=lines)
    )
    record = records_in(run("run", path, "--session", HOURS, "--model", "naive", *options).stdout)[0]
    assert (record["time"], record["channels"]["price"]["observed"]) == ("2024-03-06T14:30:00Z", first + 0.5)


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(("rule", "time"), [("silent 1h", "14:10"), ("silent", "14:01")])
def test_silence_counts_only_in_the_hours_of_a_session(live, rule, time):
    beats = MINUTES[: 6 * 1440]
    outage = (beats > pd.Timestamp("2024-03-08 15:40", tz=NEW_YORK)) & (
        beats.day_of_year * 24 + beats.hour < 71 * 24 + 12
    )
    ticks = seconds(beats[~outage & (beats.minute % 10 == 0)])
    batches, engine = [series(ticks, np.ones(len(ticks)))], market(alert=(rule,))
    if live:
        batches = [
            batch([(now, 1)] * (now in ticks), now, uptime=Uptime(n * 60 * 10**9, nanoseconds(now)))
            for n, now in enumerate(seconds(beats).tolist())
        ]
    for each in batches:
        processed(engine, each)
    found = [(event.status, event.time[:16]) for event in engine.take_events()]
    time = "14:02" if live and rule == "silent" else time  # at the first beat after it
    assert found == [("firing", f"2024-03-11T{time}"), ("resolved", "2024-03-11T16:00")]


@pytest.mark.parametrize("every", [1, 7])
def test_without_bars_the_times_ahead_pass_over_nights_and_weekends(every):
    minute = MINUTES.hour * 60 + MINUTES.minute - 570
    dates = MINUTES[(minute >= 0) & (minute < 390) & (minute % every == 0) & (MINUTES.day_of_week < 5)]
    found, times = table(market(every="auto", agg=(), horizon=60), ones(dates)), seconds(dates)
    for row in np.flatnonzero((dates.hour == 15) & (dates.day < 13)):
        assert found.targets[row].tolist() == times[row + 1 : row + 61].tolist()


def test_the_total_of_a_weekend_day_is_zero():
    records = as_json(processed(market(every="30m", total="day"), ones(MINUTES[: 3 * 1440], end=True)))
    rest, saturday = records[-5]["channels"]["value"]["totals"]
    assert rest["value"] == pytest.approx(120, rel=0.3)
    assert [saturday[name] for name in ("start", "value", "upper")] == ["2024-03-09T05:00:00Z", 0, 0]
