"""A layer of fixed random units: an echo state network, or the first two stages of a Hammerstein model.

    r' = (1 - α) r + α f(W_in [1, drive] + W r + η)

With no W and α = 1 the layer has no memory: it is a linear stage followed by a static function.
"""

import math
from typing import NamedTuple

import numpy as np

from .arrays import Floats, Ints
from .compile import inlined, kernel
from .vectors import add_product, clip, padded

# The first four are those of Budhiraja et al., where the first three come from tanh's expansion about 1.
# The rest are the unit functions of Dumrongpokaphan et al.
FUNCTIONS = ("linear", "quadratic", "nonlinear", "tanh", "sine", "sigmoid", "relu", "square", "log", "exp")
_LINEAR, _QUADRATIC, _NONLINEAR, _TANH, _SINE, _SIGMOID, _RELU, _SQUARE, _LOG, _EXP = range(len(FUNCTIONS))
_REACH = 20.0  # a unit's input is held within this, so that no function can run away
_TAYLOR = tuple(1 / math.factorial(k) for k in range(12, 0, -1))


class Reservoir(NamedTuple):
    intake: Floats  # (1 + drive, padded units) W_in transposed, the bias first
    starts: Ints  # (units + 1,) W in compressed sparse rows
    sources: Ints
    weights: Floats
    leak: float  # α
    function: int
    work: Floats  # (padded units,)


def draw_intake(random: np.random.Generator, radii: Floats, units: int, density: float) -> Floats:
    """Each weight is uniform within its row's radius with probability `density`, and otherwise zero."""
    shape = len(radii), units
    weights = random.uniform(-1, 1, shape) * radii[:, None] * (random.random(shape) < density)
    return np.pad(weights, ((0, 0), (0, padded(units) - units)))


def draw_recurrence(random: np.random.Generator, units: int, density: float, radius: float) -> Floats:
    """A random adjacency matrix with random signs, scaled to the spectral radius ρ."""
    signs = np.where(random.random((units, units)) < 0.5, -1.0, 1.0) * (
        random.random((units, units)) < density
    )
    # Rounded, since LAPACK's last bits vary with its number of threads.
    largest = round(float(np.abs(np.linalg.eigvals(signs)).max()), 3)
    return np.asarray(signs * (radius / max(largest, 1.0)))


def new_reservoir(intake: Floats, recurrence: Floats, leak: float, function: str) -> Reservoir:
    """`recurrence` is (units, units), or (units, 0) for a layer with no memory."""
    rows, sources = np.nonzero(recurrence)
    starts = np.searchsorted(rows, np.arange(len(recurrence) + 1))
    weights, work = recurrence[rows, sources], np.zeros(intake.shape[1])
    return Reservoir(intake, starts, sources.copy(), weights, float(leak), FUNCTIONS.index(function), work)


@kernel
def step(reservoir: Reservoir, drive: Floats, before: Floats, after: Floats) -> None:
    """The state after `drive` = [1, ...]. Whatever is in `reservoir.work` is added as noise, and cleared."""
    total, starts = reservoir.work, reservoir.starts
    add_product(total, 1.0, drive, reservoir.intake, 0)
    for unit in range(len(after)):
        echo, k = total[unit], np.uint64(starts[unit])
        while k < np.uint64(starts[unit + 1]):
            echo += reservoir.weights[k] * before[np.uint64(reservoir.sources[k])]
            k += np.uint64(1)
        total[unit] = clip(echo, -_REACH, _REACH)
    _activate(reservoir.function, total[: len(after)])
    for unit in range(len(after)):
        after[unit] = before[unit] + reservoir.leak * (total[unit] - before[unit])
        total[unit] = 0.0


@inlined
def _activate(function: int, x: Floats) -> None:
    if function <= _NONLINEAR:
        slope = 0.0 if function == _NONLINEAR else 0.41997
        curve = 0.0 if function == _LINEAR else 0.31958
        for i in range(len(x)):
            x[i] = 0.76159 + slope * x[i] - curve * x[i] * x[i]
    elif function == _TANH:
        for i in range(len(x)):
            x[i] = _tanh(x[i])
    else:
        for i in range(len(x)):
            x[i] = _static(function, x[i])


@inlined
def _static(function: int, x: float) -> float:
    if function == _SINE:
        return math.sin(x)
    if function == _SIGMOID:
        return 0.5 + 0.5 * _tanh(x / 2)
    if function == _RELU:
        return max(x, 0.0)
    if function == _SQUARE:
        return x * x
    if function == _LOG:
        return math.copysign(math.log1p(abs(x)), x)  # a linear stage gives either sign
    return math.exp(x)


@inlined
def _tanh(x: float) -> float:
    """From e^2x - 1, by a series and six doublings: good to 14 digits, and unlike libm's it vectorises."""
    small, rise = x / 32, 0.0
    for k in range(len(_TAYLOR)):
        rise = (rise + _TAYLOR[k]) * small
    for _ in range(6):
        rise *= rise + 2
    return rise / (rise + 2)
