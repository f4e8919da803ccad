"""`--total`, on series whose sums can be worked out by hand."""

import json

import msgspec
import numpy as np
import pandas as pd
import pytest
from stream_engine.adapters.formats.fields import objects
from support.streams import as_json, engine_for, processed

from stream_engine import UsageError, to_pandas
from stream_engine.engine.batch import Batch, Ticks
from stream_engine.engine.keys.saved import decode_record, encode_record


def batch_of(times, values, key="a", channels=None, end=False):
    times = np.asarray(times.tz_convert(None), "M8[ns]") if isinstance(times, pd.Index) else times
    values = np.asarray(values, float) + np.zeros(len(times)) if np.ndim(values) < 2 else values
    values = values.reshape(len(times), -1)
    return Batch([Ticks(key, np.arange(len(times)), times, values, channels or ("value",))], end=end)


def run(times, values, **options):
    """The totals, by their record's time."""
    engine = engine_for(**{"total": "day", "horizon": 1} | options)
    records = as_json(processed(engine, batch_of(times, values, end=True)))
    return {record["time"]: record["channels"]["value"]["totals"] for record in records}


def span(start, end, step="1h", zone="UTC"):
    return pd.date_range(start, end, freq=step, tz=zone)


def values_of(totals):
    return [total["value"] for total in totals]


def edges_of(totals):
    assert totals[0]["end"] == totals[1]["start"]
    return [totals[0]["start"], totals[0]["end"], totals[1]["end"]]


@pytest.mark.parametrize(("step", "an_hour"), [("1h", 1), ("30min", 2), ("5min", 12), ("3h", 1 / 3)])
def test_they_count_the_ticks_to_come_at_any_rate(step, an_hour):
    times = span("2024-01-01", "2024-01-08", step)
    totals = run(times, 2.0)
    for time in times[times >= "2024-01-06"]:
        rest, tomorrow = totals[f"{time:%FT%TZ}"]
        left = (24 - time.hour - time.minute / 60) * an_hour - 1
        assert [rest["value"], tomorrow["value"]] == pytest.approx([2 * left, 48 * an_hour], abs=1e-6)
        assert pd.Timestamp(rest["start"]) == time + pd.Timedelta(step)
        assert pd.Timestamp(tomorrow["start"]) == time.normalize() + pd.Timedelta("1D")


@pytest.mark.parametrize(
    ("eve", "hours", "edges"),
    [
        ("2024-03-30", 23, ["2024-03-30T12:00:00Z", "2024-03-30T23:00:00Z", "2024-03-31T22:00:00Z"]),
        ("2024-10-26", 25, ["2024-10-26T12:00:00Z", "2024-10-26T22:00:00Z", "2024-10-27T23:00:00Z"]),
    ],
)
def test_days_follow_the_local_clock(eve, hours, edges):
    times = pd.date_range(pd.Timestamp(eve) - pd.Timedelta("3D"), periods=6 * 48, freq="30min", tz="UTC")
    ticks = run(times, 1.0, timezone="Europe/Rome")[f"{eve}T11:30:00Z"]
    bars = run(times, 1.0, timezone="Europe/Rome", every="1h", agg=("sum",))[f"{eve}T12:00:00Z"]
    for totals in (ticks, bars):
        assert edges_of(totals) == edges
        assert values_of(totals) == pytest.approx([22 if hours == 23 else 20, 2 * hours])


def test_a_zone_with_half_hours_has_its_own_midnight():
    times = span("2024-01-01", "2024-01-15", "15min", "Asia/Kolkata")
    totals = run(times, times.hour == 0, timezone="Asia/Kolkata")["2024-01-14T06:00:00Z"]
    assert edges_of(totals) == ["2024-01-14T06:15:00Z", "2024-01-14T18:30:00Z", "2024-01-15T18:30:00Z"]
    assert values_of(totals) == pytest.approx([0, 4], abs=0.1)


@pytest.mark.parametrize(
    ("total", "step", "edges", "counts"),
    [
        ("1h", "1min", ["2024-02-14T00:01", "2024-02-14T01:00", "2024-02-14T02:00"], [59, 60]),
        ("1w", "1h", ["2024-02-14T01:00", "2024-02-19T00:00", "2024-02-26T00:00"], [119, 168]),
        ("1mo", "1D", ["2024-02-15T00:00", "2024-03-01T00:00", "2024-04-01T00:00"], [15, 31]),
        ("day", "1D", ["2024-02-15T00:00", "2024-02-15T00:00", "2024-02-16T00:00"], [0, 1]),
        ("1y", "MS", ["2024-02-01T00:00", "2025-01-01T00:00", "2026-01-01T00:00"], [10, 12]),
    ],
)
def test_other_periods_and_slow_ticks(total, step, edges, counts):
    *_, totals = run(
        pd.date_range(end="2024-02-14", periods=300, freq=step, tz="UTC"), 1.0, total=total
    ).values()
    assert edges_of(totals) == [f"{edge}:00Z" for edge in edges]
    assert values_of(totals) == pytest.approx(counts)


