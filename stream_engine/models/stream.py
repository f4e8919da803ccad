"""A stream of fixed width: its state, joined to the compiled step."""

import copy
import functools
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec.structs import replace

from ..errors import UsageError
from ..numerics.arrays import Floats
from ..numerics.compile import bind, box
from .candidates.contract import Shape
from .candidates.profiles import Profile, adopt, export
from .candidates.rrc import choose_structures, count_refits
from .coarse import Coarse
from .drawing import draw
from .forecast import VALUE, Forecast, Layout
from .settings import MAX_CHANNELS, QUANTILES_AFTER, READY_AFTER, SLOW_STEP, Settings, check_count
from .state import State, arrays_of, new_state
from .step import advance, report_last_values
from .window.history import stored_ticks

Guest = Callable[[Floats], Floats]  # learns a tick, and gives (channels, horizon), with NaN for no forecast

_LOOKAHEAD_TICKS = 256  # run at once
_TRUSTED, _HANDOVER = 12, 24  # steps past the horizon that need no longer one; and in which it takes over
_LONGER_HORIZONS = 128, 512
_LAWFUL = 0.5  # a skill
_CALENDAR_KNOWN = 40  # ticks, by which a stream has grown and found its step
_NO_REPORTS = np.empty((0, 0, 0))
_OBJECT_BYTES, _ARRAY_BYTES = 1000, 250  # what Python and numba add to a stream, and to each array


