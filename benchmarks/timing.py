"""Times contenders in turn, so that a noisy machine slows them alike."""

import time
from collections.abc import Callable

import numpy as np
from scipy.signal import lfilter


def best_times(contenders: dict[str, Callable[[], object]], repeats: int = 5) -> dict[str, float]:
    """Each contender's least CPU time in seconds, after one run to warm it."""
    best = dict.fromkeys(contenders, float("inf"))
    for repeat in range(repeats + 1):
        for name, run in contenders.items():
            start = time.process_time()
            run()
            if repeat:
                best[name] = min(best[name], time.process_time() - start)
    return best


def sensor_like(length: int, seed: int = 0) -> np.ndarray:
    """Daily and weekly seasons over slow, noisy drift."""
    random, hours = np.random.default_rng(seed), np.arange(length)
    seasons = 3 * np.sin(2 * np.pi * hours / 24 + seed) + np.sin(2 * np.pi * hours / 168)
    return (
        20 + seasons + lfilter([0.3], [1, -0.97], random.normal(size=length)) + random.normal(0, 0.2, length)
    )
