"""An RRC as a polynomial in the user's own units, and as text."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np

from ....numerics.arrays import Floats
from .model import Rrc

# A monomial is its factors in order, each an entry of the embedding: lag × variables + variable.
Polynomial = dict[tuple[int, ...], float]

_FAR = 30  # spreads from zero; expanding a variable about zero from further than this loses the digits
_NEGLIGIBLE = 1e-9  # of the output's spread


def variable_axes(model: Rrc, first: int = 0) -> tuple[Floats, Floats]:
    """The centres and spreads of the embedded variables: the factors, or the channels from `first` on."""
    factors = len(model.projection)
    if factors:
        return np.zeros(factors), np.ones(factors)
    return model.axes["centre"][first:], model.axes["spread"][first:]


def unscale(model: Rrc, output: int, centres: Floats, spreads: Floats) -> Polynomial:
    """What the coupling gives for one output, in that output's units and in unstandardised variables."""
    polynomial: Polynomial = defaultdict(float)
    width, count = len(centres), model.size["terms"][0]
    for term, coefficient in zip(model.terms[:count].tolist(), model.coupling[output, :count], strict=True):
        entries = [index - 1 for index in term if index]
        size = coefficient * model.axes["spread"][output] / math.prod(spreads[e % width] for e in entries)
        for kept in product((True, False), repeat=len(entries)) if coefficient else ():
            dropped = [-centres[e % width] for e, keep in zip(entries, kept, strict=True) if not keep]
            polynomial[tuple(e for e, keep in zip(entries, kept, strict=True) if keep)] += size * math.prod(
                dropped
            )
    return polynomial


def write_equations(
    model: Rrc, names: Sequence[str], outputs: Iterable[int], first: int = 0, leading: int = 0
) -> str:
    """One line for each output.

    first: if not zero, the channels before it are inferred at tick t from the channels from it on.
    leading: how many of the last channels are read one tick ahead, at the tick being predicted.
    """
    centres, spreads = variable_axes(model, first)
    origins = np.where(np.abs(centres) > _FAR * spreads, centres, 0.0)
    variables = [f"factor{k + 1}" for k in range(len(model.projection))] or names[first:]
    width = len(variables)

    def factor(entry: int) -> str:
        lag, variable = divmod(entry, width)
        offset = (variable >= width - leading) - lag
        text = f"{variables[variable]}[t{offset:+d}]" if offset else f"{variables[variable]}[t]"
        origin = origins[variable]
        return f"({text} {'-' if origin > 0 else '+'} {abs(origin):.15g})" if origin else text

    lines = []
    for output in outputs:
        polynomial = unscale(model, output, centres - origins, spreads)
        start = ""
        if first:
            polynomial[()] += model.axes["centre"][output]
        elif len(model.projection) or origins[output]:
            start = f"{names[output]}[t]"
        else:
            polynomial[(output,)] += 1
        typical = np.hypot(centres - origins, spreads)
        floor = _NEGLIGIBLE * model.axes["spread"][output]
        terms = [
            (
                coefficient,
                "·".join(factor(e) + (f"^{n}" if n > 1 else "") for e, n in Counter(monomial).items()),
            )
            for monomial, coefficient in sorted(polynomial.items(), key=lambda item: (len(item[0]), item[0]))
            if abs(coefficient) * math.prod(typical[e % width] for e in monomial) > floor
        ]
        lines.append(f"{names[output]}[{'t' if first else 't+1'}] = {_write_sum(start, terms)}")
    return "\n".join(lines)


def _write_sum(text: str, terms: list[tuple[float, str]]) -> str:
    for coefficient, monomial in terms:
        sign = ("-" if coefficient < 0 else "") if not text else " - " if coefficient < 0 else " + "
        size = f"{abs(coefficient):.10g}"
        text += sign + (size if not monomial else monomial if size == "1" else f"{size}·{monomial}")
    return text or "0"
