"""The lags and degrees that a stream's RRC tries."""

import functools
from typing import NamedTuple

import numpy as np

from ....numerics.arrays import Ints
from ....numerics.polynomial import lag_by_lag, whole
from ...settings import check_features

_WIDEST, _FACTORS = 6, 4  # more channels than the first are projected to the second
_LAGS = (1, 2, 3, 4, 6, 8, 12, 24)


class Structures(NamedTuple):
    sizes: Ints  # (structures, 2) lags and number of terms, in the order that they are tried
    terms: Ints  # (structures, most terms, highest degree)
    factors: int  # zero if channels are not projected


@functools.lru_cache(maxsize=64)
def list_structures(channels: int, lags: int | None, degree: int | None) -> Structures:
    """The structures that fit the settings."""
    chosen = lags is not None and degree is not None
    projected = channels > _WIDEST and not (
        chosen and whole(lags or 1, degree or 1).count_terms(channels) <= 300
    )
    width = _FACTORS if projected else channels
    options = [
        whole(lag, power)
        for power in ([degree] if degree else [2, 3, 1])
        for lag in ([lags] if lags else _LAGS)
    ]
    if not chosen and width > 1:
        options += [lag_by_lag(lags or 4, power) for power in ([degree] if degree else [2, 3])]
    counts = {option: option.count_terms(width) for option in options}
    check_features(min(counts.values()))
    budget = max(45 if width == 1 else 91, min(counts.values()))
    # Rich structures come first: the solver can drop a term that is not needed, but cannot add one.
    options = sorted(
        (each for each in counts if counts[each] <= budget), key=lambda each: -counts[each] * each.degree
    )
    if not degree and options[0].degree > 1:
        # Noisy streams do best with many lags and no curvature, so that is tried second.
        longest_linear = max(option for option in options if option.degree == 1)
        options = [option for option in options if option.degree > 1]
        options.insert(1, longest_linear)

    highest = max(option.degree for option in options)
    terms = np.zeros((len(options), max(counts[option] for option in options), highest), np.int64)
    for table, option in zip(terms, options, strict=True):
        table[: counts[option], highest - option.degree :] = option.list_terms(width)
    sizes = np.array([(option.lags, counts[option]) for option in options], np.int64)
    sizes.flags.writeable = terms.flags.writeable = False
    return Structures(sizes, terms, _FACTORS if projected else 0)
