"""A state of fixed width, joined to the compiled step."""

import copy
import functools
from typing import Any, cast

import numba
import numpy as np

from ..errors import UsageError
from ..numerics.arrays import Floats
from .blank import blank_state
from .forecast import SUMMARY
from .history import stored_ticks
from .report import READY_AFTER, report_last_values
from .settings import MAX_CHANNELS, Settings
from .state import State, arrays_of, box, choose_structures, new_state
from .step import advance

_UNREPORTED_VALUES = 1 << 16  # in the reports of one run, when they are not kept
_OBJECT_BYTES, _ARRAY_BYTES = 1000, 250  # what Python and numba add to a stream, and to each array


@functools.cache
def _compiled_step(handle_type: Any) -> Any:
    """`advance` without numba's type dispatch, which costs as much as a tick. Arrays must be C float64."""
    return cast("Any", advance).compile((handle_type, numba.float64[:, ::1], numba.float64[:, :, ::1]))


class Stream:
    """Until it could be ready, it keeps only its ticks: most keys of a wide feed never get that far."""

    def __init__(self, settings: Settings, channels: int, inputs: int) -> None:
        if channels < 1 or inputs < 0 or channels + inputs > MAX_CHANNELS:
            raise UsageError(
                f"a stream needs 1 to {MAX_CHANNELS:,} channels and inputs, not {channels + inputs:,}; "
                "give a series to update_many, with one row for each tick"
            )
        choose_structures(settings, channels + inputs)
        self.settings, self.channels, self.width = settings, channels, channels + inputs
        self._length = SUMMARY + 3 * settings.horizon
        self._early = np.empty((0, 2 * self.width))  # marked ticks
        self._state: State | None = None

    @property
    def ticks(self) -> int:
        return int(self._state.history.clock["ticks"][0]) if self._state else len(self._early)

    @property
    def nbytes(self) -> int:
        if self._state:
            return grown_bytes(self.settings, self.channels, self.width - self.channels)
        return _OBJECT_BYTES + self._early.nbytes

    @property
    def state(self) -> State:
        """For reading. A young stream makes one for the occasion."""
        return self._state or copy.copy(self).grow()

    @property
    def refits(self) -> int:
        state = self._state
        return int(state.recursive.plan["refits"][0] + state.solos.plan["refits"].sum()) if state else 0

    def window(self) -> Floats:
        """Marked ticks, oldest first."""
        return stored_ticks(self._state.history) if self._state else self._early.copy()

    def grow(self) -> State:
        state = blank_state(self.settings, self.channels, self.width - self.channels)
        self._adopt(state)
        self.run_unreported(self._early)
        self._early = self._early[:0].copy()
        return state

    def run(self, ticks: Floats) -> Floats:
        """Learn C-contiguous ticks, marked or not. Returns a report for each tick and channel."""
        if self._state is None:
            if len(self._early) + len(ticks) < READY_AFTER:
                return self._run_young(ticks)
            self.grow()
        reports = np.empty((len(ticks), self.channels, self._length))
        self._step(self._handle, ticks, reports)
        return reports

    def run_unreported(self, ticks: Floats) -> None:
        rows = max(1, _UNREPORTED_VALUES // (self.channels * self._length))
        for start in range(0, len(ticks), rows):
            self.run(ticks[start : start + rows])

    def _run_young(self, ticks: Floats) -> Floats:
        early = np.zeros((len(self._early) + len(ticks), 2 * self.width))
        early[: len(self._early)], early[len(self._early) :, : ticks.shape[1]] = self._early, ticks
        reports = np.empty((len(ticks), self.channels, self._length))
        self._early = early[report_last_values(early, self.settings.transform is not None, reports) :]
        return reports

    def _adopt(self, state: State) -> None:
        self._state, self._handle = state, box(state)
        self._step = _compiled_step(self._handle._numba_type_)

    def __getstate__(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if name not in ("_handle", "_step")}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        if self._state:
            self._adopt(self._state)


@functools.lru_cache(maxsize=256)
def grown_bytes(settings: Settings, channels: int, inputs: int) -> int:
    """The memory that a stream holds once it is no longer young."""
    arrays = list(arrays_of(new_state(settings, channels, inputs)))
    return _OBJECT_BYTES + sum(array.nbytes + _ARRAY_BYTES for array in arrays)
