"""The features of the direct readouts. All are differences, so an offset changes none of them."""

from ..numerics.arrays import Floats
from ..numerics.jit import inlined
from . import history as window
from .history import LONGEST_MEAN, History

STEPS = 44
_MEANS = (48, 96, 192, LONGEST_MEAN)
OWN = STEPS + len(_MEANS)

RELATED_STEPS = 14
_RELATED_MEANS = (48, 192)
PER_RELATED = RELATED_STEPS + len(_RELATED_MEANS)


@inlined
def add_own(history: History, c: int, age: int, weight: float, features: Floats) -> None:
    """Add `weight` times a channel's features as of `age` ticks ago: its steps, and its means' offsets."""
    values = window.past(history, c)[age:]
    for k in range(STEPS):
        features[k] += weight * (values[k] - values[k + 1])
    for k in range(len(_MEANS)):
        features[STEPS + k] += weight * window.mean_offset(history, c, age, _MEANS[k])


@inlined
def write_related(history: History, c: int, age: int, lead: int, features: Floats) -> None:
    """The same, in brief, for a channel that runs `lead` ticks ahead of the one being forecast."""
    values = window.past(history, c)[age + lead :]
    for k in range(RELATED_STEPS):
        features[k] = values[k] - values[k + 1]
    for k in range(len(_RELATED_MEANS)):
        features[RELATED_STEPS + k] = window.mean_offset(history, c, age, _RELATED_MEANS[k])
