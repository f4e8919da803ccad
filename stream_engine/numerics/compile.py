"""How kernels are compiled and cached. With `simd.py`, this is all that touches numba's internals.

`entry` marks what Python calls: cached on disk, and run without the GIL. The other decorators mark
functions that are compiled into whichever entry uses them.
"""

import functools
import hashlib
import logging
import pickle
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
from llvmlite.binding import parse_assembly
from numba.core import cgutils, types
from numba.core.caching import CompileResultCacheImpl, FunctionCache, InTreeCacheLocator
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.runtime import rtsys
from numba.core.runtime.context import NRTContext
from numba.experimental import structref
from numba.extending import intrinsic, register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

log = logging.getLogger(__name__)

_IMPORT = re.compile(r"^from (\.+)([\w.]*) import (\([^)]*|.*)", re.MULTILINE)


class _Bitcode(JITCodeLibrary):  # type: ignore[misc]
    # With no machine code, there is no variable to point at the function's environment.
    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _PartCompiler(Compiler):  # type: ignore[misc]
    """Compiles a function only as far as its callers need.

    numba optimises every function together with all that it calls, and makes machine code of it, although
    only an entry's is ever run. Leaving both to the entry halves the time that a first run waits, as
    `benchmarks/startup.py` shows.
    """

    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing, target, _Bitcode(target.codegen(), "part"), *rest)


def _compiled_with(**options: Any) -> Callable[[Function], Function]:
    # No flag here assumes that NaN is absent: NaN is how a missing value arrives.
    shared = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
    return cast(
        "Callable[[Function], Function]", register_jitable(pipeline_class=_PartCompiler, **(shared | options))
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


def fan_out(calls: Sequence[tuple[int, Callable[..., Any], Sequence[int], Sequence[int]]]) -> Any:
    """A kernel `(states, enabled, arguments)` that makes each call whose bit is set in `enabled`.

    A call (bit, function, indices, constants) is `function(*states[indices], *arguments, *constants)`.
    A compiled loop cannot do this, because the states differ in type.
    """

    @primitive
    def each(typing: Any, states: Any, enabled: Any, shared: Any) -> Any:
        plans = []
        for bit, function, indices, constants in calls:
            kind = typing.resolve_value_type(function)
            kinds = (*(states[index] for index in indices), *shared, *[types.int64] * len(constants))
            plans.append((bit, kind, typing.resolve_function_type(kind, kinds, {}), indices, constants))

        def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            whole, bits, rest = arguments
            for bit, kind, signature, indices, constants in plans:
                with builder.if_then(builder.trunc(builder.lshr(bits, bits.type(bit)), cgutils.bool_t)):
                    own = [builder.extract_value(whole, index) for index in indices]
                    given = [*own, *cgutils.unpack_tuple(builder, rest), *map(bits.type, constants)]
                    call = context.get_function(kind, signature)
                    call(builder, given)
                    context.add_linking_libs(getattr(call, "libs", ()))
            return context.get_dummy_value()

        return types.none(states, types.int64, shared), build

    return each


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
    log.info("Compiling the kernels for this machine. This takes up to a minute, on the first run only.")


class _Cache(FunctionCache):  # type: ignore[misc]
    """numba's disk cache, made to notice an edit to any kernel and to survive a damaged file."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _sources_digest(Path(function.__code__.co_filename))

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first load all that compiling needs, which is 10 MB and a fifth of a start.
        rtsys.initialize(context)
        with suppress(OSError):
            try:
                return self._load_overload(signature, context)
            except (EOFError, pickle.UnpicklingError, ImportError, AttributeError):  # or another release's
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


@structref.register
class _HandleType(types.StructRef):  # type: ignore[misc]
    pass


class Handle(structref.StructRefProxy):  # type: ignore[misc]
    """A state, boxed once. Unpacking its arrays on every call would cost several ticks' time."""


structref.define_proxy(Handle, _HandleType, ["state"])


@entry
def box(state: Any) -> Any:
    return Handle(state)


@primitive
def unbox(_: Any, handle: Any) -> Any:
    """The state in a handle, for code that counts no references: `handle.state` would count each array's."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        meminfo = cgutils.create_struct_proxy(handle)(context, builder, value=arguments[0]).meminfo
        payload = cgutils.create_struct_proxy(handle.get_data_type())
        pointer = context.get_value_type(handle.get_data_type()).as_pointer()
        address = builder.bitcast(NRTContext(context, True).meminfo_data(builder, meminfo), pointer)
        return payload(context, builder, ref=address).state

    return handle.field_dict["state"](handle), build


def bind(function: Callable[..., Any], handle: Any, *axes: int) -> Any:
    """An entry for a handle and C-contiguous float64 arrays with that many axes each.

    It skips numba's dispatch on types, which costs as much as a tick.
    """
    return _bound(function, handle._numba_type_, axes)


@functools.cache
def _bound(function: Any, handle_type: Any, axes: tuple[int, ...]) -> Any:
    signature = (handle_type, *(types.Array(types.float64, count, "C") for count in axes))
    compiled = function.compile(signature)
    # numba keeps some 20 MB of LLVM code for linking into compiled callers, and a bound entry has none.
    function.overloads[signature].library._shared_module = parse_assembly("")
    return compiled
