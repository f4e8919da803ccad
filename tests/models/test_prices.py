"""Risk, small edges and activity, on made-up markets whose truth is known."""

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

from stream_engine import Forecaster

TAILS = np.array([0.01, 0.05, 0.95, 0.99])
STUDENT = stats.t(6, scale=np.sqrt(4 / 6))


def clock(count, seconds):
    return np.datetime64("2024-01-01", "s") + np.arange(count) * seconds


def price_with(sizes, seed=0):
    """`sizes[t]` is the standard deviation of the return into tick t."""
    return 100 * np.cumprod(1 + sizes * STUDENT.rvs(len(sizes), random_state=seed))


def gjr_garch(count, seed):
    shocks, sizes, variance = STUDENT.rvs(count, random_state=seed), [], 1e-4
    for shock in shocks:
        sizes.append(np.sqrt(variance))
        variance = 2e-6 + variance * (0.89 + (0.01 + 0.16 * (shock < 0)) * shock**2)
    return np.array(sizes)


def pinball(prices, quantiles):
    miss = ((prices[1:, None] - quantiles[:-1]) / prices[:-1, None])[500:]
    return np.maximum(TAILS * miss, (TAILS - 1) * miss).mean()


def over_the_truth(prices, sizes, **given):
    forecast = Forecaster(1, quantiles=TAILS).update_many(prices, **given)
    truth = prices[:, None] * (1 + np.roll(sizes, -1)[:, None] * STUDENT.ppf(TAILS))
    return pinball(prices, forecast.quantiles[:, 0]) / pinball(prices, truth)


@pytest.mark.parametrize("transform", [None, "log"])
def test_the_tails_of_a_garch_price_are_nearly_the_true_ones(transform):
    sizes = gjr_garch(6000, 0)
    prices = price_with(sizes)
    forecast = Forecaster(10, quantiles=TAILS, moments=True, transform=transform).update_many(prices)
    truth = prices[:, None] * (1 + np.roll(sizes, -1)[:, None] * STUDENT.ppf(TAILS))
    assert pinball(prices, forecast.quantiles[:, 0]) < 1.03 * pinball(prices, truth)
    assert np.median(forecast.std[500:-1, 0] / (prices[500:-1] * sizes[501:])) == pytest.approx(1, abs=0.08)
    breaches = (prices[501:, None] < forecast.quantiles[500:-1, 0]).mean(axis=0)
    assert breaches == pytest.approx(TAILS, abs=0.008)


def test_falls_widen_the_band_more_than_rises_and_lengthen_the_lower_tail():
    prices, widths = price_with(gjr_garch(4000, 1), 1), []
    for move in (0.97, 1.03):
        forecaster = Forecaster(10, quantiles=TAILS)
        forecaster.learn(prices)
        forecast = forecaster.update(prices[-1] * move)
        widths.append(forecast.upper[0] - forecast.lower[0])
    assert widths[0] > 1.15 * widths[1]
    low, *_, high = forecast.quantiles[-1] - forecast.value[-1]
    assert -low > 1.1 * high


def test_volatility_follows_the_time_of_day():
    hour = np.arange(6000) // 4 % 24
    sizes = 0.001 * np.where((hour >= 13) & (hour < 17), 3.0, 1.0)
    prices = price_with(sizes)
    assert over_the_truth(prices, sizes, times=clock(6000, 900)) < 1.07 < over_the_truth(prices, sizes)


def test_an_implied_volatility_as_an_input_sharpens_the_tails():
    random = np.random.default_rng(3)
    implied = 20 * np.exp(lfilter([0.15], [1, -0.95], random.normal(size=4000)))
    sizes = np.roll(implied, 1) / 2000
    prices = price_with(sizes)
    informed, blind = over_the_truth(prices, sizes, inputs=implied), over_the_truth(prices, sizes)
    assert informed < 1.03
    assert informed < 0.95 * blind


def test_a_crash_is_the_new_level_at_once_and_is_remembered():
    prices = price_with(np.full(1000, 0.001)) * np.where(np.arange(1000) < 900, 1, 0.8)
    forecast = Forecaster(5).update_many(prices)
    assert forecast.value[900] == pytest.approx(prices[900], rel=0.005)
    width = (forecast.upper[:, 0] - forecast.lower[:, 0]) / prices
    assert width[905] > 2.5 * width[899]
    assert width[915] > 1.5 * width[899]


