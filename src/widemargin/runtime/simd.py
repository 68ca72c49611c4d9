"""Explicit vectors for compiled loops, where the auto-vectoriser cannot be relied on.

A vector holds a fixed number of bytes of float32 or float64. LLVM splits it over the host's
registers, so a wide vector is also an unrolled loop, on any processor. Vectors take `+ - * /`
with each other and with numbers. These functions exist only inside compiled code, take C-contiguous
arrays by flat index, and check bounds only under NUMBA_BOUNDSCHECK.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import config, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike

ALIGNMENT = 64
_INT32 = ir.IntType(32)

Values = Sequence[Value]
Emit = Callable[..., Value]
Intrinsic = tuple[Signature, Emit] | None  # None if the types do not suit


def aligned_empty(count: int, dtype: DTypeLike) -> np.ndarray:
    """A flat array that starts on a cache line, so that no vector load straddles two."""
    padded = np.empty(count + ALIGNMENT, dtype)
    start = -padded.ctypes.data % ALIGNMENT // padded.itemsize
    return padded[start : start + count]


class Vector(types.Type):
    def __init__(self, element: types.Float, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"Vector({element}, {lanes})")

    if TYPE_CHECKING:  # `_lanewise` gives the operators to compiled code

        def __add__(self, other: "Vector | float") -> "Vector": ...
        def __mul__(self, other: "Vector | float") -> "Vector": ...


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


# Memory


def _vector_of(array: types.Array, size: types.Type) -> Vector | None:
    if isinstance(size, Vector) and size.element == array.dtype and array.layout == "C":
        return size
    if isinstance(size, types.IntegerLiteral) and array.layout == "C":
        return Vector(array.dtype, size.literal_value * 8 // array.dtype.bitwidth)
    return None


def _address(
    context: BaseContext, builder: IRBuilder, signature: Signature, args: Values, lanes: int
) -> Value:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    if config.BOUNDSCHECK:
        for end in (index, builder.add(index, index.type(lanes - 1))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    return builder.gep(array.data, [index], inbounds=True)


@intrinsic
def item(typing: Context, array: types.Array, index: types.Integer) -> Intrinsic:
    """`array[index]` without the test for a negative index."""

    def build(
        context: BaseContext, builder: IRBuilder, signature: Signature, args: Values
    ) -> Value:
        address = _address(context, builder, signature, args, 1)
        return context.unpack_value(builder, array.dtype, address)

    return array.dtype(array, index), build


@intrinsic(prefer_literal=True)
def load(
    typing: Context, array: types.Array, index: types.Integer, size: types.Integer
) -> Intrinsic:
    """The `size` bytes that start at `array[index]`. `size` is a constant, or a like vector."""
    if (vector := _vector_of(array, size)) is None:
        return None

    def build(
        context: BaseContext, builder: IRBuilder, signature: Signature, args: Values
    ) -> Value:
        address = _address(context, builder, signature, args, vector.lanes)
        address = builder.bitcast(address, context.get_value_type(vector).as_pointer())
        return builder.load(address, align=vector.element.bitwidth // 8)

    return vector(array, index, size), build


@intrinsic
def store(typing: Context, array: types.Array, index: types.Integer, vector: Vector) -> Intrinsic:
    if array.dtype != vector.element or array.layout != "C":
        return None

    def build(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> None:
        address = _address(context, builder, signature, args, vector.lanes)
        address = builder.bitcast(address, args[2].type.as_pointer())
        builder.store(args[2], address, align=vector.element.bitwidth // 8)

    return types.void(array, index, vector), build


@intrinsic(prefer_literal=True)
def zeros(typing: Context, array: types.Array, size: types.Integer) -> Intrinsic:
    """`size` bytes of zeros, of the array's type."""
    if (vector := _vector_of(array, size)) is None:
        return None
    return vector(array, size), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic
def lane_count(typing: Context, vector: Vector) -> Intrinsic:
    return types.intp(vector), lambda context, *_: context.get_constant(types.intp, vector.lanes)


# Arithmetic, lane by lane. Each `emit` takes the IR builder and its operands as vectors.


def _shuffle(builder: IRBuilder, value: Value, lanes: list[int]) -> Value:
    return builder.shuffle_vector(value, value, ir.VectorType(_INT32, len(lanes))(lanes))


def _common_vector(operands: Iterable[types.Type]) -> Vector | None:
    vectors = {kind for kind in operands if not isinstance(kind, types.Number)}
    vector = vectors.pop() if len(vectors) == 1 else None
    return vector if isinstance(vector, Vector) else None


def _lower(
    emit: Emit, context: BaseContext, builder: IRBuilder, signature: Signature, args: Values
) -> Value:
    vector = signature.return_type
    operands = []
    for value, kind in zip(args, signature.args, strict=True):
        if kind != vector:
            number = context.cast(builder, value, kind, vector.element)
            value = builder.insert_element(context.get_value_type(vector)(None), number, _INT32(0))
            value = _shuffle(builder, value, [0] * vector.lanes)
        operands.append(value)
    return emit(builder, *operands)


