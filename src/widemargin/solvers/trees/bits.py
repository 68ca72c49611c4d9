"""Two machine instructions that let a loop visit only the bytes that matter, without a branch."""

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from widemargin.runtime.simd import Intrinsic, Values

_BYTES = ir.VectorType(ir.IntType(8), 64)


@intrinsic
def differing(
    typing: Context, codes: types.Array, start: types.Integer, value: types.Integer
) -> Intrinsic:
    """A bit for each of the 64 bytes from `codes[start]`: whether it is other than `value`."""

    def build(
        context: BaseContext, builder: IRBuilder, signature: Signature, args: Values
    ) -> Value:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), _BYTES.as_pointer())
        lanes = ir.VectorType(ir.IntType(32), 64)(None)
        first = builder.insert_element(_BYTES(None), args[2], ir.IntType(32)(0))
        values = builder.shuffle_vector(first, first, lanes)
        differ = builder.icmp_unsigned("!=", builder.load(address, align=1), values)
        return builder.bitcast(differ, ir.IntType(64))

    return types.int64(codes, types.int64, types.uint8), build


@intrinsic
def lowest_bit(typing: Context, bits: types.Integer) -> Intrinsic:
    """The position of the lowest bit that is set. There must be one."""

    def build(
        context: BaseContext, builder: IRBuilder, signature: Signature, args: Values
    ) -> Value:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), build
