"""The nonlinear financial system of the RRC paper (Vides et al., equation V.1)."""

import numpy as np
from scipy.integrate import solve_ivp

from .arrays import Floats


def financial_orbit(saving: float, cost: float, elasticity: float, start: tuple[float, ...]) -> Floats:
    """12,000 points over [0, 120] of (interest rate, investment demand, price index), for s, c and e."""

    def slope(_: float, state: Floats) -> list[float]:
        rate, demand, price = state
        return [price + (demand - saving) * rate, 1 - cost * demand - rate**2, -rate - elasticity * price]

    times = np.linspace(0, 120, 12_000)
    solution = solve_ivp(slope, (0, 120), start, "DOP853", times, rtol=1e-12, atol=1e-12)
    return np.ascontiguousarray(solution.y.T, np.float64)


def chaotic_orbit() -> Floats:
    """The orbit of §V.1.1."""
    return financial_orbit(3.0, 0.1, 1.0, (2.0, 3.0, 2.0))
