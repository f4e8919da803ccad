"""Lets a recording supply the model and clock options that its replay leaves out."""

import dataclasses
import logging
import os
from collections.abc import Collection, Sequence
from typing import TypeVar

from ..engine.addresses import path_of
from ..engine.options import EngineOptions
from ..state import recording

log = logging.getLogger(__name__)

Options = TypeVar("Options", bound=EngineOptions)

# Giving the first of a group sets the recorded rest aside, because they might not fit it.
_GROUPS = {
    "every": ("agg", "fill", "stale", "join"),
    "model": ("lags", "degree", "window", "units", "activation"),
}


def with_recorded(options: Options, given: Collection[str], addresses: Sequence[str]) -> Options:
    path = path_of(addresses[0]) if addresses else None
    if not (path and os.path.isfile(path) and recording.is_recording(path)):  # noqa: PTH113 - it never raises
        return options
    with recording.mapped(path) as (_, recipe, _):
        recorded = recipe.options if recipe else EngineOptions()
    chosen = {*given, *_changed(options)}
    chosen.update(
        *(rest for first, rest in _GROUPS.items() if first in chosen and _differs(first, options, recorded))
    )
    taken = {name: getattr(recorded, name) for name in _changed(recorded) if name not in chosen}
    if taken:
        log.info("Taken from the recording: %s.", ", ".join(name.replace("_", "-") for name in taken))
    return dataclasses.replace(options, **taken)


def _differs(name: str, a: EngineOptions, b: EngineOptions) -> bool:
    return bool(getattr(a, name) != getattr(b, name))


def _changed(options: EngineOptions) -> list[str]:
    return [
        field.name
        for field in dataclasses.fields(EngineOptions)
        if _differs(field.name, options, EngineOptions())
    ]
