"""Risk, small edges and activity, beside the models that a desk would fit.

python benchmarks/markets.py [--prices CSV...] [--activity CSV...]

A file has a column of times and one of values. With no files, the series are made up.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from arch import arch_model
from scipy import stats
from scipy.signal import lfilter

from stream_engine import Forecaster

TAILS, BURN, REFIT = np.array([0.01, 0.05, 0.95, 0.99]), 500, 250


def dated(values: np.ndarray, step: str) -> pd.Series:
    return pd.Series(values, pd.date_range("2024-01-01", periods=len(values), freq=step))


def made_up_prices() -> dict[str, pd.Series]:
    random = np.random.default_rng(11)
    shocks = random.standard_t(6, 5000)
    mood = lfilter([0, 0.1], [1, -0.97], 0.8 * random.normal(size=5000) - 0.5 * shocks)
    day = 1 + 0.5 * np.sin(np.arange(5000) / 96 * 2 * np.pi)
    return {
        "stochastic volatility": dated(100 * np.exp(np.cumsum(0.007 * np.exp(mood) * shocks)), "B"),
        "with a time of day": dated(100 * np.exp(np.cumsum(0.001 * np.exp(mood) * day * shocks)), "15min"),
    }


def made_up_activity() -> dict[str, pd.Series]:
    random = np.random.default_rng(12)
    mood = sum(
        lfilter([size], [1, -keep], random.normal(size=3000)) for size, keep in ((0.35, 0.3), (0.1, 0.97))
    )
    return {"hourly volume": dated(np.exp(mood + 0.3 * np.sin(np.arange(3000) / 24 * 2 * np.pi)), "h")}


def gjr_garch(returns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each return's quantiles and variance, from a fit on up to 2,000 earlier ones."""
    unit, variance, quantiles = returns[:BURN].std(), np.ones(len(returns)), np.zeros((len(returns), 4))
    for start in range(BURN, len(returns), REFIT):
        past = returns[max(start - 2000, 0) : start] / unit
        fit = arch_model(past, mean="Zero", o=1, dist="t", rescale=False).fit(disp="off")
        (omega, alpha, gamma, beta, freedom), latest = fit.params, fit.conditional_volatility[-1] ** 2
        for t in range(start, min(start + REFIT, len(returns))):
            latest = (
                omega + (alpha + gamma * (returns[t - 1] < 0)) * (returns[t - 1] / unit) ** 2 + beta * latest
            )
            variance[t] = latest * unit**2
            quantiles[t] = np.sqrt(variance[t] * (freedom - 2) / freedom)
        quantiles[start : start + REFIT] *= stats.t.ppf(TAILS, freedom)
    return quantiles, variance


def losses(returns: np.ndarray, quantiles: np.ndarray, variance: np.ndarray) -> tuple[float, float]:
    miss = (returns[:, None] - quantiles)[BURN:]
    return np.maximum(TAILS * miss, (TAILS - 1) * miss).mean(), (np.log(variance) + returns**2 / variance)[
        BURN:
    ].mean()


def risk(name: str, series: pd.Series) -> None:
    prices = series.to_numpy(float)
    forecast = Forecaster(10, quantiles=TAILS, moments=True).update_many(
        prices, times=series.index.to_numpy()
    )
    returns, now = prices[1:] / prices[:-1] - 1, prices[:-1]
    with np.errstate(all="ignore"):  # before the first forecasts
        ours = losses(
            returns, forecast.quantiles[:-1, 0] / now[:, None] - 1, (forecast.std[:-1, 0] / now) ** 2
        )
    peer, breaches = losses(returns, *gjr_garch(returns)), []
    for ahead in (1, 10):
        later, tails = prices[BURN + ahead :], forecast.quantiles[BURN:-ahead, ahead - 1]
        breaches.append(f"{np.mean(later < tails[:, 0]):.1%}, {np.mean(later > tails[:, -1]):.1%}")
    print(f"| {name} | {ours[0] / peer[0]:.3f} | {ours[1] - peer[1]:+.3f} | {' | '.join(breaches)} |")


def har(series: pd.Series, burn: int) -> np.ndarray:
    """A time-of-day profile and a HAR regression on logarithms, refitted each day. Row t forecasts t + 1."""
    logs, (place, places) = np.log(series.to_numpy(float)), pd.factorize(series.index.time)
    day, forecasts = len(places), np.full(len(logs) - 1, np.nan)
    for start in range(burn, len(logs) - 1, day):
        profile = (np.bincount(place[:start], logs[:start], day) / np.bincount(place[:start], minlength=day))[
            place
        ]
        rest = pd.Series(logs - profile)
        x = np.column_stack(
            [np.ones(len(rest)), *(rest.rolling(n, min_periods=1).mean() for n in (1, 6, day))]
        )
        weights = np.linalg.lstsq(x[:start], rest[1 : start + 1])[0]
        forecasts[start : start + day] = np.exp(x[:-1] @ weights + profile[1:])[start : start + day]
    return forecasts


def activity(name: str, series: pd.Series, burn: int = 200) -> None:
    series = series[series > 0]
    values = series.to_numpy(float)
    ours = Forecaster().update_many(values, times=series.index.to_numpy()).value[:-1, 0]
    errors = [np.abs(each - values[1:])[burn:].mean() for each in (ours, har(series, burn), values[:-1])]
    print(f"| {name} | {errors[0] / errors[2]:.3f} | {errors[1] / errors[2]:.3f} |")


def edges() -> None:
    random = np.random.default_rng(13)
    imbalance = np.tanh(lfilter([0.5], [1, -0.85], random.normal(size=10_000)))
    moves = (random.random(10_000) < 0.5 * np.abs(imbalance)) * np.sign(
        imbalance - random.uniform(-1, 1, 10_000)
    )
    leader, own = random.standard_t(5, (2, 10_000))
    cases = {
        "a sticky mid-price, on imbalance": (np.r_[0, moves[:-1]], imbalance, imbalance),
        "a leader with correlation 0.3": (
            0.3 * np.roll(leader, 4) + 0.954 * own,
            leader.cumsum(),
            np.roll(leader, 3),
        ),
    }
    for name, (changes, given, feature) in cases.items():
        price = 100 + 0.01 * changes.cumsum()
        mean = Forecaster(moments=True).update_many(price, inputs=given).mean[:, 0]
        y, x = np.diff(price)[BURN:], feature[BURN:-1]
        fits = (mean - price)[BURN:-1], x * (x @ y) / (x @ x)
        print(
            f"| {name} | " + " | ".join(f"{1 - np.sum((y - fit) ** 2) / (y @ y):.3f}" for fit in fits) + " |"
        )


def read(paths: list[Path]) -> dict[str, pd.Series]:
    return {path.stem: pd.read_csv(path, index_col=0, parse_dates=True).iloc[:, 0] for path in paths}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prices", nargs="+", type=Path, default=[])
    parser.add_argument("--activity", nargs="+", type=Path, default=[])
    args = parser.parse_args()
    print(
        "| price | pinball over GJR-GARCH's | QLIKE less its | below 1%, above 99% | the same at 10 steps |"
    )
    for name, series in (read(args.prices) or made_up_prices()).items():
        risk(name, series)
    print("\n| activity: error over the last value's | ours | a profile and HAR |")
    for name, series in (read(args.activity) or made_up_activity()).items():
        activity(name, series)
    print("\n| R² of the next change | our mean | a regression on the true cause, in hindsight |")
    edges()


if __name__ == "__main__":
    main()
