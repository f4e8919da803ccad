"""Each channel's Kalman filter: a level with a damped slope, seen through noise.

The three variances (the level's and the slope's in Q, and R) are held as shares that sum to one, which
makes the filter indifferent to units. They are fitted by maximum likelihood on the window.
"""

import math

import numpy as np

from ...numerics import kalman
from ...numerics.arrays import Flags, Floats, Record, Records, records
from ...numerics.compile import inlined, kernel
from ...numerics.vectors import TINY, clip

DAMPING = 0.9
_SPAN = 384  # ticks that a fit looks at
_STRIDE = math.log(4)
_LOWEST, _HIGHEST = -10 * _STRIDE, 5 * _STRIDE  # of log(Q / R)


def new_filters(channels: int) -> Records:
    square = float, (2, 2)
    filters = records(
        channels,
        mean=(float, 2),
        covariance=square,
        transition=square,
        process=square,
        work=(float, (3, 4)),
        observation=(float, 2),
        noise=float,
        log_ratios=(float, 2),
        due=int,
        wait=int,
    )
    filters["transition"] = [[1, DAMPING], [0, DAMPING]]
    filters["observation"] = [1, 0]
    filters["log_ratios"] = [0, -2 * _STRIDE]
    return filters


@inlined
def start(filtered: Record, value: float) -> None:
    """Restart at `value`, with the variances that `log_ratios` give."""
    level, slope = math.exp(filtered.log_ratios[0]), math.exp(filtered.log_ratios[1])
    filtered.noise = 1 / (1 + level + slope)
    filtered.process[0, 0], filtered.process[1, 1] = level * filtered.noise, slope * filtered.noise
    filtered.mean[0], filtered.mean[1] = value, 0.0
    filtered.covariance[0, 0], filtered.covariance[0, 1] = filtered.noise, 0.0
    filtered.covariance[1, 1] = filtered.process[1, 1] / (1 - DAMPING**2)


@inlined
def spread(filtered: Record) -> float:
    """The standard deviation of the next innovation, in the filter's units: near 1, and more in a gap."""
    factors = filtered.covariance
    return math.sqrt(filtered.noise + factors[0, 0] + factors[0, 1] ** 2 * factors[1, 1])


@inlined
def extrapolate(filtered: Record, path: Floats) -> None:
    level, slope = filtered.mean[0], filtered.mean[1]
    for step in range(len(path)):
        slope *= DAMPING
        level += slope
        path[step] = level


@kernel
def replay(filtered: Record, values: Floats, observed: Flags) -> float:
    """Filter a newest-first stretch afresh. Returns -2 ln likelihood, with the common scale fitted out."""
    start(filtered, values[len(values) - 1])
    squares, log_variances, product, count = TINY, 0.0, 1.0, 0
    for age in range(len(values) - 2, -1, -1):
        kalman.predict(filtered)
        if observed[np.uint64(age)]:
            innovation, variance = kalman.correct(filtered, filtered.observation, filtered.noise, values[age])
            squares += innovation**2 / variance
            product *= variance
            count += 1
            if product > 1e100:
                log_variances, product = log_variances + math.log(product), 1.0
    return log_variances + math.log(product) + count * math.log(squares)


@kernel
def tune(filtered: Record, values: Floats, observed: Flags, ticks: int) -> None:
    """Climb the likelihood on a grid of variance ratios. Waits twice as long after a fit that stood."""
    values = values[: min(ticks, _SPAN)]
    best = before = replay(filtered, values, observed)
    for which in range(2):
        for stride in (_STRIDE, -_STRIDE):
            climbed = False
            while True:
                kept = filtered.log_ratios[which]
                filtered.log_ratios[which] = clip(kept + stride, _LOWEST, _HIGHEST)
                deviance = replay(filtered, values, observed) if filtered.log_ratios[which] != kept else best
                if not deviance < best - 0.1:
                    filtered.log_ratios[which] = kept
                    break
                best, climbed = deviance, True
            if climbed:
                break
    replay(filtered, values, observed)
    filtered.wait = max(filtered.wait, 16) if best < before - 10 else min(max(2 * filtered.wait, 16), 4096)
    filtered.due = ticks + filtered.wait