class Stream:
    """Until its 32nd tick it keeps only its ticks: most keys of a wide feed never get that far."""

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
        self._layouts = Layout.of(settings, timed=False), Layout.of(settings, timed=True)
        self._lengths = [layout.length for layout in self._layouts]
        self._early = np.empty((0, 2 * self.width + 1))  # marked ticks
        self._state: State | None = None
        self.count = 0  # ticks given since it was made or loaded; cheaper to read than `ticks`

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

    @property
    def time(self) -> float:
        """The latest that was given, or NaN."""
        if self._state:
            return float(self._state.context.window.calendar.clock["now"][0])
        return float(next((time for time in self._early[::-1, self.width] if time == time), np.nan))

    def window(self) -> Floats:
        """Marked ticks, oldest first."""
        if self._state is None:
            return self._early.copy()
        window = self._state.context.window
        return stored_ticks(window.history, window.calendar.times)

    def grow(self) -> State:
        state = new_state(self.shape)
        self._adopt(state)
        early, self._early = self._early, self._early[:0].copy()
        self._run(early, _NO_REPORTS)
        return state

    def run(
        self, ticks: Floats, tick_axis: int | slice, channel_axis: int | slice, timed: bool = False
    ) -> Forecast:
        """Learn C-contiguous ticks, marked or not, and forecast after each."""
        reports = np.empty((rows := len(ticks), self.channels, self._lengths[timed]))
        self.count += rows
        if self._state and not self._guest:  # a call's time is a twentieth of a tick's
            self._step(self._handle, ticks, reports)
        else:
            self._run(ticks, reports)
        return Forecast(reports, self._layouts[timed], tick_axis, channel_axis, (self, self.count))

    def draw(self, forecast: Forecast, count: int) -> str | None:
        """As SVG, after what is left of the ticks that had been given when it was made."""
        ticks = self.window()
        ticks = ticks[: max(len(ticks) - (self.count - count), 0)]
        return draw(forecast, ticks[:, : self.channels], ticks[:, self.width], self.settings.level)

    def learn(self, ticks: Floats) -> None:
        self.count += len(ticks)
        self._run(np.ascontiguousarray(ticks), _NO_REPORTS)

    def profiles(self) -> list[Profile | None]:
        own = self._state.candidates.profiles if self._state else None
        return [export(own, c) for c in range(len(own.cells))] if own else []

    def relearn(self, ticks: Floats, profiles: Sequence[Profile | None]) -> None:
        """Learn a window, beside profiles that reach further back.

        They are put in place early, so that they earn their weights, and again at the end, since any shift of
        level in the window has then moved them a second time.
        """
        for part in np.split(ticks[:-1], [_CALENDAR_KNOWN]):
            self.learn(part)
            own = self._state.candidates.profiles if self._state else None
            for c, profile in enumerate(profiles[: len(own.cells) if own else 0]):
                if self._state and own and profile:
                    adopt(own, self._state.context.window.history, c, profile)
        self.learn(ticks[-1:])

    def look_ahead(self, horizon: int, channel_axis: int | slice) -> Forecast:
        """A forecast of `horizon` steps."""
        return Forecast.of_runs(
            self.state.report, self.runs_ahead(horizon, None), self._layouts[True], channel_axis
        )

    def runs_ahead(self, horizon: int, inputs: Floats | None) -> Floats:
        """(channels, runs, steps), with the times.

        `inputs` has one row for each step, and each row informs the steps after it.

        Far past the horizon, a stream with a longer one learns the window and takes over: a trend or a return
        to the mean that is lost in the noise nearby counts there. For a routine that outlasts the window, it
        learns the `Coarse` past. Otherwise an RRC that has found a law needs no such help.
        """
        settings, start = self.settings, self.settings.horizon + _TRUSTED
        if settings.model != "auto" or self._guest or inputs is not None or horizon <= start:
            return self._run_on(horizon, inputs)
        coarse, further = Coarse(self.state, settings), _longer_horizon(horizon)
        latest = Forecast(self.state.report[None], self._layouts[True], 0, slice(None))
        lawful = (latest.model == "rrc") & (latest.skill > _LAWFUL) & ~coarse.routine
        relearnt = further >= 2 * settings.horizon and not (lawful | coarse.routine).all()
        own = self._run_on(horizon if lawful.any() or not relearnt else min(horizon, start + _HANDOVER), None)
        runs = own.copy()
        if relearnt:
            longer = replace(settings, horizon=further, window=settings.window_length)
            model = Stream(longer, self.channels, self.width - self.channels)
            model.relearn(self.window(), self.profiles())
            runs = model._run_on(horizon, None)
        if coarse:
            cells = coarse.count(horizon)
            model = Stream(coarse.settings(_longer_horizon(cells)), self.channels, 0)
            model.learn(coarse.ticks)
            fine = coarse.refine(model._run_on(cells, None)[:, :-1], chances_of(settings), horizon)
            runs[coarse.routine, :-1] = fine[coarse.routine]
        kept = np.clip(1 - (np.arange(own.shape[2]) + 1 - start) / _HANDOVER, lawful[:, None, None], 1)
        head = runs[..., : own.shape[2]]
        head[...] = np.where(kept == 1, own, head + kept * (own - head))
        return runs

    def _run_on(self, horizon: int, inputs: Floats | None) -> Floats:
        """The future is a gap, which a copy of the stream bridges."""
        report, layout = self.state.report, self._layouts[True]
        # Each missing tick sees one step further. With known inputs, the nearest step is the best informed.
        step = layout.horizon if inputs is None else 1
        parts = [layout.runs(report)[..., : min(step, horizon)]]
        future = copy.deepcopy(self) if horizon > step else self
        for start in range(0, horizon - step, _LOOKAHEAD_TICKS):
            ticks = np.full((min(_LOOKAHEAD_TICKS, horizon - step - start), self.width), np.nan)
            if inputs is not None:
                ticks[:, self.channels :] = inputs[start : start + len(ticks)]
            reports = np.empty((len(ticks), *report.shape))
            future._run(ticks, reports)
            parts.append(layout.runs(reports)[..., step - 1].transpose(1, 2, 0).copy())
        return np.concatenate(parts, axis=2)

    def _run(self, ticks: Floats, reports: Floats) -> None:
        if self._guest:
            self._run_guest(self._guest, ticks, reports)
        elif self._state is None and len(self._early) + len(ticks) < READY_AFTER:
            told = len(reports) and self._forecasts_early(ticks)
            if told:  # with a state that is made for the occasion
                grown = copy.copy(self)
                grown.grow()
                grown._run(ticks, reports)
            self._run_young(ticks, _NO_REPORTS if told else reports)
        else:
            if self._state is None:
                self.grow()
            self._step(self._handle, ticks, reports)

    def _forecasts_early(self, ticks: Floats) -> bool:
        """Whether a young stream may have more to say than its last value."""
        settings = self.settings
        if len(self._early) + len(ticks) < QUANTILES_AFTER:
            return False
        if settings.quantiles or settings.moments or settings.season:
            return True
        times = self._early[:, self.width].tolist() + ticks[:, self.width : self.width + 1].ravel().tolist()
        return any(after - before >= 0.9 * SLOW_STEP for before, after in pairwise(times))

    def _run_guest(self, guest: Guest, ticks: Floats, reports: Floats) -> None:
        given = (self._state or self.grow()).candidates.guest
        for t, tick in enumerate(np.ascontiguousarray(ticks)):
            given[:] = guest(tick[: self.width])
            self._step(self._handle, tick[None], reports[t : t + 1])
            if len(reports):  # its own numbers, exactly, and also before the stream is ready
                np.copyto(self._layouts[False].runs(reports[t])[:, VALUE], given, where=given == given)

    def _run_young(self, ticks: Floats, reports: Floats) -> None:
        early = np.zeros((len(self._early) + len(ticks), 2 * self.width + 1))
        early[:, self.width] = np.nan
        early[: len(self._early)], early[len(self._early) :, : ticks.shape[1]] = self._early, ticks
        logged = self.settings.transform is not None
        self._early = early[report_last_values(early, self.settings.horizon, logged, reports) :]

    def _adopt(self, state: State) -> None:
        self._state, self._handle = state, box(state)
        self._step = bind(advance, self._handle, 2, 3)

    def __getstate__(self) -> dict[str, Any]:
        fields = {name: part for name, part in vars(self).items() if name not in ("_handle", "_step")}
        return fields | {"_state": self._state and list(arrays_of(self._state))}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update({"count": 0} | fields)
        if arrays := fields["_state"]:
            self._adopt(state := new_state(self.shape))
            for array, saved in zip(arrays_of(state), arrays, strict=True):
                array[...] = saved


