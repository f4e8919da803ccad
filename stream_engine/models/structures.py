"""The lags and degrees that a stream's RRC tries."""

import functools
from typing import NamedTuple

import numpy as np

from ..errors import UsageError
from ..numerics.arrays import Ints
from ..numerics.polynomial import count_terms, list_terms
from .settings import MAX_FEATURES

_WIDEST, _FACTORS = 6, 4  # more channels than the first are projected to the second
_LAGS = (1, 2, 3, 4, 6, 8, 12, 24)


class Structures(NamedTuple):
    sizes: Ints  # (structures, 2) lags and number of terms, in the order that they are tried
    terms: Ints  # (structures, most terms, highest degree)
    factors: int  # zero if channels are not projected


@functools.lru_cache(maxsize=64)
def list_structures(channels: int, lags: int | None, degree: int | None) -> Structures:
    """The structures that fit the settings. The arrays are shared between streams, and never written."""
    chosen = lags is not None and degree is not None
    whole = channels <= _WIDEST or (chosen and count_terms(channels * (lags or 1), degree or 1) <= 300)
    width = channels if whole else _FACTORS
    options = [
        (count_terms(width * lag, power), lag, power)
        for power in ([degree] if degree else [2, 3, 1])
        for lag in ([lags] if lags else _LAGS)
    ]
    if min(options)[0] > MAX_FEATURES:
        size, lag, power = min(options)
        raise UsageError(
            f"lags={lag} and degree={power} make {size:,} features from {width} variables, and the limit is "
            f"{MAX_FEATURES:,}; lower one of them"
        )
    budget = max(45 if width == 1 else 91, min(options)[0])
    options = [option for option in options if option[0] <= budget]
    # Rich structures come first: the solver can drop a term that is not needed, but cannot add one.
    options.sort(key=lambda option: -option[0] * option[2])
    if not degree and options[0][2] > 1:
        # Noisy streams do best with many lags and no curvature, so that is tried second.
        longest_linear = max(option for option in options if option[2] == 1)
        options = [option for option in options if option[2] > 1]
        options.insert(1, longest_linear)

    highest = max(power for _, _, power in options)
    terms = np.zeros((len(options), max(options)[0], highest), np.int64)
    for table, (size, lag, power) in zip(terms, options, strict=True):
        table[:size, :power] = list_terms(width * lag, power)
    sizes = np.array([(lag, size) for size, lag, _ in options], np.int64)
    return Structures(sizes, terms, 0 if whole else _FACTORS)
