"""What `explain` says of series whose make-up is known."""

import re

import msgspec
import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from stream_engine import Forecaster

HOUR, DAY = 3600, 86_400


def clock(count, seconds):
    return np.datetime64("2026-01-05", "s") + np.arange(count) * np.timedelta64(seconds, "s")


def explained(values, step=None, inputs=None, times=None, **settings):
    forecaster = Forecaster(**settings)
    forecaster.learn(values, inputs=inputs, times=clock(len(values), step) if step else times)
    names = ["y", "sun", "dice", "tide"][: 1 if inputs is None else 1 + inputs.shape[1]]
    return forecaster.explain(names)


def said(*arguments, **settings):
    return explained(*arguments, **settings).channels[0].summary


def wave(count, period):
    return np.sin(np.arange(count) * 2 * np.pi / period)


def office(count, per_day):
    day, time = np.divmod(np.arange(count), per_day)
    return 10.0 * ((day % 7 < 5) & (time > per_day / 3) & (time < 3 * per_day / 4))


def cloudy(random, days):
    return wave(24 * days, 24).clip(0).round(6) * random.uniform(200, 900, days).repeat(24)


MONTHS = np.arange("2020-01", "2024-01", dtype="M8[M]").astype("M8[s]")
PAYDAY = pd.DatetimeIndex(clock(900, DAY)).day == 25
TICKS = np.arange(1500)

