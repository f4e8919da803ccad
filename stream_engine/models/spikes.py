"""Tells a spike from a new level, for those who ask whether a forecast does more than ignore spikes."""

import math
from typing import Any

from ..numerics.arrays import Record
from ..numerics.compile import kernel

# A value is taken for a spike if it lies this many usual moves from the last one that was not. The
# threshold is low, since leaving out a few ordinary forecasts costs little. What lasts longer is a new level.
_SPIKE_MOVES, _LONGEST_SPIKE = 3.0, 3
_MOVES_REMEMBERED = 64

# Of the record that `follow` keeps. `last` starts as NaN.
FIELDS: dict[str, Any] = {"last": float, "calm": float, "usual_move": float, "moves": int, "spike": int}


@kernel
def follow(own: Record, value: float) -> None:
    """`spike` counts the values for which the channel has been far from `calm`."""
    far = own.moves > 0 and abs(value - own.calm) > _SPIKE_MOVES * own.usual_move
    if far and own.spike < _LONGEST_SPIKE:
        own.spike += 1
    else:
        if not math.isnan(own.last):
            move = abs(value - (own.last if far else own.calm))
            own.moves += 1
            own.usual_move += (move - own.usual_move) / min(own.moves, _MOVES_REMEMBERED)
        own.calm, own.spike = value, 0
    own.last = value
