"""Eight floats handled as one value, which LLVM maps to the machine's vector registers.

numba only vectorises long loops, and a tick is made of short ones. Indices count elements from the start
of a C-contiguous array of any shape, and are not checked. An array of singles is widened and narrowed, and
so is one of uint16, which holds bfloat16: the first half of a single.
"""

import operator
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model, type_callable

from .compile import inlined, primitive

Lanes: TypeAlias = Any  # exists only in compiled code
WIDTH = 8
LANE_NUMBERS = np.arange(float(WIDTH))
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_NARROW = ir.VectorType(ir.FloatType(), WIDTH)
_ZERO = ir.Constant(_VECTOR, None)
_WHOLE = ir.VectorType(ir.IntType(64), WIDTH)
_INDICES = ir.VectorType(ir.IntType(32), WIDTH)
_STORED = {types.float64: _VECTOR, types.float32: _NARROW, types.uint16: ir.VectorType(ir.IntType(16), WIDTH)}


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_LANES = _LanesType("lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = signature.args[0]
    if kind.layout != "C" or kind.dtype not in _STORED:
        raise TypeError(f"lanes need a C-contiguous array of floats, not {kind}")
    data = context.make_array(kind)(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _STORED[kind.dtype].as_pointer())


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(_INDICES, order))


@primitive
def load(_: Any, array: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = builder.load(_address(context, builder, signature, arguments), align=4)
        if array.dtype == types.uint16:
            vector = builder.bitcast(builder.shl(builder.zext(vector, _INDICES), _INDICES(16)), _NARROW)
        return builder.fpext(vector, _VECTOR)

    return _LANES(array, types.int64), build


@primitive
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = builder.fptrunc(arguments[2], _VECTOR if array.dtype == types.float64 else _NARROW)
        if array.dtype == types.uint16:
            rounded = builder.add(builder.bitcast(vector, _INDICES), _INDICES(1 << 15))
            vector = builder.trunc(builder.lshr(rounded, _INDICES(16)), _STORED[types.uint16])
        builder.store(vector, _address(context, builder, signature, arguments), align=4)

    return types.none(array, types.int64, _LANES), build


def _spread(builder: Any, value: Any) -> Any:
    """Lanes as they are, or a float in every lane."""
    if value.type == _VECTOR:
        return value
    return _shuffle(builder, builder.insert_element(_ZERO, value, cgutils.int32_t(0)), [0] * WIDTH)


def _call(builder: Any, name: str, result: Any, *given: Any) -> Any:
    signature = ir.FunctionType(result, [each.type for each in given])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), given)


def _define(function: Any, arity: int, build: Callable[..., Any]) -> None:
    """Teach a Python operator or function to work lane by lane, on lanes or on lanes and a float."""
    mixes = [kinds for kinds in product((_LANES, types.float64), repeat=arity) if _LANES in kinds]

    @infer_global(function)
    class Template(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, kinds: Any, _: Any) -> Any:
            return _LANES(*kinds) if kinds in mixes else None

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return build(builder, *(_spread(builder, argument) for argument in arguments))

    for kinds in mixes:
        lower_builtin(function, *kinds)(lower)


def floor(lanes: Lanes) -> Lanes:
    """Each rounded down."""


def with_sign(lanes: Lanes, signed: Lanes) -> Lanes:
    """The sizes of the first, with the signs of the second."""


def _bits(lanes: Lanes) -> Lanes:
    """Each float's bits, read as a whole number."""


def _from_bits(lanes: Lanes) -> Lanes:
    """The inverse of `_bits`."""


def root(lanes: Lanes) -> Lanes:
    """The square root of each."""


def reverse(lanes: Lanes) -> Lanes:
    """The last lane first."""


def one_later(lanes: Lanes, following: Lanes) -> Lanes:
    """All but the first lane, and then the first of `following`."""


def exceeds(lanes: Lanes, limit: Lanes | float) -> Lanes:
    """1 where greater, and 0 elsewhere."""


def if_above(lanes: Lanes, limit: Lanes | float, chosen: Lanes | float, otherwise: Lanes | float) -> Lanes:
    """`chosen` where greater, and `otherwise` elsewhere, as where either is NaN."""