# From a generator and its standard noise of any length: the arguments of `said`.
SITUATIONS = {
    "repeats daily; never below 0": lambda r, n: (cloudy(r, 80), HOUR),
    "repeats daily and weekly": lambda r, n: (office(840, 24) + n(840), HOUR),
    "repeats daily and weekly$": lambda r, n: (office(8000, 288) + n(8000), 300),  # longer than the window
    "repeats every 24 ticks and every 168 ticks": lambda r, n: (office(1500, 24) + n(1500),),
    "repeats every 85 minutes": lambda r, n: (5 * wave(1500, 17) + n(1500), 300),
    "repeats hourly": lambda r, n: (5 * wave(1500, 12) + n(1500), 300),
    "repeats every 40 seconds": lambda r, n: (5 * wave(1500, 20) + n(1500), 2),
    "repeats weekly and monthly": lambda r, n: (30 * PAYDAY + 4 * wave(900, 7) + n(900), DAY),
    "repeats yearly": lambda r, n: (9 * wave(1500, 365.25) + n(1500), DAY),
    "repeats yearly; rising 24 a year": lambda r, n: (
        2 * TICKS[:48] + 20 * wave(48, 12) + n(48),
        None,
        None,
        MONTHS,
    ),
    "repeats daily; falling 2.4 a day": lambda r, n: (5 * wave(1500, 24) - TICKS / 10 + n(1500), HOUR),
    "repeats every 30 ticks": lambda r, n: (np.where(TICKS // 8 == 99, -999, 5 * wave(1500, 30) + n(1500)),),
    "repeats daily": lambda r, n: (
        np.where(np.arange(4000) // 72 == 46, -999, 15 * wave(4000, 288) + n(4000)),
        300,
    ),
    r"repeats every 7\.08 days": lambda r, n: (2.0 * (TICKS % 170) + n(1500), HOUR),
    "repeats every 14 days": lambda r, n: (17 * (TICKS[:458] % 14 == 3) + n(458), DAY),
    r"repeats yearly; rising 1[1-3] a year": lambda r, n: (
        3 * TICKS[:12] + np.resize([-15, 5, -5, 20], 12) + n(12) / 2,
        None,
        None,
        MONTHS[:36:3],
    ),
    "repeats yearly; rising 3[4-8] a year": lambda r, n: (
        (100 + 3 * TICKS[:48]) * (1 + 0.3 * wave(48, 12)) * (1 + n(48) / 100),
        None,
        None,
        MONTHS,
    ),
    r"lately falling 0\.[45]\d a minute": lambda r, n: (70 * np.exp(-TICKS[:50] / 30) + n(50) / 10, 60),
    r"lately rising 4\.[6-9] a day": lambda r, n: ((TICKS - 1430).clip(0) / 5 + n(1500) / 10, HOUR),
    "has stopped rising": lambda r, n: (TICKS[:540].clip(max=500) + n(540), HOUR),
    "rising 4.8 a day$": lambda r, n: (TICKS % 1440 / 5 + n(1500) / 10, HOUR),  # just emptied
    "rising 3.0 a tick": lambda r, n: (3.0 * TICKS[:50],),
    "rising 4.8 a day": lambda r, n: (TICKS % 1100 / 5 + n(1500) / 10, HOUR),  # emptied once
    "lately rising 12 a day": lambda r, n: ((TICKS - 1000).clip(0) / 2 + n(1500), HOUR),
    "falling 0.50 a day": lambda r, n: (np.round(90 - TICKS[:70] / 2), DAY),
    r"varies at random around (19\.9|20\.[01])": lambda r, n: (20 + n(1500), HOUR),
    "mostly 0, and otherwise at random; never below 0": lambda r, n: (r.poisson(0.3, 700), DAY),
    "moves with no steady cycle or trend": lambda r, n: (lfilter([1], [1, -0.6], n(1500)), HOUR),
    "stays at 7.5": lambda r, n: (np.full(100, 7.5),),
    "too few values to tell": lambda r, n: (n(5),),
}


@pytest.mark.parametrize("words", SITUATIONS)
def test_it_says_what_the_series_was_made_of_and_no_more(words):
    for random in map(np.random.default_rng, range(5)):
        assert re.fullmatch(words, said(*SITUATIONS[words](random, random.standard_normal)))


@pytest.mark.parametrize(("count", "step"), [(80, None), (400, DAY), (1000, HOUR)])
def test_a_random_walk_only_wanders(count, step):
    summaries = [said(walk, step) for walk in np.random.default_rng(count).normal(size=(60, count)).cumsum(1)]
    assert sum(not summary.startswith("wanders") for summary in summaries) <= 1
    assert summaries.count("wanders; nothing beats the last value") >= 40


@pytest.mark.parametrize("seed", range(5))
def test_only_an_input_that_matters_is_followed(seed):
    random = np.random.default_rng(seed)
    sun, noise = cloudy(random, 60), random.normal(size=(3, 1440))
    inputs = np.c_[sun, noise[0].cumsum(), wave(1440, 24) + noise[1] / 10]
    assert said(4 * sun + 20 * noise[2], HOUR, inputs) == "repeats daily; follows `sun`"
    assert "follows" not in said(noise[2].cumsum(), HOUR, inputs)


def test_a_channel_follows_one_that_leads_it_and_not_its_neighbours():
    random = np.random.default_rng(0)
    weather = np.exp(random.normal(0, 0.4, (310, 1))) * wave(310, 620)[:, None] ** 4
    for seed in range(8):
        forecaster = Forecaster()
        counts = np.random.default_rng(seed).lognormal(0, 0.2, (310, 7)) * np.roll(weather, seed, axis=0)
        forecaster.learn(counts * np.exp(random.normal(0, 0.4, (310, 1))))
        assert not any(" by " in channel.summary for channel in forecaster.explain().channels)
    forecaster, leader = Forecaster(), random.normal(size=620).cumsum()
    forecaster.learn(np.c_[leader[:600] + random.normal(0, 0.3, 600), leader[20:]], times=clock(600, 1800))
    assert forecaster.explain(["a", "b"]).channels[0].summary.endswith("follows `b` by 10 hours")


def test_seasons_are_in_ticks_where_days_have_no_rows():
    times = pd.bdate_range("2025-01-06", periods=300).to_numpy()
    values = 9.0 * (TICKS[:300] % 5 == 0) + np.random.default_rng(0).normal(size=300)
    (channel,) = explained(values, times=times).channels
    assert (channel.summary, channel.seasons) == ("repeats weekly", [5])


def test_growth_of_a_logarithm_is_in_percent_and_declared_bounds_are_told():
    assert said(1.02 ** TICKS[:200], DAY, transform="log") == "rising 2.0% a day; never below 0"
    assert said(TICKS[:50] + 1.0, bounds=(0, 100)) == "rising 1.0 a tick; never below 0 or above 100"


def test_an_equation_is_printed_with_few_digits_and_only_if_it_has_weight():
    values = [0.3]
    for _ in range(1500):
        values.append(3.91234 * values[-1] * (1 - values[-1]))
    explanation = explained(np.array(values), lags=1, degree=2)
    assert explanation.channels[0].equation == "y[t+1] = 3.91234·y[t] - 3.91234·y[t]^2"
    assert str(explanation).endswith("rrc: y[t+1] = 3.91·y[t] - 3.91·y[t]^2")
    assert "[t]" not in str(explained(np.random.default_rng(0).normal(size=2000).cumsum()))


@pytest.mark.parametrize("model", ["auto", "naive", "kalman", "rrc"])
@pytest.mark.parametrize("step", [None, 1, HOUR, DAY])
def test_gaps_and_extreme_sizes_are_explained(model, step):
    random = np.random.default_rng(0)
    values = wave(600, 24) + random.normal(0, 0.1, 600)
    holes = np.where((random.random(600) < 0.3) | (TICKS[:600] // 100 == 3), np.nan, values)
    lone = 1.0 * (TICKS[:600] == 300)
    forecaster = Forecaster(model=model)
    forecaster.learn(
        np.c_[holes, values * 1e99, values * 1e-200, values + 1e12, lone, values * np.nan],
        inputs=np.c_[lone, np.ones(600), values * np.nan],
        times=clock(600, step) if step else None,
    )
    channels = msgspec.json.decode(msgspec.json.encode(forecaster.explain()))["channels"]
    assert all(channel["summary"] for channel in channels)
    assert [channels[c]["seasons"] for c in (1, 3)] == [[24]] * 2
