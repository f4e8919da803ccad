"""One tick, from values in to forecast out. This is the only path: `update` is a batch of one."""

import math

from ..numerics.arrays import Floats, Records
from ..numerics.jit import entry, inlined, kernel
from ..numerics.vectors import copy, fill
from . import (
    analog,
    factors,
    gate,
    history,
    interval,
    ledger,
    levels,
    linear,
    median,
    mixer,
    recursive,
    related,
    report,
    solos,
    trend,
    units,
)
from .features import OWN
from .forecast import (
    KALMAN,
    LINEAR,
    MEDIAN,
    NAIVE,
    RELATED,
    RRC,
    SOLO,
)
from .gate import LARGEST, SETTLING, SHIFTED
from .history import History
from .mixer import Mixer
from .recursive import Recursive
from .refit import QUORUM, hasten, refit
from .state import Handle, State, unbox

_SLIP = 0.15  # of skill since the last refit, which brings the next one forward
_PROBATION = 192  # ticks that a woken RRC has to earn some weight


@entry
def advance(handle: Handle, ticks: Floats, reports: Floats) -> None:
    """Learn each row of `ticks`, and write its forecast to that row of `reports`."""
    _advance(handle, ticks, reports)


@inlined
def _advance(handle: Handle, ticks: Floats, reports: Floats) -> None:
    state = unbox(handle)
    channels, width, clock = len(state.report), len(state.gates), state.history.clock[0]
    for t in range(len(ticks)):
        tick, present = ticks[t], False
        for c in range(width):
            present |= abs(tick[c]) <= LARGEST
        if not present and clock.ticks == 0:
            # A stream begins with its first value, however many empty ticks came before.
            _copy_reports(reports[t], state.report)
            continue

        slid = history.open_tick(state.history, tick)
        ledger.turn(state.ledger, clock.ticks)
        for c in range(width):
            value = tick[c]
            if c < state.mode[0].logged:
                value = math.log(value) if 0 < value <= LARGEST else math.nan
            _observe(state, c, value)
            if c < channels and report.score(state, c, value, reports[t, c]):
                _start_afresh(state, c)
        if state.joint.shared > OWN and units.observe(state.joint.units, state.history):
            for c in range(channels):
                linear.restart(state.joint, state.linear, state.history, c)
        if state.mode[0].recursive:
            _run_rrcs(state, present)
        for c in range(channels):
            if state.gates[c].seen >= SETTLING:
                mixer.enlist(state.mixer, c, _propose(state, c, slid))
            report.issue(state, c, present, reports[t, c])
    if len(ticks):
        _copy_reports(state.report, reports[len(ticks) - 1])


@kernel
def _copy_reports(target: Floats, source: Floats) -> None:
    for c in range(len(target)):
        copy(target[c], source[c])


@inlined
def _observe(state: State, c: int, value: float) -> None:
    """Filter one value, and store it or its bridge."""
    own, filtered, reported = state.gates[c], state.trends[c], c < len(state.bridges)
    before, gap = own.last, own.gap
    gate.admit(own, filtered, value)
    learnt = gate.is_learnt(own)
    if not learnt:
        forecast = reported and own.seen >= SETTLING and state.mode[0].ready
        value = state.bridges[c, own.bridged] if forecast else filtered.mean[0]
    history.store(state.history, c, value, learnt)
    if not learnt:
        return

    ticks = state.history.clock[0].ticks
    if own.verdict == SHIFTED:
        levels.shift(state, c, value, before)
    elif own.moved and levels.is_back(state, c, value):
        levels.undo(state, c)
    if gap and reported and own.seen > 1:
        history.mend(state.history, c, gap)
    if own.seen == 1:
        history.restate(state.history, c, 0, value)
    elif own.seen == SETTLING:
        mean_step = gate.settle(own, filtered, state.history, c)
        if reported:
            interval.start(state.intervals, c, mean_step)
        if c < len(state.linear.fit):
            state.linear.fit[c].learnt = max(1, ticks - SETTLING)
        if c < len(state.joint.fit):
            state.joint.fit[c].learnt = state.linear.fit[c].learnt
            state.joint.fit[c].review = ticks + related.FIRST_REVIEW
    elif own.seen > SETTLING and ticks >= filtered.due:
        trend.tune(filtered, history.past(state.history, c), history.past_observed(state.history, c), ticks)


