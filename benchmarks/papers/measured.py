"""Two public data sets that the project does not ship."""

import time
from pathlib import Path

import numpy as np

from stream_engine import Forecaster, identify


def silverbox(path: Path) -> str:
    """The Silverbox circuit's SNLS80mV.csv: the first 40,000 rows, simulated from the input alone."""
    record = np.loadtxt(path, delimiter=",", skiprows=1, usecols=(0, 1))
    u, y = (record - record.mean(axis=0)).T
    lines = ["| Silverbox RMSE, mV | from rest | from the end of the training rows |", "| --- | --- | --- |"]
    for options in ({}, {"lags": 4, "degree": 3}, {"lags": 4, "degree": 1}, {"model": "hammerstein"}):
        model = identify(y[40_650:127_400], inputs=u[40_650:127_400], **options)
        runs = [model.simulate(40_000, u[:40_000], start) for start in (np.zeros((model.memory, 2)), None)]
        errors = " | ".join(f"{1e3 * np.sqrt(np.mean((run - y[:40_000]) ** 2)):.2f}" for run in runs)
        label = ", ".join(f"{name}={value}" for name, value in options.items())
        lines.append(f"| {label or 'no settings'} | {errors} |")
    return "\n".join(lines)


def order_book(path: Path) -> str:
    """A LOBSTER order book, with every column a channel of one default forecaster."""
    book, spent = np.loadtxt(path, delimiter=","), []
    for _ in range(4):
        forecaster, start = Forecaster(), time.perf_counter()
        forecaster.update_many(book)
        spent.append(time.perf_counter() - start)
    shares = ", ".join(f"{factor.share:.0%}" for factor in forecaster.explain().factors)
    rate = len(book) / min(spent)
    return f"{book.shape[1]} columns stream at {rate:,.0f} ticks/s. The factors hold {shares} of variance."
