"""`Forecaster.total`, against series whose sums have a known law."""

import pickle

import numpy as np
import pytest

from stream_engine import Forecaster, UsageError


def learnt(values, **settings):
    forecaster = Forecaster(**settings)
    forecaster.learn(values)
    return forecaster


def test_it_covers_the_steps_that_a_slice_would_and_may_pass_the_horizon():
    forecaster = learnt([1.0, 2.0, 3.0, 4.0] * 100, horizon=4)
    asked = {(): 10, (1,): 9, (1, 3): 5, (-1,): 4, (0, -1): 6, (2, 2): 0, (2, 11): 23}
    for steps, total in asked.items():
        assert forecaster.total(*steps) == pytest.approx([total] * 3, abs=0.3), steps


def test_it_is_a_mean_where_medians_fall_short():
    values = np.random.default_rng(0).lognormal(0, 1, 3000)
    forecaster = learnt(values, horizon=24)
    assert forecaster.forecast().value.sum() < 0.8 * 24 * np.exp(0.5)
    assert forecaster.total().value == pytest.approx(24 * np.exp(0.5), rel=0.12)


@pytest.mark.parametrize(("walk", "level"), [(False, 0.9), (True, 0.9), (False, 0.5)])
def test_the_interval_follows_how_the_errors_add_up(walk, level):
    noise = np.random.default_rng(1).normal(size=5000)
    values, forecaster = noise.cumsum() if walk else noise, Forecaster(horizon=16, level=level)
    forecaster.learn(values[:1000])
    totals, days = [], values[1000:].reshape(-1, 16)
    for day in days:
        totals.append(forecaster.total())
        forecaster.learn(day)
    _, lower, upper = np.transpose(totals)
    assert np.mean((lower <= days.sum(1)) & (days.sum(1) <= upper)) == pytest.approx(level, abs=0.07)
    std = np.sqrt((np.arange(1, 17) ** 2).sum() if walk else 16)
    assert np.mean(upper - lower) == pytest.approx(2 * std * {0.9: 1.645, 0.5: 0.674}[level], rel=0.25)


def test_a_long_sum_of_noise_soon_has_a_narrow_interval():
    _, lower, upper = learnt(np.random.default_rng(5).normal(size=2500), horizon=200).total()
    assert 0.6 < (upper - lower) / (2 * 1.645 * np.sqrt(200)) < 2.2


def test_it_is_the_same_however_the_forecaster_came_to_its_state():
    values = np.random.default_rng(2).gamma(2, size=(700, 2))
    asked, plain = Forecaster(window=256), learnt(values, window=256)
    for part in np.array_split(values, 37):
        asked.update_many(part)
        asked.total(1, 5)
    assert asked.to_bytes() == plain.to_bytes()
    for other in (asked, Forecaster.from_bytes(asked.to_bytes()), pickle.loads(pickle.dumps(asked))):
        np.testing.assert_array_equal(other.total(), plain.total())


def test_each_channel_has_its_own_whatever_the_gaps_and_inputs():
    random = np.random.default_rng(3)
    values = random.normal([5, -200], [1, 10], (1500, 2))
    values[random.random(values.shape) < 0.1] = np.nan
    forecaster = Forecaster(horizon=9)
    forecaster.learn(values, random.random(1500))
    value, lower, upper = forecaster.total()
    assert value == pytest.approx([45, -1800], rel=0.05)
    assert upper - lower == pytest.approx([9.9, 99], rel=0.3)
    forecaster.rearrange([1])
    assert forecaster.total().value == pytest.approx([-1800], rel=0.05)


@pytest.mark.parametrize("settings", [{"bounds": (0, 50)}, {"transform": "log"}])
def test_it_keeps_within_what_is_possible(settings):
    values = np.random.default_rng(4).lognormal(0, 2, 60).clip(0, 50)
    value, lower, upper = learnt(values, horizon=2, level=0.999, **settings).total()
    assert 0 <= lower < value < upper <= (100 if "bounds" in settings else np.inf)


def test_a_young_stream_has_no_interval_and_a_constant_no_doubt():
    np.testing.assert_array_equal(Forecaster().total(), [np.nan] * 3)
    np.testing.assert_array_equal(learnt([np.nan, 1.0, 3.0]).total(), [36, np.nan, np.nan])
    assert learnt([2.0] * 100).total() == pytest.approx([24] * 3)


@pytest.mark.parametrize("steps", [(3, 2), (0, 2001), (-13,), (0.5,), (13,)])
def test_steps_that_make_no_range_are_refused(steps):
    with pytest.raises(UsageError, match=r"start|stop"):
        Forecaster().total(*steps)


@pytest.mark.parametrize("age", [3, 30, 300])
def test_a_fault_code_is_no_part_of_the_usual_sum(age):
    counts, forecaster = np.random.default_rng(0).poisson(5, 1000).astype(float), Forecaster(24)
    counts[-age] = 65_535
    forecaster.learn(counts)
    value, lower, upper = forecaster.total()
    assert 80 < lower < value < upper < 160


def test_a_new_level_is_not_drawn_back_to_the_old_one():
    forecaster = Forecaster(24)
    forecaster.learn(np.random.default_rng(0).poisson(5, 1000) + 50.0 * (np.arange(1000) >= 984))
    assert forecaster.total().value == pytest.approx(24 * 55, rel=0.12)


def test_a_sum_longer_than_the_history_is_judged_by_shorter_ones():
    noise = np.random.default_rng(6).normal(size=2600)
    _, lower, upper = learnt(noise[:600]).total(0, 2000)
    assert lower < noise[600:].sum() < upper
    _, least, most = learnt(noise[:600].cumsum()).total(0, 2000)
    assert (most - least) / (2 * 1.645 * np.sqrt(2000**3 / 3)) == pytest.approx(1.2, abs=0.6)
    assert upper - lower < (most - least) / 15
