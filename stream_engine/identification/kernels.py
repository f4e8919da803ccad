"""The compiled loops of batch models, built from the same pieces as the stream's."""

import numpy as np

from ..models.candidates.rrc import model as rrc
from ..models.candidates.rrc.model import Rrc
from ..numerics import orthogonal, polynomial, reservoir, sparse
from ..numerics.arrays import Floats
from ..numerics.compile import entry, inlined
from ..numerics.reservoir import Reservoir
from ..numerics.vectors import clip, copy, dot

absorb = entry(orthogonal.absorb)
diagonalise = entry(orthogonal.diagonalise)
solve_ridge = entry(orthogonal.solve_ridge)
solve_sparse = entry(sparse.solve_sparse)
regress = entry(polynomial.regress)
install = entry(rrc.install)
free_run = entry(rrc.free_run)


@entry
def infer(model: Rrc, embedding: Floats, variables: Floats, outputs: Floats) -> None:
    """The regressive form: each tick's outputs from the embedding that ends at that tick."""
    width, count = variables.shape[1], model.size[0].terms
    features = np.zeros(count)
    for t in range(len(variables)):
        polynomial.delay(embedding, width)
        copy(embedding[1 : 1 + width], variables[t])
        polynomial.expand(embedding, model.terms[:count], features)
        for c in range(outputs.shape[1]):
            outputs[t, c] = dot(features, model.coupling[c])


@inlined
def _advance(layer: Reservoir, features: Floats, tick: Floats) -> None:
    """Carry `features` = [1, embedding, units] on by one tick."""
    size = len(layer.intake)
    polynomial.delay(features[:size], len(tick))
    copy(features[1 : 1 + len(tick)], tick)
    reservoir.step(layer, features[:size], features[size:], features[size:])


@entry
def drive_units(layer: Reservoir, features: Floats, path: Floats, noise: Floats, rows: Floats) -> None:
    """Teach the units a path, and copy their features to `rows` at each tick."""
    for t in range(len(path)):
        if len(noise):
            copy(layer.work[: noise.shape[1]], noise[t])
        _advance(layer, features, path[t])
        copy(rows[t], features)


@entry
def run_units(
    layer: Reservoir,
    coupling: Floats,
    features: Floats,
    bounds: Floats,
    known: int,
    keep: float,
    path: Floats,
) -> None:
    """Fill in a path's outputs from row `known` on. Each is the readout plus `keep` times the one before."""
    for t in range(len(path) - 1):
        _advance(layer, features, path[t])
        for c in range(len(coupling) if t + 1 >= known else 0):
            now = keep * path[t, c]
            low, high = min(bounds[0, c], now), max(bounds[1, c], now)
            path[t + 1, c] = clip(now + dot(features, coupling[c]), low, high)
