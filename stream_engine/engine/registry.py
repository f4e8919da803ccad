"""Finds adapters by URL scheme, and other libraries' models by library, among installed entry points."""

from importlib.metadata import entry_points
from typing import Any, cast

from ..errors import UsageError
from .addresses import scheme_of
from .learner import Family
from .ports import Reading, Sink, Source, Writing


def source_for(address: str, reading: Reading, *more_files: str) -> Source:
    return cast(Source, _adapter("source", address)(address, reading, *more_files))


def sink_for(address: str, writing: Writing) -> Sink:
    return cast(Sink, _adapter("sink", address)(address, writing))


def family_for(library: str, model: object) -> Family:
    return cast(Family, entry_points(group="stream_engine.models")[library].load()(model))


def _adapter(kind: str, address: str) -> Any:
    scheme = scheme_of(address)
    adapters = entry_points(group=f"stream_engine.{kind}s")
    if scheme not in adapters.names:
        known = ", ".join(f"{name}://" for name in sorted(adapters.names - {"stdio", "file"}))
        raise UsageError(f"There is no {kind} for {scheme}:// addresses; use a file's path, - or {known}.")
    return adapters[scheme].load()