@pytest.mark.parametrize("fault", [0.0, -999.0, 6553.5])
def test_a_fault_code_is_no_crash(fault):
    prices = price_with(np.full(1000, 0.001))
    prices[900] = fault
    forecast = Forecaster(5).update_many(prices)
    assert forecast.value[900] == pytest.approx(prices[899], rel=0.005)
    width = forecast.upper[:, 0] - forecast.lower[:, 0]
    assert width[903] < 1.5 * width[899]


def kept(prices, means, feature):
    """The share of a regression's R² on the next change that the mean has."""
    change, ours, feature = np.diff(prices)[1000:], (means - prices)[1000:-1], feature[1000:-1]
    fitted = feature * (feature @ change) / (feature @ feature)
    return (change @ change - np.sum((change - ours) ** 2)) / (fitted @ fitted)


def test_the_mean_of_a_sticky_price_follows_the_imbalance():
    random = np.random.default_rng(0)
    imbalance = np.tanh(lfilter([0.4], [1, -0.9], random.normal(size=5000)))
    moves = (random.random(5000) < 0.3 * np.abs(imbalance)) * np.sign(imbalance - random.uniform(-1, 1, 5000))
    mid = 100 + 0.01 * np.r_[0, moves[:-1].cumsum()]
    forecast = Forecaster(moments=True).update_many(mid, inputs=imbalance)
    assert kept(mid, forecast.mean[:, 0], imbalance) > 0.85


@pytest.mark.parametrize(("lead", "transform"), [(1, None), (20, None), (3, "log-all")])
def test_the_mean_keeps_a_weak_leaders_edge_and_the_lead_is_named(lead, transform):
    leader, own = np.random.default_rng(lead).standard_t(5, (2, 5000))
    price = 100 + 0.01 * np.cumsum(0.3 * np.roll(leader, lead) + 0.95 * own)
    forecaster = Forecaster(moments=True, transform=transform)
    forecast = forecaster.update_many(price, inputs=50 + 0.01 * leader.cumsum())
    assert kept(price, forecast.mean[:, 0], np.roll(leader, lead - 1)) > 0.85
    explanation = forecaster.explain(["price", "future"]).channels[0]
    assert explanation.leads == {"future": lead}
    assert f"follows `future` by {lead} tick" in explanation.summary


def test_the_mean_of_a_walk_invents_no_edge_from_unrelated_inputs():
    walks = 100 + 0.01 * np.random.default_rng(5).standard_t(5, (4000, 4)).cumsum(axis=0)
    price = walks[:, 0]
    mean = Forecaster(moments=True).update_many(price, inputs=walks[:, 1:]).mean[500:-12, -1]
    assert np.mean((price[512:] - mean) ** 2) < 1.01 * np.mean((price[512:] - price[500:-12]) ** 2)


def test_volume_is_forecast_nearly_as_well_as_by_its_own_law():
    random, hours = np.random.default_rng(2), np.arange(3000)
    mood, day = lfilter([0.25], [1, -0.9], random.normal(size=3000)), 0.4 * np.sin(hours / 24 * 2 * np.pi)
    volume = np.exp(mood + day + 0.4 * random.normal(size=3000))
    # The steady Kalman filter of that mood.
    truth = np.exp(lfilter([0.9 * 0.42], [1, -0.9 * 0.58], np.log(volume) - day) + np.roll(day, -1))
    ours = Forecaster(1).update_many(volume, times=clock(3000, 3600)).value[:, 0]
    errors = [np.abs(each[500:-1] - volume[501:]).mean() for each in (ours, truth)]
    assert errors[0] < 1.03 * errors[1]


@pytest.mark.parametrize("transform", [None, "log"])
def test_a_price_that_halves_is_not_expected_back(transform):
    prices = price_with(np.full(700, 0.01)) * np.where(np.arange(700) < 600, 1, 0.5)
    forecast = Forecaster(10, moments=True, transform=transform).update_many(prices)
    assert forecast.value[600] == pytest.approx(prices[600], rel=0.03)
    assert forecast.mean[602] == pytest.approx(prices[602], rel=0.06)


def test_a_leader_may_be_given_as_returns():
    leader, own = np.random.default_rng(7).normal(size=(2, 5000))
    price = 100 + 0.01 * np.cumsum(0.3 * np.roll(leader, 7) + 0.95 * own)
    forecaster = Forecaster(moments=True)
    assert kept(price, forecaster.update_many(price, inputs=leader).mean[:, 0], np.roll(leader, 6)) > 0.8
    assert forecaster.explain(["price", "returns"]).channels[0].leads == {"returns": 7}
