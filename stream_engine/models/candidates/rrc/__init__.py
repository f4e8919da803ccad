"""The RRCs as candidates: a joint one of all columns and, in a narrow stream, each channel's own.

With its own beside the joint one, company never costs a channel its law.
"""

from typing import Any, NamedTuple

import numpy as np

from ....numerics.arrays import Floats, Records
from ....numerics.compile import as_stage, inlined, slicing
from ...scoring.mix import is_earning
from ...window import Window, inputs_are_lost
from ...window.history import History, one_column
from ..contract import Candidate, Context, Names, Shape, offer, wanted
from . import factors
from .equations import write_equations
from .factors import Factors, new_factors
from .model import Rrc
from .refit import QUORUM, hasten, refit, start_plan
from .service import Service, new_service, read_run, run
from .structures import Structures, list_structures

_MOST_APART = 16  # channels; in a wider stream, refits of their own would cost more than all else
_SLIP = 0.15  # of skill since the last refit, which brings the next one forward
_PROBATION = 192  # ticks that a woken RRC has to earn some weight


class Joint(NamedTuple):
    service: Service
    factors: Factors
    rests: bool  # while it earns no weight
    alone: bool  # only the last value is beside it


def choose_structures(shape: Shape) -> Structures:
    """Raises a `UsageError` if the RRC would be too large."""
    if shape.width and shape.settings.model in ("auto", "rrc"):
        return list_structures(shape.width, shape.settings.lags, shape.settings.degree)
    return list_structures(1, 1, 1)


def count_refits(states: Any) -> int:
    return int(states.rrc.service.plan["refits"].sum() + states.own_rrc.plan["refits"].sum())


@inlined
def _advance(
    service: Service,
    history: History,
    gates: Records,
    basis: Floats,
    context: Context,
    place: tuple[int, int],
    present: bool,
    rests: bool,
) -> None:
    """Refit when due, and free-run. `place` is its first channel, and its slot in the mix."""
    plan, ticks, (first, slot) = service.plan[0], history.clock[0].ticks, place
    mixer = context.mixer
    skill = mixer.skill[first : first + service.errors.shape[1]]
    if plan.awake and skill[0] < plan.skill - _SLIP:
        hasten(plan, ticks)
    if present and ticks >= plan.due:
        plan.awake |= not rests
        refit(as_stage(service), as_stage(history), gates, basis, skill)
    elif plan.awake and present and ticks >= plan.woke + _PROBATION and rests:
        earning = 0
        for c in range(len(skill)):
            earning += is_earning(mixer, first + c, slot)
        plan.awake, plan.woke = earning * QUORUM >= len(skill), ticks
    if plan.awake and plan.accepted:
        run(as_stage(service.model), as_stage(history), 0, wanted(context), service.path)


def _allocate(shape: Shape, window: Window) -> Joint:
    structures, auto = choose_structures(shape), shape.settings.model == "auto"
    service = new_service(shape.channels, shape.inputs, shape.settings.horizon, structures)
    start_plan(service.plan)
    # Inputs are given to be used, and may be known in advance, which only the RRC can follow exactly.
    rests = auto and not shape.inputs
    return Joint(
        service, new_factors(shape.width, structures.factors, window.history.window), rests, not auto
    )


@inlined
def _observe(joint: Joint, context: Context, slot: int) -> None:
    window, basis = context.window, joint.factors.leader.vectors
    history, present = window.history, window.status[0].present
    factors.observe(joint.factors, history, window.gates)
    _advance(joint.service, history, window.gates, basis, context, (0, slot), present, joint.rests)


@inlined
def _propose(joint: Joint, context: Context, c: int, slot: int) -> None:
    lost = not joint.alone and inputs_are_lost(context.window)
    if not lost and read_run(joint.service, c, context.proposals.paths[slot, : wanted(context)], joint.alone):
        offer(context, slot)


@inlined
def _shift(joint: Joint, context: Context, c: int, jump: float) -> None:
    joint.service.model.axes[c].centre += jump


@inlined
def _restart(joint: Joint, context: Context, c: int) -> None:
    hasten(joint.service.plan[0], context.window.history.clock[0].ticks)


def _explain(joint: Joint, c: int, names: Names, shares: Floats) -> dict[str, Any]:
    service = joint.service
    return (
        {"equation": write_equations(service.model, names.modelled, [c])}
        if service.plan["accepted"][0]
        else {}
    )


RRC = Candidate(
    name="rrc",
    slots=("rrc",),
    used=lambda shape: shape.settings.model in ("auto", "rrc"),
    allocate=_allocate,
    start=None,
    observe=_observe,
    propose=_propose,
    shift=_shift,
    restart=_restart,
    explain=_explain,
)


def _allocate_own(shape: Shape, _: Window) -> Service:
    """A one-channel `Service` whose arrays have a first axis of channels."""

    def stack(part: Any) -> Any:
        if isinstance(part, Rrc | Service):
            return type(part)(*map(stack, part))
        return np.repeat(part[None], shape.channels, axis=0) if isinstance(part, np.ndarray) else part

    structures = choose_structures(shape._replace(channels=min(shape.channels, 1), inputs=0))
    one = new_service(1, 0, shape.settings.horizon, structures)
    start_plan(one.plan)
    stacked: Service = stack(one)
    return stacked


@slicing
def _service_of(stack: Service, c: int) -> Service:
    model, challenger = _model_of(stack.model, c), _model_of(stack.challenger, c)
    plan, tried, path, errors = stack.plan[c], stack.tried[c], stack.path[c], stack.errors[c]
    structures = Structures(stack.structures.sizes, stack.structures.terms, stack.structures.factors)
    return Service(model, challenger, structures, stack.horizon, plan, tried, path, errors)


@slicing
def _model_of(stack: Rrc, c: int) -> Rrc:
    return Rrc(
        stack.axes[c],
        stack.projection[c],
        stack.terms[c],
        stack.coupling[c],
        stack.size[c],
        stack.embedding[c],
        stack.features[c],
    )


@inlined
def _observe_own(stack: Service, context: Context, slot: int) -> None:
    window, no_basis = context.window, context.proposals.paths[:0]
    for c in range(window.channels):
        history, gates, present = (
            one_column(window.history, c),
            window.gates[c : c + 1],
            window.status[0].present,
        )
        _advance(_service_of(stack, c), history, gates, no_basis, context, (c, slot), present, True)


@inlined
def _propose_own(stack: Service, context: Context, c: int, slot: int) -> None:
    if read_run(_service_of(stack, c), 0, context.proposals.paths[slot, : wanted(context)], False):
        offer(context, slot)


@inlined
def _shift_own(stack: Service, context: Context, c: int, jump: float) -> None:
    if c < context.window.channels:
        stack.model.axes[c, 0].centre += jump


@inlined
def _restart_own(stack: Service, context: Context, c: int) -> None:
    hasten(stack.plan[c, 0], context.window.history.clock[0].ticks)


def _explain_own(stack: Service, c: int, names: Names, shares: Floats) -> dict[str, Any]:
    """Its equation stands in for the joint one only if it has most of the weight."""
    model = Rrc(*(part[c] for part in stack.model))
    return {"equation": write_equations(model, names.modelled[c : c + 1], [0])} if shares[0] > 0.5 else {}


OWN_RRC = Candidate(
    name="own_rrc",
    slots=("rrc",),
    used=lambda shape: shape.settings.model == "auto" and shape.width > 1 and shape.channels <= _MOST_APART,
    allocate=_allocate_own,
    start=None,
    observe=_observe_own,
    propose=_propose_own,
    shift=_shift_own,
    restart=_restart_own,
    explain=_explain_own,
)
