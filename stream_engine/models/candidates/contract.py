"""What a candidate is: a method that proposes forecasts to the mix.

Every hook must be given, as a function or as None, so that none is forgotten. `own` is what `allocate`
returned, and `c` a column. All hooks but `used`, `allocate` and `explain` are compiled.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...numerics.compile import inlined
from ..scoring import Proposals
from ..scoring.mix import Mixer
from ..settings import Settings
from ..window import Window

Hook = Callable[..., None] | None


class Shape(NamedTuple):
    settings: Settings
    channels: int
    inputs: int
    guest: bool = False  # another library's model makes the forecasts

    @property
    def width(self) -> int:
        return self.channels + self.inputs


class Names(NamedTuple):
    """Of the columns."""

    given: list[str]
    modelled: list[str]  # such as ln(price)


class Context(NamedTuple):
    """What every hook may read. Only the proposals may be written."""

    window: Window
    mixer: Mixer
    proposals: Proposals
    horizon: int


@dataclass(frozen=True, kw_only=True)
class Candidate:
    name: str  # of its state
    slots: tuple[str, ...]  # the method's name in records, for each forecast that it proposes
    named_after: tuple[str, ...] = ()  # models that lend it their own name instead
    early: bool = False  # it can propose before the channel has a scale, and so before `start`
    builds_on: str | None = None  # an earlier candidate, whose state each compiled hook gets after `own`

    # (shape): whether a stream runs it.
    used: Callable[[Shape], bool]
    # (shape, window): its state, of arrays, numbers and named tuples of those, whose types never vary. If
    # it is not used, the shape has no columns. Arrays are saved, unless read-only: those are shared by keys.
    allocate: Callable[[Shape, Window], Any]
    # (own, context, c): the column has had enough values to have a scale.
    start: Hook
    # (own, context, slot): every column of a tick is in the window. `slot` is its first.
    observe: Hook
    # (own, context, c, slot): write the `wanted` steps of `context.proposals.paths[slot:]`, and `offer` each.
    propose: Callable[..., None]
    # (own, context, c, jump): the column's past has moved by `jump`, to meet a new level.
    shift: Hook
    # (own, context, c): the channel's law has broken, so what was learnt before should be dropped.
    restart: Hook
    # (own, c, names, shares of its slots in the mix): fields of the channel's `ChannelExplanation`.
    explain: Callable[..., dict[str, Any]] | None


@inlined
def wanted(context: Context) -> int:
    """How many steps to propose at this tick. Nothing else that a candidate does may depend on it."""
    return int(context.proposals.offers[0].steps)


@inlined
def offer(context: Context, slot: int) -> None:
    context.proposals.offers[0].active |= 1 << slot
