"""Whether a channel beats the last value only because that repeats its spikes, as a backtest also asks."""

import functools
import math
from collections.abc import Callable

import numpy as np
from numba import typeof

from ..models import spikes
from ..numerics.arrays import Floats, Records, records
from ..numerics.compile import entry

_SLIGHT = 0.05  # a few hundred values cannot tell such a skill from none


def new_errors(channels: int) -> Records:
    """Fading sums, one step ahead, of the forecast's errors and the last value's: all, and not at spikes."""
    errors = records(channels, error=float, naive=float, calm_error=float, calm_naive=float, **spikes.FIELDS)
    errors["last"] = np.nan
    return errors


@entry
def _add(errors: Records, outcomes: Floats, guesses: Floats, kept: float) -> None:
    """`guesses` are NaN where none is to be scored. The sums fade to `kept` of themselves at each one."""
    for row in range(len(outcomes)):
        for c in range(len(errors)):
            own, outcome = errors[c], outcomes[row, c]
            error, naive = abs(outcome - guesses[row, c]), abs(outcome - own.last)
            if math.isfinite(error + naive):
                own.error, own.naive = kept * own.error + error, kept * own.naive + naive
                own.calm_error = kept * own.calm_error + error * (own.spike == 0)
                own.calm_naive = kept * own.calm_naive + naive * (own.spike == 0)
            if math.isfinite(outcome):
                spikes.follow(own, outcome)


@functools.cache
def adder() -> Callable[[Records, Floats, Floats, float], None]:
    """Compiled at once, since the event loop must not later queue for the compiler behind the step."""
    table = typeof(np.empty((1, 1)))
    return _add.compile((typeof(new_errors(1)), table, table, typeof(1.0)))  # type: ignore[attr-defined, no-any-return]


def owed_to_spikes(errors: Records) -> list[bool]:
    """By channel: it has a skill, of which less than half is left without spikes, and next to nothing."""
    found = []
    for error, naive, calm_error, calm_naive, *_ in errors.tolist():
        skill = 1 - error / naive if naive else 0.0
        rest = 1 - calm_error / calm_naive if calm_naive else 0.0
        found.append(skill >= _SLIGHT and rest < min(skill / 2, _SLIGHT))
    return found
