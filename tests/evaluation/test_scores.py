import json

import numpy as np
import pandas as pd
import pytest
from histories import backtest, minutes, noisy_wave, saved
from support.command import records_in, run

from stream_engine import Forecaster
from stream_engine.evaluation.results import judge
from stream_engine.evaluation.scorecard import FAN, Scorecard, measure


def oracle(records, key, channel, ahead):
    """Scores what `run` published, finding each target by its time, or by its seq if a tick is a step."""
    own = [record for record in records if record["key"] == key and channel in record["channels"]]
    places = [pd.Timestamp(record["time"]).timestamp() if record["time"] else None for record in own]
    by_time = dict(zip(places, own, strict=True))
    by_seq, last, rows = {record["seq"]: record for record in own}, None, []
    for place, record in zip(places, own, strict=True):
        made = record["channels"][channel]
        last = last if made["observed"] is None else made["observed"]
        due = (
            by_time.get(place + ahead * record["step"])
            if record["step"]
            else by_seq.get(record["seq"] + ahead)
        )
        if record["ready"] and due:
            fan = [made[field] and made[field][ahead - 1] for field in ("value", "lower", "upper")]
            rows.append([due["channels"][channel]["observed"], last, *fan])
    rows = np.array(rows, float)
    target, last, value, lower, upper = rows[~np.isnan(rows[:, :3]).any(axis=1)].T
    bounded, agreement = ~np.isnan(lower), np.sign(value - last) * np.sign(target - last)
    return {
        "count": len(target),
        "mae": np.mean(abs(value - target)),
        "rmse": np.sqrt(np.mean((value - target) ** 2)),
        "naive_mae": np.mean(abs(last - target)),
        "skill": 1 - np.mean(abs(value - target)) / np.mean(abs(last - target)),
        "coverage": np.mean(((lower <= target) & (target <= upper))[bounded]),
        "width": np.mean((upper - lower)[bounded]),
        "hits": np.sum(agreement > 0),
        "misses": np.sum(agreement < 0),
        "ties": np.sum(target == last),
    }


@pytest.mark.parametrize("options", [[], ["--every", "tick"], ["--every", "2m", "--stale", "6m"]])
def test_scores_match_an_oracle_across_dropouts_bars_and_missing_values(tmp_path, options):
    random, frames = np.random.default_rng(3), []
    for seed, key in enumerate(["north", "south"]):
        frame = pd.DataFrame({"time": minutes(1500), "sensor": key, "heat": noisy_wave(1500, seed).round(1)})
        frame["flow"] = np.where(random.random(1500) < 0.1, np.nan, noisy_wave(1500, seed + 2))
        frame.loc[1000:1150, "flow"] = np.nan
        dropped = [*random.choice(np.arange(100, 1500), 40), *range(300, 308), *range(600, 750)]
        frames.append(frame.drop(dropped))
    path = saved(tmp_path, **pd.concat(frames).sort_values("time", kind="stable").reset_index(drop=True))
    arguments = [path, "--key", "sensor", "--horizon", 5, *options]

    records = records_in(run("run", *arguments).stdout)
    channels = json.loads(run("backtest", *arguments, "--json").stdout)["channels"]
    assert len(channels) == 4
    for channel in channels:
        (result,) = channel["models"]
        for score in result["steps"]:
            expected = oracle(records, channel["key"], channel["channel"], score["step"])
            found = score | score["direction"]
            assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-6)
        assert result["overall"]["count"] == sum(score["count"] for score in result["steps"])


def scored(observed, forecasts, parts=1):
    card, fans = Scorecard(forecasts.shape[1]), np.empty(forecasts.shape, FAN)
    fans["value"], fans["lower"], fans["upper"] = forecasts, forecasts - 1, forecasts + 1
    for rows in np.array_split(np.arange(len(observed)), parts):
        card.add(rows, observed[rows], fans[rows])
    return measure(card)


@pytest.mark.parametrize("length", [150, 600, 5000])
def test_a_forecast_as_good_as_the_last_value_is_called_noise_at_the_nominal_rate(length):
    """The walk drifts, and the forecast expects twice the drift: it is as wrong as the last value is."""
    random, verdicts = np.random.default_rng(length), []
    for _ in range(600):
        walk = np.cumsum(0.1 + random.normal(size=length))
        overall, steps = scored(walk, walk[:, None] + 0.2 * np.arange(1, 13))
        verdicts.append([judge(score) for score in (overall, steps[0], steps[-1])])
    rates = np.mean(np.array(verdicts) == "noise", axis=0)
    assert rates == pytest.approx(0.95, abs=0.03)


