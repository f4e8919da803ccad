"""Sparse RRCs for `identify` to choose from."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ..models.candidates.rrc.model import Rrc, new_rrc
from ..models.settings import MAX_FEATURES, check_features
from ..numerics.arrays import Floats
from ..numerics.polynomial import Structure, lag_by_lag, whole
from . import kernels
from .lags import propose_lags
from .options import Options
from .record import Record
from .selection import Family

_MOST_TERMS = 220  # in a structure that was not asked for
_DELTAS = (1e-1, 3e-2, 1e-2, 3e-3, *(float(f"1e-{power}") for power in range(3, 15)))


class PolynomialFit:
    def __init__(self, model: Rrc, structure: Structure, delta: float, epsilon: float) -> None:
        self.model, self.structure = model, structure
        self.lags = self.memory = structure.lags
        self.size = int(model.size["terms"][0])
        self.settings: dict[str, Any] = {
            "lags": structure.lags,
            "degree": structure.degree,
            "delta": delta,
            "epsilon": epsilon,
        }

    def run(self, path: Floats, known: int, bounds: tuple[Floats, Floats]) -> None:
        axes = self.model.axes.copy()
        axes["low"][: len(bounds[0])], axes["high"][: len(bounds[0])] = bounds
        scratch = {"embedding": self.model.embedding.copy(), "features": self.model.features.copy()}
        kernels.free_run(self.model._replace(axes=axes, **scratch), path[known - self.lags :])  # type: ignore[arg-type]

    def new_state(self) -> Floats:
        return np.zeros_like(self.model.embedding)

    def infer(self, state: Floats, variables: Floats, bounds: tuple[Floats, Floats]) -> Floats:
        outputs = np.empty((len(variables), len(self.model.coupling)))
        kernels.infer(self.model, state, np.ascontiguousarray(variables), outputs)
        return np.clip(outputs, *bounds)


def polynomial_families(record: Record, options: Options) -> list[Family]:
    return [partial(_fit, record, options, structure) for structure in _structures(record, options)]


def _structures(record: Record, options: Options) -> list[Structure]:
    """From the smallest up, so that an exact law ends the search early."""
    width = record.variables
    if options.lags and options.degree:
        candidates = {whole(options.lags, options.degree)}
    else:
        proposed = propose_lags(record.table[:, record.first :])
        candidates = set()
        for degree in [options.degree] if options.degree else range(1, 7):
            long = {16, 32, *proposed} if degree == 1 else set()
            for lags in [options.lags] if options.lags else {1, 2, 3, 4, 6, 8, 12, *long}:
                candidates.add(whole(lags, degree))
                if degree in (2, 3, options.degree):
                    candidates.add(lag_by_lag(lags, degree))
                    candidates.add(Structure(lags, degree, min(lags, 2), min(lags, 2)))
    counts = {structure: structure.count_terms(width) for structure in candidates}
    check_features(min(counts.values()))
    most = {True: MAX_FEATURES // 3, False: _MOST_TERMS}
    fitting = [each for each in counts if counts[each] <= max(most[each.degree == 1], min(counts.values()))]
    return sorted(fitting, key=lambda each: (counts[each], each))


def _fit(record: Record, options: Options, structure: Structure, stop: int) -> Iterator[PolynomialFit]:
    rows, terms = record.rows(structure.lags, stop), structure.list_terms(record.variables)
    if len(rows) < 1.25 * len(terms) + 2:
        return
    variables = np.ascontiguousarray(record.table[:, record.first :])
    system, singular = kernels.regress(variables, record.targets(), rows, terms), np.zeros(len(terms))
    kernels.diagonalise(system, singular)
    coupling, width = np.zeros((record.outputs, len(terms))), record.table.shape[1]
    for delta, epsilon in _thresholds(options):
        kernels.solve_sparse(system, singular, delta, options.rounds, epsilon, coupling)
        model = new_rrc(width, record.outputs, 0, structure.lags, structure.degree, len(terms))
        model.axes["centre"], model.axes["spread"] = record.centres, record.spreads
        kernels.install(model, structure.lags, terms, coupling)
        yield PolynomialFit(model, structure, delta, epsilon)


def _thresholds(options: Options) -> list[tuple[float, float]]:
    """Pairs of δ and ε."""
    deltas = _DELTAS if options.delta is None else [options.delta]
    if options.epsilon is not None:
        return [(float(delta), float(options.epsilon)) for delta in deltas]
    return [
        (float(delta), float(f"{ratio * delta:.12g}"))
        for delta in deltas
        for ratio in (1, 100)
        if ratio * delta < 1 or ratio == 1
    ]
