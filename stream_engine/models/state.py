"""Everything that a stream has learnt, stage by stage."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..numerics.arrays import LINE, Floats, Ints, zeros
from . import candidates
from .candidates.contract import Context, Shape
from .forecast import Layout
from .scoring import Scoring, new_proposals, new_scoring
from .scoring.mix import NAIVE
from .transform import count_logged
from .window import new_window

_LARGEST_TEMPLATE = 32_768  # values in the window; a larger one is not worth keeping

Builder = Callable[[Any], Any]


class State(NamedTuple):
    logged: int  # how many of the first columns are modelled as logarithms
    context: Context  # the window, and what else the candidates share
    candidates: Any  # the state of each
    used: int  # a bit for each that is run
    scoring: Scoring
    methods: Ints  # (slots,) each one's index in `METHODS`
    report: Floats  # (channels, report) the latest forecast
    follows_news: bool  # a gap is forecast anew at each tick at which any column has a value


def new_state(shape: Shape) -> State:
    """A copy of a template, since building each stage takes as long as hundreds of ticks do."""
    if shape.width * shape.settings.window_length > _LARGEST_TEMPLATE:
        return _build(shape)
    image, lay_over = _template(shape)
    memory = zeros(image.shape, np.uint8)
    memory[:] = image
    state: State = lay_over(memory)
    return state


def arrays_of(stage: tuple[Any, ...]) -> Iterator[NDArray[Any]]:
    """Those that belong to this stream alone, each once. Read-only ones are shared between streams."""
    return iter({id(array): array for array in _arrays(stage) if array.flags.writeable}.values())


def _arrays(stage: tuple[Any, ...]) -> Iterator[NDArray[Any]]:
    for part in stage:
        if isinstance(part, np.ndarray):
            yield part
        elif isinstance(part, tuple):
            yield from _arrays(part)


def _build(shape: Shape) -> State:
    settings, channels, inputs, guest = shape
    window, slots = new_window(settings, channels, inputs), candidates.SLOT_NAMES
    scoring = new_scoring(settings, channels, slots, candidates.FIRST_SLOT["guest"] if guest else NAIVE)
    return State(
        count_logged(settings, channels, inputs),
        Context(window, scoring.mixer, new_proposals(len(slots), settings.horizon), settings.horizon),
        *candidates.allocate(shape, window),
        scoring,
        np.array([candidates.METHODS.index(name) for name in candidates.name_slots(settings.model)]),
        Layout.of(settings, timed=True).blank(channels),
        settings.model != "auto",
    )


@functools.lru_cache(maxsize=8)
def _template(shape: Shape) -> tuple[Any, Builder]:
    """The bytes of a new state's arrays, end to end, and a function that lays a state over a copy."""
    state, image, layout, places = _build(shape), bytearray(), [], {}
    for place, array in enumerate(array for array in arrays_of(state) if array.size):
        layout.append((array.shape, array.dtype, len(image)))
        places[id(array)] = place
        image.extend(array.tobytes() + bytes(-array.nbytes % LINE))

    def builder(part: Any) -> Builder:
        if id(part) in places:
            return operator.itemgetter(places[id(part)])
        if isinstance(part, tuple) and any(id(array) in places for array in _arrays(part)):
            stage, fields = type(part), [builder(field) for field in part]
            return lambda arrays: stage(*[field(arrays) for field in fields])
        return lambda arrays: part

    build = builder(state)
    return np.frombuffer(image, np.uint8), lambda memory: build(
        [np.ndarray(size, dtype, memory, offset) for size, dtype, offset in layout]
    )