def test_batches_do_not_change_the_scores():
    walk = np.random.default_rng(0).normal(size=3000).cumsum()
    forecasts = walk[:, None] + 0.1 * np.arange(1, 8)
    assert repr(scored(walk, forecasts)) == repr(scored(walk, forecasts, parts=777))  # NaN equals nothing


def test_random_walks_are_not_said_to_be_beaten(tmp_path):
    walks = 100 + np.random.default_rng(5).normal(size=(100, 1000)).cumsum(axis=1)
    path = saved(tmp_path, key=np.repeat([f"walk{n}" for n in range(100)], 1000), value=walks.ravel())
    verdicts = [channel.models[0].verdict for channel in backtest(path, key=("key",))[0].channels]
    assert verdicts.count("better") <= 5
    assert verdicts.count("noise") >= 88


@pytest.mark.parametrize(("size", "length"), [(100, 1), (8, 1), (40, 2)])
def test_ignoring_spikes_is_not_called_better(tmp_path, size, length):
    random = np.random.default_rng(size)
    spikes = size * random.choice([-1, 0, 1], (3000 // length), p=[0.015, 0.97, 0.015]).repeat(length)
    path = saved(tmp_path, walk=random.normal(size=3000).cumsum() + spikes, wave=noisy_wave(3000) + spikes)
    walk, wave = backtest(path, "naive", "auto", "kalman", value=("walk", "wave"))[0].channels
    naive, *others = walk.models
    assert (naive.overall.skill, naive.verdict) == (0, "noise")
    assert "better" not in [result.verdict for result in others]
    assert "beats" not in walk.conclusion
    assert size < 100 or "is no better than the last value, except that it ignores spikes" in walk.conclusion
    last_value, auto, _ = wave.models
    assert (last_value.verdict, auto.verdict) == ("worse" if last_value.season else "noise", "better")


def test_foreseeing_spikes_is_called_better():
    pulses = 10.0 * (np.random.default_rng(0).random(1000) < 0.05)
    foreseen = np.column_stack([np.roll(pulses, -ahead) for ahead in (1, 2, 3)])
    assert [judge(scored(pulses, ahead)[0]) for ahead in (foreseen, 0 * foreseen)] == ["better", "noise"]


def test_inputs_are_scored_with_and_without(tmp_path):
    driver = np.random.default_rng(0).normal(size=2000)
    path = saved(tmp_path, valve=driver, level=np.roll(driver, 1).cumsum())
    (channel,) = backtest(path, input=("valve",), horizon=1)[0].channels
    helped, alone = channel.models
    assert (channel.channel, helped.alone, alone.alone) == ("level", False, True)
    assert helped.overall.skill > 0.8
    assert repr(alone.overall) == repr(
        backtest(path, value=("level",), horizon=1)[0].channels[0].models[0].overall
    )
    gain = 1 - helped.overall.mae / alone.overall.mae
    assert channel.conclusion.endswith(f"With valve, its error is {gain:.1%} lower than without.")


def test_a_join_is_scored_against_its_keys_apart(tmp_path):
    leader = np.random.default_rng(0).normal(size=2001).cumsum()
    prices = np.column_stack([leader[1:], leader[:-1]]).ravel()
    path = saved(tmp_path, time=minutes(2000).repeat(2), symbol=["A[1]", "B"] * 2000, price=prices)
    options = {"key": ("symbol",), "every": "1m", "horizon": 1}
    _, follower = backtest(path, join=("pair=A[1],B",), **options)[0].channels
    assert (follower.key, follower.channel) == ("pair", "B.price")
    assert [result.verdict for result in follower.models] == ["better", "noise"]
    assert repr(follower.models[1].overall) == repr(
        backtest(path, **options)[0].channels[1].models[0].overall
    )


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (noisy_wave(600), "beats the value 24 steps earlier"),
        (np.random.default_rng(0).normal(size=600), "beats the last value"),
        (np.resize([1.0, 5, 2, 9, 3], 600), "repeats exactly, so nothing can beat the value 5 steps earlier"),
        (noisy_wave(60), "too few steps"),
        (noisy_wave(3), "too few steps"),
        (np.full(300, 7.0), "never changes"),
    ],
)
def test_the_conclusion_is_plain(tmp_path, values, words):
    assert words in backtest(saved(tmp_path, heat=values))[0].channels[0].conclusion


