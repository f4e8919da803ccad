"""Scores the forecasts that have come due, and turns the candidates into the next one."""

import math

import numpy as np

from ..numerics.arrays import Floats
from ..numerics.jit import entry, inlined
from ..numerics.lanes import WIDTH, load, store
from . import history, interval, ledger, mixer, surprise
from .forecast import MODEL, NAIVE, READY, RELATED, SKILL, SUMMARY, SURPRISE
from .gate import LARGEST, MISSING, OUTLIER, SETTLING
from .state import State

READY_AFTER = 32
_REWEIGH_EVERY = 4
_LOG_REACH = 30


@inlined
def score(state: State, c: int, value: float, report: Floats) -> bool:
    """Score what was forecast for this tick. Returns whether the channel's law seems to have broken."""
    own, intervals, book = state.gates[c], state.intervals, state.ledger
    state.mode[0].ready |= own.seen >= READY_AFTER
    for g in range(len(book.groups)):
        pending = book.entries[c, np.uint64(max(book.groups[g].due, 0))]
        if book.groups[g].due >= 0 and pending.active:
            ledger.look_up(book, state.history, c, g, pending.anchor)
            change, known = load(book.outcome, 0), load(book.outcome, WIDTH)
            rate = mixer.score(state.mixer.groups[c, g], pending, change, known)
            real = load(book.outcome, 2 * WIDTH)
            interval.score(intervals, intervals.groups[c, g], pending, change, real, rate * real)

    expected, report[SURPRISE] = intervals.channels[c], np.nan
    if own.verdict == MISSING or history.is_filled(state.history, c) or not expected.open:
        return False
    error = abs(value - expected.anchor - expected.issued) / expected.stretch
    rarity = surprise.rate(state.tails[c], error / interval.usual_next_error(intervals, c))
    report[SURPRISE] = rarity if state.mode[0].ready else np.nan
    return own.verdict != OUTLIER and interval.note(intervals, c, error, value - expected.anchor)


@inlined
def issue(state: State, c: int, present: bool, report: Floats) -> None:
    """Mix `state.paths` into the channel's report, and enter the forecast in the ledger."""
    own, channel, mode = state.gates[c], state.mixer.channels[c], state.mode[0]
    values, widths, horizon = state.issued[0], state.issued[1], state.intervals.horizon
    if own.seen >= SETTLING:
        if channel.stale or state.history.clock[0].ticks % _REWEIGH_EVERY == 0:
            mixer.reweigh(state.mixer, c)
        _mix(state, c, present)
    report[READY], report[SKILL] = mode.ready, state.mixer.skill[c]
    report[MODEL] = mode.joint if channel.top == RELATED else channel.top
    if own.seen < SETTLING or not mode.ready:
        report[MODEL], report[SKILL] = NAIVE, 0.0
        for step in range(horizon):
            values[step], widths[step] = own.latest, np.nan

    steps = report[SUMMARY:]
    for step in range(horizon):
        steps[step] = values[step]
        steps[np.uint64(horizon + step)] = values[step] - widths[step]
        steps[np.uint64(2 * horizon + step)] = values[step] + widths[step]
    if mode.logged:
        # Medians and quantiles pass through a rising function unchanged. A modest error in logarithms can
        # be any multiple, so each is held to one that grows with the steps ahead.
        top = own.highest
        for i in range(len(steps)):
            most = top + math.log(_LOG_REACH * (i % horizon + 1 + own.gap)) if steps[i] > top else top
            steps[i] = math.exp(most if steps[i] > most else steps[i])


@entry
def report_last_values(ticks: Floats, logged: bool, reports: Floats) -> int:
    """What `issue` would report for the newest of a stream's first marked ticks, with no state.

    Returns how many ticks came before the first value.
    """
    horizon, skipped = (reports.shape[2] - SUMMARY) // 3, len(ticks) - len(reports)
    for c in range(reports.shape[1]):
        last = np.nan
        for t in range(len(ticks)):
            value = ticks[t, c]
            if abs(value) <= LARGEST and (value > 0 or not logged):
                last = math.exp(math.log(value)) if logged else value
            if t >= skipped:
                report = reports[t - skipped, c]
                for i in range(len(report)):
                    report[i] = last if SUMMARY <= i < SUMMARY + horizon else np.nan
                report[READY], report[SKILL], report[MODEL] = 0.0, 0.0, NAIVE
    for t in range(len(ticks)):
        for c in range(ticks.shape[1] // 2):
            if abs(ticks[t, c]) <= LARGEST:
                return t
    return len(ticks)


@inlined
def _mix(state: State, c: int, present: bool) -> None:
    own, book, active = state.gates[c], state.ledger, state.mixer.channels[c].active
    low, high = history.bounds(state.history, c)
    reach = min(low - own.last, 0.0), max(high - own.last, 0.0)
    span, filled = (high - low) / 3, history.is_filled(state.history, c)
    # After an outlier, expect what the previous one did, and let the interval cover the other outcome.
    doubt = abs(own.jump) if own.suspect else 0.0
    jump = own.jump if own.suspect and own.lasting else 0.0
    # A gap is bridged by the forecast from before it, unless other channels keep bringing news.
    informed = present and (mixer.takes_part(active, RELATED) or not state.mode[0].auto)
    replan = own.gap == 0 or own.bridged + 1 == state.intervals.horizon or informed
    own.bridged = 0 if replan else own.bridged + 1

    for g in range(len(book.groups)):
        # A forecast that is not entered goes to the spare entry at the end.
        made, first = book.entries[c, book.groups[g].fresh], g * WIDTH
        made.anchor, made.active = own.last, active
        mixer.mix(state.mixer.groups[c, g], state.paths, first, reach, made)
        interval.measure(state.intervals, c, g, own.gap, span, filled, made)
        value = own.last + load(made.issued, 0)
        store(state.issued[0], first, value + jump)
        store(state.issued[1], first, load(made.width, 0) + doubt)
        if replan:
            store(state.bridges[c], first, value)
        if g == 0:
            expected = state.intervals.channels[c]
            expected.open, expected.anchor = True, own.last
            expected.issued, expected.stretch = made.issued[0], made.stretch[0]
