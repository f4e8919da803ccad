"""The scale on which columns are modelled. Medians and quantiles pass through a rising function unchanged."""

import math

from ..numerics.compile import inlined, kernel
from ..numerics.simd import WIDTH, Lanes, load, on_stack, store
from .settings import LARGEST, Settings

_LOG_REACH = 30  # times the greatest value seen, for each step ahead


def count_logged(settings: Settings, channels: int, inputs: int) -> int:
    """How many of the first columns are modelled as logarithms."""
    return {None: 0, "log": channels, "log-all": channels + inputs}[settings.transform]


def spell(names: list[str], logged: int) -> list[str]:
    return [f"ln({name})" if c < logged else name for c, name in enumerate(names)]


@inlined
def forward(logged: bool, value: float) -> float:
    """NaN if the value cannot be used."""
    if logged:
        return math.log(value) if 0 < value <= LARGEST else math.nan
    return value if abs(value) <= LARGEST else math.nan


@inlined
def invert(logged: bool, value: float) -> float:
    return math.exp(value) if logged else value


@kernel
def invert_steps(steps: Lanes, ahead: Lanes, highest: float) -> Lanes:
    """Of logarithms. A modest error in those can be any multiple, so that is limited for each step ahead."""
    room = on_stack(2)
    store(room, 0, steps)
    store(room, WIDTH, ahead)
    for lane in range(WIDTH):
        most = math.exp(highest) * _LOG_REACH * room[WIDTH + lane] if room[lane] > highest else math.inf
        room[lane] = min(math.exp(room[lane]), most)
    return load(room, 0)
