"""The latest cycles of the channel's own rhythm, repeated: that of a thermostat, or of an hourly job.

Analogs reach back at least a horizon, so over a long one they cannot use these.
"""

from ...numerics.compile import inlined
from ...numerics.simd import WIDTH, load, on_stack, store
from ...numerics.vectors import median_of_five
from ..window.history import past
from .contract import Candidate, Context, offer, wanted


@inlined
def _propose(_: int, context: Context, c: int, slot: int) -> None:
    window, offers, paths = context.window, context.proposals.offers[0], context.proposals.paths[slot:]
    period, values, spread = (
        window.seasons.channels[c].rhythm,
        past(window.history, c),
        context.proposals.spreads[2],
    )
    if not (period and offers.thorough) or offers.idle:
        return
    cycles, room, phase = min(min(window.gates[c].seen, window.history.window) // period, 5), on_stack(5), 0
    for first in range(0, wanted(context), WIDTH):
        for lane in range(WIDTH):
            for k in range(5):
                room[k * WIDTH + lane] = values[
                    (k if k < cycles else k - cycles if k < 2 * cycles else 0) * period + period - 1 - phase
                ]
            phase = phase + 1 if phase + 1 < period else 0
        a, b, d, e, f = (
            load(room, 0),
            load(room, WIDTH),
            load(room, 2 * WIDTH),
            load(room, 3 * WIDTH),
            load(room, 4 * WIDTH),
        )
        middle = median_of_five(a, b, d, e, f)
        store(paths[0], first, a)
        store(paths[1], first, middle)
        store(
            spread,
            first,
            0.25 * (abs(a - middle) + abs(b - middle) + abs(d - middle) + abs(e - middle) + abs(f - middle)),
        )
    offer(context, slot)
    offer(context, slot + 1)


RHYTHM = Candidate(
    name="rhythm",
    slots=("seasonal",) * 2,
    used=lambda shape: shape.settings.model == "auto",
    allocate=lambda shape, window: 0,
    start=None,
    observe=None,
    propose=_propose,
    shift=None,
    restart=None,
    explain=None,
)
