"""Where compiled kernels are kept between runs, and when they are stale."""

import functools
import hashlib
import logging
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from llvmlite.binding import add_symbol, parse_assembly
from numba.core import types
from numba.core.caching import CompileResultCacheImpl, FunctionCache, InTreeCacheLocator
from numba.core.runtime import _nrt_python

log = logging.getLogger(__name__)

_IMPORT = re.compile(r"^from (\.+)([\w.]*) import (\([^)]*|.*)", re.MULTILINE)


@functools.cache
def _imported_by(source: Path) -> list[Path]:
    """Our own modules that it names. They are always imported relatively; parsing would slow each start."""
    found = []
    for dots, module, names in _IMPORT.findall(source.read_text("utf-8")):
        base = source.parents[len(dots) - 1].joinpath(*module.split("."))
        for stem in (base, *(base / name for name in re.findall(r"\w+", names))):
            found += [path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()]
    return found


@functools.cache
def _sources_digest(source: Path) -> bytes:
    """Of every file that an entry in `source` may compile in: those that it imports, however indirectly."""
    paths = [source]
    for path in paths:
        paths += set(_imported_by(path)).difference(paths)
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).digest()


@functools.cache
def _announce_compiling() -> None:
    log.info("Compiling the kernels for this machine. This takes a minute or so, on the first run only.")


@functools.cache
def _name_runtime() -> None:
    """The half of `rtsys.initialize` that a cached entry needs. The other wakes 20 MB of LLVM's compiler."""
    for name, address in _nrt_python.c_helpers.items():
        add_symbol(name if name.startswith("_") else f"NRT_{name}", address)


class _Cache(FunctionCache):  # type: ignore[misc]
    """numba's disk cache, made to notice an edit to any kernel and to survive a damaged file."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _sources_digest(Path(function.__code__.co_filename))

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first load all that compiling needs, which is 10 MB and a fifth of a start.
        _name_runtime()
        with suppress(OSError):
            try:
                return self._load_overload(signature, context)
            except (EOFError, pickle.UnpicklingError, ImportError, AttributeError):  # or another release's
                self.flush()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # numba stores LLVM code for linking into compiled callers, and only Python deals in handles. Loading
        # the step's would take 30 MB and a tenth of a second, where its functions' names are enough.
        kinds = compiled.signature.return_type, *compiled.signature.args
        if any(isinstance(kind, types.StructRef) for kind in kinds):
            names = (function.name for function in compiled.library.get_defined_functions())
            stubs = "".join(f'define void @"{name}"() {{ ret void }}\n' for name in names)
            compiled.library._shared_module = parse_assembly(stubs)
        with suppress(OSError):  # a full or read-only disk costs the next run a compile, and nothing else
            super().save_overload(signature, compiled)


class _BesideTheSource(InTreeCacheLocator):  # type: ignore[misc]
    def ensure_cache_path(self) -> None:
        """numba passes over a folder that it cannot write to, even if the kernels are there."""


class _InstalledCache(_Cache):
    """What `stream-engine warmup` left in an installation that may since have become read-only."""

    class _impl_class(CompileResultCacheImpl):  # type: ignore[misc]
        _locator_classes = (_BesideTheSource,)


class Caches:
    """Kernels are looked for where numba can write, and then in the installation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._caches: list[_Cache] = []
        with suppress(RuntimeError):  # numba found no folder that it can write to
            self._caches.append(_Cache(function))
        if not (self._caches and numba.config.CACHE_DIR):
            self._caches.append(_InstalledCache(function))
        self.cache_path = self._caches[0].cache_path
        self.save_overload = self._caches[0].save_overload

    def load_overload(self, signature: Any, context: Any) -> Any:
        for cache in self._caches:
            if (compiled := cache.load_overload(signature, context)) is not None:
                return compiled
        _announce_compiling()
        return None
