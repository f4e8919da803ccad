"""A state of fixed width, joined to the compiled step."""

import functools
from typing import Any, cast

import numba
import numpy as np

from ..errors import UsageError
from ..numerics.arrays import Floats
from .blank import blank_state
from .settings import MAX_CHANNELS, Settings
from .state import State, box
from .step import advance

CHUNK = 256  # ticks run at once when their reports are not all kept


@functools.cache
def _compiled_step(handle_type: Any) -> Any:
    """`advance` without numba's type dispatch, which costs as much as a tick. Arrays must be C float64."""
    return cast("Any", advance).compile((handle_type, numba.float64[:, ::1], numba.float64[:, :, ::1]))


class Stream:
    def __init__(self, state: State) -> None:
        self.state = state
        self.channels, self._length = state.report.shape
        self.width = len(state.gates)  # channels, then inputs
        self._handle = box(state)
        self._step = _compiled_step(self._handle._numba_type_)

    @property
    def ticks(self) -> int:
        return int(self.state.history.clock["ticks"][0])

    def run(self, ticks: Floats) -> Floats:
        """Learn a C-contiguous (ticks, width) array. Returns a report for each tick and channel."""
        reports = np.empty((len(ticks), self.channels, self._length))
        self._step(self._handle, ticks, reports)
        return reports

    def run_unreported(self, ticks: Floats) -> None:
        for start in range(0, len(ticks), CHUNK):
            self.run(ticks[start : start + CHUNK])

    def __reduce__(self) -> tuple[Any, ...]:
        return Stream, (self.state,)


def open_stream(settings: Settings, channels: int, inputs: int) -> Stream:
    if channels < 1 or inputs < 0 or channels + inputs > MAX_CHANNELS:
        raise UsageError(
            f"a stream needs 1 to {MAX_CHANNELS:,} channels and inputs, not {channels + inputs:,}; "
            "give a series to update_many, with one row for each tick"
        )
    return Stream(blank_state(settings, channels, inputs))
