"""The features of the direct readouts. All are differences, so an offset changes none of them."""

from typing import Any

from ..numerics.arrays import Floats
from ..numerics.jit import inlined
from ..numerics.lanes import WIDTH, load, repeat, store
from . import history as window
from .history import LONGEST_MEAN, History

# Both counts of features are whole strips of the matrix products.
STEPS = 44
_MEANS = (48, 96, 192, LONGEST_MEAN)
OWN = STEPS + len(_MEANS)

RELATED_STEPS = 14
_RELATED_MEANS = (48, 192)
PER_RELATED = RELATED_STEPS + len(_RELATED_MEANS)


@inlined
def write_own(history: History, c: int, ages: Any, weights: Any, features: Floats) -> None:
    """A weighted sum, over `ages`, of a channel's features as of that many ticks ago.

    They are its latest steps, and how far its longer means lay from its value.
    """
    values = window.past(history, c)
    for k in range(0, OWN, WIDTH):
        steps = repeat(0.0)
        for i in range(len(ages)):
            steps = steps + weights[i] * (load(values, ages[i] + k) - load(values, ages[i] + k + 1))
        store(features, k, steps)
    for k in range(len(_MEANS)):
        offset = 0.0
        for i in range(len(ages)):
            offset += weights[i] * window.mean_offset(history, c, ages[i], _MEANS[k])
        features[STEPS + k] = offset


@inlined
def write_related(history: History, c: int, age: int, lead: int, features: Floats) -> None:
    """The same, in brief, for a channel that runs `lead` ticks ahead of the one being forecast."""
    values = window.past(history, c)[age + lead :]
    for k in range(RELATED_STEPS):
        features[k] = values[k] - values[k + 1]
    for k in range(len(_RELATED_MEANS)):
        features[RELATED_STEPS + k] = window.mean_offset(history, c, age, _RELATED_MEANS[k])
