"""The stream's longer past, for questions that reach further than its window can teach.

At steps of a minute the window holds a day and a half, so a model that learns it on a Sunday knows nothing of
working days. The profiles hold four weeks, in cells of ten minutes. A channel that keeps a daily or weekly
routine is therefore forecast far ahead by a model of those cells, and the scatter of its ticks about their
cell is added afterwards.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from ..numerics.arrays import Flags, Floats, Ints
from .candidates.profiles import CELLS, count_cells
from .forecast import VALUE, Layout
from .settings import Settings
from .state import State
from .times import as_local
from .window.calendar import DAY, WEEK

_ENOUGH = 4 * WEEK  # a window this long teaches a weekly routine by itself
_ROUTINE = 0.7  # the most that values a day or a week apart may differ, beside those half a day apart
_LEVELS = 8  # at which the scatter is measured
_MOST_GROWTH = 20  # of the scatter, at a level that the window lacks
_STARTS = 8  # places in the profiles' ring at which the past may begin


def learnt_values(state: State, c: int) -> tuple[Floats, Floats]:
    """A column's window as it came, oldest first, with NaN for what the gate held out; and the times."""
    history, calendar = state.context.window.history, state.context.window.calendar
    head, count = int(history.clock["head"][0]), int(history.clock["ticks"][0])
    rows = np.arange(max(count - history.window, 0), count) % history.window
    learnt = history.observed[c, head : head + len(rows)][::-1]
    return np.where(learnt, history.raw[rows, c], np.nan), calendar.times[rows]


class Cells(NamedTuple):
    """A channel's profile, oldest first, on the model's scale."""

    numbers: Ints  # since 1970, on the local clock
    values: Floats  # NaN where nothing is known
    seconds: float  # in each


def cells_of(state: State, c: int) -> Cells | None:
    """None unless a day has several steps."""
    profiles = state.candidates.profiles
    if not len(profiles.channels) or not 0 < profiles.channels["scheme"][c] <= DAY / 2:
        return None
    own = profiles.channels.view(np.recarray)[c]
    lap = int(count_cells(own))
    numbers = np.arange(max(own["first"], own["newest"] - lap + 1), own["newest"] + 1)
    values = own["base"] + own["unit"] * profiles.cells[c, numbers % lap].astype(float)
    return Cells(numbers, values, DAY / int(own["cycle"]))


def _by_level(levels: Floats, values: Floats) -> tuple[Floats, list[Floats]]:
    """Rising levels, and the values at each."""
    order = np.argsort(levels, kind="stable")
    groups = np.array_split(order[~np.isnan(values[order])], _LEVELS)
    if not len(groups[-1]):
        return np.zeros(1), [np.zeros(1)]
    return np.array([levels[each].mean() for each in groups]), [values[each] for each in groups]


