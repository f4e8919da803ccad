import numpy as np
import pytest
from numba import njit

from stream_engine.numerics import cholesky, orthogonal, sparse

accumulate, factorise, substitute = map(njit, (cholesky.accumulate, cholesky.factorise, cholesky.substitute))
absorb, diagonalise, solve_sparse = map(
    njit, (orthogonal.absorb, orthogonal.diagonalise, sparse.solve_sparse)
)


def test_nested_ridge_solutions_match_numpy():
    random = np.random.default_rng(0)
    rows = random.normal(size=(201, 64)) * random.lognormal(0, 3, 64)
    system = np.zeros((48, 64))
    accumulate(system, rows[:100], 32, 1.0)
    accumulate(system, rows[100:], 32, 0.25)
    factor = np.empty((32, 48))
    factorise(system, 0.01, factor)

    rows[:100] *= 0.5
    for size in (16, 32):
        x, y, solution = rows[:, :size], rows[:, 48:], np.empty((size, 16))
        substitute(factor, solution)
        gram = x.T @ x
        expected = np.linalg.solve(gram + 0.01 * np.diag(np.diag(gram)), x.T @ y)
        np.testing.assert_allclose(solution, expected, rtol=1e-7)


def test_an_empty_feature_gets_no_coefficient():
    rows = np.random.default_rng(1).normal(size=(50, 32))
    rows[:, 3] = 0
    system, factor, solution = np.zeros((16, 32)), np.empty((16, 32)), np.empty((16, 16))
    accumulate(system, rows, 16, 1.0)
    factorise(system, 0.0, factor)
    substitute(factor, solution)
    np.testing.assert_allclose(solution, np.linalg.lstsq(rows[:, :16], rows[:, 16:])[0], atol=1e-12)


def rotated(a, y):
    system, singular = np.zeros((a.shape[1], a.shape[1] + y.shape[1])), np.zeros(a.shape[1])
    for block in np.array_split(np.hstack([a, y]), 3):
        absorb(system, np.ascontiguousarray(block.T))
    triangle = system.copy()
    diagonalise(system, singular)
    return triangle, system, singular


def graded_matrix(random, rows, singular):
    left = np.linalg.qr(random.normal(size=(rows, len(singular))))[0]
    return left * singular @ np.linalg.qr(random.normal(size=(len(singular),) * 2))[0]


def test_qr_and_svd_match_numpy_on_an_ill_conditioned_matrix():
    random = np.random.default_rng(2)
    a = graded_matrix(random, 90, np.logspace(0, -10, 21))
    triangle, _, singular = rotated(a, random.normal(size=(90, 2)))
    np.testing.assert_allclose(np.abs(triangle[:, :21]), np.abs(np.linalg.qr(a)[1]), atol=1e-7)
    np.testing.assert_allclose(np.sort(singular)[::-1], np.logspace(0, -10, 21), rtol=1e-5)


def slr_solver(a, y, delta, rounds, epsilon):
    """Algorithm IV.1.1, step by step."""
    u, s, vt = np.linalg.svd(a, full_matrices=False)
    rank = np.sum(s > delta)
    a_hat, y_hat = u[:, :rank].T @ a, u[:, :rank].T @ y
    solution = vt[:rank].T @ (y_hat / s[:rank, None])
    for j in range(y.shape[1]):
        for _ in range(rounds):
            previous, x = solution[:, j].copy(), np.zeros(a.shape[1])
            support = np.argsort(-np.abs(previous))[: max(np.sum(np.abs(previous) > epsilon), 1)]
            x[support] = np.linalg.lstsq(a_hat[:, support], y_hat[:, j])[0]
            solution[:, j] = x
            if np.abs(x - previous).max() <= delta:
                break
    return solution


def solved(a, y, *thresholds):
    solution = np.empty((y.shape[1], a.shape[1]))
    solve_sparse(*rotated(a, y)[1:], *thresholds, solution)
    return solution.T


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("thresholds", [(1e-9, 10, 0.05), (3e-3, 10, 0.1), (3e-3, 1, 0.3), (1e-9, 5, 1e9)])
def test_sparse_solver_follows_the_paper(seed, thresholds):
    random = np.random.default_rng(seed)
    a = graded_matrix(random, 80, np.logspace(0, -3, 20))
    y = a @ (random.normal(size=(20, 3)) * (random.random((20, 3)) < 0.3)) + 1e-5 * random.normal(
        size=(80, 3)
    )
    expected, solution = slr_solver(a, y, *thresholds), solved(a, y, *thresholds)
    np.testing.assert_array_equal(solution != 0, expected != 0)
    np.testing.assert_allclose(solution, expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_sparse_solver_keeps_the_bound_of_corollary_iii_5(seed):
    random, delta = np.random.default_rng(seed), 1e-4
    a = graded_matrix(random, 60, np.r_[np.logspace(0, -2, 12), np.logspace(-5, -7, 8)])
    y = a[:, :4] @ random.normal(size=(4, 1)) + 1e-6 * random.normal(size=(60, 1))
    u = np.linalg.svd(a, full_matrices=False)[0][:, :12]
    x = solved(a, y, delta, 20, 1e-9)
    bound = np.linalg.norm(x) * np.sqrt(12 * (20 - 12)) * delta + np.linalg.norm(y - u @ u.T @ y)
    assert np.linalg.norm(a @ x - y) <= bound
