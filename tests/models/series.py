"""Seeded series, and the scores that the model tests share."""

import numpy as np
from scipy.signal import lfilter

FIELDS = ("value", "lower", "upper", "ready", "skill", "surprise", "model_index")


def noise(shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def sine(length=3000, noisy=0.05, seed=0, period=50.3):
    return np.sin(2 * np.pi * np.arange(length) / period) + noisy * noise(length, seed)


def walk(length=3000, seed=0):
    return noise(length, seed).cumsum()


def ringing(length=3000, seed=0):
    return lfilter([1], [1, -1.6, 0.9], noise(length, seed))


def logistic(rates):
    x = [0.3]
    for rate in rates:
        x.append(rate * x[-1] * (1 - x[-1]))
    return np.array(x[1:])


def outcomes(series, forecast, start, stop=None):
    """The origins from `start`, and what followed each."""
    horizon = forecast.value.shape[1]
    origins = np.arange(start, stop or len(series) - horizon)
    return origins, series[origins[:, None] + np.arange(1, horizon + 1)]


def error(series, forecast, start, stop=None):
    origins, truth = outcomes(series, forecast, start, stop)
    return np.abs(truth - forecast.value[origins]).mean(axis=(0, 1))


def relative_error(series, forecast, start, stop=None):
    origins, truth = outcomes(series, forecast, start, stop)
    return error(series, forecast, start, stop) / np.abs(truth - series[origins, None]).mean(axis=(0, 1))


def coverage(series, forecast, start, stop=None):
    """For each step ahead."""
    origins, truth = outcomes(series, forecast, start, stop)
    return ((forecast.lower[origins] <= truth) & (truth <= forecast.upper[origins])).mean(axis=0)


def assert_same(forecasts, expected, ticks=slice(None)):
    """Batches of forecasts, end to end, have the bits of some ticks of another."""
    for field in FIELDS:
        joined = np.concatenate([getattr(forecast, field) for forecast in forecasts])
        np.testing.assert_array_equal(joined, getattr(expected, field)[ticks], err_msg=field)


def office(step, days):
    """100 from 9 to 17 on weekdays and else 10, with noise of 3, from a Monday; and the times."""
    seconds = np.arange(0, days * 86_400, step)
    day, hour = np.divmod(seconds // 3600, 24)
    values = 10 + 90 * ((day % 7 < 5) & (hour >= 9) & (hour < 17)) + 3 * noise(len(seconds))
    return values, np.datetime64("2026-01-05", "s") + seconds
