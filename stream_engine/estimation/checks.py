"""Checks the matrices and ticks that users pass. The kernels trust every shape."""

import numpy as np
from numpy.typing import ArrayLike

from ..errors import UsageError
from ..models.values import as_floats
from ..numerics.arrays import Floats

MAX_STATES = MAX_OBSERVED = 64


def _finite(name: str, given: ArrayLike) -> Floats:
    try:
        array = np.array(given, np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise UsageError(f"{name} must be an array of numbers: {error}") from None
    if not np.isfinite(array).all():
        raise UsageError(f"{name} holds NaN or infinity; only ticks may have missing values")
    return array


def as_system(A: ArrayLike, C: ArrayLike) -> tuple[Floats, Floats]:
    transition, observation = np.atleast_2d(_finite("A", A), _finite("C", C))
    n, m = len(transition), len(observation)
    if transition.shape != (n, n):
        raise UsageError(f"A must be square, (states, states), not of shape {transition.shape}")
    if observation.shape != (m, n):
        raise UsageError(
            f"C must have a row for each channel and {n} column(s), as A does, not shape {observation.shape}"
        )
    if not (1 <= n <= MAX_STATES and 1 <= m <= MAX_OBSERVED):
        raise UsageError(
            f"a filter takes 1 to {MAX_STATES} states and 1 to {MAX_OBSERVED} channels, not {n} and {m}; "
            "give independent parts a filter each"
        )
    return transition, observation


def as_mean(name: str, given: ArrayLike | None, size: int) -> Floats:
    mean = np.zeros(size) if given is None else np.atleast_1d(_finite(name, given))
    if mean.shape != (size,):
        raise UsageError(f"{name} must have one number for each of {size} state(s), not shape {mean.shape}")
    return mean


def as_covariance(name: str, given: ArrayLike, size: int) -> Floats:
    """A positive semidefinite matrix, from itself, its diagonal, or one variance for all."""
    matrix = _finite(name, given)
    if matrix.shape in ((), (size,)):
        matrix = matrix * np.eye(size)
    if matrix.shape != (size, size):
        raise UsageError(
            f"{name} must be of shape ({size}, {size}), or {size} variance(s), or one number, "
            f"not of shape {matrix.shape}"
        )
    # Judged as correlations, so that an entry in small units counts as much as any other.
    spread = np.sqrt(np.abs(np.diag(matrix)))
    spread[spread == 0] = spread.max() or 1.0
    correlation = matrix / np.outer(spread, spread)
    if np.abs(correlation - correlation.T).max() > 1e-9:
        raise UsageError(f"{name} must be symmetric, as a covariance is; try ({name} + {name}.T) / 2")
    if np.linalg.eigvalsh(correlation)[0] < -1e-9:
        raise UsageError(
            f"{name} must be positive semidefinite: it has a negative variance, or correlations that "
            "cannot all hold. Build it as G @ G.T"
        )
    return (matrix + matrix.T) / 2


def as_ticks(values: ArrayLike, channels: int) -> Floats:
    """A C-contiguous (ticks, channels) array."""
    ticks = as_floats("values", values, 1)
    return _of_width(ticks.reshape(-1, 1 if len(ticks) else channels) if ticks.ndim == 1 else ticks, channels)


def as_tick(value: ArrayLike | None, channels: int) -> Floats:
    """One tick, as a (1, channels) array. None is a tick with every channel missing."""
    if value is None:
        return np.full((1, channels), np.nan)
    return _of_width(as_floats("value", value, 0).reshape(1, -1), channels)


def _of_width(ticks: Floats, channels: int) -> Floats:
    if ticks.shape[1] != channels:
        raise UsageError(
            f"expected {channels} channel(s) in a tick but got {ticks.shape[1]}; pass NaN for a missing "
            "value, one tick to update, and a row for each tick to update_many"
        )
    # numba would compile everything again for a read-only array.
    return ticks if ticks.flags.carray else ticks.copy()
