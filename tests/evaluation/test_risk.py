import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from histories import backtest, minutes, noisy_wave, saved
from scipy import stats

from stream_engine import Forecaster
from stream_engine.evaluation.report import render
from stream_engine.evaluation.risk import TAILS, RiskCard, find_breaches, measure_risk


def price(count, seed, clustered=True):
    """With GARCH(1, 1) returns of about 1%, or with a constant variance."""
    variance, returns = 1.0, []
    for shock in np.random.default_rng(seed).normal(size=count):
        returns.append(shock * math.sqrt(variance))
        variance = 0.02 + 0.13 * returns[-1] ** 2 + 0.85 * variance if clustered else 1.0
    return 100 * np.cumprod(1 + np.array(returns) / 100)


def scored(values, horizon, spread, levels=TAILS, parts=1):
    """Of normal forecasts about the last value, with that standard deviation one step ahead."""
    stds = np.reshape(spread, (-1, 1)) * np.sqrt(np.arange(1, horizon + 1)) * np.ones((len(values), 1))
    quantiles = values[:, None, None] + stds[..., None] * stats.norm.ppf(levels)
    card = RiskCard(horizon, levels)
    for rows in np.array_split(np.arange(len(values)), parts):
        card.add(rows, values[rows], quantiles[rows], stds[rows])
    return card, quantiles


@pytest.mark.parametrize("parts", [1, 700])
def test_the_tests_of_breaches_are_scipy_s_likelihood_ratio_tests(parts):
    values = price(3000, 1)
    card, quantiles = scored(values, 3, values * 0.009, parts=parts)
    for found in find_breaches(card):
        h, p = found.step, found.quantile
        bounds = quantiles[:-h, h - 1, TAILS.index(p)]
        hits = values[h:] < bounds if p < 0.5 else values[h:] > bounds
        chance = min(p, 1 - p)
        number = 2 * np.diff(stats.binom.logpmf(hits.sum(), len(hits), [chance, hits.mean()]))[0]
        table = pd.crosstab(hits[:-h], hits[h:])
        order = stats.chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic
        assert (found.count, found.breaches) == (len(hits), hits.sum())
        assert [found.kupiec, found.christoffersen, found.conditional_coverage] == pytest.approx(
            stats.chi2.sf(np.array([number, order, number + order]) / h, [1, 1, 2])
        )


def test_overlapping_steps_do_not_make_a_true_quantile_fail():
    failed = Counter()
    for seed in range(200):
        card, _ = scored(np.random.default_rng(seed).normal(size=1000).cumsum(), 10, 1.0, [0.05])
        for each in find_breaches(card):
            failed[each.step] += (each.kupiec < 0.05) + (each.christoffersen < 0.05)
    assert 8 <= failed[1] <= 32  # of 400 tests at 5%
    assert failed[10] <= 20


def test_a_value_that_equals_its_quantile_is_no_evidence_against_it():
    card, _ = scored(np.ones(500), 1, 0.0)
    assert {(each.breaches, each.ties, round(each.kupiec, 3)) for each in find_breaches(card)} == {
        (0, 499, 1)
    }


def test_the_losses_are_those_of_returns_beside_riskmetrics():
    values = price(2000, 2)
    spread = np.where(np.arange(2000) < 300, np.nan, values * 0.01)
    card, _ = scored(values, 5, spread, parts=7)
    squares = (100 * pd.Series(values).pct_change()) ** 2
    ewma, constant = squares.ewm(alpha=0.06).mean(), squares.expanding().mean()
    for found in measure_risk(card).steps:
        h = found.step
        moves = 100 * (values[300 + h :] / values[300:-h] - 1)
        variances = [h * np.asarray(each)[300:-h] for each in (np.ones(2000), ewma, constant)]
        misses = [moves[:, None] - np.sqrt(each)[:, None] * stats.norm.ppf(TAILS) for each in variances[:2]]
        pinballs = [np.maximum(miss * TAILS, miss * (np.array(TAILS) - 1)).mean() for miss in misses]
        qlikes = [np.mean(np.log(each) + moves**2 / each) for each in variances]
        assert [found.pinball, found.ewma_pinball] == pytest.approx(pinballs)
        assert [found.qlike, found.ewma_qlike, found.constant_qlike] == pytest.approx(qlikes)


def test_a_price_s_level_cannot_be_forecast_and_its_risk_can(tmp_path):
    values = price(5000, 3)
    found, traces = backtest(saved(tmp_path, close=values), horizon=2, quantile=(0.025,))
    (channel,) = found.channels
    (result,) = channel.models
    assert (result.verdict, result.risk.verdict, channel.quantiles) == ("noise", "better", (0.025,))
    assert "The level cannot be forecast, but the risk can" in channel.conclusion
    own = Forecaster(2, quantiles=[0.025]).update_many(values)
    below = (values[1:] < own.quantiles[:-1, 0, 0])[own.ready[:-1]]
    assert [each.quantile for each in result.breaches if each.step == 1] == [0.025, *TAILS]
    assert (result.breaches[0].count, result.breaches[0].breaches) == (len(below), below.sum())
    page = render(found, traces, ["close.csv"])
    assert all(text in page for text in ("risk can be forecast", "Kupiec p", "tail pinball"))


def test_a_steady_variance_is_not_called_forecast_and_a_wave_is_no_price(tmp_path):
    path = saved(tmp_path, walk=price(3000, 4, clustered=False), wave=10 + noisy_wave(3000))
    walk, wave = backtest(path, horizon=1)[0].channels
    assert "no change in the risk was foreseen" in walk.conclusion
    assert wave.models[0].risk is None
    assert len(wave.models[0].breaches) == 13


def test_the_pooled_skill_is_a_geometric_mean_and_the_worst_come_first(tmp_path):
    series = {f"k{n}": noisy_wave(400, n, noise=0.05 * 3**n) * 10**n for n in range(4)}
    path = saved(tmp_path, key=np.repeat([*series], 400), y=np.concatenate([*series.values()]))
    found, _ = backtest(path, key=("key",), horizon=3)
    (pooled,), scores = found.pooled, [channel.models[0].overall for channel in found.channels]
    assert pooled.skill == pytest.approx(1 - stats.gmean([score.mae / score.naive_mae for score in scores]))
    assert pooled.coverage == pytest.approx(np.mean([score.coverage for score in scores]))
    assert pooled.baseline_skill < pooled.skill
    skills = {
        (channel.key, "y"): np.fmin(score.skill, score.seasonal_skill)
        for channel, score in zip(found.channels, scores, strict=True)
    }
    assert pooled.worst == sorted(skills, key=skills.get)


@pytest.mark.parametrize("dated", [True, False])
def test_a_future_column_is_scored_as_known_ahead(tmp_path, monkeypatch, dated):
    monkeypatch.setattr("stream_engine.evaluation.foresight._MOST_A_KEY", 12)
    random = np.random.default_rng(0)
    offer = random.normal(size=900)
    columns = {"time": minutes(900)} if dated else {}
    path = saved(tmp_path, **columns, sales=5 * offer + random.normal(0, 0.2, 900), offer=offer)
    found, traces = backtest(path, future=("offer",), horizon=3)
    known, without = found.channels[0].models
    assert known.foreseen == known.steps[0].count == without.steps[0].count == 12
    assert known.overall.mae < 0.7
    assert without.overall.mae > 2.5
    assert "12 forecasts that knew" in render(found, traces, ["sales.csv"])