def chances_of(settings: Settings) -> Floats:
    """Those of the runs that are quantiles."""
    return np.array([0.5, 0.5 - settings.level / 2, 0.5 + settings.level / 2, *settings.quantiles])


def _longer_horizon(steps: int) -> int:
    return next((each for each in _LONGER_HORIZONS if each >= steps), _LONGER_HORIZONS[-1])


def rearranged(stream: Stream | None, columns: Sequence[int | None]) -> Floats:
    """A stream's marked ticks in other columns, each of which is a present one's index, or None if new."""
    width = stream.width if stream else MAX_CHANNELS
    kept = stream.window() if stream else np.empty((0, 2 * width + 1))
    values, filled = np.full((len(kept), len(columns)), np.nan), np.zeros((len(kept), len(columns)))
    for place, column in enumerate(columns):
        if column is not None:
            check_count("a column's index", column, 0, width - 1)
            values[:, place], filled[:, place] = kept[:, column], kept[:, width + 1 + column]
    return np.column_stack([values, kept[:, width], filled])


@functools.lru_cache(maxsize=256)
def grown_bytes(settings: Settings, channels: int, inputs: int) -> int:
    """The memory that a stream holds once it is no longer young."""
    arrays = list(arrays_of(new_state(Shape(settings, channels, inputs))))
    return _OBJECT_BYTES + sum(array.nbytes + _ARRAY_BYTES for array in arrays if array.size)
