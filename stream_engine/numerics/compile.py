"""How kernels are compiled. With `cache.py` and `simd.py`, this is all that touches numba's internals.

`entry` marks what Python calls: cached on disk, and run without the GIL. The other decorators mark
functions that are compiled into whichever entry uses them.
"""

import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
from numba.core import cgutils, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.imputils import impl_ret_borrowed
from numba.core.runtime.context import NRTContext
from numba.core.typing.templates import AttributeTemplate
from numba.experimental import structref
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    models,
    register_jitable,
    register_model,
)

from .cache import Caches

Function = TypeVar("Function", bound=Callable[..., Any])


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
            kinds = (*(states.kind(index) for index in indices), *shared, *[types.int64] * len(constants))
            plans.append((bit, kind, typing.resolve_function_type(kind, kinds, {}), indices, constants))

        def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            whole, bits, rest = arguments
            for bit, kind, signature, indices, constants in plans:
                with builder.if_then(builder.trunc(builder.lshr(bits, bits.type(bit)), cgutils.bool_t)):
                    own = [states.read(context, builder, whole, index) for index in indices]
                    given = [*own, *cgutils.unpack_tuple(builder, rest), *map(bits.type, constants)]
                    call = context.get_function(kind, signature)
                    call(builder, given)
                    context.add_linking_libs(getattr(call, "libs", ()))
            return context.get_dummy_value()

        return types.none(states, types.int64, shared), build

    return each


def entry(function: Function) -> Function:
    """Compile a function that Python calls."""
    dispatcher: Any = numba.jit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    dispatcher._cache = Caches(function)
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


class _Stage(types.Type):  # type: ignore[misc]
    """A named tuple that stays in memory, and whose fields are loaded where they are read.

    By value, a state is some 1,500 words, which each call would copy and LLVM would spend its time on.
    """

    def __init__(self, fields: Any) -> None:
        self.fields = fields
        super().__init__(f"stage {fields}")

    @property
    def key(self) -> Any:
        return self.fields

    def kind(self, index: int) -> Any:
        field = self.fields[index]
        return _Stage(field) if isinstance(field, types.BaseNamedTuple) else field

    def read(self, context: Any, builder: Any, pointer: Any, index: int) -> Any:
        kind, place = self.kind(index), cgutils.gep_inbounds(builder, pointer, 0, index)
        return place if isinstance(kind, _Stage) else context.unpack_value(builder, kind, place)


register_model(_Stage)(
    lambda manager, kind: models.PrimitiveModel(
        manager, kind, manager[kind.fields].get_data_type().as_pointer()
    )
)


@infer_getattr
class _StageFields(AttributeTemplate):  # type: ignore[misc]
    key = _Stage

    def generic_resolve(self, stage: _Stage, name: str) -> Any:
        return stage.kind(stage.fields.fields.index(name)) if name in stage.fields.fields else None


@lower_getattr_generic(_Stage)  # type: ignore[untyped-decorator]
def _read_field(context: Any, builder: Any, stage: _Stage, pointer: Any, name: str) -> Any:
    index = stage.fields.fields.index(name)
    return impl_ret_borrowed(
        context, builder, stage.kind(index), stage.read(context, builder, pointer, index)
    )


@primitive
def unbox(_: Any, handle: Any) -> Any:
    """The state in a handle."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        meminfo = cgutils.create_struct_proxy(handle)(context, builder, value=arguments[0]).meminfo
        address = NRTContext(context, True).meminfo_data(builder, meminfo)
        return builder.bitcast(address, context.get_value_type(signature.return_type))

    return _Stage(handle.field_dict["state"])(handle), build


@primitive
def as_stage(_: Any, fields: Any) -> Any:
    """A named tuple, with no stage among its fields, as a stage that lasts until the calling kernel returns.

    A kernel that took both forms would be compiled twice.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if isinstance(fields, _Stage):
            return arguments[0]
        pointer = cgutils.alloca_once(builder, context.get_data_type(fields), zfill=False)
        builder.store(context.get_value_as_data(builder, fields, arguments[0]), pointer)
        return pointer

    return (fields if isinstance(fields, _Stage) else _Stage(fields))(fields), build


def bind(function: Callable[..., Any], handle: Any, *axes: int) -> Any:
    """An entry for a handle and C-contiguous float64 arrays with that many axes each.

    It skips numba's dispatch on types, which costs as much as a tick.
    """
    return _bound(function, handle._numba_type_, axes)


@functools.cache
def _bound(function: Any, handle_type: Any, axes: tuple[int, ...]) -> Any:
    signature = (handle_type, *(types.Array(types.float64, count, "C") for count in axes))
    return function.compile(signature)
