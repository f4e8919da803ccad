"""Dynamical systems to try models on, chiefly the RRC paper's financial one (Vides et al., V.1)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.integrate import solve_ivp

from .arrays import Floats


def integrate(slope: Callable[[float, Floats], Any], start: Sequence[float], times: Floats) -> Floats:
    """The orbit at `times` of a system that is at `start` at time zero: (ticks, channels)."""
    solution = solve_ivp(slope, (0, times[-1]), start, "DOP853", times, rtol=1e-12, atol=1e-12)
    return np.ascontiguousarray(solution.y.T, np.float64)


def financial_system(saving: float, cost: float, elasticity: float) -> Callable[[float, Floats], Floats]:
    """The slope of (interest rate, investment demand, price index), for the paper's s, c and e."""

    def slope(_: float, state: Floats) -> Floats:
        rate, demand, price = state
        return np.array(
            [price + (demand - saving) * rate, 1 - cost * demand - rate**2, -rate - elasticity * price]
        )

    return slope


def chaotic_orbit() -> Floats:
    """The orbit of §V.1.1."""
    return integrate(financial_system(3.0, 0.1, 1.0), (2.0, 3.0, 2.0), np.linspace(0, 120, 12_000))


def periodic_orbit() -> Floats:
    """The orbit of §V.1.2, which settles into a cycle."""
    return integrate(financial_system(0.5, 0.1, 0.1), (1.0, 1.0, 1.0), np.linspace(0, 120, 12_000))


def lorenz(_: float, state: Floats) -> list[float]:
    x, y, z = state
    return [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]


def rossler(_: float, state: Floats) -> list[float]:
    x, y, z = state
    return [-y - z, x + 0.2 * y, 0.2 + z * (x - 5.7)]
