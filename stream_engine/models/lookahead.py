"""Forecasts beyond the horizon. The future is a gap, which a copy of the stream bridges."""

import copy

import numpy as np

from ..errors import UsageError
from ..numerics.arrays import Floats
from .forecast import SUMMARY_ROWS
from .stream import CHUNK, Stream


def look_ahead(stream: Stream, horizon: int, inputs: Floats | None) -> Floats:
    """A report of `horizon` steps. `inputs` has one row for each, and each row informs the steps after it."""
    report, usual = stream.state.report, stream.state.bridges.shape[1]
    if inputs is not None:
        inputs, shape = inputs.reshape(len(inputs), -1), (horizon, stream.width - stream.channels)
        if inputs.shape != shape:
            raise UsageError(f"inputs must be {shape}, a row for each step ahead, not {inputs.shape}")
    # Each missing tick sees one step further. With known inputs, the nearest step is the best informed.
    step = usual if inputs is None else 1
    parts = [report[SUMMARY_ROWS:].reshape(3, usual, -1)[:, : min(step, horizon)]]
    future = copy.deepcopy(stream) if horizon > step else stream
    for start in range(0, horizon - step, CHUNK):
        ticks = np.full((min(CHUNK, horizon - step - start), stream.width), np.nan)
        if inputs is not None:
            ticks[:, stream.channels :] = inputs[start : start + len(ticks)]
        parts.append(future.run(ticks)[:, SUMMARY_ROWS + step - 1 :: usual].swapaxes(0, 1).copy())
    return np.vstack([report[:SUMMARY_ROWS], np.concatenate(parts, axis=1).reshape(3 * horizon, -1)])
