"""One tick, from values in to forecast out. This is the only path: `update` is a batch of one."""

import math

from ..numerics.arrays import Floats
from ..numerics.jit import entry, inlined
from . import (
    analog,
    factors,
    gate,
    history,
    interval,
    ledger,
    linear,
    mixer,
    recursive,
    related,
    report,
    trend,
    units,
)
from .features import OWN
from .forecast import (
    ANALOG,
    ANALOG_LEVEL,
    ANALOG_STEP,
    KALMAN,
    LINEAR,
    NAIVE,
    RELATED,
    RRC,
    SEASON,
    SEASON_LEVEL,
    SKILL,
)
from .gate import LARGEST, SETTLING, SHIFTED
from .refit import hasten, refit
from .state import Handle, State, unbox

_PROBATION = 192  # ticks that a woken RRC has to earn some weight


@entry
def advance(handle: Handle, ticks: Floats, reports: Floats) -> None:
    """Learn each row of `ticks`, and write its forecast to that row of `reports`."""
    _advance(handle, ticks, reports)


@inlined
def _advance(handle: Handle, ticks: Floats, reports: Floats) -> None:
    state = unbox(handle)
    channels = len(state.bridges)
    for t in range(len(ticks)):
        tick, present = ticks[t], False
        for c in range(len(tick)):
            present |= abs(tick[c]) <= LARGEST
        # A stream begins with its first value, however many empty ticks came before.
        if present or state.history.clock[0].ticks:
            slid = history.open_tick(state.history, tick)
            ledger.turn(state.ledger)
            for c in range(len(tick)):
                value = tick[c]
                if c < state.mode[0].logged:
                    value = math.log(value) if 0 < value <= LARGEST else math.nan
                _observe(state, c, value)
                if c < channels and report.score(state, c, value):
                    _start_afresh(state, c)
            if state.linear.shared > OWN and units.observe(state.linear.units, state.history):
                for c in range(channels):
                    linear.restart(state.linear, state.history, c)
            if state.mode[0].recursive:
                _run_rrc(state, present)
            for c in range(channels):
                if state.gates[c].seen >= SETTLING:
                    _propose(state, c, slid)
                report.issue(state, c, present)
        for row in range(len(state.report)):
            for c in range(channels):
                reports[t, row, c] = state.report[row, c]


@inlined
def _observe(state: State, c: int, value: float) -> None:
    """Filter one value, and store it or its bridge."""
    own, filtered, reported = state.gates[c], state.trends[c], c < len(state.bridges)
    gate.admit(own, filtered, value)
    if own.verdict == SHIFTED:
        history.shift(state.history, c, own.jump)
        state.recursive.model.axes[c].centre += own.jump
        state.linear.units.axes[c].centre += own.jump
        if reported:
            ledger.shift(state.ledger, c, own.jump)
    learnt = gate.is_learnt(own)
    if not learnt:
        forecast = reported and own.seen >= SETTLING and state.mode[0].ready
        value = state.bridges[c, own.bridged] if forecast else filtered.mean[0]
    history.store(state.history, c, value, learnt)
    if not learnt:
        return

    ticks = state.history.clock[0].ticks
    if own.seen == 1:
        history.restate(state.history, c, 0, value)
    elif own.seen == SETTLING:
        mean_step = gate.settle(own, filtered, state.history, c)
        if reported:
            interval.start(state.intervals, c, state.ledger.probes, mean_step)
        if c < len(state.linear.fit):
            state.linear.fit[c].learnt = max(1, ticks - SETTLING)
            state.linear.fit[c].review = ticks + related.FIRST_REVIEW
    elif own.seen > SETTLING and ticks >= filtered.due:
        trend.tune(filtered, history.past(state.history, c), history.past_observed(state.history, c), ticks)


@inlined
def _start_afresh(state: State, c: int) -> None:
    """The law has changed: learn only from what came after."""
    clock, plan = state.history.clock[0], state.recursive.plan[0]
    clock.regime = max(0, clock.ticks - 16)
    hasten(plan, clock.ticks)
    if state.mode[0].direct:
        linear.restart(state.linear, state.history, c)


@inlined
def _run_rrc(state: State, present: bool) -> None:
    """Refit when due, and free-run. In the default model, an RRC that earns no weight rests."""
    rrc, ticks, horizon = state.recursive, state.history.clock[0].ticks, state.bridges.shape[1]
    plan = rrc.plan[0]
    factors.observe(state.factors, state.history, state.gates)
    if present and ticks >= plan.due:
        plan.awake |= not state.mode[0].rests
        refit(rrc, state.history, state.gates, state.factors.leader.vectors, state.report[SKILL])
    elif plan.awake and present and ticks >= plan.woke + _PROBATION and state.mode[0].rests:
        plan.awake, plan.woke = False, ticks
        for c in range(len(state.bridges)):
            plan.awake |= mixer.is_earning(state.mixer, c, RRC)
    if plan.awake and plan.accepted:
        recursive.run(rrc.model, state.history, 0, horizon, rrc.path)


@inlined
def _propose(state: State, c: int, slid: bool) -> None:
    """Write each candidate's forecast for one channel to `state.paths`."""
    paths, active, rrc = state.paths, state.mixer.channels[c].active, state.recursive
    horizon, ticks = state.bridges.shape[1], state.history.clock[0].ticks
    running = rrc.plan[0].awake and rrc.plan[0].accepted > 0
    for step in range(horizon):
        paths[NAIVE, step] = state.gates[c].last
        paths[RRC, step] = recursive.predicted(rrc.model, rrc.path, c, step) if running else 0.0
    trend.extrapolate(state.trends[c], paths[KALMAN, :horizon])
    report.enlist(state, c, RRC, running)
    if not state.mode[0].direct:
        return

    readout, fit = state.linear, state.linear.fit[c]
    if readout.related.shape[1] and ticks >= fit.review and state.gates[c].gap == 0:
        related.review(readout, state.history, c)
    if ticks >= fit.due:
        linear.learn(readout, state.history, c)
    origin, features = history.past(state.history, c)[0], readout.features
    linear.gather(readout, state.history, c, 0, features)
    linear.apply(readout.own[c], features[:OWN], origin, paths[LINEAR])
    size = linear.count_features(readout, c)
    if size > OWN:
        linear.apply(readout.joint[c], features[:size], origin, paths[RELATED])
    report.enlist(state, c, RELATED, size > OWN)
    if not state.mode[0].auto:
        return

    match = state.analog.match[c]
    analog.observe(state.analog, state.history, c, state.gates[c].peak, slid)
    analog.forecast(state.analog, state.history, c, readout.own[c], paths)
    active[ANALOG] = active[ANALOG_STEP] = active[ANALOG_LEVEL] = match.near[0] > 0
    active[SEASON] = active[SEASON_LEVEL] = match.seasons[0] > 0