def test_a_plain_clock_counts_seconds_and_no_clock_gives_nulls():
    assert run(np.arange(500.0), 3.0, total="100")[449.0][0] == pytest.approx(
        {"start": 450, "end": 500, "value": 150, "lower": 150, "upper": 150}
    )
    assert set(run(np.full(50, "NaT", "M8[ns]"), 3.0)[None][1].values()) == {None}


def test_the_interval_holds_the_days_of_a_skewed_load_and_is_no_wider_than_need_be():
    times = span("2024-01-01", "2024-06-28 23:30", "30min")
    values = np.random.default_rng(0).lognormal(0, 0.8, len(times)) * (1 + (times.hour > 17))
    totals, days = run(times, values), values.reshape(-1, 48).sum(axis=1)[30:]
    made = pd.DataFrame([totals[f"{time:%FT%TZ}"][1] for time in times[29 * 48 + 24 : -48 : 48]])
    assert made.value.mean() == pytest.approx(days.mean(), rel=0.04)
    assert np.sqrt(np.mean((made.value - days) ** 2)) < 1.15 * days.std()
    assert 0.83 < np.mean((made.lower <= days) & (days <= made.upper)) < 0.97
    assert (made.upper - made.lower).mean() < 4.3 * days.std()


def test_dropouts_are_not_taken_for_zeros():
    times = span("2024-01-01", "2024-01-12", "10min")
    kept = (np.random.default_rng(1).random(len(times)) > 0.05) | (times < "2024-01-02")
    *_, totals = run(times[kept & (times.day != 10)], 1.0).values()
    assert totals[1]["value"] == pytest.approx(144)


@pytest.mark.parametrize("options", [{}, {"every": "30m"}])
def test_closed_hours_and_days_add_nothing(options):
    times = span("2024-01-01", "2024-03-01 23:00", "30min")
    times = times[times.indexer_between_time("09:30", "15:30")]
    totals = run(times[times.day_of_week < 5], 1.0, **options)
    noon = "12:30" if options else "12:00"
    assert values_of(totals[f"2024-02-28T{noon}:00Z"]) == pytest.approx([7, 13], abs=0.4)
    assert values_of(totals[f"2024-03-01T{noon}:00Z"]) == pytest.approx([7, 0], abs=0.4)


@pytest.mark.parametrize("every", ["30m", "1h", "1d"])
def test_a_session_counts_each_of_its_bars(every):
    times = span("2024-01-01", "2024-02-29 23:00", "30min")
    options = {"every": every, "agg": ("sum",), "session": "09:30-16:00 UTC", "total": "1w"}
    assert values_of(run(times, 1.0, **options)["2024-02-27T16:00:00Z"]) == pytest.approx([39, 65], abs=1.5)


