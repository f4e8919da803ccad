"""Forecasts that await their outcome, so that each is scored only on a tick that came later.

Every step up to 16 ahead is scored. Beyond that the scored steps thin out and the steps between borrow
from their neighbours, which keeps memory in proportion to the horizon rather than to its square.
"""

from typing import NamedTuple

import numpy as np

from ..numerics.arrays import Record, Records, records
from ..numerics.jit import inlined
from .forecast import SLOTS

_EVERY_STEP_UP_TO = 16


class Ledger(NamedTuple):
    probes: Records  # (scored steps,) step: ticks ahead; covers: steps it stands for; first, slot: its ring
    entries: Records  # (channels, the rings of all probes)


def new_ledger(channels: int, horizon: int) -> Ledger:
    steps = [1]
    while steps[-1] < horizon:
        steps.append(min(horizon, steps[-1] + max(1, 2 * steps[-1] // _EVERY_STEP_UP_TO - 1)))
    probes = records(len(steps), step=int, covers=int, first=int, slot=int)
    probes["step"], probes["covers"] = steps, np.diff(steps, prepend=0)
    probes["first"] = probes["slot"] = np.cumsum(steps) - steps
    entries = records(
        channels * sum(steps),
        changes=(float, SLOTS),  # each candidate's forecast, less the anchor
        anchor=float,  # the last value at the time
        mixed=float,
        issued=float,
        width=float,  # half of the interval
        stretch=float,  # how much a gap had widened it
        open=bool,
    )
    return Ledger(probes, entries.reshape(channels, -1))


@inlined
def turn(ledger: Ledger) -> None:
    """Move to the next tick. Each probe's slot then holds the forecast that is due, and takes the new one."""
    for p in range(len(ledger.probes)):
        probe = ledger.probes[p]
        probe.slot = probe.slot + 1 if probe.slot + 1 < probe.first + probe.step else probe.first


@inlined
def current(ledger: Ledger, c: int, p: int) -> Record:
    return ledger.entries[c, np.uint64(ledger.probes[p].slot)]


@inlined
def shift(ledger: Ledger, c: int, jump: float) -> None:
    for slot in range(ledger.entries.shape[1]):
        ledger.entries[c, slot].anchor += jump
