"""Finds the adapter for an address by its URL scheme, among the entry points of installed packages."""

import re
from importlib.metadata import entry_points
from typing import Any, cast

from ..errors import UsageError
from .ports import Reading, Sink, Source, Writing


def source_for(address: str, reading: Reading, *more_files: str) -> Source:
    return cast(Source, _adapter("source", address)(address, reading, *more_files))


def sink_for(address: str, writing: Writing) -> Sink:
    return cast(Sink, _adapter("sink", address)(address, writing))


def scheme_of(address: str) -> str:
    url = re.match(r"([a-z][a-z0-9+.-]*)://", address, re.IGNORECASE)
    return url[1].lower() if url else "stdio" if address == "-" else "file"


def _adapter(kind: str, address: str) -> Any:
    scheme = scheme_of(address)
    adapters = entry_points(group=f"stream_engine.{kind}s")
    if scheme not in adapters.names:
        known = ", ".join(f"{name}://" for name in sorted(adapters.names - {"stdio", "file"}))
        raise UsageError(f"There is no {kind} for {scheme}:// addresses; use a file's path, - or {known}.")
    return adapters[scheme].load()
