"""Refits the stream's RRC on the rolling window.

Each refit tries one structure at a few thresholds. The newest ticks are held back, and a challenger goes
into service only if it free-runs through them better than the model that it would replace. Refits grow
rarer while they bring no gain, and are counted in ticks, never in seconds.
"""

import numpy as np

from ....numerics.arrays import Floats, Ints, Record, Records
from ....numerics.compile import allocating, inlined, kernel
from ....numerics.orthogonal import diagonalise
from ....numerics.polynomial import regress
from ....numerics.sparse import solve_sparse
from ....numerics.vectors import copy, dot, moments
from ...window.gate import SETTLING
from ...window.history import (
    History,
    past,
    usable_by_all,
)
from .model import Rrc, install, project, replace
from .service import HELD_BACK, NEARLY_EXACT, Service, held_back_error, standardise, trial

QUORUM = 16  # an RRC runs for all channels or none, so it must help one in this many

_SHORTEST_WAIT, _LONGEST_WAIT_AWAKE, _LONGEST_WAIT = 48, 1536, 4096
_PATIENCE = 512  # a wait from which an RRC that has never earned is unlikely to
_BUDGET, _BUDGET_AWAKE = 1_500, 8_000  # multiply-adds that a tick of one channel pays toward refits
_SAVINGS = 4096  # ticks of budget that can be saved up
_YOUTH_DISCOUNT = 8  # a clean stream that is still showing new states gains most from refits
_THRESHOLDS = ((1e-11, 1e-9), (1e-8, 1e-6), (1e-5, 1e-4), (1e-3, 3e-3), (2e-2, 2e-2))  # δ and ε
_ROUNDS = 5
_GAIN = 0.7  # an error this much lower is clearly lower
_SOUND = 0.01  # a model with less than this of the last value's error has not been overtaken by a change
_ROWS_PER_TERM = 2
_SCOUTING_ROWS_PER_TERM = 10  # enough to tell whether a structure deserves the whole window


def start_plan(plan: Records) -> None:
    plan["due"], plan["paid"] = _SHORTEST_WAIT, -_SAVINGS