def test_a_stored_key_starts_them_again_when_its_values_mean_something_else():
    times, stored = span("2024-01-01", "2024-01-09", "30min"), {}
    for rows, agg, tomorrow in ((slice(200), "sum", 48), (slice(200, None), "mean", 24)):
        engine = engine_for(stored.get, total="day", every="1h", agg=(agg,))
        records = as_json(processed(engine, batch_of(times[rows], 1.0)))
        assert records[-len(records) * 3 // 4]["channels"]["value"]["totals"][1]["value"] == tomorrow
        stored |= engine.changes()


def test_a_sunny_morning_is_no_trend_and_a_positive_series_has_no_negative_sum():
    times = span("2024-01-01", "2024-01-06")
    sun = np.sin(2 * np.pi * (times.hour - 6) / 24).to_numpy().clip(0) + 0.01
    values = sun * np.random.default_rng(5).uniform(0.7, 1.3, len(times))
    tomorrow = pd.DataFrame([totals[1] for totals in run(times, values).values()])[24:]
    assert tomorrow.value.between(5, 11).all()
    assert tomorrow.lower.min() >= 0


def test_uneven_ticks_are_added_up_as_they_are():
    seconds = np.random.default_rng(2).exponential(864, 4000).cumsum()
    *_, totals = run((seconds * 1e9).astype("M8[ns]"), 2.0).values()
    assert totals[1]["value"] == pytest.approx(200, rel=0.1)
    assert totals[1]["upper"] - totals[1]["lower"] == pytest.approx(66, rel=0.4)


@pytest.mark.parametrize("wrong", ["2099-01-01", "2024-01-09", "1990-01-01", "NaT"])
def test_a_wrong_date_does_no_lasting_harm(wrong):
    times = np.arange("2024-01-01", "2024-01-08", dtype="M8[h]").astype("M8[ns]")
    times[100] = wrong
    assert values_of(run(times, 1.0)["2024-01-07T11:00:00Z"]) == pytest.approx([12, 24])


def test_another_tick_rate_gives_other_sums():
    times = span("2024-01-01", "2024-01-04", "10min").append(span("2024-01-04 00:30", "2024-01-07", "30min"))
    assert run(times, 1.0)["2024-01-07T00:00:00Z"][1]["value"] == pytest.approx(48)


def test_a_declared_floor_holds():
    times = span("2024-01-01", "2024-01-10")
    falling = np.linspace(70, 1, len(times))
    assert run(times, falling)["2024-01-10T00:00:00Z"][1]["value"] < 0
    assert run(times, falling, min=("0",))["2024-01-10T00:00:00Z"][1]["lower"] == 0


def test_a_new_channel_gets_its_own():
    times, engine = span("2024-01-01", "2024-01-09"), engine_for(total="day")
    processed(engine, batch_of(times[:100], 1.0))
    both = np.tile([5.0, 1.0], (len(times) - 100, 1))
    channels = as_json(processed(engine, batch_of(times[100:], both, channels=("new", "value"))))[-1][
        "channels"
    ]
    assert {name: own["totals"][1]["value"] for name, own in channels.items()} == {"value": 24, "new": 120}


@pytest.mark.parametrize("options", [{}, {"every": "1h"}, {"every": "tick"}])
def test_batches_and_storage_change_nothing(options):
    random = np.random.default_rng(3)
    times = span("2024-03-24", "2024-04-03", "20min").delete([*range(200, 230), 400])
    values = np.where(random.random((len(times), 2)) < 0.05, np.nan, random.gamma(2, size=(len(times), 2)))
    options = {"total": "day", "timezone": "Europe/Rome", "horizon": 2} | options

    def records(cuts):
        stored, made = {}, []
        for rows in np.split(np.arange(len(times)), cuts):
            engine = engine_for(stored.get, **options)
            made += as_json(processed(engine, batch_of(times[rows], values[rows], channels=("a", "b"))))
            stored |= engine.changes()
        return made

    whole = records([])
    assert whole[-1]["channels"]["b"]["totals"][1]["upper"] > 0
    assert records([5, 12, 13, 14, *range(50, len(times), 31), *range(len(times) - 3, len(times))]) == whole


def test_every_format_has_them_for_the_keys_that_ask():
    times, engine = span("2024-01-01", "2024-01-04"), engine_for(horizon=1, total="day", moments=True)
    values = np.random.default_rng(4).random((len(times), 2))
    asked = processed(engine, batch_of(times, values, channels=("x", "y")))
    batch = asked + processed(
        engine_for(horizon=1, moments=True), batch_of(times[:1], values[:1], "b", ("x", "y"))
    )
    nested, flat = as_json(batch), as_json(batch, "flat")
    assert json.loads(msgspec.json.encode(objects(batch))) == nested
    assert [record["key"] for record in nested if "totals" not in record["channels"]["y"]] == ["b"]
    wanted = enumerate(nested[-1]["channels"]["y"]["totals"], 1)
    assert dict(list(flat[-1].items())[-10:]) == {
        f"total_{name}_{period}": value for period, total in wanted for name, value in total.items()
    }
    frame = to_pandas(objects(batch))
    assert frame.total_upper_2.iloc[-1] == flat[-1]["total_upper_2"]
    assert frame.total_end_2.iloc[-1] == pd.Timestamp("2024-01-06")
    assert frame.query("key == 'b'").total_value_1.isna().all()
    assert as_json([decode_record(encode_record(asked[-1]))]) == nested[-1:]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"total": "daily"}, "must be day"),
        ({"total": "2y"}, "1y"),
        ({"total": "1h", "every": "1d"}, "--every"),
    ],
)
def test_a_period_that_cannot_be_had_is_refused(options, said):
    with pytest.raises(UsageError, match=said):
        engine_for(**options)


@pytest.mark.parametrize(("step", "options"), [("1h", {}), ("20min", {"every": "1h", "agg": ("sum",)})])
@pytest.mark.parametrize("cloud", [0.1, 0.9])
def test_tomorrow_follows_a_weather_forecast(step, options, cloud):
    random, times = np.random.default_rng(0), span("2024-05-01", "2024-06-02", step)[:-1]
    clouds = np.append(random.uniform(size=31), cloud).repeat(len(times) // 32)
    power = np.maximum(-np.cos(times.hour.to_numpy() / 12 * np.pi), 0) * (1 - 0.8 * clouds)
    power *= random.lognormal(0, 0.05, len(times))
    tomorrow = power[times >= "2024-06-01"].sum()
    power[times > "2024-05-31 20:00"] = np.nan
    batch = batch_of(times, np.column_stack([power, clouds]), end=True)
    batch.ticks, batch.from_file = [msgspec.structs.replace(batch.ticks[0], inputs=("cloud",))], True
    engine = engine_for(total="day", horizon=1, future=("cloud",), **options)
    total = as_json(processed(engine, batch))[-1]["channels"]["value"]["totals"][1]
    assert total["value"] == pytest.approx(tomorrow, rel=0.3)
    assert total["lower"] < tomorrow < total["upper"]


def test_a_fault_code_is_not_expected_again():
    times = span("2024-01-01", "2024-02-01")
    counts = np.random.default_rng(0).poisson(5, len(times)).astype(float)
    counts[-100] = 65_535
    _, tomorrow = run(times, counts)["2024-02-01T00:00:00Z"]
    assert 80 < tomorrow["lower"] < 120 < tomorrow["upper"] < 160
