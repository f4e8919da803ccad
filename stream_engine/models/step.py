"""One tick, from values in to forecast out. This is the only path: `update` is a batch of one.

transform ▶ clean ▶ score what is due ▶ candidates propose ▶ combine ▶ report
"""

import numpy as np

from ..numerics.arrays import Floats
from ..numerics.compile import Handle, entry, inlined, kernel, unbox
from ..numerics.vectors import copy
from . import candidates, forecast, scoring, transform
from .scoring import intervals, pending
from .settings import LARGEST
from .state import State
from .window import clean, note_break
from .window.gate import SETTLING
from .window.history import open_tick


@entry
def advance(handle: Handle, ticks: Floats, reports: Floats) -> None:
    """Learn each row of `ticks`, and write its forecast to that row of `reports`."""
    _advance(handle, ticks, reports)


@inlined
def _advance(handle: Handle, ticks: Floats, reports: Floats) -> None:
    state = unbox(handle)
    window = state.context.window
    width, clock = len(window.gates), window.history.clock[0]
    for t in range(len(ticks)):
        window.status[0].present = _has_value(ticks[t], width)
        if clock.ticks == 0 and not window.status[0].present:
            _copy_reports(reports[t], state.report)  # a stream begins with its first value
            continue
        open_tick(window.history, ticks[t])
        pending.turn(state.scoring.pending, clock.ticks)
        for c in range(width):
            value = transform.forward(c < state.logged, ticks[t, c])
            _clean(state, c, value)
            if c < window.channels:
                _score(state, c, value, reports[t, c])
        candidates.observe(state.candidates, state.used, (state.context,))
        for c in range(window.channels):
            if window.gates[c].seen >= SETTLING:
                _combine(state, c)
            _report(state, c, reports[t, c])
    if len(ticks):
        _copy_reports(state.report, reports[len(ticks) - 1])


@inlined
def _clean(state: State, c: int, value: float) -> None:
    window = state.context.window
    own, forecast = window.gates[c], c < window.channels
    jump, settled = clean(window, c, value)
    if jump:
        candidates.shift(state.candidates, state.used, (state.context, c, jump))
        if forecast:
            scoring.shift(state.scoring, c, own.moved_at, window.history.clock[0].ticks, jump)
    if settled:
        candidates.start(state.candidates, state.used, (state.context, c))
        if forecast:
            intervals.start(state.scoring.intervals, c, own.first_step)


@inlined
def _score(state: State, c: int, value: float, report: Floats) -> None:
    window = state.context.window
    surprise, broken = scoring.score(state.scoring, window, c, value)
    forecast.write_surprise(report, surprise if window.status[0].ready else np.nan)
    if broken:
        note_break(window, c)
        candidates.restart(state.candidates, state.used, (state.context, c))


@inlined
def _combine(state: State, c: int) -> None:
    context, offers = state.context, state.context.offers[0]
    offers.active, offers.informed = 0, state.follows_news
    candidates.propose(state.candidates, state.used, (context, c))
    informed = offers.informed and context.window.status[0].present
    scoring.combine(state.scoring, context.window, c, context.paths, offers.active, informed)


@inlined
def _report(state: State, c: int, report: Floats) -> None:
    issued, window, logged = state.scoring, state.context.window, c < state.logged
    own, ready = window.gates[c], window.status[0].ready
    if own.seen < SETTLING or not ready:
        forecast.write_last_value(report, ready, transform.invert(logged, own.latest))
        return
    forecast.write_summary(report, ready, issued.mixer.skill[c], state.methods[issued.mixer.channels[c].top])
    transform.invert_steps(logged, issued.values, own.highest, own.gap)
    transform.invert_steps(logged, issued.lowers, own.highest, own.gap)
    transform.invert_steps(logged, issued.uppers, own.highest, own.gap)
    forecast.write_steps(report, issued.values, issued.lowers, issued.uppers)


@entry
def report_last_values(ticks: Floats, logged: bool, reports: Floats) -> int:
    """What `advance` would report for the newest of a stream's first marked ticks, with no state.

    Returns how many ticks came before the first value.
    """
    earlier, empty = len(ticks) - len(reports), 0
    for c in range(reports.shape[1]):
        last = np.nan
        for t in range(len(ticks)):
            value = transform.forward(logged, ticks[t, c])
            last = last if np.isnan(value) else transform.invert(logged, value)
            if t >= earlier:
                forecast.write_last_value(reports[t - earlier, c], False, last)
                forecast.write_surprise(reports[t - earlier, c], np.nan)
    while empty < len(ticks) and not _has_value(ticks[empty], ticks.shape[1] // 2):
        empty += 1
    return empty


@inlined
def _has_value(tick: Floats, width: int) -> bool:
    present = False
    for c in range(width):
        present |= abs(tick[c]) <= LARGEST
    return present


@kernel
def _copy_reports(target: Floats, source: Floats) -> None:
    for c in range(len(target)):
        copy(target[c], source[c])
