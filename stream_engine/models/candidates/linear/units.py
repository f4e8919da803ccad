"""The extra features of the echo state and Hammerstein models, for the direct readouts.

Their units read standardised channels and inputs. A readout is only valid for one standardisation, so
when the stream drifts from it, the units are run again over the window and the readouts start over.
"""

import functools
from typing import NamedTuple

import numpy as np

from ....numerics import reservoir
from ....numerics.arrays import Floats, Records, records
from ....numerics.compile import inlined, kernel, slicing
from ....numerics.reservoir import Reservoir, draw_intake, draw_recurrence, new_reservoir
from ....numerics.vectors import clip, fill, moments
from ...settings import ACTIVATIONS, Settings
from ...window.history import (
    History,
    past,
)

UNITS = {"esn": 128, "hammerstein": 48}
NEIGHBOURS = 4  # of a reservoir unit, on average
_CHECK_EVERY = 128


class Units(NamedTuple):
    layer: Reservoir
    axes: Records  # (channels and inputs,) centre, spread
    states: Floats  # (ticks, units) a ring
    drive: Floats  # (1 + lags × width,)


@functools.lru_cache(maxsize=16)
def _draw_recurrence(count: int, seed: int) -> Floats:
    """Cached, since its eigenvalues would cost each new key a tenth of a second."""
    return draw_recurrence(np.random.default_rng([seed, 1]), count, NEIGHBOURS / count, 0.9)


def new_units(settings: Settings, width: int) -> Units:
    random, model = np.random.default_rng(settings.seed), settings.model
    count = (settings.units or UNITS[model]) if model in UNITS else 0
    lags = settings.lags or (8 if model == "hammerstein" else 1) if count else 0
    # Older ticks get smaller weights, and a unit's input is about as large whatever the width.
    fading = np.repeat(0.8 ** np.arange(lags), width)
    radii = np.r_[1.5, 1.5 * fading / np.sqrt(fading @ fading)]
    recurrence, leak = np.zeros((count, 0)), 1.0
    if model == "esn":
        recurrence, leak = _draw_recurrence(count, settings.seed), 0.7
    function = settings.activation or ACTIVATIONS.get(model, ("tanh",))[0]
    layer = new_reservoir(draw_intake(random, radii, count, 1.0), recurrence, leak, function)
    ring = max(settings.window_length // 2, settings.horizon + 64) + 2
    return Units(
        layer, records(width, centre=float, spread=float), np.zeros((ring, count)), np.zeros(len(radii))
    )


@slicing
def state_at(units: Units, history: History, age: int) -> Floats:
    return units.states[(history.clock[0].ticks - age) % len(units.states), :]


@kernel
def observe(units: Units, history: History) -> bool:
    """Advance the units by the newest tick. Returns whether all their past states were replaced."""
    ticks = history.clock[0].ticks
    due = ticks % _CHECK_EVERY == 0 or (ticks >= 16 and ticks & (ticks - 1) == 0)
    stale = due and _has_drifted(units, history)
    oldest = min(ticks, len(units.states) - 1) - 1 if stale else 0
    if stale:
        for c in range(len(units.axes)):
            units.axes[c].centre, units.axes[c].spread = _recent_moments(history, c)
        fill(state_at(units, history, oldest + 1), 0.0)
    for age in range(oldest, -1, -1):
        _step(units, history, age)
    return bool(stale)


@inlined
def _recent_moments(history: History, c: int) -> tuple[float, float]:
    return moments(past(history, c)[: min(history.clock[0].ticks, history.window // 2)])


@inlined
def _has_drifted(units: Units, history: History) -> bool:
    for c in range(len(units.axes)):
        axis, (centre, spread) = units.axes[c], _recent_moments(history, c)
        if spread > 0 and (abs(centre - axis.centre) > spread or not spread / 2 < axis.spread < 1.5 * spread):
            return True
    return False


@inlined
def _step(units: Units, history: History, age: int) -> None:
    drive, width = units.drive, len(units.axes)
    drive[0] = 1.0
    for c in range(width):
        axis, values = units.axes[c], past(history, c)[age:]
        gain = 1 / axis.spread if axis.spread else 0.0
        for lag in range((len(drive) - 1) // width):
            drive[1 + lag * width + c] = clip((values[lag] - axis.centre) * gain, -6.0, 6.0)
    reservoir.step(units.layer, drive, state_at(units, history, age + 1), state_at(units, history, age))
