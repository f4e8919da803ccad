"""Lags proposed from the autocorrelation, as step 1 of the RRC paper's Algorithm IV.2.1 suggests."""

import numpy as np
from numpy.typing import ArrayLike

from ..models.settings import MAX_LAGS
from .record import as_table


def propose_lags(x: ArrayLike) -> list[int]:
    """Where the channels' mean autocorrelation first falls to 1/e, first falls to 0, and then peaks."""
    table = as_table("x", x, log=False)
    seen = np.isfinite(table)
    centred = np.where(seen, table - np.nansum(table, axis=0) / np.maximum(seen.sum(axis=0), 1), 0.0)
    reach = min(MAX_LAGS, len(table) // 4)
    if reach < 2:
        return [1]
    power = np.abs(np.fft.rfft(centred, len(table) + reach, axis=0)) ** 2
    covariance = np.fft.irfft(power, len(table) + reach, axis=0)[: reach + 1]
    moving = covariance[0] > 0
    correlation = (covariance[:, moving] / covariance[0, moving]).sum(axis=1) / max(moving.sum(), 1)
    crossings = [int(np.argmax(correlation <= level)) for level in (1 / np.e, 0.0)]
    peak = crossings[1] + int(np.argmax(correlation[crossings[1] :]))
    seasonal = crossings[1] > 0 and correlation[peak] > 0.3
    return sorted({lag for lag in (*crossings, peak * seasonal) if lag} or {1})
