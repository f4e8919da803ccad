import numpy as np
from numba import njit

from stream_engine.numerics import eigen

observe, follow = njit(eigen.observe), njit(eigen.follow)


def test_follow_finds_the_eigenvectors_of_the_perturbed_total():
    xs = np.random.default_rng(0).normal(size=(300, 8)) * np.linspace(0.5, 0.05, 8)
    leader = eigen.new_leader(8, 3, rounds=100, seed=1)
    for x in xs:
        observe(leader, x, 0.99)
    follow(leader, 2000)

    total = (xs.T * 0.99 ** np.arange(300)[::-1]) @ xs
    expected = np.linalg.eigh(total + np.outer(leader.perturbation, leader.perturbation))[1][:, :-4:-1]
    np.testing.assert_allclose(leader.total, total, atol=1e-12)
    np.testing.assert_allclose(np.abs(leader.vectors @ expected), np.eye(3), atol=1e-8)
    np.testing.assert_allclose(leader.values, np.diag(expected.T @ total @ expected))