@pytest.mark.parametrize("given", [(), (0.99, 0.25)])
def test_the_pinball_loss_is_of_the_deciles_or_of_the_quantiles_given(tmp_path, given):
    values, levels = noisy_wave(500).round(3), np.array(given or np.arange(1, 10) / 10)
    (channel,) = backtest(saved(tmp_path, heat=values), horizon=3, quantile=given)[0].channels
    made = Forecaster(horizon=3, quantiles=levels).update_many(values)
    assert channel.quantiles == tuple(levels)
    for ahead, score in enumerate(channel.models[0].steps, 1):
        misses = (values[ahead:, None] - made.quantiles[:-ahead, ahead - 1])[made.ready[:-ahead]]
        assert score.pinball == pytest.approx(np.maximum(levels * misses, (levels - 1) * misses).mean())


def routine(times, seed=0):
    """Busy by day and quiet at night."""
    return 50 * np.isin(times.hour, range(8, 18)) + np.random.default_rng(seed).normal(0, 2, len(times))


HOURS = pd.date_range("2026-03-02", periods=24 * 70, freq="h")
BERLIN = pd.date_range("2026-03-15", periods=24 * 30, freq="h", tz="Europe/Berlin")
MONTHS = pd.date_range("2000-01-01", periods=240, freq="MS")


@pytest.mark.parametrize(
    ("times", "values", "cycle", "words"),
    [
        (HOURS, routine(HOURS), {"days": 1}, "yesterday"),
        (HOURS, routine(HOURS) * (HOURS.day_of_week < 5), {"days": 7}, "last week"),
        (BERLIN, routine(BERLIN), {"days": 1}, "yesterday"),
        (MONTHS, 10 * noisy_wave(480)[::2], {"years": 1}, "last year"),
    ],
)
def test_the_seasonal_baseline_is_the_latest_like_time_that_was_known(tmp_path, times, values, cycle, words):
    path = saved(tmp_path, time=times, load=values)
    options = {"timezone": "Europe/Berlin"} if times.tz else {}
    (channel,) = backtest(path, horizon=26, **options)[0].channels
    (result,) = channel.models
    assert result.season == result.baseline == f"the same time {words}"
    assert result.baseline in channel.conclusion

    local, values = times.tz_localize(None), np.asarray(values)
    places = {time: place for place, time in enumerate(local)}
    earlier = [[places.get(time, 10**9) for time in local - pd.DateOffset(**cycle) * n] for n in (1, 2, 3, 4)]
    for score in (result.steps[0], result.steps[-1]):
        errors = []
        for target in range(len(values) - score.count, len(values)):
            origin = target - score.step
            source = next((each[target] for each in earlier if each[target] <= origin), origin)
            errors.append(abs(values[target] - values[source]))
        assert score.seasonal_mae == pytest.approx(np.mean(errors))
        assert score.seasonal_skill == pytest.approx(1 - score.mae / np.mean(errors))


def test_beating_only_the_last_value_is_not_better_where_there_is_a_season(tmp_path):
    path = saved(tmp_path, time=HOURS, load=routine(HOURS))
    (channel,) = backtest(path, "naive", horizon=12)[0].channels
    assert channel.models[0].verdict == "worse"
    assert "is worse than the same time yesterday" in channel.conclusion


def test_the_last_value_stays_the_baseline_where_it_is_the_better_one(tmp_path):
    values = noisy_wave(len(HOURS), noise=0) + np.random.default_rng(0).normal(0, 0.3, len(HOURS)).cumsum()
    (result,) = backtest(saved(tmp_path, time=HOURS, load=values), horizon=1)[0].channels[0].models
    assert (result.season, result.baseline) == ("the same time yesterday", "the last value")


def test_walks_and_noise_have_no_season():
    for seed in range(100):
        noise = np.random.default_rng(seed).normal(size=200 + 20 * seed)
        for values in (noise, noise.cumsum()):
            card = Scorecard(1)
            card.add(
                np.arange(len(values)),
                values,
                np.zeros((len(values), 1), FAN),
                None,
                3600.0 * np.arange(len(values)),
            )
            assert np.isnan(measure(card)[0].seasonal_mae), seed


def test_batches_do_not_change_the_seasonal_baseline_of_a_long_history():
    wave = noisy_wave(40_000)
    whole, parts = (scored(wave, np.zeros((len(wave), 2)), parts)[0] for parts in (1, 333))
    assert repr(whole) == repr(parts)
    assert whole.seasonal_mae == pytest.approx(np.abs(wave[24:] - wave[:-24]).mean(), rel=0.02)
