"""The scale on which columns are modelled. Medians and quantiles pass through a rising function unchanged."""

import math

from ..numerics.arrays import Floats
from ..numerics.compile import inlined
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


@inlined
def invert_steps(logged: bool, steps: Floats, highest: float, gap: int) -> None:
    """In place. A modest error in logarithms can be any multiple, so that is limited for each step ahead."""
    for step in range(len(steps) if logged else 0):
        most = highest + math.log(_LOG_REACH * (step + 1 + gap)) if steps[step] > highest else highest
        steps[step] = math.exp(most if steps[step] > most else steps[step])
