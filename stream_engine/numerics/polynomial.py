"""The delay embedding and the compressed polynomial map of a regressive reservoir computer.

An embedding is [1, newest variables, the variables one tick before, ...]. A term is a row of indices
into it, whose entries are multiplied; index 0 pads terms of lower degree. Listing each monomial once
gives what the paper gets by applying its compression matrix R to the Kronecker powers.
"""

import math
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from .arrays import Floats, Ints
from .compile import allocating, inlined
from .orthogonal import absorb
from .vectors import fill, scratch

_BLOCK = 128  # rows folded in at once: few enough to stay in the processor's cache


class Structure(NamedTuple):
    """Which monomials a model has. With `coupled` = `curved` = `lags` it is the paper's whole map.

    Thinner ones suit many lags. A smooth flow, for one, needs no products between ticks: a multistep
    integrator is a sum of one polynomial for each lag.
    """

    lags: int
    degree: int
    curved: int  # so many of the newest ticks have products among their own variables; the rest are linear
    coupled: int  # and so many of those have products with each other

    def count_terms(self, variables: int) -> int:
        own = math.comb(variables + self.degree, self.degree) - 1
        joint = math.comb(self.coupled * variables + self.degree, self.degree)
        return joint + (self.curved - self.coupled) * own + (self.lags - self.curved) * variables

    def list_terms(self, variables: int) -> Ints:
        """(terms, degree), from the constant."""
        terms = list(combinations_with_replacement(range(self.coupled * variables + 1), self.degree))
        for lag in range(self.coupled, self.lags):
            entries = [0, *range(1 + lag * variables, 1 + (lag + 1) * variables)]
            degree = self.degree if lag < self.curved else 1
            own = list(combinations_with_replacement(entries, degree))[1:]
            terms += [(0,) * (self.degree - degree) + term for term in own]
        return np.array(terms, np.int64)


def whole(lags: int, degree: int) -> Structure:
    return Structure(lags, degree, lags, lags)


def lag_by_lag(lags: int, degree: int) -> Structure:
    return Structure(lags, degree, lags, 1)


@inlined
def delay(embedding: Floats, variables: int) -> None:
    """Age the embedding by one tick. The caller then writes the newest variables from index 1."""
    at = np.uint64(len(embedding))
    while at > np.uint64(variables + 1):
        at -= np.uint64(1)
        embedding[at] = embedding[at - np.uint64(variables)]
    embedding[0] = 1.0


@inlined
def expand(embedding: Floats, terms: Ints, features: Floats) -> None:
    """The value of each term."""
    degree = np.uint64(terms.shape[1])
    for i in range(len(terms)):
        power = degree - np.uint64(1)
        value = embedding[np.uint64(terms[i, power])]
        # Padding comes first, so a term ends at the first zero from its right.
        while power and terms[i, power - np.uint64(1)]:
            power -= np.uint64(1)
            value *= embedding[np.uint64(terms[i, power])]
        features[i] = value


@inlined
def evaluate(embedding: Floats, terms: Ints, degree: int, coupling: Floats) -> float:
    """`expand` and a dot product in one pass, for a single output whose terms have at most degree 3."""
    width, even, odd = np.uint64(terms.shape[1]), 0.0, 0.0
    # The oldest lags go first: in a free run, only the newest has to wait for the step before.
    for back in range(len(terms)):
        i = np.uint64(len(terms) - 1 - back)
        value = embedding[np.uint64(terms[i, width - np.uint64(1)])]
        if degree > 1:
            value *= embedding[np.uint64(terms[i, width - np.uint64(2)])]
        if degree > 2:
            value *= embedding[np.uint64(terms[i, width - np.uint64(3)])]
        even, odd = odd, even + coupling[i] * value
    return even + odd


@allocating
def regress(variables: Floats, targets: Floats, rows: Ints, terms: Ints) -> Floats:
    """The QR factorisation [R | QᵀY] for fitting targets[t] from the terms of variables[..t], t in rows.

    Rows are scaled by 1 / √count, so that a threshold means the same for any number of them.
    """
    features, width = len(terms), variables.shape[1]
    columns = features + targets.shape[1]
    size = terms[features - 1, terms.shape[1] - 1]  # the last term ends in the last entry
    triangle, block, embedded = (
        np.zeros((features, columns)),
        scratch(columns, _BLOCK),
        scratch(size + 1, _BLOCK),
    )
    for entry in range(size + 1):
        fill(embedded[entry], 1.0)
    weight = 1 / math.sqrt(len(rows))
    for start in range(0, len(rows), _BLOCK):
        ticks = rows[start : start + _BLOCK]
        for entry in range(size):
            lag, variable = divmod(entry, width)
            for i in range(len(ticks)):
                embedded[1 + entry, i] = variables[ticks[i] - lag, variable]
        for column in range(columns):
            values = block[column]
            fill(values, weight)
            fill(values[len(ticks) :], 0.0)
            if column >= features:
                for i in range(len(ticks)):
                    values[i] *= targets[ticks[i], column - features]
                continue
            for entry in terms[column]:
                for i in range(_BLOCK):
                    values[i] *= embedded[np.uint64(entry), i]
        absorb(triangle, block)
    return triangle
