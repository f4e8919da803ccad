"""Echo state networks and Hammerstein block models for `identify` to choose from."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import TypeVar

import numpy as np

from ..models.candidates.linear.units import NEIGHBOURS
from ..models.settings import ACTIVATIONS
from ..numerics.arrays import Floats
from ..numerics.reservoir import Reservoir, draw_intake, draw_recurrence, new_reservoir
from . import kernels
from .options import Options
from .record import Record
from .selection import Family

_UNITS = {"esn": 400, "hammerstein": 64}
_RIDGES = tuple(float(f"1e-{power}") for power in range(2, 21, 2))
_WASHOUT = 300
_BLOCK = 128

Value = TypeVar("Value")


class UnitFit:
    """A ridge readout on [1, embedding, units]."""

    def __init__(self, layer: Reservoir, coupling: Floats, options: Options, memory: int) -> None:
        self.layer, self.coupling, self.memory = layer, coupling, memory
        self.lags, self.size = options.lags or 1, coupling.shape[1]
        self.settings = {name: value for name, value in asdict(options).items() if value is not None}
        del self.settings["rounds"]

    def run(self, path: Floats, known: int, bounds: tuple[Floats, Floats]) -> None:
        kernels.run_units(
            self._own_layer(), self.coupling, np.zeros(self.size), np.array(bounds), known, 1.0, path
        )

    def new_state(self) -> Floats:
        return np.zeros(self.size + len(self.coupling))  # the features, then the last outputs

    def infer(self, state: Floats, variables: Floats, bounds: tuple[Floats, Floats]) -> Floats:
        outputs, (features, last) = len(self.coupling), np.split(state, [self.size])
        path = np.zeros((len(variables) + 1, outputs + variables.shape[1]))
        path[0, :outputs], path[:-1, outputs:] = last, variables
        kernels.run_units(self._own_layer(), self.coupling, features, np.array(bounds), 1, 0.0, path)
        last[:] = path[-1, :outputs]
        return path[1:, :outputs]

    def _own_layer(self) -> Reservoir:
        """With scratch of its own, so that threads can share a model."""
        return self.layer._replace(work=np.zeros_like(self.layer.work))


def unit_families(record: Record, options: Options) -> list[Family]:
    """Every combination of the options that were left open."""

    def either(given: Value | None, *defaults: Value) -> tuple[Value, ...]:
        return defaults if given is None else (given,)

    echo = options.model == "esn"
    units, activation = (
        options.units or _UNITS[options.model],
        options.activation or ACTIVATIONS[options.model][0],
    )
    return [
        partial(
            _fit,
            record,
            replace(options, units=units, activation=activation, lags=lags, leak=leak, input_scale=scale),
        )
        for lags in (either(options.lags, 1) if echo else either(options.lags, 1, 2, 4, 8, 16))
        for leak in (either(options.leak, 1.0, 0.3, 0.1) if echo else (None,))
        for scale in either(options.input_scale, 0.1, 0.3, 1.0)
    ]


def _draw(record: Record, options: Options, random: np.random.Generator) -> Reservoir:
    """The outputs' own past enters through the feedback weights, and everything else through the input's."""
    units, scale = options.units or 0, options.input_scale or 0.0
    feedback = options.feedback if options.feedback is not None else scale * record.recursive
    radii = np.where(np.arange(record.table.shape[1]) < record.outputs, feedback, scale)
    lags = options.lags or 1
    intake = draw_intake(
        random, np.r_[1.0, np.tile(radii, lags) / np.sqrt(lags)], units, options.input_density or 1
    )
    recurrence = np.zeros((units, 0))
    if options.model == "esn":
        density = NEIGHBOURS / units if options.density is None else options.density
        radius = 0.9 if options.spectral_radius is None else options.spectral_radius
        recurrence = draw_recurrence(random, units, density, radius)
    return new_reservoir(intake, recurrence, options.leak or 1.0, options.activation or "")


def _fit(record: Record, options: Options, stop: int) -> Iterator[UnitFit]:
    random, lags = np.random.default_rng(options.seed), options.lags or 1
    memory = max(lags, min(_WASHOUT, len(record.table) // 8)) if options.model == "esn" else lags
    rows = record.rows(lags, stop)
    rows = rows[rows >= memory - 1]
    if len(rows) < 4 * lags + 4:
        return
    layer, path = _draw(record, options, random), record.filled.copy()
    if not record.recursive:
        # An observer is taught with its outputs of the tick before, if they are fed back at all.
        path[:, : record.outputs] = np.roll(path[:, : record.outputs], 1, axis=0) * bool(options.feedback)
        path[0, : record.outputs] = 0

    size, targets = len(layer.intake) + (options.units or 0), record.targets()
    features, triangle = np.zeros(size), np.zeros((size, size + record.outputs))
    for start in range(0, stop, _BLOCK):
        part = path[start : min(start + _BLOCK, stop)]
        noise = random.uniform(-1, 1, (len(part) * bool(options.noise), options.units or 0)) * (
            options.noise or 0
        )
        block = np.empty((len(part), size))
        kernels.drive_units(layer, features, part, noise, block)
        used = rows[slice(*np.searchsorted(rows, [start, start + _BLOCK]))]
        kernels.absorb(
            triangle, np.vstack([block[used - start].T, targets[used].T]).copy() / np.sqrt(len(rows))
        )

    for ridge in _RIDGES if options.ridge is None else [options.ridge]:
        coupling = np.empty((record.outputs, size))
        kernels.solve_ridge(triangle, float(np.sqrt(ridge)), coupling)
        yield UnitFit(layer, coupling, replace(options, ridge=float(ridge)), memory)
