"""Sparse RRCs for `identify` to choose from, and their matrices as the RRC paper writes them.

Lags are proposed from the autocorrelation, as step 1 of its Algorithm IV.2.1 suggests. W = Ŵ R acts on
ð_p(x_L) = [x_L, x_L ⊗ x_L, …, 1], where x_L lists each variable's lags together, oldest first.
"""

from collections.abc import Iterator
from functools import partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import UsageError
from ..models.candidates.rrc.equations import unscale, variable_axes
from ..models.candidates.rrc.model import Rrc, new_rrc
from ..models.settings import MAX_FEATURES, MAX_LAGS, check_features
from ..numerics.arrays import Floats
from ..numerics.polynomial import Structure, lag_by_lag, whole
from . import kernels
from .options import Options
from .record import Record, as_table
from .selection import Family

_MOST_TERMS = 220  # in a structure that was not asked for
_DELTAS = (1e-1, 3e-2, 1e-2, 3e-3, *(float(f"1e-{power}") for power in range(3, 15)))

MAX_ENTRIES = 50_000_000


def propose_lags(x: ArrayLike) -> list[int]:
    """Where the channels' mean autocorrelation first falls to 1/e, first falls to 0, and then peaks."""
    table = as_table("x", x, log=False)
    seen = np.isfinite(table)
    centred = np.where(seen, table - np.nansum(table, axis=0) / np.maximum(seen.sum(axis=0), 1), 0.0)
    reach = min(MAX_LAGS, len(table) // 4)
    if reach < 2:
        return [1]
    power = np.abs(np.fft.rfft(centred, len(table) + reach, axis=0)) ** 2
    covariance = np.fft.irfft(power, len(table) + reach, axis=0)[: reach + 1]
    moving = covariance[0] > 0
    correlation = (covariance[:, moving] / covariance[0, moving]).sum(axis=1) / max(moving.sum(), 1)
    crossings = [int(np.argmax(correlation <= level)) for level in (1 / np.e, 0.0)]
    peak = crossings[1] + int(np.argmax(correlation[crossings[1] :]))
    seasonal = crossings[1] > 0 and correlation[peak] > 0.3
    return sorted({lag for lag in (*crossings, peak * seasonal) if lag} or {1})


class PolynomialFit:
    """A sparse RRC that has been fitted to a record."""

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


def _monomials(size: int, degree: int) -> dict[tuple[int, ...], int]:
    """Each distinct monomial's row of R: in order of first appearance, with the constant last."""
    listed = [
        each for power in range(1, degree + 1) for each in combinations_with_replacement(range(size), power)
    ]
    return {monomial: row for row, monomial in enumerate([*listed, ()])}


def _check_entries(name: str, entries: int) -> None:
    if entries > MAX_ENTRIES:
        raise UsageError(f"the {name} would have {entries:,} entries; use equations(), or fewer lags")


def compression_matrix(size: int, degree: int) -> Floats:
    """R of Algorithm IV.1.2: each row averages the entries of ð_p that are the same monomial."""
    rows, columns = _monomials(size, degree), sum(size**power for power in range(degree + 1))
    _check_entries("compression matrix", len(rows) * columns)
    words = [word for power in range(1, degree + 1) for word in np.ndindex(*[size] * power)]
    matrix = np.zeros((len(rows), columns))
    matrix[[rows[tuple(sorted(word))] for word in [*words, ()]], np.arange(columns)] = 1
    matrix /= matrix.sum(axis=1, keepdims=True)
    return matrix


def coupling_matrix(fit: PolynomialFit, first: int) -> Floats:
    """Ŵ in the user's units, with one row for each output."""
    centres, spreads = variable_axes(fit.model, first)
    width, lags = len(centres), fit.lags
    columns = _monomials(width * lags, fit.structure.degree)
    matrix = np.zeros((len(fit.model.coupling), len(columns)))
    for output, row in enumerate(matrix):
        polynomial = unscale(fit.model, output, centres, spreads)
        polynomial[() if first else (output,)] += fit.model.axes["centre"][output] if first else 1
        for monomial, coefficient in polynomial.items():
            entries = (entry % width * lags + lags - 1 - entry // width for entry in monomial)
            row[columns[tuple(sorted(entries))]] = coefficient
    return matrix
