"""The window's median: the level to which bursts, counts and heavy-tailed noise come back."""

import numpy as np

from ..numerics.arrays import Record, Records, records
from ..numerics.jit import allocating
from ..numerics.vectors import median
from . import history as window
from .history import History
from .ledger import GOLDEN

_SAMPLE, _SPAN = 47, 512
_LONGEST_WAIT = 64


def new_medians(channels: int) -> Records:
    return records(channels, level=float, due=int)


@allocating
def measure(own: Record, history: History, c: int) -> None:
    """Take the median of a sample. It is spaced by the golden ratio, so it follows no season."""
    values, observed = window.past(history, c), window.past_observed(history, c)
    span, sample, count = min(window.usable_ticks(history, c), _SPAN), np.empty(_SAMPLE), 0
    for k in range(min(span, _SAMPLE)):
        age = int(k * GOLDEN % 1 * span) if span > _SAMPLE else k
        if observed[age]:
            sample[count], count = values[age], count + 1
    own.level = median(sample[:count]) if count else values[0]
    own.due = history.clock[0].ticks + min(span // 4, _LONGEST_WAIT)
