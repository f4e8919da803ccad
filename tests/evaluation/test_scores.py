import json

import numpy as np
import pandas as pd
import pytest
from histories import backtest, minutes, noisy_wave, saved
from support.command import records_in, run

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
    assert scored(walk, forecasts) == scored(walk, forecasts, parts=777)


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
    assert (
        size < 100
        or "auto is no better than the last value, except that it ignores spikes" in walk.conclusion
    )
    assert [result.verdict for result in wave.models[:2]] == ["noise", "better"]


def test_foreseeing_spikes_is_called_better():
    foreseen = 10.0 * ((np.arange(1000)[:, None] + np.arange(1, 4)) % 20 == 0)
    pulses = 10.0 * (np.arange(1000) % 20 == 0)
    assert [judge(scored(pulses, ahead)[0]) for ahead in (foreseen, 0 * foreseen)] == ["better", "noise"]


def test_inputs_are_scored_with_and_without(tmp_path):
    driver = np.random.default_rng(0).normal(size=2000)
    path = saved(tmp_path, valve=driver, level=np.roll(driver, 1).cumsum())
    (channel,) = backtest(path, input=("valve",), horizon=1)[0].channels
    helped, alone = channel.models
    assert (channel.channel, helped.alone, alone.alone) == ("level", False, True)
    assert helped.overall.skill > 0.8
    assert alone.overall == backtest(path, value=("level",), horizon=1)[0].channels[0].models[0].overall
    assert "with the related series" in channel.conclusion


def test_a_join_is_scored_against_its_keys_apart(tmp_path):
    leader = np.random.default_rng(0).normal(size=2001).cumsum()
    prices = np.column_stack([leader[1:], leader[:-1]]).ravel()
    path = saved(tmp_path, time=minutes(2000).repeat(2), symbol=["A[1]", "B"] * 2000, price=prices)
    options = {"key": ("symbol",), "every": "1m", "horizon": 1}
    _, follower = backtest(path, join=("pair=A[1],B",), **options)[0].channels
    assert (follower.key, follower.channel) == ("pair", "B.price")
    assert [result.verdict for result in follower.models] == ["better", "noise"]
    assert follower.models[1].overall == backtest(path, **options)[0].channels[1].models[0].overall


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (noisy_wave(600), "beats the last value"),
        (noisy_wave(60), "too few steps"),
        (noisy_wave(3), "too few steps"),
        (np.full(300, 7.0), "never changes"),
    ],
)
def test_the_conclusion_is_plain(tmp_path, values, words):
    assert words in backtest(saved(tmp_path, heat=values))[0].channels[0].conclusion
