"""An RRC for each channel alone, beside the joint one, so that company never costs a channel its own law."""

from typing import Any

import numpy as np

from ..numerics.jit import slicing
from .history import History
from .recursive import Recursive, new_recursive
from .refit import start_plan
from .rrc import Rrc
from .structures import Structures

MOST_CHANNELS = 16  # in a wider stream, their refits would cost more than all else


def new_solos(channels: int, horizon: int, structures: Structures) -> Recursive:
    """A one-channel `Recursive` whose arrays have a first axis of channels."""

    def stack(part: Any) -> Any:
        if isinstance(part, Rrc | Recursive):
            return type(part)(*map(stack, part))
        return np.repeat(part[None], channels, axis=0) if isinstance(part, np.ndarray) else part

    one = new_recursive(1, 0, horizon, structures)
    start_plan(one.plan)
    solos: Recursive = stack(one)
    return solos


@slicing
def solo(solos: Recursive, c: int) -> Recursive:
    model, challenger = solo_model(solos.model, c), solo_model(solos.challenger, c)
    plan, tried, path, errors = solos.plan[c], solos.tried[c], solos.path[c], solos.errors[c]
    return Recursive(model, challenger, solos.structures, solos.horizon, plan, tried, path, errors)


@slicing
def solo_model(stack: Rrc, c: int) -> Rrc:
    return Rrc(
        stack.axes[c],
        stack.projection[c],
        stack.terms[c],
        stack.coupling[c],
        stack.size[c],
        stack.embedding[c],
        stack.features[c],
    )


@slicing
def alone(history: History, c: int) -> History:
    """The window of one channel."""
    values, sums, observed = history.values[c : c + 1], history.sums[c : c + 1], history.observed[c : c + 1]
    filled, extent = history.filled[c : c + 1], history.extent[c : c + 1]
    return History(values, sums, observed, filled, history.raw, extent, history.clock, history.window)
