"""How kernels are compiled and cached.

`entry` marks what Python calls: cached on disk, and run without the GIL. The other decorators mark
functions that are compiled into whichever entry uses them.
"""

import functools
import hashlib
import logging
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache, InTreeCacheLocator
from numba.core.runtime import rtsys
from numba.extending import intrinsic, register_jitable

from .parts import PartCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

log = logging.getLogger(__name__)


def _compiled_with(**options: Any) -> Callable[[Function], Function]:
    # No flag here assumes that NaN is absent: NaN is how a missing value arrives.
    shared = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
    return cast(
        "Callable[[Function], Function]", register_jitable(pipeline_class=PartCompiler, **(shared | options))
    )


# Counting references to every array of a stage would cost more than the stage's arithmetic.
kernel = _compiled_with(_nrt=False, forceinline=False)
inlined = _compiled_with(_nrt=False, forceinline=True)
# A sum is only vectorised if its terms may be reordered.
reduction = _compiled_with(_nrt=False, forceinline=True, fastmath={"contract", "reassoc"})
# Refits borrow their scratch memory, so that an idle key does not hold it.
allocating = _compiled_with(_nrt=True, forceinline=False)


def primitive(definition: Callable[..., Any]) -> Callable[..., Any]:
    """An operation written as LLVM instructions: `definition` returns a signature and a builder."""
    return cast("Callable[..., Any]", intrinsic(definition))


def slicing(function: Function) -> Function:
    """Paste a function into its callers: without reference counts, a slice cannot be returned."""
    return cast("Function", numba.njit(function, inline="always"))


@functools.cache
def _sources_digest(folder: Path) -> bytes:
    """Of every file that an entry in `folder` may compile in: imports run one way, down to the numerics."""
    numerics = Path(__file__).parent
    folders = {numerics} if folder == numerics else {numerics, numerics.with_name("models"), folder}
    paths = sorted(path for each in folders for path in each.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


@functools.cache
def _announce_compiling() -> None:
    log.info("Compiling the kernels for this machine. This takes up to a minute, on the first run only.")


class _Cache(FunctionCache):  # type: ignore[misc]
    """numba's disk cache, made to notice an edit to any kernel and to survive a damaged file."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _sources_digest(Path(function.__code__.co_filename).parent)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first load all that compiling needs, which is 10 MB and a fifth of a start.
        rtsys.initialize(context)
        with suppress(OSError):
            try:
                return self._load_overload(signature, context)
            except (EOFError, pickle.UnpicklingError):
                self.flush()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full or read-only disk costs the next run a compile, and nothing else
            super().save_overload(signature, compiled)


class _BesideTheSource(InTreeCacheLocator):  # type: ignore[misc]
    def ensure_cache_path(self) -> None:
        """numba passes over a folder that it cannot write to, even if the kernels are there."""


class _InstalledCache(_Cache):
    """What `stream-engine warmup` left in an installation that may since have become read-only."""

    class _impl_class(CompileResultCacheImpl):  # type: ignore[misc]
        _locator_classes = (_BesideTheSource,)


class _Caches:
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


def entry(function: Function) -> Function:
    """Compile a function that Python calls."""
    dispatcher: Any = numba.jit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    dispatcher._cache = _Caches(function)
    return cast("Function", dispatcher)