class Coarse:
    """The cells that have ended, as the ticks of a stream of their own. False if no channel needs them."""

    def __init__(self, state: State, settings: Settings) -> None:
        window = state.context.window
        self._state, self._settings, self._clock = state, settings, window.calendar.clock[0]
        self.routine: Flags = np.zeros(window.channels, bool)  # the channels that need them
        self._step, held = float(self._clock["step"]), settings.window_length
        self._next = float(Layout.of(settings, timed=True).runs(state.report)[0, -1, 0])
        if not (window.history.clock["ticks"][0] > held and held * self._step < _ENOUGH):
            return
        profiles = [cells_of(state, c) for c in range(window.channels)]
        if not (any(profiles) and math.isfinite(self._next)):
            return
        self._seconds = next(each.seconds for each in profiles if each)
        self.steps_in_cell = self._seconds / self._step
        # The past begins at the same cell for days on end, so a model of it can be kept.
        self._open, grid = int(self._cell_at(np.array([self._next]))[0]), CELLS // _STARTS
        numbers = np.arange(-((CELLS - self._open) // grid) * grid, self._open)
        values = np.full((len(numbers), window.channels), np.nan)
        for c, each in enumerate(profiles):
            if each:
                ours = (each.numbers >= numbers[0]) & (each.numbers < self._open)
                values[each.numbers[ours] - numbers[0], c] = each.values[ours]
        values[:, : state.logged] = np.exp(values[:, : state.logged])
        self._scatters = [self._measure(c, numbers, each) for c, each in enumerate(values.T)]
        self.routine = np.array([self._keeps_routine(c, each) for c, each in enumerate(values.T)])
        known = ~np.isnan(values).all(axis=1)
        kept = known if self._clock["closes"] else np.maximum.accumulate(known)
        self.ticks = np.column_stack([values, numbers * self._seconds, np.zeros_like(values)])[kept]

    def __bool__(self) -> bool:
        return bool(self.routine.any())

    def settings(self, horizon: int) -> Settings:
        """For a model of the ticks, whose times are already local."""
        return replace(self._settings, horizon=horizon, window=None, season=(), timezone=None)

    def places(self, steps: int) -> Floats:
        """Where each step ahead lies among the cells ahead, whose middles are the whole numbers."""
        ahead = self._step * (np.arange(steps) + 0.5)
        # Where hours are closed, a step's time is further off than its count says.
        closes = self._clock["closes"]
        local = self._local(self._next + ahead * (not closes)) + ahead * closes
        places = np.maximum(local / self._seconds - self._open - 0.5, 0)
        return np.asarray(places if self.steps_in_cell > 1 else np.floor(places + 0.25))

    def count(self, steps: int) -> int:
        """The cells that those steps reach."""
        return math.ceil(float(self.places(steps).max())) + 1

    def refine(self, runs: Floats, chances: Floats, steps: int) -> Floats:
        """(channels, runs, steps) from those of the cells: quantiles at `chances`, and any moments."""
        places, count = self.places(steps), len(chances)
        fine = np.apply_along_axis(lambda run: np.interp(places, np.arange(len(run)), run), 2, runs)
        limits = self._state.context.window.limits
        for c in np.flatnonzero(self.routine).tolist():
            own, level = fine[c], fine[c, VALUE].copy()
            scatter = self.scatter(c, level, functools.partial(np.quantile, q=chances))
            distances = np.hypot(own[:count] - level, scatter - scatter[VALUE])
            quantiles = level + scatter[VALUE] + np.sign(chances - 0.5)[:, None] * distances
            own[:count] = np.clip(quantiles, limits["floor"][c], limits["ceiling"][c])
            if len(own) > count:
                own[-2] += self.scatter(c, level, np.mean)[0]
                own[-1] = np.hypot(own[-1], self.scatter(c, level, np.std)[0])
        return fine

    def scatter(self, c: int, levels: Floats, statistic: Callable[[Floats], Any]) -> Floats:
        """(statistics, levels) of how far the window's ticks lay from their cell, at such a level.

        At a level above the window's, as on a Monday, it grows as the cells' own roughness does.
        """
        known, residuals = self._scatters[c]
        table = np.array([np.ravel(statistic(each)) for each in residuals])
        cells = self.ticks[:, c]
        changes = np.abs(np.diff(cells))
        heights, sizes = _by_level(cells[1:-1], np.minimum(changes[1:], changes[:-1]))  # an edge is not rough
        rough, roughest = (
            np.interp(at, heights, [each.mean() for each in sizes]) for at in (levels, known[-1])
        )
        growth = np.where(levels > known[-1], rough / (roughest or np.inf), 1).clip(1, _MOST_GROWTH)
        return np.asarray(growth * [np.interp(levels, known, column) for column in table.T])

    def _measure(self, c: int, numbers: Ints, cells: Floats) -> tuple[Floats, list[Floats]]:
        """The window's residuals about their cells, `_by_level`."""
        values, times = learnt_values(self._state, c)
        places = np.nan_to_num(self._cell_at(times) - numbers[0], nan=-1)
        inside = (places >= 0) & (places < len(cells))
        levels = cells[places[inside].astype(int)]
        return _by_level(levels, values[inside] - levels)

    def _keeps_routine(self, c: int, cells: Floats) -> bool:
        day, noise = round(DAY / self._seconds), 2 * np.concatenate(self._scatters[c][1]).var()

        def apart(lag: int) -> float:
            changes = cells[lag:] - cells[:-lag]
            changes = changes[~np.isnan(changes)]
            return float(np.mean(changes**2) + noise) if len(changes) >= day / 4 else math.nan

        unlike = np.fmax(apart(max(day // 2, 1)), apart(max(day // 8, 1)))  # for those that close at night
        return bool(np.fmin(apart(day), apart(7 * day)) < _ROUTINE * unlike)

    def _local(self, times: Floats) -> Floats:
        return np.asarray(
            (as_local(times, self._settings.timezone) - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        )

    def _cell_at(self, times: Floats) -> Floats:
        return np.floor((self._local(times) + self._step / 4) / self._seconds)
