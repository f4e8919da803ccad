"""One tick, from values in to forecast out. This is the only path: `update` is a batch of one.

transform ▶ clean ▶ score what is due ▶ candidates propose ▶ combine ▶ distribution ▶ report

Nothing here reads a clock or calls BLAS, and all schedules count ticks, so forecasts can be reproduced.
"""

import numpy as np

from ..numerics.arrays import Floats
from ..numerics.compile import Handle, entry, inlined, kernel, unbox
from ..numerics.simd import WIDTH
from ..numerics.vectors import copy
from . import candidates, forecast, report, scoring, transform
from .scoring import scale
from .settings import LARGEST, QUANTILES_AFTER
from .state import State
from .window import calendar, clean, note_break, survey
from .window.gate import SETTLING
from .window.history import open_tick


@entry
def advance(handle: Handle, ticks: Floats, reports: Floats) -> None:
    """Learn each row of `ticks`, and write its forecast to that row of `reports`, unless there are none."""
    _advance(handle, ticks, reports)


@inlined
def _advance(handle: Handle, ticks: Floats, reports: Floats) -> None:
    state = unbox(handle)
    window = state.context.window
    width, clock = len(window.gates), window.history.clock[0]
    for t in range(len(ticks)):
        tick, last = ticks[t], t == len(ticks) - 1
        issued = state.report if last or not len(reports) else reports[t]
        window.status[0].present = _has_value(tick, width)
        if clock.ticks == 0 and not window.status[0].present:
            _copy_reports(issued, state.report)  # a stream begins with its first value
            continue
        open_tick(window.history, tick)
        calendar.advance(window.calendar, tick[width] if len(tick) > width else np.nan, clock.ticks)
        # A filled value's distribution is no narrower than the one before it, so that one is needed.
        wanted = last or len(reports) > 0 or _is_any_filled(ticks[t + 1], width)
        reach = scoring.turn(state.scoring, clock.ticks)
        state.context.proposals.offers[0].steps = state.context.horizon if wanted else reach
        for c in range(width):
            value = transform.forward(c < state.logged, tick[c])
            _clean(state, c, value)
            if c < window.channels:
                survey(window, c, tick[c])
                _score(state, c, value, issued[c])
        candidates.observe(state.candidates, state.used, (state.context,))
        for c in range(window.channels):
            _forecast(state, c, wanted, issued[c])
    if len(reports):
        _copy_reports(reports[len(ticks) - 1], state.report)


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
            scale.start(state.scoring.scales, c, own.first_step)


@inlined
def _score(state: State, c: int, value: float, issued: Floats) -> None:
    window = state.context.window
    surprise, broken = scoring.score(state.scoring, window, c, value)
    forecast.write_surprise(issued, surprise if window.status[0].ready else np.nan)
    if broken:
        note_break(window, c)
        candidates.restart(state.candidates, state.used, (state.context, c))


@inlined
def _forecast(state: State, c: int, wanted: bool, issued: Floats) -> None:
    """If the report is not `wanted`, only the steps that will be scored are worked out."""
    context, window = state.context, state.context.window
    seen = window.gates[c].seen
    if seen >= QUANTILES_AFTER:
        scoring.invite(state.scoring, window, context.proposals, c, c < state.logged, state.follows_news)
        used = state.used if seen >= SETTLING else state.used & candidates.EARLY
        candidates.propose(state.candidates, used, (context, c))
        consulted = scoring.prepare(state.scoring, window, context.proposals, c)
        # The mean is scored too, and it depends on the band at all nearer steps.
        every = wanted or len(state.scoring.edges.channels) > 0
        for first in range(0, context.proposals.offers[0].steps, WIDTH):
            if every or scoring.is_entered(state.scoring, first):
                steps = scoring.steps_from(state.scoring, window, c, first)
                made = scoring.combine(state.scoring, window, context.proposals, steps, consulted)
                report.write_group(state, steps, made, issued)
                scoring.enter(state.scoring, window, steps)
    report.write_summary(state, c, issued)


@entry
def report_last_values(ticks: Floats, horizon: int, logged: bool, reports: Floats) -> int:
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
                forecast.write_last_value(reports[t - earlier, c], horizon, False, last, True)
                forecast.write_surprise(reports[t - earlier, c], np.nan)
    while empty < len(ticks) and not _has_value(ticks[empty], (ticks.shape[1] - 1) // 2):
        empty += 1
    return empty


@inlined
def _has_value(tick: Floats, width: int) -> bool:
    present = False
    for c in range(width):
        present |= abs(tick[c]) <= LARGEST
    return present


@inlined
def _is_any_filled(tick: Floats, width: int) -> bool:
    filled = False
    for at in range(width + 1, len(tick)):
        filled |= tick[at] > 0
    return filled


@kernel
def _copy_reports(target: Floats, source: Floats) -> None:
    for c in range(len(target)):
        copy(target[c], source[c])
