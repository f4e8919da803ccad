"""The RRC paper's matrices: W = Ŵ R acts on ð_p(x_L) = [x_L, x_L ⊗ x_L, …, 1].

x_L lists each variable's lags together, oldest first.
"""

from itertools import combinations_with_replacement

import numpy as np

from ..errors import UsageError
from ..models.candidates.rrc.equations import unscale, variable_axes
from ..numerics.arrays import Floats
from .polynomial_fit import PolynomialFit

MAX_ENTRIES = 50_000_000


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
