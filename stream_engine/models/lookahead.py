"""Forecasts beyond the horizon. The future is a gap, which a copy of the stream bridges."""

import copy

import numpy as np

from ..errors import UsageError
from ..numerics.arrays import Floats
from .forecast import SUMMARY
from .stream import Stream

_CHUNK = 256  # ticks run at once


def look_ahead(stream: Stream, horizon: int, inputs: Floats | None) -> Floats:
    """A report of `horizon` steps. `inputs` has one row for each, and each row informs the steps after it."""
    report, usual = stream.state.report, stream.settings.horizon
    if inputs is not None:
        inputs, shape = inputs.reshape(len(inputs), -1), (horizon, stream.width - stream.channels)
        if inputs.shape != shape:
            raise UsageError(f"inputs must be {shape}, a row for each step ahead, not {inputs.shape}")
    # Each missing tick sees one step further. With known inputs, the nearest step is the best informed.
    step = usual if inputs is None else 1
    parts = [report[:, SUMMARY:].reshape(-1, 3, usual)[..., : min(step, horizon)]]
    future = copy.deepcopy(stream) if horizon > step else stream
    for start in range(0, horizon - step, _CHUNK):
        ticks = np.full((min(_CHUNK, horizon - step - start), stream.width), np.nan)
        if inputs is not None:
            ticks[:, stream.channels :] = inputs[start : start + len(ticks)]
        parts.append(future.run(ticks)[..., SUMMARY + step - 1 :: usual].transpose(1, 2, 0).copy())
    return np.hstack([report[:, :SUMMARY], np.concatenate(parts, axis=2).reshape(-1, 3 * horizon)])
