"""A stream of fixed width: its state, joined to the compiled step."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..errors import UsageError
from ..numerics.arrays import Floats
from ..numerics.compile import bind, box
from .candidates.contract import Shape
from .candidates.rrc import choose_structures, count_refits
from .forecast import blank_report, steps_of, with_steps
from .settings import MAX_CHANNELS, READY_AFTER, Settings, check_count
from .state import State, arrays_of, new_state
from .step import advance, report_last_values
from .window.history import stored_ticks

Guest = Callable[[Floats], Floats]  # learns a tick, and gives (channels, horizon), with NaN for no forecast

_LOOKAHEAD_TICKS = 256  # run at once
_UNREPORTED_VALUES = 1 << 16  # in the reports of one run, when they are not kept
_OBJECT_BYTES, _ARRAY_BYTES = 1000, 250  # what Python and numba add to a stream, and to each array


class Stream:
    """Until it could be ready, it keeps only its ticks: most keys of a wide feed never get that far."""

    def __init__(self, settings: Settings, channels: int, inputs: int, *, guest: Guest | None = None) -> None:
        """A `guest` is another model, whose forecasts are issued with our intervals."""
        if channels < 1 or inputs < 0 or channels + inputs > MAX_CHANNELS:
            raise UsageError(
                f"a stream needs 1 to {MAX_CHANNELS:,} channels and inputs, not {channels + inputs:,}; "
                "give a series to update_many, with one row for each tick"
            )
        self.shape = Shape(settings, channels, inputs, guest is not None)
        self._guest = guest
        choose_structures(self.shape)
        self.settings, self.channels, self.width = settings, channels, channels + inputs
        self._length = blank_report(0, settings.horizon).shape[1]
        self._early = np.empty((0, 2 * self.width))  # marked ticks
        self._state: State | None = None

    @property
    def ticks(self) -> int:
        return int(self._state.context.window.history.clock["ticks"][0]) if self._state else len(self._early)

    @property
    def nbytes(self) -> int:
        if self._state:
            return grown_bytes(self.settings, self.channels, self.width - self.channels)
        return _OBJECT_BYTES + self._early.nbytes

    @property
    def state(self) -> State:
        """For reading. A young stream makes one for the occasion."""
        return self._state or copy.deepcopy(self).grow()

    @property
    def refits(self) -> int:
        return count_refits(self._state.candidates) if self._state else 0

    def window(self) -> Floats:
        """Marked ticks, oldest first."""
        return stored_ticks(self._state.context.window.history) if self._state else self._early.copy()

    def grow(self) -> State:
        state = new_state(self.shape)
        self._adopt(state)
        self.run_unreported(self._early)
        self._early = self._early[:0].copy()
        return state

    def run(self, ticks: Floats) -> Floats:
        """Learn C-contiguous ticks, marked or not. Returns a report for each tick and channel."""
        if self._guest:
            return self._run_guest(self._guest, ticks)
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

    def look_ahead(self, horizon: int, inputs: Floats | None) -> Floats:
        """A report of `horizon` steps. The future is a gap, which a copy of the stream bridges.

        `inputs` has one row for each step, and each row informs the steps after it.
        """
        report = self.state.report
        if inputs is not None:
            inputs, shape = inputs.reshape(len(inputs), -1), (horizon, self.shape.inputs)
            if inputs.shape != shape:
                raise UsageError(f"inputs must be {shape}, a row for each step ahead, not {inputs.shape}")
        # Each missing tick sees one step further. With known inputs, the nearest step is the best informed.
        step = self.settings.horizon if inputs is None else 1
        parts = [steps_of(report)[..., : min(step, horizon)]]
        future = copy.deepcopy(self) if horizon > step else self
        for start in range(0, horizon - step, _LOOKAHEAD_TICKS):
            ticks = np.full((min(_LOOKAHEAD_TICKS, horizon - step - start), self.width), np.nan)
            if inputs is not None:
                ticks[:, self.channels :] = inputs[start : start + len(ticks)]
            parts.append(steps_of(future.run(ticks))[..., step - 1].transpose(1, 2, 0).copy())
        return with_steps(report, np.concatenate(parts, axis=2))

    def _run_guest(self, guest: Guest, ticks: Floats) -> Floats:
        given = (self._state or self.grow()).candidates.guest
        reports = np.empty((len(ticks), self.channels, self._length))
        for t, tick in enumerate(np.ascontiguousarray(ticks)):
            given[:] = guest(tick[: self.width])
            self._step(self._handle, tick[None], reports[t : t + 1])
            np.copyto(steps_of(reports[t])[:, 0], given, where=given == given)  # exactly, and before ready
        return reports

    def _run_young(self, ticks: Floats) -> Floats:
        early = np.zeros((len(self._early) + len(ticks), 2 * self.width))
        early[: len(self._early)], early[len(self._early) :, : ticks.shape[1]] = self._early, ticks
        reports = np.empty((len(ticks), self.channels, self._length))
        self._early = early[report_last_values(early, self.settings.transform is not None, reports) :]
        return reports

    def _adopt(self, state: State) -> None:
        self._state, self._handle = state, box(state)
        self._step = bind(advance, self._handle, 2, 3)

    def __getstate__(self) -> dict[str, Any]:
        fields = {name: part for name, part in vars(self).items() if name not in ("_handle", "_step")}
        return fields | {"_state": self._state and list(arrays_of(self._state))}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        if arrays := fields["_state"]:
            self._adopt(state := new_state(self.shape))
            for array, saved in zip(arrays_of(state), arrays, strict=True):
                array[...] = saved


def rearranged(stream: Stream | None, columns: Sequence[int | None]) -> Floats:
    """A stream's marked ticks in other columns, each of which is a present one's index, or None if new."""
    kept = stream.window().reshape(-1, 2, stream.width) if stream else np.empty((0, 2, MAX_CHANNELS))
    ticks = np.full((len(kept), 2, len(columns)), [[np.nan], [0.0]])
    for place, column in enumerate(columns):
        if column is not None:
            check_count("a column's index", column, 0, kept.shape[2] - 1)
            ticks[..., place] = kept[..., column]
    return ticks.reshape(-1, 2 * len(columns))


@functools.lru_cache(maxsize=256)
def grown_bytes(settings: Settings, channels: int, inputs: int) -> int:
    """The memory that a stream holds once it is no longer young."""
    arrays = list(arrays_of(new_state(Shape(settings, channels, inputs))))
    return _OBJECT_BYTES + sum(array.nbytes + _ARRAY_BYTES for array in arrays)
