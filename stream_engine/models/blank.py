"""New states as copies of a blank one: building each stage takes as long as hundreds of ticks do."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..numerics.arrays import LINE, zeros
from .settings import Settings
from .state import State, new_state
from .structures import Structures

_LARGEST = 32_768  # values in the window; a larger blank is not worth keeping

Builder = Callable[[Any], Any]


def blank_state(settings: Settings, channels: int, inputs: int) -> State:
    if (channels + inputs) * settings.window_length > _LARGEST:
        return new_state(settings, channels, inputs)
    image, build = _blank(settings, channels, inputs)
    memory = zeros(image.shape, np.uint8)
    memory[:] = image
    state: State = build(memory)
    return state


@functools.lru_cache(maxsize=8)
def _blank(settings: Settings, channels: int, inputs: int) -> tuple[Any, Builder]:
    """The bytes of a new state's arrays, end to end, and a function that lays a state over a copy."""
    image = bytearray()

    def builder(part: Any) -> Builder:
        if isinstance(part, np.ndarray):
            shape, dtype, offset = part.shape, part.dtype, len(image)
            image.extend(part.tobytes() + bytes(-part.nbytes % LINE))
            return lambda memory: np.ndarray(shape, dtype, memory, offset)
        if isinstance(part, tuple) and not isinstance(part, Structures):
            stage, fields = type(part), [builder(field) for field in part]
            return lambda memory: stage(*[field(memory) for field in fields])
        return lambda memory: part

    build = builder(new_state(settings, channels, inputs))
    return np.frombuffer(image, np.uint8), build
