"""Scores the forecasts that have come due, and turns the candidates into the next one."""

import math

import numpy as np

from ..numerics.jit import inlined
from . import history, interval, ledger, mixer, surprise
from .forecast import MODEL, NAIVE, READY, RELATED, SKILL, SUMMARY_ROWS, SURPRISE
from .gate import MISSING, OUTLIER, SETTLING
from .state import State

READY_AFTER = 32
_REWEIGH_EVERY = 4


@inlined
def score(state: State, c: int, value: float) -> bool:
    """Score what was forecast for this tick. Returns whether the channel's law seems to have broken."""
    own, intervals, first = state.gates[c], state.intervals, ledger.current(state.ledger, c, 0)
    state.mode[0].ready |= own.seen >= READY_AFTER
    state.report[SURPRISE, c] = np.nan
    if own.verdict == MISSING or not first.open:
        return False
    error = abs(value - first.anchor - first.issued) / first.stretch
    usual = interval.usual_error(intervals.steps[c, 0], interval.roughness(intervals, c), 1)
    rarity = surprise.rate(state.tails[c], error / usual)
    state.report[SURPRISE, c] = rarity if state.mode[0].ready else np.nan
    if own.verdict == OUTLIER:
        return False

    for p in range(len(state.ledger.probes)):
        entry = ledger.current(state.ledger, c, p)
        if entry.open:
            change = value - entry.anchor
            rate = mixer.score(state.mixer.steps[c, p], entry, change)
            interval.score(intervals, intervals.steps[c, p], entry, abs(change - entry.issued), rate)
    return interval.note(intervals, c, error, value - first.anchor)


@inlined
def enlist(state: State, c: int, candidate: int, active: bool) -> None:
    """Let a candidate into the mix, or take it out along with its weight."""
    channel = state.mixer.channels[c]
    channel.stale |= channel.active[candidate] != active
    channel.active[candidate] = active


@inlined
def issue(state: State, c: int, present: bool) -> None:
    """Mix `state.paths` into the channel's column of the report, and enter the forecast in the ledger."""
    own, report, horizon = state.gates[c], state.report, state.bridges.shape[1]
    report[READY, c] = state.mode[0].ready
    if own.seen >= SETTLING:
        channel = state.mixer.channels[c]
        if channel.stale or state.history.clock[0].ticks % _REWEIGH_EVERY == 0:
            mixer.reweigh(state.mixer, c, state.ledger.probes)
        _mix(state, c, present)
        report[MODEL, c] = state.mode[0].joint if channel.top == RELATED else channel.top
        report[SKILL, c] = mixer.skill(state.mixer, c, state.ledger.probes)
    if own.seen < SETTLING or not state.mode[0].ready:
        report[MODEL, c], report[SKILL, c] = NAIVE, 0.0
        for step in range(horizon):
            _write(state, c, step, own.latest, np.nan)
    if state.mode[0].logged:
        # Medians and quantiles pass through a rising function unchanged.
        for row in range(SUMMARY_ROWS, len(report)):
            report[row, c] = math.exp(700.0 if report[row, c] > 700 else report[row, c])


@inlined
def _mix(state: State, c: int, present: bool) -> None:
    own, probes, intervals = state.gates[c], state.ledger.probes, state.intervals
    low, high = history.bounds(state.history, c)
    reach = min(low - own.last, 0.0), max(high - own.last, 0.0)
    rough = interval.roughness(intervals, c)
    growth = interval.growth(intervals, c, probes) if own.gap else 0.0
    # After an outlier, expect what the previous one did, and let the interval cover the other outcome.
    doubt = abs(own.jump) if own.suspect else 0.0
    jump = own.jump if own.suspect and own.lasting else 0.0
    # A gap is bridged by the forecast from before it, unless other channels keep bringing news.
    informed = present and (state.mixer.channels[c].active[RELATED] or not state.mode[0].auto)
    replan = own.gap == 0 or own.bridged + 1 == state.bridges.shape[1] or informed
    own.bridged = 0 if replan else own.bridged + 1

    nearer = 0.0
    for p in range(len(probes)):
        probe, entry, spread = probes[p], ledger.current(state.ledger, c, p), intervals.steps[c, p]
        entry.open, entry.anchor = True, own.last
        entry.stretch = (1 + own.gap / probe.step) ** growth if own.gap else 1.0
        entry.width = (
            spread.factor * interval.usual_error(spread, rough, probe.step + own.gap) * entry.stretch
        )
        # The probe's own step comes last, so its forecast is the one that stays in the entry.
        for step in range(probe.step - probe.covers, probe.step):
            mixer.mix(state.mixer.steps[c, p], state.mixer.channels[c], state.paths, step, reach, entry)
            width = entry.width
            if step + 1 < probe.step:
                width -= (entry.width - nearer) * (probe.step - 1 - step) / probe.covers
            _write(state, c, step, own.last + entry.issued + jump, width + doubt)
            if replan:
                state.bridges[c, step] = own.last + entry.issued
        nearer = entry.width


@inlined
def _write(state: State, c: int, step: int, value: float, width: float) -> None:
    row, horizon = np.uint64(SUMMARY_ROWS + step), np.uint64(state.bridges.shape[1])
    state.report[row, c] = value
    state.report[row + horizon, c] = value - width
    state.report[row + horizon + horizon, c] = value + width
