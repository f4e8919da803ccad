"""Moves a channel's past to meet a new level, and back again if that proves to have been a burst."""

from ..numerics.jit import inlined, kernel
from . import history, ledger
from .state import State

_LONGEST_BURST = 256


@inlined
def shift(state: State, c: int, value: float, before: float) -> None:
    """`value` confirms a jump from `before`, which is not to be learnt."""
    own, extent = state.gates[c], state.history.extent[c]
    # Only a jump that dwarfs the window can be told from a swing back within it.
    far = abs(own.jump) > (extent.high - extent.low) / 2 and not is_back(state, c, value)
    own.moved, own.moved_from, own.moved_at = own.jump * far, before, state.history.clock[0].ticks
    _move(state, c, own.jump)
    if c < len(state.bridges):
        state.intervals.channels[c].anchor += own.jump


@inlined
def is_back(state: State, c: int, value: float) -> bool:
    own = state.gates[c]
    recent = state.history.clock[0].ticks - own.moved_at < _LONGEST_BURST
    return bool(abs(value - own.moved_from) < abs(own.moved) / 4 and recent)


@inlined
def undo(state: State, c: int) -> None:
    _move(state, c, -state.gates[c].moved)
    state.gates[c].moved = 0.0


@kernel
def _move(state: State, c: int, jump: float) -> None:
    """All that came before the latest jump."""
    since, now = state.gates[c].moved_at, state.history.clock[0].ticks
    history.shift(state.history, c, now - since + 1, jump)
    state.recursive.model.axes[c].centre += jump
    state.joint.units.axes[c].centre += jump
    if c < len(state.solos.plan):
        state.solos.model.axes[c, 0].centre += jump
    if c < len(state.bridges):
        ledger.shift(state.ledger, c, since, now, jump)
        state.medians[c].due = 0
