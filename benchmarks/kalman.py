"""The Kalman filter beside filterpy, per tick: python benchmarks/kalman.py"""

import filterpy.kalman
import numpy as np
from papers.kalman_tuning import random_system, simulate
from timing import best_times

from stream_engine import KalmanFilter

TICKS = 5000


def compare(states: int, channels: int, missing: float) -> None:
    A, C, Q, R = system = random_system(states, channels, seed=0)
    values = simulate(*system, TICKS, seed=0)
    # filterpy can only miss a whole tick.
    values[np.random.default_rng(0).random(TICKS) < missing] = np.nan
    rows = [None if np.isnan(row[0]) else row for row in values]

    def peer() -> None:
        kalman = filterpy.kalman.KalmanFilter(states, channels)
        kalman.F, kalman.H, kalman.Q, kalman.R = A, C, Q, R
        for row in rows:
            kalman.predict()
            kalman.update(row)

    def one_by_one() -> None:
        kalman = KalmanFilter(*system, covariance=1)
        for row in values:
            kalman.update(row)

    batch = KalmanFilter(*system, covariance=1)
    times = best_times(
        {"filterpy": peer, "update_many": lambda: batch.update_many(values), "update": one_by_one}, 3
    )
    print(f"\n{states} states, {channels} channels, {missing:.0%} missing")
    for label, seconds in times.items():
        print(
            f"  {label:14}{seconds / TICKS * 1e6:8.3f} µs a tick {times['filterpy'] / seconds:7.1f}× filterpy"
        )


if __name__ == "__main__":
    for size in ((2, 1), (4, 2), (8, 4)):
        for share in (0.0, 0.1):
            compare(*size, share)
