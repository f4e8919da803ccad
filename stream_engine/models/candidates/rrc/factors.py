"""The few directions in which a wide stream mostly moves, followed online.

The polynomial map grows as a power of its width, so a wide stream enters it through these factors.
"""

import math
from typing import NamedTuple

import numpy as np

from ....numerics import eigen
from ....numerics.arrays import Floats, Records, records
from ....numerics.compile import kernel
from ....numerics.eigen import Leader, new_leader
from ....numerics.vectors import clip, dot, scale
from ...window.gate import SETTLING
from ...window.history import (
    History,
)

_ROUND = 4  # ticks; neighbouring ticks say much the same
_ORACLE_EVERY = 32


class Factors(NamedTuple):
    leader: Leader
    moments: Records  # (channels,) mean, variance and count, with forgetting
    standardised: Floats


def new_factors(channels: int, count: int, window: int) -> Factors:
    size = channels if count else 0
    moments = records(size, mean=float, variance=float, count=int)
    # A total that forgets never outgrows the published perturbation, so that is scaled down.
    return Factors(
        new_leader(size, count, window / 2 / _ROUND, seed=0, share=1 / max(size, 1)), moments, np.zeros(size)
    )


@kernel
def observe(factors: Factors, history: History, gates: Records) -> None:
    clock, x = history.clock[0], factors.standardised
    if len(x) == 0 or clock.ticks % _ROUND:
        return
    memory = history.window / 2 / _ROUND
    for c in range(len(x)):
        x[c] = 0.0
        if gates[c].seen >= SETTLING:
            moments = factors.moments[c]
            moments.count += 1
            rate = 1 / min(moments.count, memory)
            deviation = history.values[c, clock.head] - moments.mean
            moments.mean += rate * deviation
            moments.variance = (1 - rate) * (moments.variance + rate * deviation**2)
            if moments.variance > 0:
                x[c] = clip(deviation / math.sqrt(moments.variance), -5.0, 5.0)
    scale(x, 1 / math.sqrt(max(dot(x, x), len(x))))
    eigen.observe(factors.leader, x, 1 - 1 / memory)
    if clock.ticks % _ORACLE_EVERY == 0:
        eigen.follow(factors.leader, 3)