def _lanewise(emit: Emit, name: Any = None) -> Any:
    """Teach Numba `name` (by default `emit` itself) on vectors, with numbers broadcast."""
    name = name or emit
    typers = {
        1: lambda a: _common_vector((a,)),
        2: lambda a, b: _common_vector((a, b)),
        3: lambda a, b, c: _common_vector((a, b, c)),
        4: lambda a, b, c, d: _common_vector((a, b, c, d)),
    }
    arity = emit.__code__.co_argcount - 1
    type_callable(name)(lambda typing: typers[arity])
    operands = [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]
    for kinds in [(types.Any,) * arity] if name is emit else operands:
        lower_builtin(name, *kinds)(functools.partial(_lower, emit))
    return emit


def _llvm(builder: IRBuilder, name: str, *operands: Value) -> Value:
    kind = operands[0].type
    if isinstance(kind, ir.VectorType):
        name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    else:
        name = f"llvm.{name}.{kind.intrinsic_name}"
    signature = ir.FunctionType(kind, [kind] * len(operands))
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


_lanewise(lambda builder, a, b: builder.fadd(a, b), operator.add)
_lanewise(lambda builder, a, b: builder.fsub(a, b), operator.sub)
_lanewise(lambda builder, a, b: builder.fmul(a, b), operator.mul)
_lanewise(lambda builder, a, b: builder.fdiv(a, b), operator.truediv)


@_lanewise
def multiply_add(builder: IRBuilder, a: Value, b: Value, c: Value) -> Value:
    """a * b + c, in one instruction where the processor has it."""
    return _llvm(builder, "fmuladd", a, b, c)


@_lanewise
def absolute(builder: IRBuilder, a: Value) -> Value:
    return _llvm(builder, "fabs", a)


@_lanewise
def sqrt(builder: IRBuilder, a: Value) -> Value:
    return _llvm(builder, "sqrt", a)


@_lanewise
def if_less(builder: IRBuilder, a: Value, b: Value, then: Value, otherwise: Value) -> Value:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@_lanewise
def minimum(builder: IRBuilder, a: Value, b: Value) -> Value:
    """The smaller, or `b` if either is NaN."""
    return if_less(builder, a, b, a, b)


@_lanewise
def maximum(builder: IRBuilder, a: Value, b: Value) -> Value:
    """The larger, or `b` if either is NaN."""
    return if_less(builder, b, a, a, b)


@_lanewise
def lane_numbers(builder: IRBuilder, like: Value) -> Value:
    """0, 1, 2, ... in a vector of the same type."""
    return like.type([float(lane) for lane in range(like.type.count)])


@_lanewise
def exp2(builder: IRBuilder, x: Value) -> Value:
    """2^x for x <= 0, to about one unit in the last place.

    With n the nearest integer, 2^(x - n) is a Taylor polynomial and n is added to its exponent.
    Results that would soon be subnormal, which are slow, are 0.
    """
    is_vector = isinstance(x.type, ir.VectorType)
    single = is_vector and isinstance(x.type.element, ir.FloatType)
    bits, mantissa, degree, least = (32, 23, 7, -100.0) if single else (64, 52, 13, -990.0)
    integers = ir.VectorType(ir.IntType(bits), x.type.count) if is_vector else ir.IntType(bits)
    rounder = x.type(1.5 * 2.0**mantissa)  # adding it leaves n in the low bits
    shifted = builder.fadd(x, rounder)
    rest = builder.fsub(x, builder.fsub(shifted, rounder))
    terms = [x.type(math.log(2) ** k / math.factorial(k)) for k in range(degree + 1)]
    power = terms.pop()
    while terms:
        power = multiply_add(builder, power, rest, terms.pop())
    exponent = builder.shl(builder.bitcast(shifted, integers), integers(mantissa))
    result = builder.bitcast(builder.add(builder.bitcast(power, integers), exponent), x.type)
    return if_less(builder, x, x.type(least), x.type(0.0), result)


@intrinsic
def scalar_exp2(typing: Context, x: types.Float) -> Intrinsic:
    """`exp2` of one float64. Unlike a call of the C library's, it lets a plain loop vectorise."""
    return types.float64(types.float64), lambda _, builder, __, args: exp2(builder, args[0])


# Across the lanes


def _reduction(combine: Emit) -> Any:
    @intrinsic
    def reduce(typing: Context, vector: Vector) -> Intrinsic:
        def build(
            context: BaseContext, builder: IRBuilder, signature: Signature, args: Values
        ) -> Value:
            value = args[0]
            while (half := value.type.count // 2) > 0:
                lanes = list(range(2 * half))
                low, high = (_shuffle(builder, value, x) for x in (lanes[:half], lanes[half:]))
                value = combine(builder, low, high)
            return builder.extract_element(value, _INT32(0))

        return vector.element(vector), build

    return reduce


total = _reduction(lambda builder, a, b: builder.fadd(a, b))
smallest = _reduction(minimum)
largest = _reduction(maximum)


# Hints


@intrinsic
def prefetch(typing: Context, array: types.Array, index: types.Integer) -> Intrinsic:
    """Start loading the cache line of `array[index]`. It is only a hint, so any index is safe."""

    def build(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> None:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]  # to read, soon, as data
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] + [cgutils.int32_t] * 3)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *flags])

    return types.void(array, index), build
