from functools import reduce

import numpy as np
import pytest
from numba import njit

from stream_engine.numerics import polynomial
from stream_engine.numerics.polynomial import Structure, whole

expand, delay, regress = map(njit, (polynomial.expand, polynomial.delay, polynomial.regress))


@pytest.mark.parametrize(("size", "degree"), [(1, 1), (1, 4), (3, 2), (6, 3)])
def test_terms_are_the_distinct_entries_of_the_kronecker_powers(size, degree):
    primes = np.array([2.0, 3, 5, 7, 11, 13])[:size]
    powers = np.concatenate([reduce(np.kron, [primes] * p, [1.0]) for p in range(degree + 1)])
    features = np.empty(whole(1, degree).count_terms(size))
    expand(np.r_[1.0, primes], whole(1, degree).list_terms(size), features)
    np.testing.assert_array_equal(np.sort(features), np.unique(powers))


def test_delay_keeps_the_newest_tick_first():
    embedding = np.zeros(7)
    for tick in np.arange(10.0).reshape(5, 2):
        delay(embedding, 2)
        embedding[1:3] = tick
    np.testing.assert_array_equal(embedding, [1, 8, 9, 6, 7, 4, 5])


def test_regress_solves_the_explicit_least_squares_problem():
    random = np.random.default_rng(0)
    variables, targets = random.normal(size=(2, 400, 2))
    rows, terms = (
        np.sort(random.choice(np.arange(2, 400), 300, replace=False)),
        Structure(3, 2, 2, 1).list_terms(2),
    )
    design = np.array(
        [np.r_[1, variables[t], variables[t - 1], variables[t - 2]][terms].prod(1) for t in rows]
    )
    triangle, rotated_targets = np.hsplit(regress(variables, targets, rows, terms), [len(terms)])
    np.testing.assert_allclose(triangle.T @ triangle, design.T @ design / 300, atol=1e-12)
    expected = np.linalg.lstsq(design, targets[rows])[0]
    np.testing.assert_allclose(np.linalg.solve(triangle, rotated_targets), expected, atol=1e-12)


@pytest.mark.parametrize("structure", [whole(3, 3), Structure(5, 3, 3, 2), Structure(4, 2, 4, 1)])
def test_a_thinned_structure_is_a_subset_of_the_whole_map(structure):
    def kept(term):
        lags = {(entry - 1) // 2 for entry in term if entry}
        oldest = max(lags, default=0)
        alone = len(lags) == 1 and (oldest < structure.curved or np.count_nonzero(term) == 1)
        return oldest < structure.coupled or alone

    expected = [term for term in whole(*structure[:2]).list_terms(2).tolist() if kept(term)]
    assert sorted(structure.list_terms(2).tolist()) == expected
    assert structure.count_terms(2) == len(expected)