@allocating
def refit(service: Service, history: History, gates: Records, basis: Floats, skill: Floats) -> None:
    """One attempt. The RRC wakes if it then has more skill than `skill`, the mix's, on enough channels."""
    plan, model, sizes = service.plan[0], service.model, service.structures.sizes
    ticks, horizon = history.clock[0].ticks, service.horizon
    stored = min(ticks, history.window)
    held = min(stored // 4, usable_by_all(history) // 2, HELD_BACK)
    steps = max(1, min(horizon, held // 3))
    before = best = trial(service, model, history, held, steps) if plan.accepted else np.inf

    plan.refits += 1
    span = (_recent_ticks(plan, history) if before > _SOUND else stored) - held
    structure, work = _untried_smaller(service) if before < NEARLY_EXACT else -1, 0.0
    if structure < 0 or not _fits(sizes[structure], span):
        structure = _next_structure(service, span, ticks)
    if structure >= 0:
        service.tried[structure] = ticks
        lags, count = sizes[structure, 0], sizes[structure, 1]
        terms, challenger = service.structures.terms[structure, :count], service.challenger
        most = span if plan.awake else _SCOUTING_ROWS_PER_TERM * count
        rows = _choose_rows(history, gates, held, span, lags, count, most)
        system = _regress(challenger, history, basis, held, span, rows, terms)
        singular, coupling = np.zeros(count), np.zeros((len(model.axes), count))
        diagonalise(system, singular)
        # A fit on part of the window knows less of the law, so it must win clearly.
        bar = before if span + held == stored else _GAIN * before
        size = np.nan
        for delta, epsilon in _THRESHOLDS:
            solve_sparse(system, singular, delta, _ROUNDS, epsilon, coupling)
            previous, size = size, dot(coupling.ravel(), coupling.ravel())
            if size == previous:  # on noisy data, most thresholds give the same solution
                continue
            install(challenger, lags, terms, coupling)
            error = trial(service, challenger, history, held, steps)
            if error < min(best, bar):
                best, plan.structure = error, structure
                replace(model, challenger)
        plan.accepted += best < before
        work = count**2 * (len(rows) + count * (30 + 10 * len(coupling))) / len(coupling)

    if plan.accepted:
        held_back_error(service, model, history, held, steps)
        winning = 0
        for c in range(len(skill)):
            winning += service.errors[0, c] < 0.9 * (1 - skill[c]) * service.errors[1, c]
        if winning * QUORUM >= len(skill):
            plan.awake, plan.woke = True, ticks
    plan.skill = skill[0]
    if best < _SOUND and ticks < history.window:
        work /= _YOUTH_DISCOUNT
    _schedule(plan, ticks, best < _GAIN * min(before, 1.0), work)


@kernel
def hasten(plan: Record, ticks: int) -> None:
    """Refit soon, if the budget allows."""
    plan.wait = _SHORTEST_WAIT
    plan.due = min(plan.due, max(ticks + _SHORTEST_WAIT, plan.paid))


@kernel
def _schedule(plan: Record, ticks: int, gained: bool, work: float) -> None:
    """Wait less after a gain and more after none, and always until the work so far has been paid for."""
    growth = 1.5 if plan.awake or plan.wait < _PATIENCE else 2.5
    wait = plan.wait // 2 if gained and plan.awake else int(plan.wait * growth)
    plan.wait = min(max(wait, _SHORTEST_WAIT), _LONGEST_WAIT_AWAKE if plan.awake else _LONGEST_WAIT)
    plan.paid = max(plan.paid, ticks - _SAVINGS) + int(work / (_BUDGET_AWAKE if plan.awake else _BUDGET))
    plan.due = max(ticks + plan.wait, plan.paid)


@kernel
def _recent_ticks(plan: Record, history: History) -> int:
    """How many ticks to use. Some refits use only the newest, in case the law has changed."""
    stored, since_break = min(history.clock[0].ticks, history.window), usable_by_all(history)
    if since_break < stored and plan.refits % 4 != 3:
        return since_break
    return int(max(stored // 3, min(stored, 256)) if plan.awake and plan.refits % 4 == 0 else stored)


@kernel
def _untried_smaller(service: Service) -> int:
    """The smallest structure that might state the law of the one in service more briefly, or -1."""
    sizes, chosen = service.structures.sizes, -1
    fewest = sizes[service.plan[0].structure, 1]
    for structure in range(len(sizes)):
        if service.tried[structure] == 0 and sizes[structure, 1] < fewest:
            chosen, fewest = structure, sizes[structure, 1]
    return chosen


@kernel
def _next_structure(service: Service, span: int, ticks: int) -> int:
    """The structure that the span supports and that is most overdue, or -1.

    Those early in the list come round more often, and one that is earning gets every other turn.
    """
    plan, sizes = service.plan[0], service.structures.sizes
    if plan.awake and plan.accepted and plan.refits % 2 == 0 and _fits(sizes[plan.structure], span):
        return int(plan.structure)
    chosen, most = -1, 0.0
    for structure in range(len(sizes)):
        overdue = (ticks - service.tried[structure]) / (structure + 2)
        if overdue > most and _fits(sizes[structure], span):
            chosen, most = structure, overdue
    return chosen


@inlined
def _fits(size: Ints, span: int) -> bool:
    return bool(size[0] + _ROWS_PER_TERM * size[1] <= span)


@allocating
def _choose_rows(
    history: History, gates: Records, held: int, span: int, lags: int, terms: int, most: int
) -> Ints:
    """Up to `most` ticks of the span to fit on: those that no gap touches, if there are enough of them."""
    rows, count, whole = np.empty(span, np.int64), 0, 0
    oldest = history.clock[0].head + held + span - 1
    for t in range(span):
        whole += 1
        for c in range(len(gates)):
            if gates[c].seen >= SETTLING and not history.observed[c, oldest - t]:
                whole = 0
        if whole > lags:
            rows[count], count = t - 1, count + 1
    if count < _ROWS_PER_TERM * terms:
        count = span - lags
        for i in range(count):
            rows[i] = lags - 1 + i
    kept = min(count, most)
    for i in range(kept):
        rows[i] = rows[(i + 1) * count // kept - 1]
    return rows[:kept]


@allocating
def _regress(
    model: Rrc, history: History, basis: Floats, held: int, span: int, rows: Ints, terms: Ints
) -> Floats:
    """Fix the model's scaling and basis on the span, and factorise its least-squares problem."""
    width = len(model.axes)
    for c in range(width):
        centre, spread = moments(past(history, c)[held : held + span])
        model.axes[c].centre, model.axes[c].spread = centre, spread if spread > 0 else 1.0
    for factor in range(len(basis)):
        copy(model.projection[factor], basis[factor])
    series, variables = np.zeros((span, width)), np.zeros((span, len(basis) or width))
    standardise(model, history, held, series)
    for t in range(span):
        project(model, series[t], variables[t])
    for t in range(span - 1):
        for c in range(width):
            series[t, c] = series[t + 1, c] - series[t, c]
    return regress(variables, series, rows, terms)
