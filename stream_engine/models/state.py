"""Everything that a stream has learnt, stage by stage, and the one handle that carries it into numba."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.runtime.context import NRTContext
from numba.experimental import structref
from numpy.typing import NDArray

from ..numerics.arrays import Floats, Records, records, zeros
from ..numerics.jit import entry, primitive
from ..numerics.vectors import padded
from .analog import Analog, new_analog
from .factors import Factors, new_factors
from .forecast import CANDIDATES, MODEL, READY, RELATED, SKILL, SLOTS, SUMMARY
from .gate import new_gates
from .history import History, new_history
from .interval import Intervals, new_intervals
from .ledger import Ledger, new_ledger
from .linear import Linear, new_linear
from .median import new_medians
from .mixer import Mixer, new_mixer
from .recursive import Recursive, new_recursive
from .refit import start_plan
from .related import count_slots
from .settings import Settings
from .solos import MOST_CHANNELS, new_solos
from .structures import Structures, list_structures
from .surprise import new_tails
from .trend import new_trends
from .units import UNITS, new_units


class State(NamedTuple):
    """Inputs follow the channels. They are stored and filtered like them, but not reported."""

    history: History
    gates: Records
    trends: Records
    medians: Records
    linear: Linear
    joint: Linear  # of no channels, unless there are units or other columns
    analog: Analog
    factors: Factors
    recursive: Recursive
    solos: Recursive
    ledger: Ledger
    mixer: Mixer
    intervals: Intervals
    tails: Records
    mode: Records  # (1,) which stages run; joint: that readout's name; logged: how many channels are
    paths: Floats  # (candidates, padded horizon) of the channel in hand
    issued: Floats  # (2, padded horizon) and its values and half-widths
    bridges: Floats  # (channels, padded horizon) what stands in for the next ticks if they are missing
    report: Floats  # (channels, report) the latest forecast


def choose_structures(settings: Settings, width: int) -> Structures:
    """Raises a `UsageError` if the RRC would be too large."""
    if settings.model in ("auto", "rrc"):
        return list_structures(width, settings.lags, settings.degree)
    return list_structures(1, 1, 1)


def new_state(settings: Settings, channels: int, inputs: int) -> State:
    width, horizon, model = channels + inputs, int(settings.horizon), settings.model
    auto, recursive = model == "auto", model in ("auto", "rrc")
    direct, joint = auto or model in UNITS, CANDIDATES.index(model) if model in UNITS else RELATED
    logged = {None: 0, "log": channels, "log-all": width}[settings.transform]
    mode = records(
        1, auto=bool, kalman=bool, rests=bool, direct=bool, recursive=bool, ready=bool, joint=int, logged=int
    )
    # Inputs are given to be used, and may be known in advance, which only the RRC can follow exactly.
    mode[0] = auto, model in ("auto", "kalman"), auto and not inputs, direct, recursive, False, joint, logged

    history = new_history(width, settings.window_length, horizon)
    shape, apart = (settings.lags, settings.degree), auto and width > 1 and channels <= MOST_CHANNELS
    structures = choose_structures(settings, width)
    has_joint = model in UNITS or (auto and width > 1)
    ledger = new_ledger(channels, horizon)
    report = np.full((channels, SUMMARY + 3 * horizon), np.nan)
    report[:, [READY, MODEL, SKILL]] = 0
    state = State(
        history,
        new_gates(width, model != "naive"),
        new_trends(width),
        new_medians(channels),
        new_linear(channels * direct, horizon, 0, new_units(Settings(), 1)),
        new_linear(channels * has_joint, horizon, count_slots(channels, inputs), new_units(settings, width)),
        new_analog(channels * auto, history, horizon),
        new_factors(width, structures.factors * recursive, history.window),
        new_recursive(channels, inputs, horizon, structures),
        new_solos(channels * apart, horizon, list_structures(1, *(shape if apart else (1, 1)))),
        ledger,
        new_mixer(channels, ledger.groups, horizon),
        new_intervals(channels, ledger.groups, horizon, float(settings.level)),
        new_tails(channels),
        mode,
        zeros((SLOTS, padded(horizon))),
        zeros((2, padded(horizon))),
        zeros((channels, padded(horizon))),
        report,
    )
    start_plan(state.recursive.plan)
    return state


def arrays_of(stage: tuple[Any, ...]) -> Iterator[NDArray[Any]]:
    """Those that belong to this stream alone."""
    for part in stage:
        if isinstance(part, np.ndarray):
            yield part
        elif isinstance(part, tuple) and not isinstance(part, Structures):
            yield from arrays_of(part)


@structref.register
class _HandleType(types.StructRef):  # type: ignore[misc]
    pass


class Handle(structref.StructRefProxy):  # type: ignore[misc]
    """A state, boxed once. Unpacking its arrays on every call would cost several ticks' time."""


structref.define_proxy(Handle, _HandleType, ["state"])


@entry
def box(state: State) -> Any:
    return Handle(state)


@primitive
def unbox(_: Any, handle: Any) -> Any:
    """The state in a handle, for code that counts no references: `handle.state` would count each array's."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        meminfo = cgutils.create_struct_proxy(handle)(context, builder, value=arguments[0]).meminfo
        payload = cgutils.create_struct_proxy(handle.get_data_type())
        pointer = context.get_value_type(handle.get_data_type()).as_pointer()
        address = builder.bitcast(NRTContext(context, True).meminfo_data(builder, meminfo), pointer)
        return payload(context, builder, ref=address).state

    return handle.field_dict["state"](handle), build
