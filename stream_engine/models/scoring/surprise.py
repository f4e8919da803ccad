"""How rare a one-step error is among the channel's own past errors."""

import math

from ...numerics.arrays import Record, Records, records
from ...numerics.compile import inlined
from ...numerics.vectors import clip

_BINS, _PER_OCTAVE, _SMALLEST = 48, 4, 2.0**-5
_MEMORY = 8192
_PRIOR = 4.0


def new_tails(channels: int) -> Records:
    return records(channels, beyond=(float, _BINS), count=float)


@inlined
def rate(tail: Record, size: float) -> float:
    """-log₁₀ of the chance of an error of at least `size` usual errors. Then counts it."""
    size = clip(size, _SMALLEST, 1e50)
    place = _PER_OCTAVE * math.log2(size / _SMALLEST)
    seen = 0.0
    if place < _BINS - 1:
        below = int(place)
        seen = tail.beyond[below] + (place - below) * (tail.beyond[below + 1] - tail.beyond[below])
    # A heavy-tailed prior speaks for sizes that have not been seen yet.
    chance = (seen + _PRIOR / (1 + size**4)) / (tail.count + _PRIOR)

    keep = 1 - 1 / _MEMORY
    tail.count = keep * tail.count + 1
    for edge in range(_BINS):
        tail.beyond[edge] = keep * tail.beyond[edge] + (1.0 if edge <= place else 1e-100)
    return max(0.0, -math.log10(chance))