@inlined
def _start_afresh(state: State, c: int) -> None:
    """The law has changed: learn only from what came after."""
    clock, plan = state.history.clock[0], state.recursive.plan[0]
    state.history.extent[c].regime = max(0, clock.ticks - 16)
    hasten(plan, clock.ticks)
    if c < len(state.solos.plan):
        hasten(state.solos.plan[c, 0], clock.ticks)
    if state.mode[0].direct:
        linear.restart(state.linear, state.linear, state.history, c)
    if c < len(state.joint.fit):
        linear.restart(state.joint, state.linear, state.history, c)


@inlined
def _run_rrcs(state: State, present: bool) -> None:
    factors.observe(state.factors, state.history, state.gates)
    basis, rests = state.factors.leader.vectors, state.mode[0].rests
    _run_rrc(state.recursive, state.history, state.gates, basis, state.mixer, (0, RRC), present, rests)
    for c in range(len(state.solos.plan)):
        own, gates = solos.solo(state.solos, c), state.gates[c : c + 1]
        _run_rrc(own, solos.alone(state.history, c), gates, basis[:0], state.mixer, (c, SOLO), present, True)


@inlined
def _run_rrc(
    rrc: Recursive,
    window: History,
    gates: Records,
    basis: Floats,
    mix: Mixer,
    place: tuple[int, int],
    present: bool,
    rests: bool,
) -> None:
    """Refit when due, and free-run. One that `rests` does so while it earns no weight.

    `place` is its first channel, and its slot in the mix.
    """
    plan, ticks, (first, slot) = rrc.plan[0], window.clock[0].ticks, place
    skill = mix.skill[first : first + rrc.errors.shape[1]]
    if plan.awake and skill[0] < plan.skill - _SLIP:
        hasten(plan, ticks)
    if present and ticks >= plan.due:
        plan.awake |= not rests
        refit(rrc, window, gates, basis, skill)
    elif plan.awake and present and ticks >= plan.woke + _PROBATION and rests:
        earning = 0
        for c in range(len(skill)):
            earning += mixer.is_earning(mix, first + c, slot)
        plan.awake, plan.woke = earning * QUORUM >= len(skill), ticks
    if plan.awake and plan.accepted:
        recursive.run(rrc.model, window, 0, rrc.horizon, rrc.path)


@inlined
def _propose(state: State, c: int, slid: bool) -> int:
    """Write the candidates' forecasts for one channel to `state.paths`. Returns a bit for each."""
    paths, mode = state.paths, state.mode[0]
    horizon, ticks, active = state.intervals.horizon, state.history.clock[0].ticks, 1 << NAIVE
    fill(paths[NAIVE], state.gates[c].last)
    if mode.kalman:
        trend.extrapolate(state.trends[c], paths[KALMAN, :horizon])
        active |= 1 << KALMAN
    active |= recursive.propose(state.recursive, c, paths[RRC]) << RRC
    if c < len(state.solos.plan):
        active |= recursive.propose(solos.solo(state.solos, c), 0, paths[SOLO]) << SOLO
    if not mode.direct:
        return active

    own, joint = state.linear, state.joint
    linear.forecast(own, state.history, c, paths[LINEAR])
    if c < len(joint.fit):
        if joint.related.shape[1] and ticks >= joint.fit[c].review and state.gates[c].gap == 0:
            related.review(joint, own, state.history, c)
        if linear.count_features(joint, c) > OWN:
            linear.forecast(joint, state.history, c, paths[RELATED])
            active |= 1 << RELATED
    if not mode.auto:
        return active

    if ticks >= state.medians[c].due:
        median.measure(state.medians[c], state.history, c)
    fill(paths[MEDIAN], state.medians[c].level)
    active |= 1 << LINEAR | 1 << MEDIAN
    analog.observe(state.analog, state.history, c, state.gates[c].peak, slid)
    return active | analog.forecast(state.analog, state.history, c, own.coefficients[c], paths)