_FUSED = ["contract"]
_define(operator.add, 2, lambda builder, a, b: builder.fadd(a, b, flags=_FUSED))
_define(operator.sub, 2, lambda builder, a, b: builder.fsub(a, b, flags=_FUSED))
_define(operator.mul, 2, lambda builder, a, b: builder.fmul(a, b, flags=_FUSED))
_define(operator.truediv, 2, lambda builder, a, b: builder.fdiv(a, b))
# Where the first is NaN, these give the second.
_define(min, 2, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_define(max, 2, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
_define(exceeds, 2, lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(">", a, b), _VECTOR))
_define(if_above, 4, lambda builder, a, b, c, d: builder.select(builder.fcmp_ordered(">", a, b), c, d))
_define(abs, 1, lambda builder, a: _call(builder, "fabs.v8f64", _VECTOR, a))
_define(reverse, 1, lambda builder, a: _shuffle(builder, a, list(range(WIDTH))[::-1]))
_define(one_later, 2, lambda builder, a, b: builder.shuffle_vector(a, b, _INDICES([*range(1, WIDTH + 1)])))
_define(root, 1, lambda builder, a: _call(builder, "sqrt.v8f64", _VECTOR, a))
_define(floor, 1, lambda builder, a: _call(builder, "floor.v8f64", _VECTOR, a))
_define(with_sign, 2, lambda builder, a, b: _call(builder, "copysign.v8f64", _VECTOR, a, b))
_define(_bits, 1, lambda builder, a: builder.sitofp(builder.bitcast(a, _WHOLE), _VECTOR))
_define(_from_bits, 1, lambda builder, a: builder.bitcast(builder.fptosi(a, _WHOLE), _VECTOR))


@inlined
def log2(lanes: Lanes) -> Lanes:
    """Of positive numbers, to 2e-4. A float's bits are its logarithm, but for a bow between powers of two."""
    rough = _bits(lanes) * 2.0**-52 - 1023.0
    t = rough - floor(rough)
    return rough + t * (1.0 - t) * (0.43807 + t * (0.08031 * t - 0.23669))


@inlined
def exp2(lanes: Lanes) -> Lanes:
    """The inverse of `log2`, as closely, and held within 2 ** ±500."""
    power = min(max(lanes, -500.0), 500.0)
    t = power - floor(power)
    return _from_bits((power - t * (1.0 - t) * (0.30401 + 0.07901 * t) + 1023.0) * 2.0**52)


@inlined
def within(lanes: Lanes, low: Lanes | float, high: Lanes | float) -> Lanes:
    """NaN becomes `low`."""
    return min(max(lanes, low), high)


def _first_lanes(builder: Any, count: Any) -> Any:
    limit = _spread(builder, builder.sitofp(count, ir.DoubleType()))
    return builder.fcmp_ordered("<", ir.Constant(_VECTOR, [*map(float, range(WIDTH))]), limit)


@primitive
def store_first(_: Any, array: Any, index: Any, lanes: Any, count: Any) -> Any:
    """`store` of no more than `count` lanes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        mask, address = _first_lanes(builder, arguments[3]), _address(context, builder, signature, arguments)
        _call(
            builder, "masked.store.v8f64.p0", ir.VoidType(), arguments[2], address, cgutils.int32_t(8), mask
        )

    return types.none(array, types.int64, _LANES, types.int64), build


@primitive
def on_stack(_: Any, count: Any) -> Any:
    """Uninitialised room for a constant `count` of lanes, which lasts until the calling kernel returns."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    kind = types.Array(types.float64, 1, "C")

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        room = cgutils.alloca_once(builder, _VECTOR, count.literal_value, zfill=False)
        array, size = context.make_array(kind)(context, builder), cgutils.intp_t(8)
        data, length = builder.bitcast(room, array.data.type), cgutils.intp_t(count.literal_value * WIDTH)
        context.populate_array(array, data=data, shape=[length], strides=[size], itemsize=size, meminfo=None)
        return array._getvalue()

    return kind(count), build


@primitive
def gather(_: Any, array: Any, indices: Any) -> Any:
    """The elements at eight indices, which are given as floats."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        places, vector = builder.fptosi(arguments[1], _INDICES), _ZERO
        for lane in map(cgutils.int32_t, range(WIDTH)):
            value = builder.load(builder.gep(data, [builder.extract_element(places, lane)]))
            vector = builder.insert_element(vector, builder.fpext(value, ir.DoubleType()), lane)
        return vector

    return _LANES(array, _LANES), build


UNITS = 48  # a layer's outputs come in blocks of this many


@primitive
def through_layers(_: Any, layers: Any, biases: Any, rows: Any, lanes: Any, count: Any) -> Any:
    """Pass the first `count` of eight lanes through a network, in single precision, with ReLU between layers.

    A layer is float32 (1 + inputs, outputs), with the biases first. The first layer takes `biases` instead,
    and only the inputs listed in `rows`. The outputs replace the inputs in `lanes`, and are zero in unused
    lanes. A block of units times four lanes is 12 vectors, which stay in the registers.
    """
    single, index = ir.FloatType(), cgutils.intp_t
    vector, half = ir.VectorType(single, 16), WIDTH // 2
    room = 256  # inputs or outputs of a layer, at most

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def at(pointer: Any, offset: Any, kind: Any) -> Any:
            return builder.bitcast(builder.gep(pointer, [offset]), kind.as_pointer())

        def offset(first: Any, stride: int, second: int) -> Any:
            return builder.add(builder.mul(first, index(stride)), index(second))

        given, listed, wide = (
            context.make_array(signature.args[k])(context, builder, arguments[k]) for k in (1, 2, 3)
        )
        source, target = (
            builder.bitcast(cgutils.alloca_once(builder, vector, room * WIDTH // 16), single.as_pointer())
            for _ in range(2)
        )
        sums = {
            (s, k): cgutils.alloca_once(builder, vector) for s in range(half) for k in range(0, UNITS, 16)
        }
        halves = builder.udiv(builder.add(arguments[4], index(half - 1)), index(half))
        with cgutils.for_range(builder, listed.nitems) as loop:
            place = offset(builder.load(builder.gep(listed.data, [loop.index])), WIDTH, 0)
            value = builder.fptrunc(builder.load(at(wide.data, place, _VECTOR), align=8), _NARROW)
            builder.store(value, at(source, offset(loop.index, WIDTH, 0), _NARROW), align=4)
        strides = WIDTH, 1  # from one input to the next, and from one lane to the next
        for depth, layer in enumerate(cgutils.unpack_tuple(builder, arguments[0])):
            weights = context.make_array(signature.args[0][depth])(context, builder, layer)
            height, width = cgutils.unpack_tuple(builder, weights.shape)
            inputs = builder.sub(height, index(1)) if depth else listed.nitems
            blocks = builder.udiv(width, index(UNITS))
            with cgutils.for_range(builder, halves) as part, cgutils.for_range(builder, blocks) as block:
                for (_, k), total in sums.items():
                    bias = at(weights.data if depth else given.data, offset(block.index, UNITS, k), vector)
                    builder.store(builder.load(bias, align=4), total)
                read = builder.gep(source, [offset(part.index, half * strides[1], 0)])
                with cgutils.for_range(builder, inputs) as loop:
                    which = loop.index if depth else builder.load(builder.gep(listed.data, [loop.index]))
                    row = builder.gep(weights.data, [builder.mul(offset(which, 1, 1), width)])
                    for (s, k), total in sums.items():
                        weight = builder.load(at(row, offset(block.index, UNITS, k), vector), align=4)
                        x = builder.load(builder.gep(read, [offset(loop.index, strides[0], s * strides[1])]))
                        x = builder.insert_element(ir.Constant(vector, None), x, cgutils.int32_t(0))
                        x = builder.shuffle_vector(
                            x, x, ir.Constant(ir.VectorType(cgutils.int32_t, 16), None)
                        )
                        product = builder.fmul(weight, x, flags=_FUSED)
                        builder.store(builder.fadd(builder.load(total), product, flags=_FUSED), total)
                written = builder.gep(target, [offset(part.index, half * room, 0)])
                for (s, k), total in sums.items():
                    value, zero = builder.load(total), ir.Constant(vector, None)
                    if depth < len(signature.args[0]) - 1:
                        value = builder.select(builder.fcmp_ordered(">", value, zero), value, zero)
                    builder.store(
                        value, at(written, offset(block.index, UNITS, s * room + k), vector), align=4
                    )
            source, target, strides = target, source, (1, room)
        used = _first_lanes(builder, arguments[4])
        with cgutils.for_range(builder, width) as loop:
            column = ir.Constant(_NARROW, None)
            for s in range(WIDTH):
                value = builder.load(builder.gep(source, [offset(loop.index, 1, s * room)]))
                column = builder.insert_element(column, value, cgutils.int32_t(s))
            column = builder.select(used, builder.fpext(column, _VECTOR), _ZERO)
            builder.store(column, at(wide.data, offset(loop.index, WIDTH, 0), _VECTOR), align=8)

    return types.none(layers, biases, rows, lanes, types.int64), build


@primitive
def repeat(_: Any, value: Any) -> Any:
    return _LANES(types.float64), lambda context, builder, signature, arguments: _spread(
        builder, arguments[0]
    )


@primitive
def total(_: Any, lanes: Any) -> Any:
    """The sum of the eight, added pairwise."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        for half in (4, 2, 1):
            vector = builder.fadd(vector, _shuffle(builder, vector, [i ^ half for i in range(WIDTH)]))
        return builder.extract_element(vector, cgutils.int32_t(0))

    return types.float64(_LANES), build


@primitive
def least(_: Any, lanes: Any) -> Any:
    """The smallest of the eight."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        for half in (4, 2, 1):
            other = _shuffle(builder, vector, [i ^ half for i in range(WIDTH)])
            vector = builder.select(builder.fcmp_ordered("<", vector, other), vector, other)
        return builder.extract_element(vector, cgutils.int32_t(0))

    return types.float64(_LANES), build


@primitive
def least_in_groups(_: Any, array: Any, index: Any) -> Any:
    """The least in each of eight runs of 16 positive float32s, as its bits with its place for the last four.

    Positive floats sort as their bits do, so the results can be compared as they are.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.VectorType(cgutils.int32_t, 16)
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        first = builder.bitcast(builder.gep(data, [arguments[1]]), kind.as_pointer())
        runs = [builder.load(builder.gep(first, [cgutils.int32_t(k)]), align=4) for k in range(WIDTH)]
        runs = [builder.or_(builder.and_(run, kind([-16] * 16)), kind([*range(16)])) for run in runs]
        for _ in range(4):  # each round halves every run, and so packs two vectors into one
            runs = [
                _call(
                    builder,
                    "umin.v16i32",
                    kind,
                    *(builder.shuffle_vector(a, b, kind([*range(odd, 32, 2)])) for odd in (0, 1)),
                )
                for a, b in zip(runs[::2], runs[1::2] or runs, strict=True)
            ]
        return builder.sitofp(_shuffle(builder, runs[0], [*range(WIDTH)]), _VECTOR)

    return _LANES(array, types.int64), build


def set_bits(mask: int) -> Iterator[int]:  # type: ignore[empty-body]
    """The places of the ones in `mask`, lowest first. A loop over them has no branch for the zeros."""


class _BitsType(types.SimpleIteratorType):  # type: ignore[misc]
    pass


_BITS = _BitsType("set_bits", types.int64)
register_model(_BitsType)(
    lambda manager, kind: models.StructModel(manager, kind, [("left", types.EphemeralPointer(types.int64))])
)
type_callable(set_bits)(lambda context: lambda mask: _BITS)


@lower_builtin(set_bits, types.int64)  # type: ignore[untyped-decorator]
def _begin_bits(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    bits = context.make_helper(builder, _BITS)
    bits.left = cgutils.alloca_once_value(builder, arguments[0])
    return bits._getvalue()


@lower_builtin("iternext", _BITS)  # type: ignore[untyped-decorator]
@iternext_impl(RefType.UNTRACKED)  # type: ignore[untyped-decorator]
def _next_bit(context: Any, builder: Any, signature: Any, arguments: Any, result: Any) -> None:
    pointer = context.make_helper(builder, _BITS, arguments[0]).left
    left = builder.load(pointer)
    result.set_valid(cgutils.is_not_null(builder, left))
    result.yield_(builder.cttz(left, cgutils.false_bit))
    builder.store(builder.and_(left, builder.sub(left, left.type(1))), pointer)
