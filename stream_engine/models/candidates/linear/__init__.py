"""The direct readouts as a candidate: one on the channel's own past, and a joint one beside it."""

from typing import Any, NamedTuple

from ....numerics.arrays import Floats, zeros
from ....numerics.compile import inlined
from ....numerics.vectors import copy, padded
from ...settings import Settings
from ...window import Window, inputs_are_lost
from ...window.gate import SETTLING
from ...window.history import past
from ..contract import Candidate, Context, Names, Shape, offer, wanted
from . import leaders, readout, units
from .readout import DIRECT, OWN, Readout, new_readout
from .units import UNITS, new_units


class Linear(NamedTuple):
    own: Readout
    joint: Readout  # adds the leading columns and any random units
    path: Floats  # the latest forecast of the first, for the analogs to correct
    has_units: bool  # then the joint readout is the model, and the other only its start
    has_joint: bool


def _allocate(shape: Shape, _: Window) -> Linear:
    settings, channels, horizon = shape.settings, shape.channels, shape.settings.horizon
    has_units = settings.model in UNITS
    has_joint, slots = has_units or shape.width > 1, leaders.count_slots(channels, shape.inputs)
    own = new_readout(channels, min(horizon, DIRECT), 0, new_units(Settings(), 1))
    joint = new_readout(channels * has_joint, horizon, max(slots, 0), new_units(settings, shape.width))
    return Linear(own, joint, zeros((padded(horizon),)), has_units, has_joint)


@inlined
def _start(linear: Linear, context: Context, c: int) -> None:
    ticks = context.window.history.clock[0].ticks
    if c < context.window.channels:
        linear.own.fit[c].learnt = max(1, ticks - SETTLING)
        if linear.has_joint:
            linear.joint.fit[c].learnt = linear.own.fit[c].learnt
            linear.joint.fit[c].review = ticks + leaders.FIRST_REVIEW


@inlined
def _observe(linear: Linear, context: Context, slot: int) -> None:
    if linear.has_units and units.observe(linear.joint.units, context.window.history):
        for c in range(context.window.channels):
            readout.restart(linear.joint, linear.own, context.window.history, c)


@inlined
def _propose(linear: Linear, context: Context, c: int, slot: int) -> None:
    history, joint = context.window.history, linear.joint
    steps = padded(wanted(context))
    readout.forecast(linear.own, history, c, linear.path[: min(steps, DIRECT)])
    if steps > DIRECT:
        coefficients, origin = linear.own.coefficients[c], past(history, c)[0]
        readout.extend(
            coefficients, history, c, ((0,), (1.0,)), origin, linear.own.features, linear.path[:steps]
        )
    if not linear.has_units:
        copy(context.proposals.paths[slot, :steps], linear.path)
        offer(context, slot)
        context.proposals.offers[0].regression = slot
    if not linear.has_joint:
        return
    due = joint.leaders.shape[1] and history.clock[0].ticks >= joint.fit[c].review
    if due and context.window.gates[c].gap == 0:
        leaders.review(joint, linear.own, history, c)
    context.proposals.offers[0].leaders = joint.fit[c].leaders
    for k in range(joint.fit[c].leaders):
        context.proposals.leaders[k, 0] = joint.leaders[c, k, 0]
        context.proposals.leaders[k, 1] = max(joint.leaders[c, k, 2], 1)
    if readout.count_features(joint, c) > OWN and (linear.has_units or not inputs_are_lost(context.window)):
        readout.forecast(joint, history, c, context.proposals.paths[slot + 1, :steps])
        offer(context, slot + 1)
        context.proposals.offers[0].informed, context.proposals.offers[0].regression = True, slot + 1


@inlined
def _shift(linear: Linear, context: Context, c: int, jump: float) -> None:
    linear.joint.units.axes[c].centre += jump


@inlined
def _restart(linear: Linear, context: Context, c: int) -> None:
    readout.restart(linear.own, linear.own, context.window.history, c)
    if linear.has_joint:
        readout.restart(linear.joint, linear.own, context.window.history, c)


def _explain(linear: Linear, c: int, names: Names, shares: Floats) -> dict[str, Any]:
    joint = linear.joint
    chosen = joint.leaders[c, : joint.fit["leaders"][c]].tolist() if linear.has_joint else []
    return {
        "related": [names.given[other] for other, _, _ in chosen],
        "leads": {names.given[other]: lead for other, _, lead in chosen if lead},
    }


LINEAR = Candidate(
    name="linear",
    slots=("linear", "linear"),
    named_after=tuple(UNITS),
    used=lambda shape: shape.settings.model in ("auto", *UNITS),
    allocate=_allocate,
    start=_start,
    observe=_observe,
    propose=_propose,
    shift=_shift,
    restart=_restart,
    explain=_explain,
)
