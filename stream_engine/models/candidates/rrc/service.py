"""An RRC in service: its model, its forecast, and its error on held-back ticks."""

import math
from typing import NamedTuple

import numpy as np

from ....numerics.arrays import Floats, Ints, Records, records
from ....numerics.compile import inlined, kernel
from ....numerics.vectors import fill
from ...window.history import (
    History,
    bounds,
)
from .model import Rrc, free_run, new_rrc
from .structures import Structures

HELD_BACK = 160  # ticks, at most
_ORIGINS = 24
NEARLY_EXACT = 1e-3
_CLOSE = 0.1  # of the last value's error


class Service(NamedTuple):
    model: Rrc  # in service; it forecasts the inputs too, since their future is not known
    challenger: Rrc
    structures: Structures
    horizon: int
    plan: Records  # (1,)
    tried: Ints  # (structures,) the tick of each one's last fit
    path: Floats  # (most lags + horizon, channels) standardised
    errors: Floats  # (2, forecast channels) the model's and the last value's, on held-back ticks


def new_service(channels: int, inputs: int, horizon: int, structures: Structures) -> Service:
    width, lags = channels + inputs, int(structures.sizes[:, 0].max())
    _, room, degree = structures.terms.shape
    model, challenger = (new_rrc(width, width, structures.factors, lags, degree, room) for _ in range(2))
    plan = records(
        1,
        due=int,
        wait=int,
        paid=int,  # the tick by which the refits so far are paid for
        refits=int,
        accepted=int,
        structure=int,  # of the model in service
        awake=bool,  # it is run on every tick
        woke=int,
        skill=float,  # the first channel's, at the last refit
    )
    tried, path = np.zeros(len(structures.sizes), np.int64), np.zeros((lags + max(horizon, HELD_BACK), width))
    return Service(model, challenger, structures, horizon, plan, tried, path, np.zeros((2, channels)))


@kernel
def standardise(model: Rrc, history: History, age: int, path: Floats) -> None:
    """Fill `path` with ticks in the model's units, oldest first, ending `age` ticks ago.

    The model's bounds follow the window, since the stream may have left the range that it was fitted on.
    """
    newest = history.clock[0].head + age
    for c in range(len(model.axes)):
        centre, gain = model.axes[c].centre, 1 / model.axes[c].spread
        low, high = bounds(history, c)
        model.axes[c].low, model.axes[c].high = (low - centre) * gain, (high - centre) * gain
        for t in range(len(path)):
            path[t, c] = (history.values[c, np.uint64(newest + len(path) - 1 - t)] - centre) * gain


@inlined
def run(model: Rrc, history: History, age: int, steps: int, path: Floats) -> None:
    """Run `steps` ahead from `age` ticks ago. Read the result with `predicted`."""
    lags = model.size[0].lags
    standardise(model, history, age, path[:lags])
    free_run(model, path[: lags + steps])


@inlined
def predicted(model: Rrc, path: Floats, c: int, step: int) -> float:
    axis = model.axes[c]
    return float(axis.centre + axis.spread * path[np.uint64(model.size[0].lags + step), c])


@inlined
def read_run(service: Service, c: int, path: Floats, alone: bool) -> bool:
    """Write a channel's latest run, if there is one. Unless it is `alone`, one that cannot move is none."""
    if not (service.plan[0].awake and service.plan[0].accepted):
        return False
    for step in range(len(path)):
        path[step] = predicted(service.model, service.path, c, step)
    # A run would stall at its bound, and a rough curved law may do anything past the steps that it was tried
    # on. From there it goes on at the pace at which it came.
    axis, size, met = service.model.axes[c], service.model.size[0], 0
    rough = size.degree > 1 and service.errors[0, c] > _CLOSE * service.errors[1, c]
    sure = min(len(path), HELD_BACK // 3) if rough else len(path)
    while met < sure and axis.low < service.path[size.lags + met, c] < axis.high:
        met += 1
    if met < min(2, sure) and not alone:
        return False
    pace = (path[met - 1] - path[0]) / (met - 1) if met > 1 else 0.0
    for step in range(max(met, 1), len(path)):
        path[step] = path[step - 1] + pace
    return True


@kernel
def held_back_error(service: Service, model: Rrc, history: History, held: int, steps: int) -> float:
    """Free-run from origins among the newest `held` ticks, and fill `service.errors`.

    Returns the geometric mean over channels of the error relative to the last value's.
    """
    errors, path, head = service.errors, service.path, history.clock[0].head
    fill(errors[0], 0.0)
    fill(errors[1], 0.0)
    for age in range(held, steps - 1, -((held - steps) // _ORIGINS | 1)):
        run(model, history, age, steps, path)
        for c in range(errors.shape[1]):
            for step in range(steps):
                at = head + age - 1 - step
                if history.observed[c, at]:
                    errors[0, c] += abs(history.values[c, at] - predicted(model, path, c, step))
                    errors[1, c] += abs(history.values[c, at] - history.values[c, head + age])
    total, moving = 0.0, 0
    for c in range(errors.shape[1]):
        if errors[1, c] > 0:
            total, moving = total + math.log(errors[0, c] / errors[1, c] + 1e-12), moving + 1
    return math.exp(total / max(moving, 1))


@inlined
def trial(service: Service, model: Rrc, history: History, held: int, steps: int) -> float:
    """The held-back error, or for a nearly exact model a lower score.

    Those are also run far, since only that shows which are unstable, and pay for each term, since a law
    can be padded with any number of terms that cancel.
    """
    near = held_back_error(service, model, history, held, steps)
    if near > NEARLY_EXACT:
        return near
    far = held_back_error(service, model, history, held, max(steps, held - 3))
    return NEARLY_EXACT * min(math.sqrt(near * max(near, far)) * int(model.size[0].terms) / 10, 1.0)
