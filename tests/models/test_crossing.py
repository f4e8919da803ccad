import math

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import norm

from stream_engine import Forecaster, UsageError
from stream_engine.models.crossing import first_passage


def learnt(values, **settings):
    forecaster = Forecaster(**settings)
    forecaster.learn(values)
    return forecaster


def noise(length, seed=0):
    return np.random.default_rng(seed).normal(size=length)


def chances(deviations, limit):
    found = np.empty(len(deviations))
    first_passage(np.array([0 * deviations, -deviations, deviations]), 1.0, 1.0, limit, 2048, found)
    return found


def test_a_walk_follows_the_reflection_principle():
    steps = np.arange(1, 301)
    exact = 2 * norm.sf((12 + 0.5826) / np.sqrt(steps))  # with Siegmund's correction for whole steps
    assert chances(np.sqrt(steps), 12.0) == pytest.approx(exact, abs=0.03)


@pytest.mark.parametrize("limit", [2.0, 2.5, 4.0])
def test_noise_has_a_fresh_chance_at_each_step(limit):
    exact = 1 - norm.cdf(limit) ** np.arange(1, 101)
    assert chances(np.ones(100), limit) == pytest.approx(exact, abs=min(0.03, exact[-1] / 10))


PROCESSES = {
    "walk": lambda shocks, t: shocks.cumsum(axis=1),
    "level": lambda shocks, t: shocks,
    "pulled back": lambda shocks, t: lfilter([1], [1, -0.9], shocks),
    "trend": lambda shocks, t: shocks + 0.02 * t,
    "days": lambda shocks, t: shocks + 5 * np.sin(2 * np.pi * t / 24),
}


@pytest.mark.parametrize("within", [12, 100])
@pytest.mark.parametrize("kind", PROCESSES)
def test_the_probability_is_that_of_simulated_futures(kind, within):
    said = []
    for seed in range(10):
        random = np.random.default_rng(seed)
        shocks = np.hstack([np.tile(random.normal(size=1000), (400, 1)), random.normal(size=(400, within))])
        paths = PROCESSES[kind](shocks, np.arange(1000 + within))
        forecaster, highs = learnt(paths[0, :1000]), paths[:, 1000:].max(axis=1)
        limits = np.maximum(np.quantile(highs, [0.85, 0.4]), paths[0, 999])
        said.append([forecaster.crossing(x, within=within).probability - np.mean(highs > x) for x in limits])
    assert np.mean(said, axis=0) == pytest.approx([0, 0], abs=0.22)


@pytest.mark.parametrize(("per_day", "sign"), [(24, 1), (24, -1), (288, 1)])
def test_a_disk_that_grows_a_point_a_day_is_dated_far_past_the_horizon(per_day, sign):
    days = np.arange(30 * per_day) / per_day
    forecaster = learnt(sign * (55 + days + 0.1 * noise(len(days))))
    limit = {"above" if sign > 0 else "below": sign * 95}
    found = forecaster.crossing(**limit, within=14 * per_day)
    assert found.probability > 0.9
    assert found.expected / per_day == pytest.approx(10, abs=1)
    assert 0 < found.earliest <= found.expected <= found.latest
    soon = forecaster.crossing(**limit, within=5 * per_day)
    assert soon.probability < 0.05
    assert np.isnan(soon[1:]).all()


def test_a_level_stays_a_level_thousands_of_steps_ahead():
    forecaster = learnt(noise(2000))
    assert forecaster.crossing(above=3, within=3000).probability > 0.8
    assert forecaster.crossing(above=7, within=3000).probability < 0.1


def test_a_fault_code_in_the_window_does_not_widen_the_far_steps():
    values = 20 + noise(1000)
    values[700] = -999
    assert learnt(values).crossing(above=26, within=100).probability < 0.05


def test_a_limit_that_is_already_passed():
    assert learnt([1.0, 7.0, np.nan]).crossing(above=5, within=50) == (1, 0, 0, 0)


def test_a_young_stream_answers_from_its_eighth_value():
    assert math.isnan(Forecaster().crossing(above=1).probability)
    assert math.isnan(learnt([1.0, 2.0]).crossing(above=5, within=50).probability)
    young = learnt(np.arange(20) + 0.1 * noise(20))
    assert young.crossing(above=24, within=30).probability > 0.7
    assert young.crossing(above=1000, within=30).probability < 0.01


def test_a_constant_and_a_bound_are_never_passed():
    assert learnt(np.full(100, 5.0)).crossing(above=5, within=100).probability == 0
    assert learnt(np.abs(noise(300)), bounds=(0, None)).crossing(below=0, within=100).probability == 0


def test_each_channel_has_its_own_limit_and_answer():
    ticks = np.arange(500)
    forecaster = learnt(np.column_stack([ticks / 10 + 0.1 * noise(500), noise(500, 1), 9 + noise(500, 2)]))
    before = forecaster.to_bytes()
    found = forecaster.crossing(above=[55, 10, 0], within=100)
    assert found.probability == pytest.approx([1, 0, 1], abs=0.02)
    assert found.expected == pytest.approx([51, np.nan, 0], abs=4, nan_ok=True)
    assert forecaster.crossing(above=55).probability.shape == (3,)
    assert forecaster.to_bytes() == before


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({}, "one limit"),
        ({"above": 1, "below": 0}, "one limit"),
        ({"above": math.nan}, "must be a number"),
        ({"below": [1, 2]}, "one for each"),
        ({"above": "high"}, "must be numbers"),
        ({"above": 1, "within": 0}, "within"),
        ({"above": 1, "within": 10**9}, "within"),
    ],
)
def test_a_wrong_question_is_refused(given, words):
    with pytest.raises(UsageError, match=words):
        learnt(noise(50)).crossing(**given)
