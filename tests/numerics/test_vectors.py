import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import njit

from stream_engine.numerics import vectors

dot, add_scaled, add_product, mean_abs, median, median_of_five = (
    njit(getattr(vectors, name))
    for name in ("dot", "add_scaled", "add_product", "mean_abs", "median", "median_of_five")
)
seeded = settings(derandomize=True, deadline=None)


def test_short_loops_match_numpy_at_every_length_and_touch_nothing_beyond():
    random = np.random.default_rng(0)
    for length in range(1, 41):
        a, b = random.normal(size=(2, 50))
        assert dot(a[:length], b) == pytest.approx(a[:length] @ b[:length])
        assert mean_abs(a[:length]) == pytest.approx(np.abs(a[:length]).mean())
        expected = np.r_[a[:length] + 3 * b[:length], a[length:]]
        add_scaled(a[:length], 3.0, b)
        np.testing.assert_allclose(a, expected)


@pytest.mark.parametrize("rows", [0, 1, 2, 7, 48])
def test_add_product_matches_numpy(rows):
    random = np.random.default_rng(rows)
    matrix, target = random.normal(size=(rows, 64)), random.normal(size=32)
    expected = target - 2 * matrix[:, 3] @ matrix[:, 16:48]
    add_product(target, -2.0, matrix[:, 3], matrix, 16)
    np.testing.assert_allclose(target, expected)


@seeded
@given(st.lists(st.floats(-9, 9), min_size=5, max_size=16))
def test_medians_match_sorting(values):
    assert median(np.array(values)) == sorted(values)[len(values) // 2]
    assert median_of_five(*values[:5]) == np.median(values[:5])
